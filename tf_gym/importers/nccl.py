"""All-reduce times from nccl-tests logs, old or new, as launchers and NCCL_DEBUG leave them."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tf_gym.importers.streams import PathLike, open_text
from tf_gym.support.errors import InputError

MAX_TIMINGS = 2000
# Longer lines are debug output.
_MAX_LINE = 2000

_TYPE_BYTES = {
    **dict.fromkeys(("int8", "uint8", "char", "f8e4m3", "f8e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "int", "float"), 4),
    **dict.fromkeys(("int64", "uint64", "double"), 8),
}
# No pattern is tied to the start of a line, because launchers put their own text there.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DEBUG = re.compile(r"(?<!\S)\S*:\d+:\d+ \[\d+\] .*NCCL (?:INFO|WARN|TRACE).*")
_NAME = re.compile(r"Collective test starting:\s*(\S+)")
_RANK = re.compile(r"\bRank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device")
_DEVICE_NAME = re.compile(r"\s+\d+\s+\[[^\]]*\](.*)")
_ROW = re.compile(rf"\b(\d{{1,18}})\s+(\d{{1,18}})\s+({'|'.join(_TYPE_BYTES)})\b(.*)")
_FIELD = r"(?:-?\d{1,18}(?:\.\d+)?(?:e[+-]?\d\d?)?|N/A)"
_RESULTS = re.compile(rf"\s+(?:sum|prod|max|min|avg|mulsum)((?:\s+{_FIELD}(?!\S))*)")
_REST_OF_ROW = re.compile(rf"(?<!\S){_FIELD}(?:\s+{_FIELD}){{7}}\s*$")


class Timing(NamedTuple):
    """One measured all-reduce. `gpu` is the first device's name, as the log prints it."""

    nodes: int
    gpus_per_node: int
    size_bytes: int
    time_s: float
    gpu: str = ""


@dataclass
class _Run:
    """One run of one collective. Rows hold a size, microseconds, algbw and busbw."""

    name: str = ""
    gpu: str = ""
    hosts: dict[int, str] = field(default_factory=dict)
    split: bool = False
    rows: list[tuple[int, float, float, float]] = field(default_factory=list)
    has_table: bool = False


def read_logs(paths: Iterable[PathLike]) -> list[Timing]:
    """The all-reduces of several logs. A log that has none is passed over with a warning."""
    found = {path: _read(path) for path in paths}
    empty = ", ".join(str(path) for path, timings in found.items() if not timings)
    if not any(found.values()):
        raise InputError(
            f"No all-reduce times on two or more GPUs are in {empty}. Give the whole output of "
            "nccl-tests' all_reduce_perf."
        )
    if empty:
        warnings.warn(f"Left out {empty}: no all-reduce times on two or more GPUs.", stacklevel=2)
    return [timing for timings in found.values() for timing in timings]


def _read(path: PathLike) -> list[Timing]:
    """The out-of-place time of every all-reduce in a log. Other collectives are passed over."""
    with open_text(path) as stream:
        timings = [t for run in _runs(stream.lines()) if run.rows for t in _timings(path, run)]
    if len(timings) > MAX_TIMINGS:
        raise InputError(
            f"{path} is over the limit of {MAX_TIMINGS:,} all-reduce times. Run fewer sizes (-f 2)."
        )
    return timings


def _runs(lines: Iterable[str]) -> Iterator[_Run]:
    run = _Run()
    for line in _mended_lines(lines):
        name, rank = _NAME.search(line), _RANK.search(line)
        if name or (rank and run.has_table):
            yield run
            run = _Run(name[1] if name else "")
        if rank:
            run.hosts[int(rank[1])] = rank[3]
            if not run.gpu and (device := _DEVICE_NAME.match(line, rank.end())):
                run.gpu = device[1].strip()
            run.split |= int(rank[2] or 0) > 0
        elif row := _ROW.search(line):
            run.has_table = True
            wanted = not run.name or "all_reduce" in run.name
            if wanted and (values := _all_reduce(row)):
                run.rows.append(values)
    yield run


def _mended_lines(lines: Iterable[str]) -> Iterator[str]:
    """Lines without debug output, which can land between a row's size and its times."""
    start = ""
    for raw in lines:
        line = _COLOUR.sub("", raw[:_MAX_LINE].rstrip())
        if "NCCL " in line:
            line = _DEBUG.sub("", line)
        if row := _ROW.search(line):
            start = line if len(row[4].split()) <= 2 else ""
        elif start and (rest := _REST_OF_ROW.search(line)):
            line, start = f"{start} {rest[0]}", ""
        yield line


def _all_reduce(row: re.Match[str]) -> tuple[int, float, float, float] | None:
    """A row's values, if it is a whole row of an all-reduce. Old logs do not name their test."""
    size, results = int(row[1]), _RESULTS.match(row[4])
    # A reduce-scatter counts only one rank's elements.
    if not results or not size or size != int(row[2]) * _TYPE_BYTES[row[3]]:
        return None
    fields = results[1].split()
    # Newer logs have a root column, which is -1 unless the collective is a reduce or a broadcast.
    if fields[:1] == ["-1"]:
        del fields[0]
    elif len(fields) == 9:
        return None
    if len(fields) < 4 or "N/A" in fields[:3] or float(fields[0]) <= 0:
        return None
    return size, float(fields[0]), float(fields[1]), float(fields[2])


def _timings(path: PathLike, run: _Run) -> list[Timing]:
    if run.split:
        raise InputError(f"{path} splits its GPUs into groups. Rerun without NCCL_TESTS_SPLIT.")
    ranks = len(run.hosts)
    if ranks == 0 or max(run.hosts) != ranks - 1 or not _ranks_agree(run, ranks):
        raise InputError(
            f"{path} lists {ranks} ranks, which does not match its results. Keep every "
            "'Rank ... on HOST' line: they tell how many nodes and GPUs ran."
        )
    if ranks == 1:
        return []
    gpus = Counter(run.hosts.values())
    if len(set(gpus.values())) > 1:
        raise InputError(
            f"{path} ran with {min(gpus.values())} to {max(gpus.values())} GPUs a node. "
            "Rerun with the same number on every node."
        )
    shape = (len(gpus), ranks // len(gpus))
    return [Timing(*shape, row[0], row[1] * 1e-6, run.gpu) for row in run.rows]


def _ranks_agree(run: _Run, ranks: int) -> bool:
    """Whether busbw is algbw times 2(n-1)/n, as far as two decimals can tell."""
    _, _, algbw, busbw = max(run.rows)
    return abs(busbw - algbw * 2 * (ranks - 1) / ranks) <= 0.02 + 0.002 * busbw
