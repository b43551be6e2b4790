"""Dates in a site's own time zone, whose clocks may change."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from tf_gym.importers.cells import names_zone
from tf_gym.importers.columns import Table
from tf_gym.support.errors import InputError

# A larger count of seconds is a Unix time: this one is in 2001.
LEAST_UNIX_S = 1e9


def zone_named(name: str | None) -> tzinfo:
    """The zone that `--timezone` names, or UTC."""
    try:
        return UTC if name is None else ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError):
        raise InputError(
            f"Unknown --timezone {name!r:.80}. Give a name such as America/Chicago or Europe/Paris."
        ) from None


def local_dates(table: Table, name: str, zone: tzinfo) -> np.ndarray:
    """A column of dates as Unix times. Those without an offset are in `zone`.

    When the clocks go back, the second of two equal times is the later one.
    """
    times_s = table.times(name)
    table.require(name, ~np.isnan(times_s), "is no time. Fill it in or remove the row")
    if zone is UTC or not table.has_dates(name):
        return times_s
    seen: set[float] = set()
    for row, cell in enumerate(table.text(name)):
        if not names_zone(cell):
            wall = datetime.fromtimestamp(time_s := times_s[row], UTC)
            times_s[row] = wall.replace(tzinfo=zone, fold=int(time_s in seen)).timestamp()
            seen.add(time_s)
    return times_s


def could_be_days(times: np.ndarray) -> bool:
    """Whether numbers that pass for seconds could all be a spreadsheet's dates: days since 1900."""
    return not ((times <= 36_000) | (times >= 55_000)).any()


def as_date(time_s: float, zone: tzinfo) -> str:
    """A Unix time, for a message or a table."""
    return datetime.fromtimestamp(round(time_s), zone).isoformat()
