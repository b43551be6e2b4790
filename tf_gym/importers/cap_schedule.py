"""A site's schedule of power caps."""

import numpy as np

from tf_gym.importers.columns import Table
from tf_gym.importers.streams import PathLike
from tf_gym.importers.tables import read_table
from tf_gym.support.errors import InputError

MAX_CHANGES = 10_000
CAP_COLUMNS = {"time_s": ("time", "seconds"), "cap_w": ("cap", "watts")}


def read_cap_schedule(path: PathLike, least_w: float) -> tuple[np.ndarray, np.ndarray]:
    """Each change's time from an episode's start, in order, and the cap from then on.

    Args:
        path: A CSV of `time_s` and `cap_w`.
        least_w: What the cluster may draw with every GPU at its lowest limit.
    """
    table = read_table(path, CAP_COLUMNS, CAP_COLUMNS, MAX_CHANGES)
    times_s = table.numbers("time_s", "s", required=True)
    caps_w = table.numbers("cap_w", "w", required=True)
    table.require("time_s", times_s >= 0, "is before the episode's start. Count from 0")
    table.require(
        "cap_w",
        caps_w >= least_w,
        f"is below the {least_w:,.0f} W that this cluster may draw with every GPU at its minimum "
        "limit. Give the whole cluster's cap in watts, hosts and switches included",
    )
    return changes_in_order(table, times_s, caps_w)


def changes_in_order(
    table: Table, times_s: np.ndarray, caps_w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A table's times and caps, in order of time, and only where the cap changes."""
    if not len(table):
        raise InputError(f"{table.path} has no caps. Add a row of time_s and cap_w.")
    order = np.argsort(times_s, kind="stable")
    differs = np.append(True, caps_w[order[1:]] != caps_w[order[:-1]])
    agrees = np.ones(len(order), bool)
    agrees[order[1:]] = (np.diff(times_s[order]) > 0) | ~differs[1:]
    table.require("time_s", agrees, "has two different caps. Keep one")
    # Only the next change is announced, so a row that repeats the cap would hide a real one.
    changes = order[differs]
    return times_s[changes], caps_w[changes]
