"""Another future for a history: the same past, with new arrivals and new remaining run times.

The queue never knows how long a job will run. So its present state holds for any durations that
outlast what the jobs have run, and it can go on from there with other ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.custom import find_placement
from tf_gym.scheduling.history import cut_windows, place_timeline
from tf_gym.scheduling.past import Past
from tf_gym.scheduling.queueing import Played
from tf_gym.scheduling.timeline import History, Moves, UnderWay, ranges
from tf_gym.workload.generators import make_generator
from tf_gym.workload.jobs import Draft, draft_of
from tf_gym.workload.runs import Window

_DONORS = 4096
# A job takes its run time from one of its own size, if this many have run longer than it has.
_ENOUGH_DONORS = 30
_NEVER_S = 1e12


class Present(NamedTuple):
    """An episode at one moment. Its times are on the episode's clock, which starts at `origin_s`.

    Attributes:
        job_ids: Those of the running jobs. Job i holds `counts[i]` of `pieces`, from `firsts[i]`.
    """

    origin_s: float
    now_s: float
    end_s: float
    job_ids: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    pieces: np.ndarray


def another_future(
    past: Past, present: Present, scenario: Scenario, placement: Any, rng: np.random.Generator
) -> tuple[Past, Window]:
    """Draws what is still to come. The window's first runs are those that are under way."""
    origin_s, now_s, end_s = present[:3]
    played = past.played(_first_after(origin_s, now_s))
    jobs, (job, start_s, stop_s) = played.jobs.copy(), played.timeline()
    lasted_s = np.maximum(np.minimum(stop_s, origin_s + now_s) - start_s, 0)
    ran_s = np.bincount(job, lasted_s, len(jobs))
    drawn = ran_s < jobs["duration_s"] - 1e-6
    drawn[job[stop_s >= played.until_s]] = True
    donors = _donors(scenario, past, played.positions[drawn], rng)
    jobs["duration_s"][drawn] = _durations_s(donors, jobs["gpus"][drawn], ran_s[drawn], rng)
    known, played = past.jobs[: played.arrived], played._replace(jobs=jobs)
    arrivals = _arrivals(donors, known, origin_s + now_s, origin_s + end_s, rng)

    whole = past.carry_on(played, arrivals, origin_s + end_s)
    moves = past.moves.only(slice(past.moves.time_s.searchsorted(played.until_s)))
    if len(moves.job_id):
        ours = np.zeros(1 + max(moves.job_id.max(), whole.jobs["job_id"].max(initial=0)), bool)
        ours[whole.jobs["job_id"]] = True
        moves = moves.only(ours[moves.job_id])
    history = _placed(whole, played.until_s, moves, present, scenario, placement)
    moves = Moves(*map(np.concatenate, zip(moves, history.moves(), strict=True)))
    window = cut_windows(history, np.array([origin_s]), end_s)[0]
    return past.branch(played, arrivals, moves), window


def _first_after(origin_s: float, now_s: float) -> float:
    """The first time in the history that an episode's clock, as it rounds, puts after `now_s`."""
    time_s = origin_s + now_s
    step_s = max(math.ulp(time_s), math.ulp(now_s))
    low_s, high_s = time_s - 2 * step_s, time_s + 2 * step_s
    while low_s < (middle_s := (low_s + high_s) / 2) < high_s:
        low_s, high_s = (low_s, middle_s) if middle_s - origin_s > now_s else (middle_s, high_s)
    return high_s


def _placed(
    whole: Played,
    until_s: float,
    moves: Moves,
    present: Present,
    scenario: Scenario,
    placement: Any,
) -> History:
    """Places the runs that are under way at `until_s`, where they are, and those still to come."""
    timeline, by_id = whole.timeline(), present.job_ids.argsort()
    ended = timeline.only(timeline.stop_s < until_s)
    ahead = timeline.only(timeline.stop_s >= until_s)
    running = whole.jobs["job_id"][ahead.job[ahead.start_s < until_s]]
    if not np.array_equal(np.sort(running), present.job_ids[by_id]):
        raise RuntimeError("The history, played again, did not reach the episode's present.")
    order = by_id[present.job_ids.searchsorted(running, sorter=by_id)]
    first_piece, positions = ranges(present.firsts[order], present.counts[order])
    under_way = UnderWay(until_s, first_piece, present.pieces.take(positions), ended, moves)
    return place_timeline(whole.jobs, ahead, scenario, find_placement(placement), under_way)


def _donors(
    scenario: Scenario, past: Past, unfinished: np.ndarray, rng: np.random.Generator
) -> Draft:
    """New jobs from the generator, or a trace's that are not at the `unfinished` positions."""
    if scenario.workload.trace is None:
        return make_generator(scenario).draft(rng, _DONORS, warm=False)
    return draft_of(past.jobs, np.delete(np.arange(len(past.jobs)), unfinished))


def _durations_s(
    donors: Draft, gpus: np.ndarray, ran_s: np.ndarray, rng: np.random.Generator
) -> list[float]:
    """For each job, a whole run time, given that it is longer than what the job has run."""
    any_s, sizes, least_s = donors.duration_s, gpus.tolist(), (ran_s + 1e-3).tolist()
    alike_s = {size: any_s.compress(donors.gpus == size) for size in set(sizes)}
    choices_s = [any_s] * len(sizes)
    # Each job's donors are among those of a job that has run less, so these lists only shrink.
    for job in ran_s.argsort().tolist():
        longer_s = alike_s[sizes[job]]
        longer_s = alike_s[sizes[job]] = longer_s.compress(longer_s > least_s[job])
        if len(longer_s) < _ENOUGH_DONORS:
            longer_s = any_s = any_s.compress(any_s > least_s[job])
        choices_s[job] = longer_s
    picks = iter(rng.integers([len(some_s) for some_s in choices_s if len(some_s)]).tolist())
    return [some_s[next(picks)] if len(some_s) else _NEVER_S for some_s in choices_s]


def _arrivals(
    donors: Draft, known: np.ndarray, now_s: float, end_s: float, rng: np.random.Generator
) -> np.ndarray:
    """The donors that follow a gap at least as long as that since the last arrival."""
    last_s, donor_s = known["submit_s"][-1], donors.submit_s
    (gaps,) = (donor_s[1:] - donor_s[:-1] > now_s - last_s + 1e-3).nonzero()
    if not len(gaps):
        return known[:0]
    before = gaps[rng.integers(len(gaps))]
    submit_s = donor_s[before + 1 :] - donor_s[before] + last_s
    count = submit_s.searchsorted(end_s)
    if not count:
        return known[:0]
    arrivals = donors.jobs(slice(before + 1, before + 1 + count))
    arrivals["submit_s"] = submit_s[:count]
    arrivals["job_id"] = known["job_id"].max() + 1 + np.arange(count)
    return arrivals
