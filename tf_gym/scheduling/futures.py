"""Another future for a history: the same past, with new arrivals and new remaining run times.

The queue never knows how long a job will run. So it can be played again from the start, on a table
of jobs that differs only in what has not yet happened, and it reaches the same present.
"""

from typing import Any, NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling.custom import find_placement
from tf_gym.scheduling.history import cut_windows, place_timeline, queue_timeline
from tf_gym.scheduling.timeline import Timeline
from tf_gym.workload.generators import make_generator
from tf_gym.workload.runs import Window

_DONORS = 4096
# A job takes its run time from one of its own size, if this many have run longer than it has.
_ENOUGH_DONORS = 30
_NEVER_S = 1e12
_ASTRAY = "The history, played again, did not reach the episode's present."


class Past(NamedTuple):
    """What gives a history's timeline when it is played through the queue."""

    jobs: np.ndarray
    scheduling: Scheduling


class Present(NamedTuple):
    """An episode at one moment. Its times are on the episode's clock, which starts at `origin_s`.

    Attributes:
        held: Each running job's pieces, by its id.
    """

    origin_s: float
    now_s: float
    end_s: float
    held: dict[int, np.ndarray]


def another_future(
    past: Past, present: Present, scenario: Scenario, placement: Any, rng: np.random.Generator
) -> tuple[Past, Window]:
    """Draws what is still to come. The window's first runs are those that are under way."""
    origin_s, now_s, end_s, held = present
    fabric, jobs = build_fabric(scenario.cluster), past.jobs
    known = jobs[jobs["submit_s"] - origin_s <= now_s]
    job, start_s, stop_s = queue_timeline(
        known, fabric.gpus, past.scheduling, origin_s + now_s + 1e-6
    )
    ran_s = np.bincount(job, (stop_s.clip(max=origin_s + now_s) - start_s).clip(min=0), len(known))
    unfinished = (ran_s < known["duration_s"] - 1e-6) | np.isin(known["job_id"], list(held))
    donors = _donors(scenario, jobs, known[unfinished], rng)
    for index in np.flatnonzero(unfinished):
        known["duration_s"][index] = _duration_s(donors, known["gpus"][index], ran_s[index], rng)
    arrivals = _arrivals(donors, known, origin_s + now_s, origin_s + end_s, rng)
    drawn = np.concatenate([known, arrivals])

    whole = queue_timeline(drawn, fabric.gpus, past.scheduling, origin_s + end_s)
    return past._replace(jobs=drawn), _window(drawn, whole, present, scenario, placement)


def _window(
    jobs: np.ndarray, whole: Timeline, present: Present, scenario: Scenario, placement: Any
) -> Window:
    """Places the runs that are under way or still to come."""
    origin_s, now_s, end_s, held = present
    ahead = Timeline(*(column[whole.stop_s - origin_s > now_s] for column in whole))
    running = jobs["job_id"][ahead.job[ahead.start_s - origin_s <= now_s]].tolist()
    if sorted(running) != sorted(held):
        raise RuntimeError(_ASTRAY)
    placement = find_placement(placement)
    if placement != "compacting":
        placed = [held[job_id] for job_id in running]
        history = place_timeline(jobs, ahead, scenario, placement, placed)
        return cut_windows(history, np.array([origin_s]), end_s)[0]
    # Moves depend on each job's stalls so far. They know no ends either, so they come out the same.
    history = place_timeline(jobs, whole, scenario, placement)
    runs, pieces, _ = cut_windows(history, np.array([origin_s]), end_s)[0]
    runs = runs[runs["stop_s"] > now_s]
    for job_id, first, count in runs[["job_id", "first_piece", "pieces"]][: len(held)].tolist():
        if not np.array_equal(pieces[first : first + count], held[job_id]):
            raise RuntimeError(_ASTRAY)
    return Window(runs, pieces, origin_s)


def _donors(
    scenario: Scenario, jobs: np.ndarray, unfinished: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Jobs to draw from: new ones from the generator, or a trace's that are not under way."""
    if scenario.workload.trace is None:
        return make_generator(scenario).draw(rng, _DONORS, warm=False)
    return jobs[~np.isin(jobs["job_id"], unfinished["job_id"])]


def _duration_s(donors: np.ndarray, gpus: int, ran_s: float, rng: np.random.Generator) -> float:
    """A whole run time, given that it is longer than `ran_s`."""
    longer = donors["duration_s"] > ran_s + 1e-3
    alike = longer & (donors["gpus"] == gpus)
    durations_s = donors["duration_s"][alike if alike.sum() >= _ENOUGH_DONORS else longer]
    return float(rng.choice(durations_s)) if len(durations_s) else _NEVER_S


def _arrivals(
    donors: np.ndarray, known: np.ndarray, now_s: float, end_s: float, rng: np.random.Generator
) -> np.ndarray:
    """The donors that follow a gap at least as long as that since the last arrival."""
    last_s = known["submit_s"][-1]
    gaps = np.flatnonzero(np.diff(donors["submit_s"]) > now_s - last_s + 1e-3)
    if not len(gaps):
        return donors[:0]
    before = rng.choice(gaps)
    submit_s = donors["submit_s"][before + 1 :] - donors["submit_s"][before] + last_s
    arrivals = donors[before + 1 :][submit_s < end_s]
    arrivals["submit_s"] = submit_s[submit_s < end_s]
    arrivals["job_id"] = known["job_id"].max() + 1 + np.arange(len(arrivals))
    return arrivals
