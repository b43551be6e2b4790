"""All-reduce times from nccl-tests logs, old or new, as launchers and NCCL_DEBUG leave them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tf_gym.importers.cells import without_colour
from tf_gym.importers.json_lists import is_json
from tf_gym.importers.nccl_ranks import Rank, shape
from tf_gym.importers.streams import PathLike, open_text
from tf_gym.support.errors import InputError

MAX_TIMINGS = 2000
MAX_RANKS = 2**20
# Longer lines are debug output.
_MAX_LINE = 2000
# Hours. A longer time is a garbled row.
_MAX_TIME_US = 1e10
# The fastest NICs give each GPU 800 Gb/s. NVLink between nodes gives about twice that.
_MOST_NIC_GBPS_A_GPU = 900

_TYPE_BYTES = {
    **dict.fromkeys(("int8", "uint8", "char", "f8e4m3", "f8e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "int", "float"), 4),
    **dict.fromkeys(("int64", "uint64", "double"), 8),
}
# No pattern is tied to the start of a line, because launchers put their own text there.
_DEBUG = re.compile(r"(?<!\S)\S*:\d+:\d+ \[\d+\] .*NCCL (?:INFO|WARN|TRACE).*")
_NAME = re.compile(r"Collective test starting:\s*(\S+)")
_RANK = re.compile(
    r"\bRank\s+(\d{1,9})\s+(?:Group\s+(\d{1,9})\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device"
)
_DEVICE = re.compile(r"\s+(\d+)(?:\s+\[([^\]]*)\](.*))?")
_WRONG = re.compile(r"Out of bounds values\s*:\s*[1-9]")
# Open MPI tags each write, and a row takes three.
_MPI_TAG = re.compile(r"\[[^\[\]\s]{1,200},\d+\]<std(?:out|err)>:")
_ROW = re.compile(rf"\b(\d{{1,18}})\s+(\d{{1,18}})\s+({'|'.join(_TYPE_BYTES)})\b(.*)")
_FIELD = r"(?:-?\d{1,18}(?:\.\d+)?(?:e[+-]?\d\d?)?|N/A)"
_RESULTS = re.compile(rf"\s+(?:sum|prod|max|min|avg|mulsum)((?:\s+{_FIELD}(?!\S))*)")
_REST_OF_ROW = re.compile(rf"(?<!\S){_FIELD}(?:\s+{_FIELD}){{7}}\s*$")
_HALVES = re.compile(rf"(?:(?:\s*+{_FIELD}(?!\S)){{4}})+\s*")


class Timing(NamedTuple):
    """One measured all-reduce. `gpu` is the first device's name, as the log prints it."""

    nodes: int
    gpus_per_node: int
    size_bytes: int
    time_s: float
    gpu: str = ""


# A size in bytes, microseconds, algbw and busbw.
_Row = tuple[int, float, float, float]


@dataclass
class _Collective:
    """One run of one collective."""

    name: str = ""
    gpu: str = ""
    ranks: dict[int, Rank] = field(default_factory=dict)
    split: bool = False
    rows: list[_Row] = field(default_factory=list)
    has_table: bool = False
    cpu_time: bool = False
    wrong: bool = False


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
    timings: list[Timing] = []
    with open_text(path) as stream:
        if is_json(stream):
            raise InputError(
                f"{path} is JSON, as nccl-tests writes with -J, and that format is not read. "
                "Give the text that all_reduce_perf prints."
            )
        for run in _runs(stream.lines()):
            if len(timings) + len(run.rows) > MAX_TIMINGS or len(run.ranks) > MAX_RANKS:
                raise InputError(
                    f"{path} is over the limit of {MAX_TIMINGS:,} all-reduce times or "
                    f"{MAX_RANKS:,} ranks. Run fewer sizes (-f 2)."
                )
            timings += _timings(path, run) if run.rows else []
    return timings


def _runs(lines: Iterable[str]) -> Iterator[_Collective]:
    """Yields each run, and stops at one that is over a limit."""
    run = _Collective()
    for line in _mended_lines(lines):
        name, rank = _NAME.search(line), _RANK.search(line)
        if name or (rank and run.has_table):
            yield run
            run = _Collective(name[1] if name else "")
        if rank:
            device = _DEVICE.match(line, rank.end())
            number, bus, gpu = device.groups("") if device else (rank[1], "", "")
            run.ranks[int(rank[1])] = Rank(rank[3], number, bus)
            run.gpu = run.gpu or gpu.strip()
            run.split |= int(rank[2] or 0) > 0
        elif row := _ROW.search(line):
            run.has_table = True
            wanted = not run.name or "all_reduce" in run.name
            if wanted and (found := _all_reduce(row)):
                run.rows.append(found[0])
                run.wrong |= found[1]
        else:
            run.cpu_time |= "cputime" in line and "algbw" in line
            run.wrong |= bool(_WRONG.search(line))
        if len(run.rows) > MAX_TIMINGS or len(run.ranks) > MAX_RANKS:
            break
    yield run


def _mended_lines(lines: Iterable[str]) -> Iterator[str]:
    """Lines without debug output or launchers' tags, which can land between a size and its time."""
    start, tag = "", ""
    for raw in lines:
        line = _MPI_TAG.sub(" ", without_colour(raw[:_MAX_LINE].rstrip()))
        if "NCCL " in line:
            line = _DEBUG.sub("", line)
        if row := _ROW.search(line):
            tag = line[: row.start()].strip()
            line = _untagged(line[row.start() :], tag)
            start = line if len(line.split()) <= 5 else ""
        elif start:
            bare = _untagged(line, tag)
            if rest := _HALVES.fullmatch(bare) or _REST_OF_ROW.search(bare):
                line, start = f"{start} {rest[0]}", ""
        yield line


def _untagged(text: str, tag: str) -> str:
    """Text without the tag that starts its row, whose digits may be those of a clock."""
    if not re.search(r"[^\d\s.]", tag) or len(tag) > 200:
        return text
    return re.sub(re.sub(r"\d", r"\\d", re.escape(tag)), " ", text)


def _all_reduce(row: re.Match[str]) -> tuple[_Row, bool] | None:
    """A row's values and whether its sums were wrong, if it is a whole row of an all-reduce.

    Old logs do not name their test, so the row itself must show it.
    """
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
    if len(fields) < 4 or "N/A" in fields[:3] or not 0.01 <= float(fields[0]) <= _MAX_TIME_US:
        return None
    # Old logs have the largest rounding error where new ones count wrong values.
    checks = {fields[3], fields[len(fields) // 2 + 3] if len(fields) in (8, 16) else "0"} - {"N/A"}
    wrong = any(float(check) >= 1 for check in checks)
    return (size, float(fields[0]), float(fields[1]), float(fields[2])), wrong


def _timings(path: PathLike, run: _Collective) -> list[Timing]:
    if run.split:
        raise InputError(f"{path} splits its GPUs into groups. Rerun without NCCL_TESTS_SPLIT.")
    if run.wrong:
        raise InputError(
            f"In {path}, #wrong is above 0: the all-reduce gave wrong sums, so its times are no "
            "measure of a working network. Mend the fault and rerun."
        )
    if run.cpu_time or not _times_agree(run):
        raise InputError(
            f"The times in {path} are not those of the transfers: with -C 1, nccl-tests prints "
            "cputime, which does not match algbw. Rerun without -C."
        )
    ranks = len(run.ranks)
    if ranks == 0 or max(run.ranks) != ranks - 1 or not _ranks_agree(run, ranks):
        raise InputError(
            f"{path} lists {ranks} ranks, which does not match its results. Keep every "
            "'Rank ... on HOST' line: they tell how many nodes and GPUs ran."
        )
    if ranks == 1:
        return []
    nodes, gpus = shape(path, run.ranks.values(), run.gpu)
    if nodes > 1 and (gbps := 8 * max(run.rows)[3] / gpus) > _MOST_NIC_GBPS_A_GPU:
        raise InputError(
            f"{path} reaches {gbps:,.0f} Gb/s a GPU between nodes, more than a NIC carries. So "
            "NVLink spans its nodes, as in an NVL72 rack, and that is not modelled. To measure "
            "the NICs, rerun with NCCL_MNNVL_ENABLE=0."
        )
    return [Timing(nodes, gpus, row[0], row[1] * 1e-6, run.gpu) for row in run.rows]


def _times_agree(run: _Collective) -> bool:
    """Whether the largest row takes about as long as its algbw implies. The header may be gone."""
    size, time_us, algbw, _ = max(run.rows)
    return size / time_us / 1e3 <= 1.5 * algbw + 0.02


def _ranks_agree(run: _Collective, ranks: int) -> bool:
    """Whether busbw is algbw times 2(n-1)/n, as far as two decimals can tell."""
    _, _, algbw, busbw = max(run.rows)
    return abs(busbw - algbw * 2 * (ranks - 1) / ranks) <= 0.02 + 0.002 * busbw
