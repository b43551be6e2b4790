"""A history's jobs, with the means to find its queue as it stood at any moment."""

import functools
import math
from typing import Any

import numpy as np

from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling.queueing import Played, play_queue
from tf_gym.scheduling.timeline import Moves

# The queue is saved after every so many arrivals, so that no moment is far from a saved one.
_ARRIVALS_APART = 2048


class Past:
    """What a history was made from. Forks share it, since it only ever gains saved moments.

    Args:
        jobs: All of them, in order of submission.
        cluster_gpus, scheduling: The queue's.
        moves: Those that its placement made.
    """

    def __init__(
        self, jobs: np.ndarray, cluster_gpus: int, scheduling: Scheduling, moves: Moves
    ) -> None:
        self.moves = moves
        self._cluster_gpus, self._scheduling = cluster_gpus, scheduling
        self._shared, self._arrivals = jobs[:0], jobs
        # A fork's begins with this moment, whose jobs have new durations.
        self._first: Played | None = None
        self._saved: tuple[Played, ...] = ()
        self._latest: Played | None = None

    @functools.cached_property
    def jobs(self) -> np.ndarray:
        """All of them. A fork's table is put together only if it is forked in turn."""
        if self._first is None:
            return self._arrivals
        jobs = np.concatenate([self._shared, self._arrivals], dtype=self._arrivals.dtype)
        jobs[self._first.positions] = self._first.jobs
        return jobs

    def played(self, until_s: float) -> Played:
        """The queue after all events before a time."""
        known = (self._first, *self._saved, self._latest)
        earlier = (one for one in known if one and one.until_s <= until_s)
        played = max(earlier, key=lambda one: one.until_s, default=None)
        while played is None or played.until_s < until_s:
            # With a long queue, saving it often would cost more than playing it.
            apart = max(_ARRIVALS_APART, len(played.jobs) if played else 0)
            last = (played.arrived if played else 0) + apart
            next_s = self._submit_s[last] if last < len(self._submit_s) else math.inf
            played = self._until(played, min(math.nextafter(next_s, math.inf), until_s))
            if 2 * played.unfinished().sum() < len(played.jobs):
                # This drops the jobs that have finished.
                played = self._until(played, played.until_s)
            if played.until_s < until_s:
                self._saved += (played,)
        self._latest = played
        return played

    def carry_on(self, played: Played | None, arrivals: np.ndarray, until_s: float) -> Played:
        """`play_queue`, on this history's queue."""
        return play_queue(played, arrivals, self._cluster_gpus, self._scheduling, until_s)

    def branch(self, played: Played, arrivals: np.ndarray, moves: Moves) -> "Past":
        """A history that is this one until `played`, and then has its durations and these jobs."""
        branch = Past(arrivals, self._cluster_gpus, self._scheduling, moves)
        branch._shared, branch._first = self.jobs[: played.arrived], played
        return branch

    @functools.cached_property
    def _submit_s(self) -> np.ndarray:
        return self.jobs["submit_s"].copy()

    def _until(self, played: Played | None, until_s: float) -> Played:
        arrivals = self.jobs[played.arrived if played else 0 : self._submit_s.searchsorted(until_s)]
        return self.carry_on(played, arrivals, until_s)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Past":
        return self
