"""dcgm-exporter's metrics: scrapes as text, and Prometheus's answers to queries as JSON."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from prometheus_client.parser import text_string_to_metric_families

from tf_gym.importers.columns import Table
from tf_gym.importers.gpu_fields import goes_with_power, power_rank
from tf_gym.importers.gpu_series import Readings, Series
from tf_gym.importers.json_lists import json_items
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import check_rows_ahead
from tf_gym.support.errors import InputError

_POWER_METRICS = ("DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_BOARD_POWER_WATTS")
_QUERY = '{__name__=~"DCGM_FI_DEV_(POWER_USAGE|BOARD_POWER_WATTS|GPU_UTIL.*|.*_LIMIT)"}'
_EXPORTER = re.compile(
    r"^[ \t]*+(?:# (?:HELP|TYPE) (?:dcgm|nvidia_smi)_|(?:dcgm|nvidia_smi)_\w++(?:\{| +\d))",
    re.IGNORECASE | re.MULTILINE,
)
_START = re.compile(r"\s*+(#\s*+(?:HELP|TYPE)\s++)?(\w{1,100})(?![^{\s])", re.IGNORECASE)
# The parser's time grows with the square of a line's length.
_MAX_LINE = 20_000


def is_exporter(stream: TextStream) -> bool:
    """Whether a file has an exporter's metrics."""
    return bool(_EXPORTER.search(stream.head.replace("\r", "\n")))


def read_exporter(stream: TextStream) -> Table:
    """Reads one scrape, or many joined end to end, with or without timestamps."""
    check_rows_ahead(stream, [f"{name}{{" for name in _POWER_METRICS])
    readings, skipped = Readings(stream.path), Counter[str]()
    for number, line in enumerate(stream.lines(), 1):
        start = _START.match(line)
        if not start or not _is_wanted(start[2]):
            continue
        if start[1]:
            readings.announce(start[2])
            continue
        # Labels repeat from scrape to scrape, so they are parsed apart from the numbers, and once.
        split = line.rfind("}") + 1 or start.end()
        series = _series(line[:split]) if len(line) < _MAX_LINE else None
        if series and (reading := _reading(line[split:], is_power=series.rank is not None)):
            readings.add(series, number, *reading)
        else:
            skipped["cut-off line"] += power_rank(start[2]) is not None
    return readings.table(skipped, "Add it to the exporter's counters.")


def read_query(stream: TextStream, columns: Sequence[str] | None) -> Table:
    """Reads the JSON of /api/v1/query or /api/v1/query_range.

    Args:
        stream: One answer, or many joined end to end.
        columns: The metric's name, for an answer that has lost it.
    """
    if re.search(r'"status"\s*:\s*"error"', stream.head):
        raise InputError(f"{stream.path} is an error from Prometheus. Read it, and query again.")
    if not re.search(r'"result"\s*:\s*\[', stream.head):
        raise InputError(
            f"{stream.path} is JSON, but not Prometheus's answer to a query. Save that of {_QUERY}"
            ", or log as CSV."
        )
    readings = Readings(stream.path)
    for number, result in enumerate(json_items(stream, "data.result"), 1):
        try:
            labels = {name: str(value) for name, value in result["metric"].items()}
            name = labels.pop("__name__", columns[-1] if columns else "")
            points = result["values"] if "values" in result else [result["value"]]
            values = [(float(time_s), float(value)) for time_s, value in points]
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise InputError(
                f"{stream.path}: result {number:,} is not a series of readings. Query {_QUERY}."
            ) from None
        if not name:
            raise InputError(
                f"{stream.path}: result {number:,} has no metric name, as after a function or a "
                f"sum. Query {_QUERY}, or add --columns power.draw if it is one GPU's watts."
            )
        if _is_wanted(name):
            series = Series.of(name, labels)
            for time_s, value in values:
                readings.add(series, number, time_s, value)
    return readings.table(Counter(), f"Query {_QUERY}, over a period that has data.")


@lru_cache(maxsize=1024)
def _is_wanted(metric: str) -> bool:
    return power_rank(metric) is not None or goes_with_power(metric)


@lru_cache(maxsize=2**16)
def _series(text: str) -> Series | None:
    """A line's metric and labels. The parser gets one at a time, as it raises on one cut off."""
    try:
        sample = next(iter(text_string_to_metric_families(f"{text} 0"))).samples[0]
    except (ValueError, LookupError, ArithmeticError):
        return None
    return Series.of(sample.name, sample.labels)


def _reading(text: str, *, is_power: bool) -> tuple[float | None, float] | None:
    """The time, if there is one, and the value that follow a line's labels."""
    try:
        value, *time_ms = map(float, text.split())
    except ValueError:
        return None
    # DCGM prints power with decimals, so without them the file may end inside the value.
    if is_power and not time_ms and not text[-1].isspace() and not text.partition(".")[2]:
        return None
    return time_ms[0] / 1000 if time_ms else None, value
