"""Which jobs a replay runs: a stretch of a trace, or some generated ones."""

import math
import warnings
from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.importers.cells import parse_date
from tf_gym.importers.gpu_names import catalogue_name
from tf_gym.importers.local_times import as_date
from tf_gym.importers.trace import read_job_log
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Recording, Setup
from tf_gym.scheduling.recorded import NEEDS, match_recording, nothing_recorded
from tf_gym.support.errors import InputError
from tf_gym.workload.days import DAY_S
from tf_gym.workload.episodes import draw_days
from tf_gym.workload.fitting import drop_oversized, trace_jobs, warn_of_skips
from tf_gym.workload.generators import make_generator

GENERATED_JOBS = 200
# Left whole, a few hundred generated jobs would end with one of them running alone for days.
GENERATED_LONGEST_S = 1800.0


class Selection(NamedTuple):
    """Which jobs to take.

    Attributes:
        start: The earliest submission: seconds since the workload's first, or a date.
        end: Submissions from this time on are left out.
        jobs: At most this many jobs.
        seed: Keys generated jobs, the models of jobs that name none, and disturbances.
    """

    start: str | None = None
    end: str | None = None
    jobs: int | None = None
    seed: int = 0


class Chosen(NamedTuple):
    """Jobs on a clock that starts at the first one's submission.

    Attributes:
        jobs: A table of `JOB`s.
        names: Each job's id, as its trace spells it.
        tenants: Each job's tenant, or empty text.
        partitions, qos: Likewise.
        epoch_s: The workload's first submission as a Unix time, if it has dates.
        origin_s: These jobs' first submission, on the workload's own clock.
        recording: Their real starts and nodes, if asked for.
        skipped: The jobs left out, counted by reason.
    """

    jobs: np.ndarray
    names: np.ndarray
    tenants: np.ndarray
    partitions: np.ndarray
    qos: np.ndarray
    epoch_s: float | None
    origin_s: float
    recording: Recording | None
    skipped: dict[str, int]

    @property
    def span_s(self) -> float:
        """Until the last job ends, if none waits longer than it is known to have."""
        start_s = self.recording.start_s if self.recording else self.jobs["submit_s"]
        return float((start_s + self.jobs["duration_s"]).max())

    def since(self, zone: tzinfo) -> str:
        """When the jobs begin, to end a sentence with."""
        if self.epoch_s is None:
            return f" from {self.origin_s:,.0f} s"
        return f" from {as_date(self.epoch_s + self.origin_s, zone)}"

    def labels(self, field: str) -> np.ndarray:
        """Each job's "tenant", "partition" or "qos"."""
        return {"tenant": self.tenants, "partition": self.partitions, "qos": self.qos}[field]

    def setup(self, scenario: Scenario, nominal: bool) -> Setup:
        """What a scheduler gets."""
        clock_s = ((self.epoch_s or 0.0) + self.origin_s) % DAY_S
        return Setup(scenario, self.jobs, nominal, self.recording, clock_s=clock_s)

    def part(self, own: slice | np.ndarray, from_s: float | None = None) -> "Chosen":
        """Some jobs, on a clock that starts at `from_s`, or else with the first of them."""
        from_s = float(self.jobs["submit_s"][own][0]) if from_s is None else from_s
        jobs, recording = rebased(self.jobs, self.recording, own, from_s)
        texts = self.names[own], self.tenants[own], self.partitions[own], self.qos[own]
        return Chosen(jobs, *texts, self.epoch_s, self.origin_s + from_s, recording, self.skipped)


def rebased(
    jobs: np.ndarray, recording: Recording | None, own: slice | np.ndarray, from_s: float
) -> tuple[np.ndarray, Recording | None]:
    """Some jobs and their record, on a clock that starts at `from_s`. Nothing comes before that."""
    rows = np.arange(len(jobs))[own]
    jobs = jobs[rows]
    jobs["submit_s"] = np.maximum(jobs["submit_s"] - from_s, 0)
    if recording:
        start_s = np.maximum(np.take(recording.start_s, rows) - from_s, 0).tolist()
        recording = Recording(start_s, [recording.nodes[row] for row in rows])
    return jobs, recording


def choose_jobs(scenario: Scenario, selection: Selection, recorded: bool) -> Chosen:
    """The jobs to replay. With `recorded`, only those whose real start and hosts are known."""
    if scenario.workload.trace is not None:
        return _from_trace(scenario, selection, recorded)
    if recorded:
        raise InputError(NEEDS)
    jobs = _within(_generated(scenario, selection), selection, None)
    tenants = np.where(jobs["tenant"] < 0, "", jobs["tenant"].astype(str))
    names, blank = jobs["job_id"].astype(str), np.full(len(jobs), "")
    return Chosen(jobs, names, tenants, blank, blank, None, 0.0, None, {}).part(slice(None))


def _generated(scenario: Scenario, selection: Selection) -> np.ndarray:
    if scenario.workload.days and selection.jobs is None:
        return draw_days(scenario, selection.seed)
    longest_s = scenario.workload.max_duration_s or GENERATED_LONGEST_S
    generator = make_generator(load_scenario(scenario, {"workload": {"max_duration_s": longest_s}}))
    rng = np.random.default_rng(selection.seed)
    return generator.draw(rng, selection.jobs or GENERATED_JOBS, warm=False)


def _from_trace(scenario: Scenario, selection: Selection, recorded: bool) -> Chosen:
    path, fabric = str(scenario.workload.trace), build_fabric(scenario.cluster)
    trace, recording = read_job_log(path)[1], None
    _warn_of_other_gpus(scenario, trace.gpu_names)
    if scenario.workload.trace_load is not None:
        warnings.warn("workload.trace_load has no effect: a replay runs every job.", stacklevel=1)
    jobs = trace_jobs(trace, scenario, selection.seed)
    jobs = _within(jobs, selection, trace.origin_epoch_s)[: selection.jobs]
    jobs, skipped = drop_oversized(jobs, fabric.gpus)
    if recorded:
        jobs, recording, unmatched = match_recording(trace, jobs, fabric)
        if not len(jobs):
            raise nothing_recorded(unmatched)
        skipped |= unmatched
    warn_of_skips(path, skipped)
    row = jobs["job_id"]
    texts = trace.job_id[row], trace.tenant[row], trace.partition[row], trace.qos[row]
    whole = Chosen(jobs, *texts, trace.origin_epoch_s, 0.0, recording, trace.skipped | skipped)
    return whole.part(slice(None))


def _warn_of_other_gpus(scenario: Scenario, products: Sequence[str]) -> None:
    """Warns if a log names other GPUs than the one that a scenario has by default."""
    cluster = scenario.cluster
    is_set = cluster.gpu != Scenario().cluster.gpu or any(rack.gpu for rack in cluster.racks)
    others = [name for name in products if catalogue_name(name, gpus_of(scenario)) != cluster.gpu]
    if others and not is_set:
        warnings.warn(
            f"{scenario.workload.trace} names {', '.join(name[:60] for name in others[:5])} GPUs, "
            f"but the scenario has the default, {cluster.gpu}, whose power and limits may differ. "
            "Give --set cluster.gpu=NAME, or use tf-gym import trace --into.",
            stacklevel=1,
        )


def _within(jobs: np.ndarray, selection: Selection, epoch_s: float | None) -> np.ndarray:
    from_s = -math.inf if selection.start is None else _seconds(selection.start, "--from", epoch_s)
    to_s = math.inf if selection.end is None else _seconds(selection.end, "--to", epoch_s)
    chosen = jobs[(from_s <= jobs["submit_s"]) & (jobs["submit_s"] < to_s)]
    if not len(chosen):
        dated = "" if epoch_s is None else f", at {np.datetime64(int(epoch_s), 's')} UTC"
        raise InputError(
            f"No job was submitted between --from and --to. The last comes "
            f"{jobs['submit_s'][-1]:,.0f} s after the first{dated}. Choose times in that range."
        )
    return chosen


def _seconds(text: str, option: str, epoch_s: float | None) -> float:
    """Reads a time as seconds since the first submission."""
    try:
        return float(text)
    except ValueError:
        pass
    try:
        moment_s = parse_date(text.strip())
    except ValueError:
        raise InputError(
            f"Cannot read {option} {text!r}. Give seconds since the first submission, or a date "
            "such as 2024-03-01 or 2024-03-01T08:00."
        ) from None
    if epoch_s is None:
        raise InputError(f"{option} is a date, but the jobs have no dates. Give it in seconds.")
    return moment_s - epoch_s
