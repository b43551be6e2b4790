"""A site's cap over the length of a whole schedule."""

import math
from typing import NamedTuple

import numpy as np

from tf_gym.scenario.feed import Feed
from tf_gym.workload.days import DAY_S

# Cuts begin between noon and six.
_AFTERNOON_S = 43_200.0, 64_800.0


class Caps(NamedTuple):
    """The whole cluster's cap from each of some rising times on. Before the first there is none.

    Attributes:
        caps_w: Infinite for no cap, (changes,).
        notice_s: How long before a change a scheduler knows of it.
    """

    times_s: np.ndarray
    caps_w: np.ndarray
    notice_s: float = 0.0


def feed_caps(feed: Feed, largest_w: float, clock_s: float, until_s: float, seed: int) -> Caps:
    """Draws a feed's cuts up to a time. A later `until_s` only adds to them.

    Args:
        feed: The scenario's.
        largest_w: The most that the cluster can draw.
        clock_s: The time of day at time 0.
        until_s: After the day that holds this time, the feed stays whole.
        seed: Keys the cuts.
    """
    days, feed_w = math.ceil((clock_s + until_s) / DAY_S) + 1, feed.share * largest_w
    is_cut, start, length, depth = np.random.default_rng([seed, 1]).random((days, 4)).T
    start_s = DAY_S * np.arange(days) + np.interp(start, (0, 1), _AFTERNOON_S) - clock_s
    end_s = start_s + np.interp(length, (0, 1), (feed.cut_shortest_s, feed.cut_longest_s))
    cut_w = feed_w * (1 - np.interp(depth, (0, 1), (feed.cut_low, feed.cut_high)))
    kept = is_cut < feed.cut_chance
    times_s = np.r_[0.0, np.column_stack([start_s, end_s])[kept].ravel().clip(min=0)]
    caps_w = np.r_[feed_w, np.column_stack([cut_w, np.full(days, feed_w)])[kept].ravel()]
    return Caps(times_s, caps_w, feed.notice_s)
