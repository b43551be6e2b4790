"""Power-limit sweeps: one job on one GPU, timed at several limits."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sweep:
    """Measurements in any order. A limit may repeat.

    Attributes:
        limit_w: (points,) The power limit.
        time: (points,) The time of a fixed piece of work, in any one unit.
        power_w: (points,) The mean power.
    """

    limit_w: np.ndarray
    time: np.ndarray
    power_w: np.ndarray

    def take(self, points: np.ndarray) -> "Sweep":
        """The points that an index array or a mask selects."""
        return Sweep(self.limit_w[points], self.time[points], self.power_w[points])
