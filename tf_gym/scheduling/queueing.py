"""Who runs when: jobs played through the 2D-LAS queue, at their own durations.

Preemption is free. A play can stop at any time and be carried on, and then costs only as much as
the jobs that are unfinished or new.
"""

from typing import NamedTuple

import numpy as np

from tf_gym.compiled.jit import inline, kernel
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling import las
from tf_gym.scheduling.timeline import Timeline
from tf_gym.scheduling.timers import earliest, new_timers, set_timer
from tf_gym.support.errors import InputError

MAX_RUNS = 16_000_000


class Played(NamedTuple):
    """Some jobs of a history, played through all events before `until_s`. It is never changed.

    Attributes:
        positions: Each job's among all that have arrived, (jobs,).
        arrived: How many that is.
        runs: All of these jobs'. One that is under way stops when its job would end.
        ends: A timer for each running job's end.
    """

    jobs: np.ndarray
    positions: np.ndarray
    arrived: int
    until_s: float
    queue: las.Queue
    runs: Timeline
    ends: np.ndarray

    def timeline(self) -> Timeline:
        """The runs that can be placed."""
        # A job that resumes a rounding error short of a threshold can be preempted at once.
        # Placing such a run would free its GPUs before it took them, and so lose them.
        return self.runs.only(self.runs.stop_s > self.runs.start_s)

    def unfinished(self) -> np.ndarray:
        """Whether each job is running or waiting, (jobs,)."""
        count = len(self.jobs)
        ends_s = self.ends[len(self.ends) // 2 :][:count]
        return (ends_s < np.inf) | (self.queue.entries["running"][:count] == 0)


class _Clocks(NamedTuple):
    """For each job: its arrival, the work that it had left when it last stopped, its last run."""

    submit_s: np.ndarray
    left_s: np.ndarray
    run_of: np.ndarray
    ends: np.ndarray


def queue_timeline(
    jobs: np.ndarray, cluster_gpus: int, settings: Scheduling, until_s: float = np.inf
) -> Timeline:
    """Plays a whole table of jobs."""
    return play_queue(None, jobs, cluster_gpus, settings, until_s).timeline()


def play_queue(
    before: Played | None,
    arrivals: np.ndarray,
    cluster_gpus: int,
    settings: Scheduling,
    until_s: float,
) -> Played:
    """Carries on with a play's unfinished jobs and some more, or begins with those.

    The durations in `before` may have been changed, to any that outlast what the jobs have run.
    To carry on from the result, give only jobs that arrive before `until_s`.
    """
    jobs, positions, arrived = arrivals, np.arange(len(arrivals)), len(arrivals)
    kept = earlier = position = positions[:0]
    if before:
        unfinished = before.unfinished()
        kept, position = unfinished.nonzero()[0], unfinished.cumsum() - 1
        earlier = unfinished[before.runs.job].nonzero()[0]
        jobs = np.concatenate([before.jobs.take(kept), arrivals], dtype=arrivals.dtype)
        positions = np.concatenate([before.positions[kept], before.arrived + positions])
        arrived += before.arrived
    room = len(earlier) + 4 * len(jobs)
    while True:
        queue = las.new_queue(jobs["gpus"], cluster_gpus, settings, restart_s=0.0)
        out = Timeline(np.empty(room, np.int64), np.empty(room), np.empty(room))
        times_s = jobs["submit_s"].copy(), jobs["duration_s"].copy()
        clocks = _Clocks(*times_s, np.empty(len(jobs), np.int64), new_timers(len(jobs)))
        if before:
            _resume(before.queue, before.runs, earlier, position, queue, clocks, out)
        runs = _play(queue, clocks, len(kept), len(earlier), until_s, out)
        if runs >= 0:
            written = out.only(slice(runs))
            return Played(jobs, positions, arrived, until_s, queue, written, clocks.ends)
        if room >= MAX_RUNS:
            raise InputError(
                f"Preemption cuts the jobs into over {MAX_RUNS:,} runs. Lower the load, or raise "
                "scheduling.promote_ratio or scheduling.queue_thresholds_gpu_s."
            )
        room = min(4 * room, MAX_RUNS)


@kernel
def _play(
    queue: las.Queue, clocks: _Clocks, arrived: int, runs: int, until_s: float, out: Timeline
) -> int:
    """Goes on from so many jobs and runs. Returns the runs, or -1 if `out` is too short."""
    submit_s, left_s, run_of, ends = clocks
    while True:
        arrival_s = submit_s[arrived] if arrived < len(submit_s) else np.inf
        now_s = min(arrival_s, min(ends[1], queue.timers[1]))
        if now_s >= until_s:
            return runs
        while ends[1] <= now_s:
            job = earliest(ends)
            set_timer(ends, job, np.inf)
            las.finish(queue, job)
        while arrived < len(submit_s) and submit_s[arrived] <= now_s:
            las.submit(queue, arrived)
            arrived += 1
        for job in queue.changed[: las.decide(queue, now_s)]:
            if not queue.entries[job].running:
                left_s[job] = out.stop_s[run_of[job]] - now_s
                out.stop_s[run_of[job]] = now_s
                set_timer(ends, job, np.inf)
            elif runs == len(out.job):
                return -1
            else:
                end_s = _end_s(now_s, left_s[job])
                out.job[runs], out.start_s[runs], out.stop_s[runs] = job, now_s, end_s
                set_timer(ends, job, end_s)
                run_of[job] = runs
                runs += 1


@kernel
def _resume(
    old: las.Queue,
    old_runs: Timeline,
    earlier: np.ndarray,
    position: np.ndarray,
    queue: las.Queue,
    clocks: _Clocks,
    out: Timeline,
) -> None:
    """Takes over a queue and its `earlier` runs, and from those finds what each job has left."""
    las.carry_over(old, queue, position)
    for run in range(len(earlier)):
        clocks.run_of[position[old_runs.job[earlier[run]]]] = run
    for run in range(len(earlier)):
        job = out.job[run] = position[old_runs.job[earlier[run]]]
        out.start_s[run] = old_runs.start_s[earlier[run]]
        out.stop_s[run] = end_s = _end_s(out.start_s[run], clocks.left_s[job])
        if run == clocks.run_of[job] and queue.entries[job].running:
            set_timer(clocks.ends, job, end_s)
        else:
            out.stop_s[run] = old_runs.stop_s[earlier[run]]
            clocks.left_s[job] = end_s - out.stop_s[run]


@inline
def _end_s(start_s: float, left_s: float) -> float:
    # However short, a run must end after it starts, or it would free its GPUs first.
    return max(start_s + left_s, np.nextafter(start_s, np.inf))
