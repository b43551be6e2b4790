"""`--site-cap`: the whole cluster's cap, on a replay's clock."""

import math
import os
import warnings
from datetime import tzinfo

import numpy as np

from tf_gym.importers.cap_schedule import CAP_COLUMNS, MAX_CHANGES, changes_in_order
from tf_gym.importers.columns import Table
from tf_gym.importers.local_times import LEAST_UNIX_S, could_be_days, local_dates
from tf_gym.importers.tables import read_table
from tf_gym.replays.jobs import Chosen
from tf_gym.scheduling.caps import Caps
from tf_gym.support.errors import InputError
from tf_gym.workload.days import DAY_S

# A cap this far below the idle draw was meant in other units.
_LEAST_SHARE_OF_IDLE = 0.05
_NO_CAP = ("", "-", "none", "inf")
_DAYS_TO_1970 = 25_569


def site_caps(
    given: float | str | os.PathLike[str], chosen: Chosen, zone: tzinfo, idle_w: float
) -> Caps:
    """Reads a cap, and checks that it can act on these jobs.

    Args:
        given: Watts, or a CSV of `time_s` and `cap_w`.
        chosen: The jobs.
        zone: That of dates without an offset.
        idle_w: What the cluster draws with no job.
    """
    try:
        times_s, caps_w = np.zeros(1), np.array([float(given)])  # type: ignore[arg-type]
    except (TypeError, ValueError):
        times_s, caps_w = _read(given, chosen, zone)  # type: ignore[arg-type]
    # Of the changes up to time 0, the last is in force then.
    first = max(0, int(np.searchsorted(times_s, 0, side="right")) - 1)
    times_s, caps_w = times_s[first:].clip(0), caps_w[first:]
    if not caps_w.min() >= _LEAST_SHARE_OF_IDLE * idle_w or caps_w[-1] <= idle_w:
        lowest_w = caps_w[-1] if caps_w[-1] <= idle_w else caps_w.min()
        raise InputError(
            f"--site-cap asks for {lowest_w:,.0f} W, but with no job at all the cluster draws "
            f"{idle_w:,.0f} W. Give the whole cluster's cap in watts, hosts and switches included."
        )
    if caps_w.min() <= idle_w:
        warnings.warn(
            f"--site-cap falls to {caps_w.min():,.0f} W, below the {idle_w:,.0f} W that the "
            "cluster draws with no job, so it cannot be held then.",
            stacklevel=3,
        )
    if not (np.isfinite(caps_w) & (times_s < chosen.span_s)).any():
        raise InputError(
            f"--site-cap {given} sets no cap while the jobs run, which is for {chosen.span_s:,.0f} "
            f"s{chosen.since(zone)}. Give times in that period."
        )
    return Caps(times_s, caps_w)


def _read(
    path: str | os.PathLike[str], chosen: Chosen, zone: tzinfo
) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(path, CAP_COLUMNS, CAP_COLUMNS, MAX_CHANGES)
    times_s = local_dates(table, "time_s", zone)
    if table.has_dates("time_s") or (times_s > LEAST_UNIX_S).any():
        if chosen.epoch_s is None:
            raise InputError(
                f"{path} has dates, but the jobs have none. Give seconds since the first job."
            )
        times_s -= chosen.epoch_s
    else:
        table.require(
            "time_s",
            ~_spreadsheet_dates(times_s, chosen),
            "is ambiguous: it could be seconds or a spreadsheet's date in days. Format the column "
            "as dates, or keep seconds by adding a row at time 0",
        )
    return changes_in_order(table, times_s - chosen.origin_s, _caps_w(table))


def _spreadsheet_dates(times: np.ndarray, chosen: Chosen) -> np.ndarray:
    """The times that look like days since 1900, as a spreadsheet stores dates, if all could be."""
    since_s = (times - _DAYS_TO_1970) * DAY_S - (chosen.epoch_s or 0) - chosen.origin_s
    among_jobs = (since_s > -DAY_S) & (since_s < chosen.span_s)
    return could_be_days(times) & ((times % 1 > 0) | among_jobs)


def _caps_w(table: Table) -> np.ndarray:
    """Each row's cap. A cell such as #N/A is a value that went missing, and lifts no cap."""
    lifted = np.array([cell.lower() in _NO_CAP for cell in table.text("cap_w")], bool)
    table.text("cap_w")[lifted] = ""
    caps_w = table.numbers("cap_w", "w")
    table.require(
        "cap_w", lifted | ~np.isnan(caps_w), "is no cap. Give watts, or clear it for none"
    )
    if lifted.any() and lifted.all():
        raise InputError(f"{table.path} has no watts in {table.titles['cap_w']}. Fill some in.")
    return np.where(lifted, math.inf, caps_w)
