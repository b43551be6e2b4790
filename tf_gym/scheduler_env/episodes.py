"""What each episode's number stands for: its jobs, its cap and the seed of its disturbances."""

import functools
from typing import NamedTuple

import numpy as np

from tf_gym.replays.pauses import cap_too_low, feed_caps_for, least_draw
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Setup
from tf_gym.scheduling.pools import file_stamp
from tf_gym.support.errors import InputError
from tf_gym.workload.days import DAY_S, with_time_limits
from tf_gym.workload.episodes import check_count, draw_days, span_s
from tf_gym.workload.fitting import drop_oversized, fit_load, trace_jobs, warn_of_skips
from tf_gym.workload.splits import SPLITS, in_split, split_number

_SEEDS_A_SPLIT = 2**61
_WINDOWS_TRIED = 8


class Drawn(NamedTuple):
    """One episode.

    Attributes:
        seed: Keys its disturbances. In `test`, it is the episode's number.
        history: Episodes with the same one may share jobs.
    """

    setup: Setup
    seed: int
    history: int


class Period(NamedTuple):
    """One split's part of a trace.

    Attributes:
        blocks: How many stretches of an episode's length an episode can start in.
        epoch_s: The Unix time of the trace's time 0, or 0 if it has no dates.
    """

    jobs: np.ndarray
    blocks: int
    epoch_s: float
    skipped: dict[str, int]


class Episodes:
    """The episodes of one split. It refuses a scenario that can give none.

    Attributes:
        period: Their part of the trace, if there is one.
    """

    def __init__(self, scenario: Scenario, split: str) -> None:
        self.scenario, self.split = scenario, split
        self._first_seed = (len(SPLITS) - 1 - split_number(split)) * _SEEDS_A_SPLIT
        trace = scenario.workload.trace
        self.period = _period(scenario, split, file_stamp(trace)) if trace else None
        self._check_feed()
        self._key = scenario, split, trace and file_stamp(trace)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episodes) and other._key == self._key

    def draw(self, episode: int) -> Drawn:
        """An episode by its number."""
        seed, scenario = self._first_seed + episode, self.scenario
        if self.period is None:
            jobs, clock_s, history = draw_days(scenario, seed), 0.0, episode
        else:
            history = episode % self.period.blocks
            jobs, clock_s = self._window(self.period, history, seed)
        setup = Setup(scenario, jobs, clock_s=clock_s)
        return Drawn(setup._replace(caps=feed_caps_for(setup, seed)), seed, history)

    def draw_unlike(self, seed: int, rng: np.random.Generator) -> Drawn:
        """A random episode, without any job of the one whose disturbances have this seed."""
        if self.period is None:
            return self.draw(int(rng.integers(_SEEDS_A_SPLIT)))
        real_ids, tried = self.draw(seed - self._first_seed).setup.jobs["job_id"], []
        for episode in rng.integers(_SEEDS_A_SPLIT, size=_WINDOWS_TRIED).tolist():
            other = self.draw(episode)
            is_new = ~np.isin(other.setup.jobs["job_id"], real_ids)
            if is_new.all():
                return other
            tried.append(other._replace(setup=other.setup._replace(jobs=other.setup.jobs[is_new])))
        return max(tried, key=lambda other: len(other.setup.jobs))

    def _window(self, period: Period, block: int, seed: int) -> tuple[np.ndarray, float]:
        """The jobs from the first that comes after a moment in a block, and its time of day."""
        submit_s, length_s = period.jobs["submit_s"], span_s(self.scenario)
        share = (block + np.random.default_rng([seed, 0]).random()) / period.blocks
        moment_s = submit_s[0] + share * (submit_s[-1] - length_s - submit_s[0])
        first = np.searchsorted(submit_s, moment_s)
        jobs = period.jobs[first : np.searchsorted(submit_s, submit_s[first] + length_s)]
        check_count(len(jobs))
        jobs = with_time_limits(jobs)
        jobs["submit_s"] -= submit_s[first]
        return jobs, float(period.epoch_s + submit_s[first]) % DAY_S

    def _check_feed(self) -> None:
        scenario = self.scenario
        if feed := scenario.power.feed:
            least, gpus = least_draw(scenario), scenario.cluster.gpus
            sizes = self.period.jobs["gpus"] if self.period else scenario.workload.sizes_on(gpus)
            needed_w = least.idle_w + max(sizes) * least.busy_w.max()
            if needed_w > feed.share * least.largest_w:
                raise cap_too_low(feed.share * least.largest_w, needed_w)


@functools.lru_cache(maxsize=12)
def _period(scenario: Scenario, split: str, stamp: tuple[int, ...]) -> Period:
    jobs, count, epoch_s, skipped = _whole_trace(scenario, stamp)
    path = str(scenario.workload.trace)
    jobs = jobs[in_split(jobs["job_id"], count, split, path)]
    if (lasts_s := np.ptp(jobs["submit_s"])) < span_s(scenario):
        raise InputError(
            f"An episode takes {span_s(scenario) / DAY_S:g} days of arrivals, but the jobs in the "
            f"{split} split of {path} arrive within {lasts_s / DAY_S:.3g}. Use a longer trace, or "
            "lower workload.days."
        )
    jobs = fit_load(jobs, scenario.workload, scenario.cluster.gpus, count)
    return Period(jobs, max(1, int(lasts_s / span_s(scenario)) - 1), epoch_s, skipped)


@functools.lru_cache(maxsize=2)
def _whole_trace(
    scenario: Scenario, stamp: tuple[int, ...]
) -> tuple[np.ndarray, int, float, dict[str, int]]:
    # An environment without a trace should not wait for the readers to load.
    from tf_gym.importers.trace import read_trace

    path = str(scenario.workload.trace)
    trace = read_trace(path)
    jobs, skipped = drop_oversized(trace_jobs(trace, scenario), scenario.cluster.gpus)
    warn_of_skips(path, skipped)
    return jobs, len(trace), trace.origin_epoch_s or 0.0, trace.skipped | skipped
