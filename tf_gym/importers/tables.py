"""The one reader of delimited tables, as people, spreadsheets and tools really save them."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter

import numpy as np

from tf_gym.importers.columns import TEXT, Table
from tf_gym.importers.layout import Layout, find_header, given_layout, simplify, split_rows
from tf_gym.importers.streams import PathLike, TextStream, open_text
from tf_gym.support.errors import InputError
from tf_gym.support.text import one_line

MAX_ROWS = 10_000_000
# A spreadsheet can end every row with 16,384 delimiters.
MAX_COLUMNS = 20_000

# Each column that a caller wants, with its other names in order of preference.
Wanted = Mapping[str, Sequence[str]]

# How a spreadsheet labels a row of sums.
TOTALS = ("total", "total:", "totals", "grand total", "sum")
ROW_OF_TOTALS = "row of totals"

_MAX_OTHER_COLUMNS = 64
_BATCH = 8192


def read_table(
    path: PathLike, wanted: Wanted, required: Collection[str] = (), max_rows: int | None = None
) -> Table:
    """Reads a table with a header. Columns that are not `wanted` go to the table's `others`.

    Args:
        path: A CSV with any delimiter or encoding, perhaps gzipped or under a title.
        wanted: Each column's name, and other names for it. Case and punctuation do not count,
            so `power_w` also finds "Power (W)".
        required: The columns that the file must have.
        max_rows: A lower limit than `MAX_ROWS`.
    """
    with open_text(path) as stream:
        layout = find_layout(stream, wanted)
        if layout is None:
            raise InputError(
                f"{path} has no header that names {', '.join(required or wanted)}. Add one."
            )
        where = _positions(stream.path, layout, wanted, required, twice=False)
        others = other_columns(layout, where.values())
        keys = {f"\0{title}": position for title, position in others.items()}
        table = _read_positions(stream, layout, where | keys, None, max_rows)
    table.others = {table.titles.pop(key): table.columns.pop(key) for key in keys}
    return table


def other_columns(layout: Layout, taken: Collection[int]) -> dict[str, int]:
    """The titles and positions of the first named columns that are not `taken`."""
    others = ((title, at) for at, title in enumerate(layout.header) if title and at not in taken)
    return dict(islice(others, _MAX_OTHER_COLUMNS))


def find_layout(
    stream: TextStream, wanted: Wanted, columns: Sequence[str] | None = None
) -> Layout | None:
    """The layout that `columns` gives, or else that of the header, if there is one."""
    if columns:
        return given_layout(stream, columns)
    known = {simplify(name) for key in wanted for name in (key, *wanted[key])}
    return find_header(stream, known.__contains__)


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
    max_rows: int | None = None,
) -> Table:
    """Reads the rows of an open file.

    A short row is padded and a long one refused, unless there is `mend`: it gets each row of the
    wrong length, and returns a whole row, or None to have it counted as skipped.
    """
    # A tool that is asked for a field twice prints the same value twice.
    where = _positions(stream.path, layout, wanted, required, twice=bool(mend))
    return _read_positions(stream, layout, where, mend, max_rows)


def collect_rows(
    path: str,
    titles: dict[str, str],
    rows: Iterator[tuple[object, ...]],
    skipped: Counter[str],
    delimiter: str,
    max_rows: int | None = None,
) -> Table:
    """Builds a table from rows of a line number and then a cell for each of `titles`."""
    parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, TEXT)] for name in titles}
    lines = [np.empty(0, int)]
    while batch := list(islice(rows, _BATCH)):
        numbers, *columns = zip(*batch, strict=True)
        check_row_count(path, (len(lines) - 1) * _BATCH + len(batch), max_rows)
        lines.append(np.array(numbers))
        for name, column in zip(titles, columns, strict=True):
            parts[name].append(np.array(list(map(str.strip, column)), TEXT))
    joined = {name: np.concatenate(parts.pop(name)) for name in titles}
    return Table(path, joined, titles, np.concatenate(lines), skipped, delimiter)


def check_row_count(path: str, count: int, max_rows: int | None = None) -> None:
    """Raises once a file has had too many rows."""
    if count > (limit := max_rows or MAX_ROWS):
        raise InputError(f"{path} is over the limit of {limit:,} rows. Export fewer.")


def check_rows_ahead(stream: TextStream, marks: Sequence[str], spare: int = 0) -> None:
    """Refuses a long file in the seconds that counting takes, not the minutes of reading it.

    Args:
        stream: The file. A pipe cannot be read twice, so it meets the limit as it is read.
        marks: Texts, any of which occurs once in each row.
        spare: How many of them may lie outside the rows.
    """
    if not stream.is_long or not os.path.isfile(stream.path):
        return
    counts = Counter[str]()
    with open_text(stream.path) as again:
        block = again.head
        while block:
            counts.update({mark: block.count(mark) for mark in marks})
            check_row_count(stream.path, max(counts.values()) - spare)
            block = again.read()


def _positions(
    path: str, layout: Layout, wanted: Wanted, required: Collection[str], *, twice: bool
) -> dict[str, int]:
    if len(layout.header) > MAX_COLUMNS:
        raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Export fewer.")
    where, names = locate(layout, wanted), layout.names
    if not where or set(required) - set(where):
        absent = ", ".join(name for name in required or wanted if name not in where)
        raise InputError(
            f"{path} has no column for {absent}. Its header is "
            f"{one_line(', '.join(layout.header)[:300])}. Add or rename the column."
        )
    for position in where.values():
        if not twice and names.count(names[position]) > 1:
            raise InputError(f"{path} has two columns named {layout.header[position]}. Remove one.")
    return where


def _read_positions(
    stream: TextStream,
    layout: Layout,
    where: dict[str, int],
    mend: Callable[[list[str]], list[str] | None] | None,
    max_rows: int | None,
) -> Table:
    if not max_rows:
        check_rows_ahead(stream, ("\n", "\r"), layout.skip)
    skipped = Counter[str]()
    rows = _whole_rows(stream, layout, mend, skipped)
    # With the line number at the end of the row, one call picks it and the cells.
    pick = itemgetter(-1, *where.values())
    picked = (pick([*row, number]) for number, row in rows)
    titles = {name: layout.header[position] for name, position in where.items()}
    return collect_rows(stream.path, titles, picked, skipped, layout.delimiter, max_rows)


def _whole_rows(
    stream: TextStream,
    layout: Layout,
    mend: Callable[[list[str]], list[str] | None] | None,
    skipped: Counter[str],
) -> Iterator[tuple[int, list[str]]]:
    width, header = len(layout.header), layout.replaced or layout.header
    first, names = header[0].lower(), [simplify(name) for name in header]
    for number, row in split_rows(stream, layout):
        start = row[0].strip().lstrip("\ufeff").lower() if row else ""
        # Blank rows, rules of dashes, and the fence round a table pasted from Markdown.
        if start[:1] in "-`" and not "".join(row).strip().strip("-` "):
            continue
        # Files joined end to end repeat their header.
        if start == first and [simplify(cell) for cell in row] == names:
            continue
        if start in TOTALS:
            skipped[ROW_OF_TOTALS] += 1
        elif len(row) == width or (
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
