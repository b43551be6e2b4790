"""A trace's history on a given cluster."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling.custom import Custom
from tf_gym.scheduling.history import place_timeline
from tf_gym.scheduling.interface import Recording, Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.scheduling.past import Past
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.scheduling.recorded import Recorded, match_recording, nothing_recorded
from tf_gym.scheduling.timeline import History
from tf_gym.support.errors import InputError
from tf_gym.workload.fitting import drop_oversized, fit_load, trace_jobs, warn_of_skips
from tf_gym.workload.splits import in_split

# A queue that never preempts gives a record again, if jobs arrive when they started.
_AS_RECORDED = Scheduling(queue_thresholds_gpu_s=())


class UsableJobs(NamedTuple):
    """The jobs of a whole trace that a cluster can run.

    Attributes:
        jobs: A table of `JOB`s, whose ids are their positions in the trace.
        trace_jobs: The length of the trace.
        recording: Their real starts and nodes, if they keep those.
        skipped: The other jobs, counted by reason.
    """

    jobs: np.ndarray
    trace_jobs: int
    recording: Recording | None
    skipped: dict[str, int]


def usable_jobs(scenario: Scenario, recorded: bool) -> UsableJobs:
    """Reads the scenario's trace. With `recorded`, its jobs must have starts and hosts.

    A trace that was recorded on this cluster keeps its real start times under every placement,
    so that `recorded` and the others are compared on the same jobs.
    """
    workload, fabric = scenario.workload, build_fabric(scenario.cluster)
    if recorded and workload.trace_load is not None:
        raise InputError("'recorded' cannot change a trace's load. Unset workload.trace_load.")
    trace, recording = read_trace(str(workload.trace)), None
    jobs, skipped = drop_oversized(trace_jobs(trace, scenario), fabric.gpus)
    matched, found, unmatched = match_recording(trace, jobs, fabric)
    if recorded or (2 * len(matched) > len(jobs) and workload.trace_load is None):
        if not len(matched):
            raise nothing_recorded(unmatched)
        jobs, recording, skipped = matched, found, skipped | unmatched
    warn_of_skips(str(workload.trace), skipped)
    return UsableJobs(jobs, len(trace), recording, trace.skipped | skipped)


def split_history(
    usable: UsableJobs, scenario: Scenario, placement: str | Custom, split: str
) -> tuple[History, Past]:
    """Plays one split's jobs, and no others, from an empty cluster."""
    ours = in_split(usable.jobs["job_id"], usable.trace_jobs, split, str(scenario.workload.trace))
    jobs, gpus = usable.jobs[ours], scenario.cluster.gpus
    if usable.recording is None:
        jobs = fit_load(jobs, scenario.workload, gpus, usable.trace_jobs)
        timeline = queue_timeline(jobs, gpus, scenario.scheduling)
        history = place_timeline(jobs, timeline, scenario, placement)
        return history, Past(jobs, gpus, scenario.scheduling, history.moves())
    start_s, nodes = usable.recording
    recording = Recording(list(compress(start_s, ours)), list(compress(nodes, ours)))
    setup = Setup(scenario, jobs, nominal=True, recording=recording)
    history = play(Recorded(setup), NominalMachines(setup))
    started = jobs[history.timeline.job]
    started["submit_s"] = history.timeline.start_s
    if placement == "compacting":
        history = _compacted_record(history, started, scenario)
    elif placement != "recorded":
        history = place_timeline(jobs, history.timeline, scenario, placement)
    return history, Past(started, gpus, _AS_RECORDED, history.moves())


def _compacted_record(record: History, started: np.ndarray, scenario: Scenario) -> History:
    """A record's jobs under `compacting`, from the timeline that a fork will play again.

    That differs from the record's own only by rounding, but rounding can reorder two events, and
    so change every later move.
    """
    timeline = queue_timeline(started, scenario.cluster.gpus, _AS_RECORDED)
    history = place_timeline(started, timeline, scenario, "compacting")
    timeline = history.timeline._replace(job=record.timeline.job[history.timeline.job])
    return history._replace(jobs=record.jobs, timeline=timeline)
