"""Lag where there is no twin: each job's own timers say how fast it would go without control.

A job would compute as it does under the highest limits that it has had. It would communicate as it
does now, or in a lowered traffic class as it did on its launch ring, if that was faster. A
regrouping gets no credit, so the estimate errs towards more lag.
"""

import numpy as np

from tf_gym.compiled.jit import inline, kernel
from tf_gym.compiled.tables import in_kernels
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.timing import bucket_count, iteration_s, overlap_share
from tf_gym.support.records import Record, Table, Tables
from tf_gym.telemetry.commands import USUAL_WEIGHT
from tf_gym.telemetry.readings import JobReading, Telemetry

# Assumed: the weight of a new reading of compute time, and the readings that a mean burst spans.
_COMPUTE_GAIN, _BURSTS_KEPT = 0.3, 30


class _Count(Record):
    jobs: int


class _History(Record):
    launch: int
    top_limit: float  # The highest that its most limited node has had, over the default.
    compute_s: float  # Under that limit.
    burst_s: float  # Its mean time to communicate, on its launch ring and in the usual class,
    bursts: int  # over so many readings.
    work_s: float
    baseline_work_s: float


@in_kernels
class _Histories(Tables):
    head: _Count
    job: Table[_History]


class LagEstimate:
    """Follows the jobs in a series of readings, which have room for `slots` slots."""

    def __init__(self, scenario: Scenario, slots: int) -> None:
        self._is_wanted = scenario.control.lag_known
        self._bucket_bytes = float(scenario.cluster.bucket_mib * 2**20)
        self._histories = _Histories.allocate(job=slots)

    def fill(self, telemetry: np.ndarray, is_next: bool = True) -> np.ndarray:
        """Writes each job's `work_s` and `baseline_work_s` into `telemetry`, and returns it.

        Args:
            telemetry: A reading.
            is_next: Whether it covers a new step. If not, the estimates stay as they were.
        """
        if self._is_wanted:
            _fill(telemetry, self._histories, self._bucket_bytes, is_next)
        return telemetry


@kernel
def _fill(telemetry: np.ndarray, histories: np.ndarray, bucket_bytes: float, is_next: bool) -> None:
    t, h = Telemetry(telemetry), _Histories(histories)
    # Both tables are in order of launch, so a job's history only ever moves towards the start.
    old, known = 0, h.head.jobs
    for j in range(t.head.jobs):
        job, past = t.job[j], h.job[j]
        while old < known and h.job[old].launch < job.launch:
            old += 1
        if old < known and h.job[old].launch == job.launch:
            h.job[j] = h.job[old]
            old += 1
        else:
            past.launch, past.bursts = job.launch, 0
            past.top_limit = past.compute_s = past.burst_s = 0.0
            past.work_s = past.baseline_work_s = 0.0
        if is_next and job.last_iteration_s > 0:
            uncontrolled_s = _uncontrolled_s(t, job, past, bucket_bytes)
            past.work_s += t.head.interval_s * uncontrolled_s / job.last_iteration_s
            past.baseline_work_s += t.head.interval_s
        job.work_s, job.baseline_work_s = past.work_s, past.baseline_work_s
    h.head.jobs = t.head.jobs


@inline
def _uncontrolled_s(t: Telemetry, job: JobReading, past: _History, bucket_bytes: float) -> float:
    """Adds a reading to a job's history. Returns its iteration's length without control."""
    limit, on_ring = 1.0, job.weight == USUAL_WEIGHT
    for s in range(job.first_slot, job.first_slot + job.nodes):
        node = t.node[t.slot[s].node]
        limit = min(limit, node.limit_w / (node.default_w * t.head.backstop))
        on_ring = on_ring and t.slot[s].choice == 0
    compute_s = job.last_iteration_s - job.last_wait_s
    if limit >= past.top_limit:
        gain = _COMPUTE_GAIN if limit == past.top_limit else 1.0
        past.top_limit = limit
        past.compute_s += gain * (compute_s - past.compute_s)
    # `iteration_s` backwards: the wait is the burst less what compute hides, or the last bucket's.
    buckets = bucket_count(job.gradient_bytes, bucket_bytes)
    burst_s = min(job.last_wait_s + overlap_share(buckets) * compute_s, job.last_wait_s * buckets)
    if on_ring or not past.bursts:
        past.bursts += 1
        past.burst_s += (burst_s - past.burst_s) / min(past.bursts, _BURSTS_KEPT)
    if job.weight < USUAL_WEIGHT:
        burst_s = min(burst_s, past.burst_s)
    return iteration_s(min(past.compute_s, compute_s), burst_s, 0.0, buckets)
