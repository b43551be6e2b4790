"""Numbers, dates and durations as people and spreadsheets spell them.

Each parser takes one cell, and raises a `ValueError` whose text completes "the value ...".
"""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

from dateutil import parser as dateutil

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "invalid"}
_YES = ("1", "true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero", "vero", "waar")
_NO = ("0", "false", "no", "n", "f", "falsch", "faux", "falso", "onwaar")
_GAPS = re.compile(r"(?<=\d)[ '’\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}|\d*)"
        rf"(?:\{mark}\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_DURATION = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(?:(\d{1,9}):)?(\d\d?):([0-5]\d(?:\.\d+)?)")
_CLOCK = re.compile(
    r"(?:T|(?<!\d))(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\b\.?)?"
    r"\s*(Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
# The names that strftime's %Z prints, by their hours east of UTC. Other zones print a number.
_ZONES_BY_HOURS = (
    *((-10, "HST"), (-9, "AKST"), (-8, "PST AKDT"), (-7, "MST PDT"), (-6, "CST MDT")),
    *((-5, "EST CDT"), (-4, "AST EDT"), (-3.5, "NST"), (-3, "ADT"), (-2.5, "NDT"), (0, "WET")),
    *((1, "CET MET BST WEST WAT"), (2, "CEST MEST EET SAST CAT"), (3, "EEST MSK IDT EAT")),
    *((5, "PKT"), (5.5, "IST"), (7, "WIB"), (8, "HKT SGT AWST"), (9, "JST KST"), (9.5, "ACST")),
    *((10, "AEST"), (10.5, "ACDT"), (11, "AEDT"), (12, "NZST"), (13, "NZDT")),
)
_ZONE_HOURS = {name: hours for hours, names in _ZONES_BY_HOURS for name in names.split()}
_ZONE = re.compile(rf"\(?(?<![A-Z])({'|'.join(_ZONE_HOURS)})(?![A-Z])\)?", re.IGNORECASE)
_SHARED_ZONES = {"CST": "North America's, not China's", "IST": "India's, not Ireland's or Israel's"}
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")
_DATE_LIKE = re.compile(r"\d[-/:T]\d|\d\.\d\d?\.\d\d|\d.?[A-Za-z]{3,}.+\d|[A-Za-z]{3} \d\d?,? \d")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EPOCH = datetime(1970, 1, 1)
_NOT_A_DATE = "is not a valid date with a year. Write dates as 2025-01-31T14:05:00"


def without_colour(line: str) -> str:
    """A line of a terminal's output without its colour codes."""
    return _COLOUR.sub("", line)


def is_missing(cell: str) -> bool:
    """Whether a cell says that it has no value, as nvidia-smi's `[N/A]` and DCGM's `<<<NULL>>>`."""
    return cell.lower() in _MISSING or cell[0] + cell[-1] in ("[]", "<>")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, form in _NUMBER.items() if form.fullmatch(_GAPS.sub("", cell))]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_number(cell: str, mark: str | None = ".") -> float:
    """Reads a finite number. With no known decimal mark, one like 1,234 is ambiguous."""
    text = _GAPS.sub("", cell).replace("−", "-").replace("．", ".")
    if mark is None and ("." in text or "," in text) and _NUMBER["."].fullmatch(text):
        raise ValueError(
            "is ambiguous: its mark could separate decimals or thousands. Save the file with "
            "commas between columns, decimal points and no thousands separators"
        )
    mark = mark or "."
    if not _NUMBER[mark].fullmatch(text) or not any(map(str.isdigit, text.lower().split("e")[0])):
        raise ValueError(f"is not a number like 1234{mark}5. Correct it or remove the row")
    value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    if not math.isfinite(value):
        raise ValueError("is too large. Correct it or remove the row")
    return value


def parse_duration(cell: str, *, slurm: bool) -> float:
    """Reads `[D-]HH:MM:SS` as seconds. Only Slurm is known to mean minutes by `MM:SS`."""
    match = _DURATION.fullmatch(cell)
    if not match or (match[2] is None and not slurm):
        raise ValueError("is not a duration. Write seconds, or D-HH:MM:SS")
    days, hours, minutes, seconds = match.groups("0")
    return int(days) * 86_400 + int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def parse_flag(cell: str) -> float:
    """Reads yes or no as 1 or 0, in the words that spreadsheets save in several languages."""
    word = re.sub(r"[.,]0+$", "", cell.lower())
    if word not in _YES + _NO:
        raise ValueError("is neither yes nor no. Write 1 or 0")
    return float(word in _YES)


def is_date(cell: str) -> bool:
    """Whether a cell is meant as a date rather than a number."""
    return bool(_DATE_LIKE.search(cell[:60]))


def is_time_of_day(cell: str) -> bool:
    """Whether a cell is a clock's time with no date."""
    return bool(_CLOCK.fullmatch(cell))


def parse_time_of_day(cell: str) -> float:
    """Reads a time such as 16:00 or 4:00 PM as seconds since midnight."""
    if not is_time_of_day(cell) or cell.startswith("24:"):
        raise ValueError("is not a time of day from 00:00 to 23:59. Give those or dates throughout")
    if names_zone(cell):
        raise ValueError("names a zone. Leave that out, and give --timezone")
    return parse_date(f"1970-01-01 {cell}")


def names_zone(cell: str) -> bool:
    """Whether a time has an offset or a zone of its own."""
    clock = _CLOCK.search(cell[:80])
    return bool(_ZONE.search(cell[:80]) or (clock and (clock[5] or clock[6])))


def ends_in_year(cell: str) -> bool:
    """Whether a date is written like 01/02/2025."""
    return bool(_YEAR_LAST.match(cell))


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether dates like 01/02/2025 start with the day, if any of them shows it."""
    for cell in cells:
        if match := _YEAR_LAST.match(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return True
            if int(match[3]) > 12:
                return False
    return None


def zone_doubt(cell: str) -> str:
    """What to warn of if a date names its zone by letters that several zones share."""
    name = zone[1].upper() if (zone := _ZONE.search(cell[:80])) else ""
    if name not in _SHARED_ZONES or re.search(r"[-+]\d\d:?\d\d\b(?!:)", cell[10:80]):
        return ""
    return f"{name} is taken as {_SHARED_ZONES[name]}. If that is wrong, export the times in UTC."


def parse_date(cell: str, day_first: bool | None = None) -> float:
    """Reads a date as a Unix time. One without an offset or a zone counts as UTC."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        pass
    else:
        return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    if len(cell) > 80:
        raise ValueError(_NOT_A_DATE)
    offset_s = 0.0
    if zone := _ZONE.search(cell):
        offset_s = _ZONE_HOURS[zone[1].upper()] * 3600
        cell = f"{cell[: zone.start()]} {cell[zone.end() :]}"
    clock = _CLOCK.search(cell)
    if not clock:
        return _midnight(cell.strip(), day_first) - offset_s
    hours, minutes, seconds, half, _, sign, offset_h, offset_min = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half in "pP")
    if int(hours) > (23 if half == "0" else 12):
        raise ValueError(_NOT_A_DATE)
    if sign != "0":
        offset_s = (int(offset_h) * 3600 + int(offset_min) * 60) * (-1 if sign == "-" else 1)
    day = f"{cell[: clock.start()]} {cell[clock.end() :]}".strip(" ,-_:")
    time_s = hour * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    return _midnight(day, day_first) + time_s - offset_s


@lru_cache(maxsize=4096)
def _midnight(day: str, day_first: bool | None) -> float:
    if re.fullmatch(r"\d\d-\d\d-\d\d", day):
        raise ValueError("is ambiguous: the year could be first or last. Write dates as 2025-01-31")
    match = _YEAR_LAST.match(day)
    if match and day_first is None and int(match[1]) != int(match[3]):
        raise ValueError(
            "is ambiguous: the day or the month could come first. Write dates as 2025-01-31"
        )
    if match and int(match[3 if day_first else 1]) > 12:
        raise ValueError("has day and month in another order than other rows. Write 2025-01-31")
    try:
        # dateutil fills in what is absent, so a whole date is one that ignores the default.
        first, second = (
            dateutil.parse(
                day[:60], default=fill, dayfirst=bool(match and day_first), ignoretz=True
            )
            for fill in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    except (ValueError, ArithmeticError):
        raise ValueError(_NOT_A_DATE) from None
    if first != second:
        raise ValueError(_NOT_A_DATE)
    return first.replace(tzinfo=UTC).timestamp()
