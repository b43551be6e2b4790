"""A table in memory: columns of text, parsed on demand, with errors that name the line."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import numpy as np

from tf_gym.importers import cells
from tf_gym.support.errors import InputError

# A quarter of the memory of Python's strings.
TEXT = np.dtypes.StringDType()


@dataclass
class Table:
    """The wanted columns of a file, as text. Parsed columns are floats, NaN where missing.

    Attributes:
        columns: The cells of each column that the file has.
        titles: What the file calls each column.
        lines: Each row's line number.
        skipped: Rows left out, counted by reason.
        others: The cells of the columns that nobody asked for, by title, if they were kept.
    """

    path: str
    columns: dict[str, np.ndarray]
    titles: dict[str, str]
    lines: np.ndarray
    skipped: Counter[str]
    delimiter: str = ","
    others: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def text(self, name: str) -> np.ndarray:
        """A column's cells, all empty if the file lacks it."""
        return self.columns[name] if name in self else np.full(len(self), "", TEXT)

    def numbers(
        self, name: str, unit: str = "", *, required: bool = False, unreadable: float | None = None
    ) -> np.ndarray:
        """A column of numbers, which may end in `unit`.

        With `required`, none may be missing. With `unreadable`, a cell that is no number gets that
        value instead of an error.
        """
        text = self.text(name)
        if unit:
            text = np.strings.strip(np.strings.rstrip(text, unit + unit.swapcase()))
        values = None if self.delimiter == ";" else _plain_numbers(text)
        if values is None:
            mark = self._decimal_mark(text)
            values = self.parse(name, lambda cell: cells.parse_number(cell, mark), text, unreadable)
        if required:
            self.require(name, ~np.isnan(values), "is not a number. Fill it in or remove the row")
        return values

    def has_dates(self, name: str) -> bool:
        """Whether a column of times holds dates rather than seconds."""
        filled = (c for c in self.columns.get(name, ()) if c != "0" and not cells.is_missing(c))
        return cells.is_date(next(filled, ""))

    def times(self, name: str) -> np.ndarray:
        """A column of dates as Unix times, or of seconds as they are."""
        if not self.has_dates(name):
            return self.numbers(name, "s")
        day_first = None
        # Dates that start with their year need no search for the order of day and month.
        if any(map(cells.ends_in_year, self.text(name)[:: 1 + len(self) // 2000])):
            dated = (column for key, column in self.columns.items() if self.has_dates(key))
            day_first = cells.day_comes_first(chain.from_iterable(dated))
        text = self.text(name)
        for doubt in {cells.zone_doubt(cell) for cell in text[:: 1 + len(self) // 200]} - {""}:
            warnings.warn(f"{self.path}: {doubt}", stacklevel=1)
        plain = _plain_dates(text)
        rest = np.where(np.isnan(plain) & (text != "0"), text, np.array("", TEXT))
        return np.fmax(plain, self.parse(name, lambda c: cells.parse_date(c, day_first), rest))

    def durations(self, name: str, *, slurm: bool = False) -> np.ndarray:
        """A column of seconds, or of `D-HH:MM:SS`."""
        if not (np.strings.find(self.text(name), ":") >= 0).any():
            return self.numbers(name, "s")
        return self.parse(name, lambda cell: cells.parse_duration(cell, slurm=slurm))

    def time_limits(self, name: str, *, slurm: bool = False) -> np.ndarray:
        """A column of durations, NaN where there is no limit. Slurm's plain numbers are minutes."""

        def parse(cell: str) -> float:
            if cell.lower().startswith(("unlimited", "infinite", "partition")):
                return np.nan
            if ":" in cell:
                return cells.parse_duration(cell, slurm=slurm)
            return cells.parse_number(cell.removesuffix("s").strip(), mark) * (60 if slurm else 1)

        mark = self._decimal_mark(self.text(name))
        # Limits repeat, so each is parsed once.
        return self.parse(name, cache(parse))

    def parse(
        self,
        name: str,
        parser: Callable[[str], float],
        text: np.ndarray | None = None,
        unreadable: float | None = None,
    ) -> np.ndarray:
        """Applies `parser` to each cell that has a value, and names the line where it fails."""
        values = np.full(len(self), np.nan)
        text = self.text(name) if text is None else text
        filled = text != ""
        for row, cell in zip(np.flatnonzero(filled).tolist(), text[filled], strict=True):
            if not cells.is_missing(cell):
                try:
                    values[row] = parser(cell)
                except ValueError as error:
                    if unreadable is None:
                        raise self.fault(name, row, str(error)) from None
                    values[row] = unreadable
        return values

    def require(self, name: str, good: np.ndarray, complaint: str) -> None:
        """Raises for the first row that is not `good`."""
        if not good.all():
            raise self.fault(name, int(np.argmin(good)), complaint)

    def fault(self, name: str, row: int, complaint: str) -> InputError:
        """The error for one cell. `complaint` reads like "is negative. Correct it"."""
        cell = f"{self.titles.get(name, name)} {self.text(name)[row][:60]!r}"
        return InputError(f"{self.path}, line {self.lines[row]}: {cell} {complaint}.")

    def drop(self, rows: np.ndarray, reason: str) -> None:
        """Leaves out the rows of a mask, and counts them."""
        if rows.any():
            self.skipped[reason] += int(rows.sum())
            self.lines = self.lines[~rows]
            for columns in (self.columns, self.others):
                for name, column in columns.items():
                    columns[name] = column[~rows]

    def _decimal_mark(self, text: np.ndarray) -> str | None:
        others = (cell for column in self.columns.values() for cell in column[:2000])
        mark = cells.decimal_mark(text) or cells.decimal_mark(others)
        if mark or self.delimiter == ";" or (np.strings.find(text, ",") >= 0).any():
            return mark
        return "."


def _plain_dates(text: np.ndarray) -> np.ndarray:
    """The fast path, for cells like 2025-01-31T14:05:00. Others are NaN."""
    plain = (np.strings.str_len(text) == 19) & (np.strings.find(text, "-") == 4)
    plain &= (np.strings.find(text, ":") == 13) & (np.strings.find(text, ":", 14) == 16)
    values = np.full(len(text), np.nan)
    # NumPy warns of a zone, and then these are not plain.
    with warnings.catch_warnings(action="error"), suppress(ValueError, Warning):
        # From a list, because a long array's own cast crashes on a malformed date.
        values[plain] = np.array(text[plain].tolist(), "datetime64[s]").astype(float)
    return values


def _plain_numbers(text: np.ndarray) -> np.ndarray | None:
    """The fast path, for a column that holds only blanks and numbers as programs write them."""
    filled = text != ""
    values = np.full(len(text), np.nan)
    try:
        values[filled] = text[filled].astype(float)
    except ValueError:
        return None
    return None if np.isinf(values).any() or (np.strings.find(text, "_") >= 0).any() else values
