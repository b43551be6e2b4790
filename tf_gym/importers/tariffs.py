"""A site's prices, and perhaps its carbon, by time of day or by date."""

import re
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from tf_gym.importers import cells
from tf_gym.importers.columns import TEXT, Table
from tf_gym.importers.layout import find_header, simplify
from tf_gym.importers.local_times import LEAST_UNIX_S, local_dates
from tf_gym.importers.streams import PathLike, open_text
from tf_gym.importers.tables import read_rows
from tf_gym.support.errors import InputError

DAY_S = 86_400
MAX_ROWS = 500_000
# Enough for any currency, and for the dirtiest grid several times over.
MAX_PRICE, MAX_CARBON = 1e6, 10_000

# A title may go on to give its unit, as in "Price (USD/MWh)".
_TITLES = {
    "time": re.compile("(date)?time(stamp|ofday|utc|local)?|hour"),
    "date": re.compile("date"),
    "price": re.compile("price.*"),
    "carbon": re.compile("(carbon|co2).*"),
}
_CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")
_KG_A_POUND = 0.45359237


class PriceSchedule(NamedTuple):
    """Each value holds until the next. Arrays are (changes,), in order of time.

    Attributes:
        times_s: Seconds since midnight if `is_daily`, and otherwise Unix times.
        price: Of a kWh.
        carbon: Grams of CO2 for a kWh, if the file has them.
        step_s: The time between rows if they come at a fixed step, and otherwise infinity.
    """

    path: str
    is_daily: bool
    times_s: np.ndarray
    price: np.ndarray
    carbon: np.ndarray | None
    step_s: float

    def gaps_s(self) -> np.ndarray:
        """Where each stretch without a price starts and ends, (gaps, 2)."""
        if self.is_daily:
            starts_s, ends_s = self.times_s, np.append(self.times_s[1:], self.times_s[0] + DAY_S)
        else:
            starts_s, ends_s = np.append(-np.inf, self.times_s), np.append(self.times_s, np.inf)
        # A day's step is an hour longer when the clocks go back.
        missing = (ends_s - starts_s > 1.5 * self.step_s) | np.isinf(starts_s)
        step_s = self.step_s if self.step_s < np.inf else 0.0
        return np.column_stack([starts_s + step_s, ends_s])[missing]


def read_tariff(path: PathLike, zone: tzinfo) -> PriceSchedule:
    """Reads a CSV of `time`, `price` and perhaps `carbon`. Times are in `zone` unless they say."""
    table = _read_table(path)
    if not len(table):
        raise InputError(f"{path} has no prices. Add a row such as 00:00,0.15.")
    is_daily = not table.has_dates("time") or cells.is_time_of_day(table.text("time")[0])
    is_daily &= not (table.numbers("time", unreadable=0.0) > LEAST_UNIX_S).all()
    times_s = _times_of_day(table) if is_daily else local_dates(table, "time", zone)
    price = _values(table, "price", _price_factor(table.titles["price"]))
    table.require("price", abs(price) <= MAX_PRICE, "is not the price of a kWh. Correct it")
    carbon = None
    if (table.text("carbon") != "").any():
        carbon = _values(table, "carbon", _carbon_factor(table.titles["carbon"]))
        table.require("carbon", (carbon >= 0) & (carbon <= MAX_CARBON), "is not grams for a kWh")
    times_s, first, change = np.unique(times_s, return_index=True, return_inverse=True)
    for values in (price, *([] if carbon is None else [carbon])):
        table.require(
            "time",
            values == values[first][change],
            "comes twice, with different values. Keep one, or if the clocks go back then, give "
            "--timezone",
        )
    carbon = None if carbon is None else carbon[first]
    # A few times of day list changes, even if they are an hour apart.
    is_list = is_daily and len(times_s) < 12
    step_s = np.inf if is_list else _fixed_step_s(times_s, 3600 if is_daily else DAY_S)
    return PriceSchedule(str(path), is_daily, times_s, price[first], carbon, step_s)


def _read_table(path: PathLike) -> Table:
    with open_text(path) as stream:
        layout = find_header(stream, lambda name: any(t.fullmatch(name) for t in _TITLES.values()))
        if layout is None:
            raise InputError(f"{path} has no header that names time, price. Add one.")
        found = {key: list(filter(form.fullmatch, layout.names)) for key, form in _TITLES.items()}
        for key, names in found.items():
            if len(names) > 1:
                raise InputError(f"{path} has {len(names)} columns for {key}. Keep one.")
        if not found["time"]:
            found["time"] = found.pop("date")
        wanted = {key: names for key, names in found.items() if names or key != "date"}
        table = read_rows(stream, layout, wanted, ("time", "price"), max_rows=MAX_ROWS)
    if simplify(table.titles["time"]) == "hour":
        hours = table.text("time")
        table.columns["time"] = np.where(np.strings.isdigit(hours), hours + ":00", hours)
    if "date" in table and "date" not in table.titles["time"].lower():
        table.columns["time"] = table.columns.pop("date") + " " + table.text("time")
    return table


def _times_of_day(table: Table) -> np.ndarray:
    times_s = table.parse("time", cells.parse_time_of_day)
    table.require("time", ~np.isnan(times_s), "is no time. Fill it in or remove the row")
    return times_s


def _values(table: Table, name: str, factor: float) -> np.ndarray:
    table.columns[name] = np.array(
        [_CURRENCY.sub("", cell[:80]) for cell in table.text(name)], TEXT
    )
    values = table.numbers(name)
    table.require(name, ~np.isnan(values), "is missing, which leaves a gap. Fill it in")
    return values * factor


def _price_factor(title: str) -> float:
    in_cents = re.search(r"¢|cents?\b|pence|(?<![a-z])(c|ct|p)(?![a-z])", title.lower())
    return (1e-3 if "mwh" in title.lower() else 1.0) * (0.01 if in_cents else 1.0)


def _carbon_factor(title: str) -> float:
    grams = {"kg": 1e3, "lb": 1e3 * _KG_A_POUND, "t": 1e6}
    unit = re.search(r"(?<![a-z])(kg|lb|t)(s|co2\w*)?(?![a-z])", title.lower())
    return (grams[unit[1]] if unit else 1.0) * (1e-3 if "mwh" in title.lower() else 1.0)


def _fixed_step_s(times_s: np.ndarray, longest_s: float) -> float:
    """The step that two thirds of the rows keep, as a market's prices do. Others list changes."""
    steps_s, counts = np.unique(np.diff(times_s), return_counts=True)
    if not len(counts) or counts.max() < max(2, 2 / 3 * counts.sum()):
        return np.inf
    step_s = float(steps_s[counts.argmax()])
    return step_s if step_s <= longest_s else np.inf
