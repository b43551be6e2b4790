"""What a site pays for its power, in money and in carbon."""

import copy
import os
from numbers import Real
from typing import NamedTuple

import numpy as np

from tf_gym.importers.local_times import as_date, zone_named
from tf_gym.importers.tariffs import DAY_S, MAX_CARBON, MAX_PRICE, PriceSchedule, read_tariff
from tf_gym.replays.meter import QUARTER_S, Calendar
from tf_gym.support.errors import InputError

# Assumed, as round figures, for a report that is given none.
USUAL_PRICE, USUAL_CURRENCY, USUAL_CARBON = 0.15, "USD", 400.0
_QUARTER_H = QUARTER_S / 3600
_MAX_CURRENCY = 12


def check_number(option: str, value: object, least: float, most: float, hint: str) -> None:
    """Raises unless an option is None, or a number in a range."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and least <= float(value) <= most):  # type: ignore[arg-type]
        raise InputError(
            f"{option} cannot be {value!r}. Give {hint}: from {least:,.10g} to {most:,.10g}."
        )


class Rates(NamedTuple):
    """A tariff over one period. Arrays are (quarters,), and None is not given.

    Attributes:
        price, carbon: A kWh's means over each quarter.
        month: Each quarter's month, counting from 0.
        demand_charge, pue: As in `Tariff`.
    """

    price: np.ndarray | None
    carbon: np.ndarray | None
    month: np.ndarray
    demand_charge: float | None
    pue: float

    def energy_cost(self, power_kw: np.ndarray) -> float:
        """What the kWh cost."""
        return 0.0 if self.price is None else self.pue * _QUARTER_H * float(self.price @ power_kw)

    def demand_costs(self, power_kw: np.ndarray) -> np.ndarray:
        """What each month's highest quarter costs, (months,)."""
        peaks_kw = np.maximum.reduceat(power_kw, np.unique(self.month, return_index=True)[1])
        return self.pue * (self.demand_charge or 0.0) * peaks_kw

    def bill(self, power_kw: np.ndarray) -> float | None:
        """Both together."""
        if self.price is None and self.demand_charge is None:
            return None
        return self.energy_cost(power_kw) + float(self.demand_costs(power_kw).sum())

    def money_saved(self, before_kw: np.ndarray, after_kw: np.ndarray) -> float | None:
        """The fall in the bill. A steady draw in both cannot change it."""
        before, after = self.bill(before_kw), self.bill(after_kw)
        return None if before is None or after is None else before - after

    def carbon_kg(self, power_kw: np.ndarray) -> float | None:
        """What the kWh emit."""
        if self.carbon is None:
            return None
        return self.pue * _QUARTER_H * float(self.carbon @ power_kw) / 1000


class Tariff:
    """None is not given.

    Args:
        price: Of a kWh.
        carbon: Grams of CO2 for a kWh.
        pue: The facility's energy over its computers'. It multiplies money and carbon.
        path: A CSV of prices, and perhaps of carbon, over time.
        demand_charge: For a kW of each month's highest mean over a quarter of an hour.
        currency: What to call money.
        timezone: Where times without an offset are, and where months begin. By default UTC.
    """

    def __init__(
        self,
        price: float | None = None,
        carbon: float | None = None,
        pue: float | None = None,
        path: str | os.PathLike[str] | None = None,
        demand_charge: float | None = None,
        currency: str | None = None,
        timezone: str | None = None,
    ) -> None:
        check_number("--price", price, 0, MAX_PRICE, "the price of a kWh, such as 0.15")
        check_number("--carbon", carbon, 0, MAX_CARBON, "grams of CO2 for a kWh, such as 400")
        check_number("--pue", pue, 1, 10, "the facility's energy over its computers'")
        check_number("--demand-charge", demand_charge, 0, 1e3 * MAX_PRICE, "a month's for a kW")
        if currency is not None and not 0 < len(str(currency).strip()) <= _MAX_CURRENCY:
            raise InputError(f"--currency cannot be {currency!r:.60}. Give one such as EUR or $.")
        self.price, self.carbon, self.pue, self.demand_charge = price, carbon, pue, demand_charge
        self.currency, self.zone = currency and str(currency).strip(), zone_named(timezone)
        self.schedule = None if path is None else read_tariff(path, self.zone)
        if self.schedule and price is not None:
            raise InputError("--price and --tariff both give a price. Leave one out.")
        if self.schedule and self.schedule.carbon is not None and carbon is not None:
            raise InputError(f"--carbon is given, and {path} has carbon too. Leave one out.")

    def idle_options(self) -> list[str]:
        """Those that were given, and have no amount to act on."""
        has_money = any(one is not None for one in (self.price, self.schedule, self.demand_charge))
        idle = {
            "--currency": self.currency and not has_money,
            "--pue": self.pue and not has_money and self.carbon is None,
        }
        return [option for option, is_idle in idle.items() if is_idle]

    def calendar(self, origin_s: float, epoch_s: float | None) -> Calendar:
        """That of jobs which start `origin_s` after a workload's first, at `epoch_s` if dated."""
        if epoch_s is None and self.schedule and not self.schedule.is_daily:
            epoch_s = float(self.schedule.times_s[0])
        return Calendar(origin_s + (epoch_s or 0.0), epoch_s is not None, self.zone)

    def check_cover(self, calendar: Calendar, span_s: float, has_dates: bool) -> list[str]:
        """Raises if a part of the jobs' period has no price. Returns what is assumed."""
        if not (schedule := self.schedule):
            return []
        first_s, last_s = calendar.start_s, calendar.start_s + span_s
        for from_s, to_s in schedule.gaps_s().tolist():
            if schedule.is_daily or (from_s < last_s and to_s > first_s):
                raise InputError(self._gap(schedule, from_s, to_s, (first_s, last_s)))
        if has_dates:
            return []
        start = "midnight" if schedule.is_daily else as_date(schedule.times_s[0], self.zone)
        return [f"The jobs have no dates, so for the tariff the first is submitted at {start}."]

    def filled(self) -> "Tariff":
        """The same, with the usual price and carbon where it has none."""
        filled = copy.copy(self)
        if self.price is None and not self.schedule:
            filled.price, filled.currency = USUAL_PRICE, self.currency or USUAL_CURRENCY
        if self.carbon is None and not (self.schedule and self.schedule.carbon is not None):
            filled.carbon = USUAL_CARBON
        return filled

    def rates(self, calendar: Calendar, quarters: int) -> Rates:
        """Those of a replay's first quarters. Jobs that outlast the tariff pay its last price."""
        if self.schedule is None and self.demand_charge is None:
            moments, month = [], np.zeros(quarters, int)
        else:
            moments = calendar.moments(quarters)
            month = np.unique([12 * at.year + at.month for at in moments], return_inverse=True)[1]
        price, carbon = (
            None if flat is None else np.full(quarters, float(flat))
            for flat in (self.price, self.carbon)
        )
        if schedule := self.schedule:
            starts_s, times_s, last = calendar.unix_s(quarters), schedule.times_s, slice(0)
            if schedule.is_daily:
                starts_s = np.array([3600.0 * one.hour + 60 * one.minute for one in moments])
                # The day's last price runs on past midnight.
                times_s, last = np.append(times_s[-1] - DAY_S, times_s), slice(-1, None)
            price, carbon = (
                flat if steps is None else _means(times_s, np.append(steps[last], steps), starts_s)
                for flat, steps in ((price, schedule.price), (carbon, schedule.carbon))
            )
        return Rates(price, carbon, month, self.demand_charge, self.pue or 1.0)

    def _gap(
        self, schedule: PriceSchedule, from_s: float, to_s: float, period_s: tuple[float, float]
    ) -> str:
        def when(time_s: float) -> str:
            if schedule.is_daily:
                return f"{time_s % DAY_S // 3600:02.0f}:{time_s % 3600 // 60:02.0f}"
            return as_date(time_s, self.zone)

        if np.isinf([from_s, to_s]).any():
            side = f"before {when(to_s)}" if np.isinf(from_s) else f"after {when(from_s)}"
            return (
                f"{schedule.path} has no price {side}, which leaves a gap: the jobs run from "
                f"{when(period_s[0])} to {when(period_s[1])}. Give prices for that period, or "
                "choose jobs with --from and --to."
            )
        clocks = "" if schedule.is_daily else " If the clocks go forward then, give --timezone."
        return (
            f"{schedule.path} has a gap: its rows are {schedule.step_s / 60:g} minutes apart, but "
            f"none gives the price from {when(from_s)} to {when(to_s)}. Add them.{clocks}"
        )


def _means(times_s: np.ndarray, values: np.ndarray, starts_s: np.ndarray) -> np.ndarray:
    """The mean of a step function over each quarter. Its first and last values hold for ever."""
    summed = np.append(0.0, np.cumsum(values[:-1] * np.diff(times_s)))

    def up_to(time_s: np.ndarray) -> np.ndarray:
        step = (np.searchsorted(times_s, time_s, side="right") - 1).clip(0)
        return summed[step] + values[step] * (time_s - times_s[step])

    return (up_to(starts_s + QUARTER_S) - up_to(starts_s)) / QUARTER_S
