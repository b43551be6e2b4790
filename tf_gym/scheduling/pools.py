"""Pools of histories, from which episodes take their jobs."""

import functools
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.custom import Custom, find_placement
from tf_gym.scheduling.history import cut_windows, place_timeline
from tf_gym.scheduling.moments import BusyTime, steady_until_s
from tf_gym.scheduling.past import Past
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.scheduling.timeline import Moves
from tf_gym.support.errors import InputError
from tf_gym.workload.generators import make_generator
from tf_gym.workload.jobs import MAX_JOBS
from tf_gym.workload.runs import Window
from tf_gym.workload.splits import split_number

if TYPE_CHECKING:
    from tf_gym.scheduling.traces import UsableJobs

MOMENTS = 32
# Covers the time in which an episode settles before its stack fills: some seconds and one step.
MARGIN_S = 30.0
# Of a generated history: this many mean durations warm it up, and as many again hold its moments.
WARM_UP_DURATIONS = 50
# A split's part of a trace is cut into blocks of time, each of which counts as a history.
SHORTEST_BLOCK_S, MOST_BLOCKS = 3600, {"train": 96, "val": 32, "test": 32}


class EpisodePool:
    """The episodes of one split. Histories are built on first use, and only their windows kept.

    Attributes:
        histories: How many histories there are, or for a trace, blocks of time.
        past: Gives what is behind a history that has been built.
        skipped: The trace's jobs that no episode holds, counted by reason.
    """

    def __init__(
        self,
        histories: int,
        build: Callable[[int], list[Window]],
        past: Callable[[int], Past],
        skipped: dict[str, int],
    ) -> None:
        self.past = past
        self.histories = histories
        self.skipped = skipped
        self._build = build
        self._windows: dict[int, list[Window]] = {}

    def history_of(self, episode: int) -> int:
        """The history that an episode comes from. Consecutive episodes come from different ones."""
        return int(episode) % self.histories

    def window(self, episode: int) -> Window:
        """An episode's jobs and their GPUs. The arrays are shared: do not write to them."""
        history = self.history_of(episode)
        if history not in self._windows:
            self._windows[history] = self._build(history)
        windows = self._windows[history]
        return windows[int(episode) // self.histories % len(windows)]


def episode_pool(scenario: Scenario, placement: Any, split: str) -> EpisodePool:
    """The pool for a scenario, a placement and a split, shared within the process.

    Raises:
        ValueError: A name is unknown, or the trace has no job that this cluster can run.
    """
    placement = find_placement(placement)
    split_number(split)
    if scenario.power.feed:
        raise InputError(
            "These episodes cannot pause jobs, so they cannot hold the scenario's power.feed. Use "
            "ThunderfieldScheduler-v0 or tf-gym replay, or for episodes of seconds, power.site_cap."
        )
    if scenario.workload.trace is None:
        return _generated_pool(scenario, placement, split)
    return _trace_pool(scenario, placement, split, file_stamp(scenario.workload.trace))


def _span_s(scenario: Scenario) -> float:
    control = scenario.control
    margin_s = max(MARGIN_S, 2 * control.step_s)
    return (control.stack + control.episode_steps) * control.step_s + margin_s


@functools.lru_cache(maxsize=12)
def _generated_pool(scenario: Scenario, placement: str | Custom, split: str) -> EpisodePool:
    if placement == "recorded":
        raise InputError("'recorded' needs a trace. Give one with each job's start and hosts.")
    generator = make_generator(scenario)
    warm_up_s = WARM_UP_DURATIONS * generator.mean_duration_s
    # Arrivals are bursty, so a fixed count needs some slack to outlast a window.
    count = math.ceil((2 * warm_up_s + 3 * _span_s(scenario)) * generator.jobs_per_s) + 200
    if count > MAX_JOBS:
        raise InputError(
            f"A history would need {count:,} jobs, over the limit of {MAX_JOBS:,}. Use shorter "
            "episodes, longer or larger jobs, or a smaller cluster."
        )
    # A larger cluster holds more jobs at once, so fewer histories give the same precision.
    histories = min(max(2**16 // scenario.cluster.gpus, 16), 256)

    moves: dict[int, Moves] = {}

    def build(index: int) -> list[Window]:
        windows, moves[index] = _generated_windows(scenario, placement, split, count, index)
        return windows

    def past(index: int) -> Past:
        jobs, _ = _generated_jobs(scenario, split, count, index)
        return Past(jobs, scenario.cluster.gpus, scenario.scheduling, moves[index])

    return EpisodePool(histories, build, functools.lru_cache(maxsize=2)(past), {})


def _generated_jobs(
    scenario: Scenario, split: str, count: int, index: int
) -> tuple[np.ndarray, np.random.Generator]:
    """A history's jobs, and the generator as they leave it."""
    rng = np.random.default_rng([split_number(split), index])
    return make_generator(scenario).draw(rng, count, warm=True), rng


def _generated_windows(
    scenario: Scenario, placement: str | Custom, split: str, count: int, index: int
) -> tuple[list[Window], Moves]:
    (jobs, rng), span_s = _generated_jobs(scenario, split, count, index), _span_s(scenario)
    last_s = jobs["submit_s"][-1]
    timeline = queue_timeline(jobs, scenario.cluster.gpus, scenario.scheduling, last_s + span_s)
    history = place_timeline(jobs, timeline, scenario, placement)
    moments = int(np.clip(last_s / 2 / span_s, 1, MOMENTS))
    moments_s = BusyTime(timeline, last_s / 2, last_s).moments(rng, moments, span_s)
    return cut_windows(history, moments_s, span_s), history.moves()


def file_stamp(path: str) -> tuple[int, ...]:
    """What changes when a file does, so that no pool outlives its trace."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()  # The reader words the error.
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=12)
def _trace_pool(
    scenario: Scenario, placement: str | Custom, split: str, stamp: tuple[int, ...]
) -> EpisodePool:
    # An environment without a trace should not wait for the readers to load.
    from tf_gym.scheduling.traces import split_history

    usable = _usable_jobs(scenario, placement == "recorded", stamp)
    history, past = split_history(usable, scenario, placement, split)
    busy = BusyTime(history.timeline, -np.inf, steady_until_s(history))
    span_s = _span_s(scenario)
    blocks = int(np.clip(busy.total_s / SHORTEST_BLOCK_S, 1, MOST_BLOCKS[split]))

    def build(block: int) -> list[Window]:
        rng = np.random.default_rng([split_number(split), block])
        return cut_windows(history, busy.moments(rng, MOMENTS, span_s, block, blocks), span_s)

    return EpisodePool(blocks, build, lambda _: past, usable.skipped)


@functools.lru_cache(maxsize=2)
def _usable_jobs(scenario: Scenario, recorded: bool, stamp: tuple[int, ...]) -> "UsableJobs":
    from tf_gym.scheduling.traces import usable_jobs

    return usable_jobs(scenario, recorded)
