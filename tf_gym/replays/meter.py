"""The site's meter, which shows the whole cluster's mean power over each quarter of an hour."""

import math
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

import numpy as np

QUARTER_S = 900.0


class Reading(NamedTuple):
    """One run's. Before its first job and after its last, the cluster idles.

    Attributes:
        idle_w: What the cluster draws with no job.
        above_idle_j: What it used beyond that in each quarter, (quarters,).
    """

    idle_w: float
    above_idle_j: np.ndarray

    def power_kw(self, quarters: int) -> np.ndarray:
        """The mean over each of at least as many quarters as the run took, (quarters,)."""
        return self.idle_w / 1000 + self.above_idle_kw(quarters)

    def above_idle_kw(self, quarters: int) -> np.ndarray:
        """The part of that which is due to jobs. Idle nodes cannot change it."""
        return np.pad(self.above_idle_j, (0, quarters - len(self.above_idle_j))) / QUARTER_S / 1000


def reading_of(times_s: np.ndarray, used_j: np.ndarray, idle_w: float, first_s: float) -> Reading:
    """A reading from the energy used up to some times, between which the power was steady.

    Args:
        times_s: From 0 to the run's end.
        used_j: The whole cluster's energy so far, at each.
        idle_w: As in `Reading`.
        first_s: When the first quarter began, at or before time 0.
    """
    quarters = max(1, math.ceil((times_s[-1] - first_s) / QUARTER_S - 1e-6))
    edges_s = np.append(first_s + QUARTER_S * np.arange(quarters), times_s[-1])
    return Reading(idle_w, np.diff(np.interp(edges_s, times_s, used_j - idle_w * times_s)))


class Calendar(NamedTuple):
    """When a replay's quarters are.

    Attributes:
        start_s: Its time 0 as a Unix time. Jobs without dates count from 1970's first midnight.
        is_dated: Whether the jobs have dates.
        zone: Where midnight and the start of a month are.
    """

    start_s: float
    is_dated: bool
    zone: tzinfo = UTC

    @property
    def first_s(self) -> float:
        """When the first quarter began, on the replay's clock. Quarters follow the wall's."""
        return -(self.start_s % QUARTER_S)

    def unix_s(self, quarters: int) -> np.ndarray:
        """When each quarter begins, (quarters,)."""
        return round(self.start_s + self.first_s) + QUARTER_S * np.arange(quarters)

    def moments(self, quarters: int) -> list[datetime]:
        """The same, on the site's own clock."""
        zone = self.zone if self.is_dated else UTC
        return [datetime.fromtimestamp(time_s, zone) for time_s in self.unix_s(quarters).tolist()]
