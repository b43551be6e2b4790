"""The scrolling tables of `dcgmi dmon` and `nvidia-smi dmon`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tf_gym.importers.cells import without_colour
from tf_gym.importers.columns import Table
from tf_gym.importers.gpu_fields import goes_with_power, power_fields
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import check_rows_ahead, collect_rows
from tf_gym.support.errors import InputError

# nvidia-smi's -o DT puts a date and a time in front of the GPU's number.
_HEADER = re.compile(
    r"#[ \t]*+(?:entity(?: id)?|(?:date[ \t,]++)?(?:time[ \t,]++)?gpu(?=[^\n]{0,400}?"
    r"[ \t,](?-i:pwr|PWR|POWER|POWINST|sm|SM|gtemp)\b))[ \t,]",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"(?:^|\s)(GPU|GPU-I|GPU-CI)\s+(\d+)\s", re.IGNORECASE)
_UNITS = {"ID", "IDX", "W", "#ID", "#IDX"}


def is_dmon(stream: TextStream) -> bool:
    """Whether a file has the header of either tool."""
    return bool(_first_header(stream))


def read_dmon(stream: TextStream, columns: Sequence[str] | None) -> tuple[str, Table]:
    """Reads a log, and names its tool. Anything before a GPU's number, such as a time, is ignored.

    Args:
        stream: The log.
        columns: Names for the last fields of each row, in place of the header's.
    """
    line = _first_header(stream)
    names = _names(line, columns)
    fields = [*power_fields(names), *filter(goes_with_power, dict.fromkeys(names))]
    if not power_fields(names):
        raise InputError(
            f"{stream.path} has no POWER or pwr field. Run: dcgmi dmon -e 155,203 or "
            "nvidia-smi dmon -s pu"
        )
    check_rows_ahead(stream, ("\n",))
    dcgmi = "entity" in line.lower() or "POWER" in line
    skipped = Counter[str]()
    rows = _rows(stream, fields, columns, skipped)
    titles = {"index": "GPU"} | {name: name for name in fields}
    table = collect_rows(stream.path, titles, rows, skipped, " ")
    return "dcgmi dmon" if dcgmi else "nvidia-smi dmon", table


def _first_header(stream: TextStream) -> str:
    return next(filter(_HEADER.search, re.split("[\r\n]", _plain(stream.head[:20_000]))), "")


def _plain(text: str) -> str:
    return without_colour(text).replace("\u00a0", " ")


def _words(text: str) -> list[str]:
    """`--format csv` adds commas."""
    return text.replace(",", " ").split()


def _names(line: str, columns: Sequence[str] | None) -> list[str]:
    names = _words(_HEADER.split(line, maxsplit=1)[1].upper())
    given = [name.strip().upper() for name in columns or ()][-len(names) :]
    return (names[: len(names) - len(given)] + given)[: len(names)]


def _rows(
    stream: TextStream, fields: list[str], columns: Sequence[str] | None, skipped: Counter[str]
) -> Iterator[tuple[int | str, ...]]:
    names: list[str] = []
    width, ends_in_power = 0, False
    for number, line in enumerate(map(_plain, stream.lines()), 1):
        if _HEADER.search(line):
            names = _names(line, columns)
            # How many words a row has if it starts with a bare number, as nvidia-smi's do.
            width = len(_words(line.replace("#", " ")))
            ends_in_power = bool(power_fields(names[-1:]))
            continue
        words = _words(line)
        if not names or not words:
            continue
        if entity := _ENTITY.search(line):
            kind, gpu, cells = entity[1].upper(), entity[2], _words(line[entity.end() :])
        elif len(words) == width and words[-len(names) - 1].isdigit():
            kind, gpu, cells = "GPU", words[-len(names) - 1], words[-len(names) :]
        else:
            skipped["not a GPU's row"] += not _is_units(words)
            continue
        if kind != "GPU":
            skipped["MIG instance"] += 1
        elif len(cells) != len(names):
            skipped["wrong number of fields"] += 1
        elif ends_in_power and not line[-1:].isspace() and not cells[-1].partition(".")[2]:
            skipped["cut-off last line"] += 1
        else:
            row = dict(zip(names, cells, strict=True))
            yield number, gpu, *(row.get(name, "") for name in fields)


def _is_units(words: list[str]) -> bool:
    """Whether a line is the header's second."""
    return not _UNITS.isdisjoint(word.upper() for word in words[:6])
