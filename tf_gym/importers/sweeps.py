"""Power-limit sweeps: one job on one GPU, timed at several limits."""

from dataclasses import dataclass

import numpy as np

from tf_gym.importers.streams import PathLike
from tf_gym.importers.tables import Table, read_table
from tf_gym.scenario.curves import MAX_WATTS
from tf_gym.support.errors import InputError

MIN_LIMITS = 3
MAX_POINTS = 2000
MIN_WATTS = 5.0
# A GPU at its lowest clock can overshoot a low limit, but not by this much.
MAX_OVERSHOOT = 1.5
# Repeats that differ by more than this are of different jobs.
MAX_REPEAT_RATIO = 1.5

_COLUMNS = {
    "power_limit": ("power_limit_w", "limit_w", "limit", "power_cap", "cap"),
    "time": ("time_s", "time_per_epoch", "step_time", "seconds"),
    "average_power": ("average_power_w", "mean_power_w", "mean_power", "avg_power", "power_w"),
}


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


def read_sweep(path: PathLike) -> Sweep:
    """Reads a CSV of `power_limit`, `time` and `average_power`."""
    table = read_table(path, _COLUMNS, required=_COLUMNS)
    if len(table) > MAX_POINTS:
        raise InputError(f"{path} is over the limit of {MAX_POINTS:,} rows. Average the repeats.")
    sweep = Sweep(
        _watts(table, "power_limit"),
        table.numbers("time", "s", required=True),
        _watts(table, "average_power"),
    )
    table.require("time", sweep.time > 0, "is not above zero. Correct it or remove the row")
    table.require(
        "average_power",
        sweep.power_w <= MAX_OVERSHOOT * sweep.limit_w,
        "is far above its limit. Give the mean of one GPU, and check that the limit was applied",
    )
    limits_w = np.unique(sweep.limit_w)
    if len(limits_w) < MIN_LIMITS:
        raise InputError(
            f"{path} has {len(limits_w)} different power limits, and a fit needs {MIN_LIMITS}. "
            "Measure the default limit, the lowest and one or two between."
        )
    for limit_w in limits_w:
        times = sweep.time[sweep.limit_w == limit_w]
        if times.max() > MAX_REPEAT_RATIO * times.min():
            raise InputError(
                f"{path} has times from {times.min():g} to {times.max():g} at {limit_w:g} W, so "
                "it seems to mix jobs. Keep the rows of one model and batch size."
            )
    return sweep


def _watts(table: Table, name: str) -> np.ndarray:
    watts = table.numbers(name, "W", required=True)
    table.require(
        name,
        (watts >= MIN_WATTS) & (watts <= MAX_WATTS),
        f"is not between {MIN_WATTS:g} and {MAX_WATTS:,.0f}. Give watts",
    )
    return watts
