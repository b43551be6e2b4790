"""The one reader of delimited tables, as people, spreadsheets and tools really save them."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter

import numpy as np

from tf_gym.importers import cells
from tf_gym.importers.layout import Layout, find_header, headless, simplify, split_rows
from tf_gym.importers.streams import PathLike, TextStream, open_text
from tf_gym.support.errors import InputError

MAX_ROWS = 10_000_000

# Each column that a caller wants, with its other names in order of preference.
Wanted = Mapping[str, Sequence[str]]

# A quarter of the memory of Python's strings.
TEXT = np.dtypes.StringDType()
_BATCH = 8192


@dataclass
class Table:
    """The wanted columns of a file, as text. Parsed columns are floats, NaN where missing.

    Attributes:
        columns: The cells of each column that the file has.
        titles: What the file calls each column.
        lines: Each row's line number.
        skipped: Rows left out, counted by reason.
    """

    path: str
    columns: dict[str, np.ndarray]
    titles: dict[str, str]
    lines: np.ndarray
    skipped: Counter[str]
    delimiter: str = ","

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def text(self, name: str) -> np.ndarray:
        """A column's cells, all empty if the file lacks it."""
        return self.columns[name] if name in self else np.full(len(self), "", TEXT)

    def numbers(self, name: str, unit: str = "", *, required: bool = False) -> np.ndarray:
        """A column of numbers, which may end in `unit`. With `required`, none may be missing."""
        text = self.text(name)
        if unit:
            text = np.strings.strip(np.strings.rstrip(text, unit + unit.swapcase()))
        values = None if self.delimiter == ";" else _plain_numbers(text)
        if values is None:
            mark = self._decimal_mark(text)
            values = self.parse(name, lambda cell: cells.parse_number(cell, mark), text)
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
        plain = _plain_dates(text)
        rest = np.where(np.isnan(plain) & (text != "0"), text, np.array("", TEXT))
        return np.fmax(plain, self.parse(name, lambda c: cells.parse_date(c, day_first), rest))

    def durations(self, name: str, *, slurm: bool = False) -> np.ndarray:
        """A column of seconds, or of `D-HH:MM:SS`."""
        if not (np.strings.find(self.text(name), ":") >= 0).any():
            return self.numbers(name, "s")
        return self.parse(name, lambda cell: cells.parse_duration(cell, slurm=slurm))

    def parse(
        self, name: str, parser: Callable[[str], float], text: np.ndarray | None = None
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
                    raise self.fault(name, row, str(error)) from None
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
            for name, column in self.columns.items():
                self.columns[name] = column[~rows]

    def _decimal_mark(self, text: np.ndarray) -> str | None:
        others = (cell for column in self.columns.values() for cell in column[:2000])
        mark = cells.decimal_mark(text) or cells.decimal_mark(others)
        if mark or self.delimiter == ";" or (np.strings.find(text, ",") >= 0).any():
            return mark
        return "."


def read_table(path: PathLike, wanted: Wanted, required: Collection[str] = ()) -> Table:
    """Reads the `wanted` columns of a table with a header. Other columns are ignored.

    Args:
        path: A CSV with any delimiter or encoding, perhaps gzipped or under a title.
        wanted: Each column's name, and other names for it. Case and punctuation do not count,
            so `power_w` also finds "Power (W)".
        required: The columns that the file must have.
    """
    with open_text(path) as stream:
        layout = find_layout(stream, wanted)
        if layout is None:
            raise InputError(
                f"{path} has no header that names {', '.join(required or wanted)}. Add one."
            )
        return read_rows(stream, layout, wanted, required)


def find_layout(
    stream: TextStream, wanted: Wanted, columns: Sequence[str] | None = None
) -> Layout | None:
    """The layout that `columns` gives, or else that of the header, if there is one."""
    if columns:
        return headless(stream, columns)
    return find_header(stream, {simplify(n) for key in wanted for n in (key, *wanted[key])})


def locate(layout: Layout, wanted: Wanted) -> dict[str, int]:
    """The position of each wanted column that the layout has."""
    names = layout.names
    found = {}
    for key, others in wanted.items():
        present = [name for name in map(simplify, (key, *others)) if name in names]
        if present:
            found[key] = names.index(present[0])
    return found


def read_rows(
    stream: TextStream,
    layout: Layout,
    wanted: Wanted,
    required: Collection[str] = (),
    mend: Callable[[list[str]], list[str] | None] | None = None,
) -> Table:
    """Reads the rows of an open file.

    A short row is padded and a long one refused, unless there is `mend`: it gets each row of the
    wrong length, and returns a whole row, or None to have it counted as skipped.
    """
    where = locate(layout, wanted)
    if not where or set(required) - set(where):
        absent = ", ".join(name for name in required or wanted if name not in where)
        raise InputError(
            f"{stream.path} has no column for {absent}. Its header is "
            f"{', '.join(layout.header)[:300]}. Add or rename the column."
        )
    for position in where.values():
        # A tool that is asked for a field twice prints the same value twice.
        if not mend and layout.names.count(layout.names[position]) > 1:
            raise InputError(
                f"{stream.path} has two columns named {layout.header[position]}. Remove one."
            )
    skipped = Counter[str]()
    rows = _whole_rows(stream, layout, mend, skipped)
    # With the line number at the end of the row, one call picks it and the cells.
    pick = itemgetter(-1, *where.values())
    picked = (pick([*row, number]) for number, row in rows)
    titles = {name: layout.header[position] for name, position in where.items()}
    return collect_rows(stream.path, titles, picked, skipped, layout.delimiter)


def collect_rows(
    path: str,
    titles: dict[str, str],
    rows: Iterator[tuple[object, ...]],
    skipped: Counter[str],
    delimiter: str,
) -> Table:
    """Builds a table from rows of a line number and then a cell for each of `titles`."""
    parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, TEXT)] for name in titles}
    lines = [np.empty(0, int)]
    while batch := list(islice(rows, _BATCH)):
        numbers, *columns = zip(*batch, strict=True)
        check_row_count(path, (len(lines) - 1) * _BATCH + len(batch))
        lines.append(np.array(numbers))
        for name, column in zip(titles, columns, strict=True):
            parts[name].append(np.array(list(map(str.strip, column)), TEXT))
    joined = {name: np.concatenate(parts.pop(name)) for name in titles}
    return Table(path, joined, titles, np.concatenate(lines), skipped, delimiter)


def check_row_count(path: str, count: int) -> None:
    """Raises once a file has had too many rows."""
    if count > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Export a shorter period.")


def _whole_rows(
    stream: TextStream,
    layout: Layout,
    mend: Callable[[list[str]], list[str] | None] | None,
    skipped: Counter[str],
) -> Iterator[tuple[int, list[str]]]:
    width, names = len(layout.header), layout.names
    first = layout.header[0].lower()
    for number, row in split_rows(stream, layout):
        start = row[0].strip().lstrip("\ufeff").lower() if row else ""
        if not start and not "".join(row).strip():
            continue
        # Files joined end to end repeat their header.
        if start == first and [simplify(cell) for cell in row] == names:
            continue
        if len(row) == width or (
            len(row) > width and not "".join(row[width:]).strip() and not mend
        ):
            yield number, row
        elif len(row) == 1 and start.startswith("#"):
            continue
        elif mend:
            if mended := mend(row):
                yield number, mended
            else:
                skipped["wrong number of fields"] += 1
        elif len(row) < width:
            yield number, row + [""] * (width - len(row))
        else:
            raise InputError(
                f"{stream.path}, line {number}: {len(row)} fields under a header of {width}. "
                f"Put quotes round values that contain {layout.delimiter!r}."
            )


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
