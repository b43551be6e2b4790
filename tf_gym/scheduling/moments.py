"""Choosing the moments of a history at which episodes start."""

import numpy as np

from tf_gym.scheduling.timeline import History, Timeline


class BusyTime:
    """A clock that runs only while some job does, between two times."""

    def __init__(self, timeline: Timeline, from_s: float, to_s: float) -> None:
        reach_s = np.maximum.accumulate(timeline.stop_s)
        after_gap = np.flatnonzero(timeline.start_s[1:] > reach_s[:-1]) + 1
        self._start_s = timeline.start_s[np.r_[0, after_gap]]
        self._stop_s = reach_s[np.r_[after_gap - 1, -1]]
        self._opens_s = np.clip(self._start_s, from_s, to_s)
        self._elapsed_s = np.r_[0, np.cumsum(np.clip(self._stop_s, from_s, to_s) - self._opens_s)]
        self.total_s = float(self._elapsed_s[-1])

    def moments(
        self, rng: np.random.Generator, count: int, span_s: float, block: int = 0, blocks: int = 1
    ) -> np.ndarray:
        """Draws moments, spread evenly over one of `blocks` equal blocks of busy time.

        The `span_s` after a moment stays inside the block, and clear of idle time, where it can.
        """
        length_s = self.total_s / blocks
        share = (rng.permutation(count) + rng.random(count)) / count
        busy_s = block * length_s + share * (length_s - span_s if length_s > span_s else length_s)
        spell = np.searchsorted(self._elapsed_s[:-1], busy_s, side="right") - 1
        moments_s = self._opens_s[spell] + busy_s - self._elapsed_s[spell]
        return np.maximum(self._start_s[spell], np.minimum(moments_s, self._stop_s[spell] - span_s))


def steady_until_s(history: History) -> float:
    """The last submission, after which the cluster only drains, as the real one never did.

    Infinite if most GPU time comes after it, as in a batch of jobs submitted together.
    """
    job, start_s, stop_s = history.timeline
    last_s, gpus = float(history.jobs["submit_s"][-1]), history.jobs["gpus"][job]
    draining_s = np.maximum(stop_s, last_s) - np.maximum(start_s, last_s)
    return last_s if gpus @ draining_s < gpus @ (stop_s - start_s) / 2 else np.inf
