"""Slurm's accounting as a table: sacct's output, and the MIT Supercloud dump of its database."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np

from tf_gym.importers.cells import is_missing
from tf_gym.importers.jobs import NEVER_STARTED, NO_GPUS, STILL_RUNNING, build_trace
from tf_gym.importers.layout import Layout
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import Table, locate, read_rows
from tf_gym.support.errors import InputError
from tf_gym.workload.trace import Trace

SACCT_COMMAND = (
    "TZ=UTC SLURM_TIME_FORMAT=standard sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-30days --endtime now "
    "--format JobID,Account,User,Submit,Start,End,ElapsedRaw,AllocTRES,NodeList,State > jobs.txt"
)

COLUMNS = {
    "JobID": ("JobIDRaw", "id_job"),
    "Submit": ("time_submit", "Eligible"),
    "Start": ("time_start",),
    "End": ("time_end",),
    "ElapsedRaw": ("Elapsed",),
    "AllocTRES": ("tres_alloc",),
    "ReqTRES": ("tres_req",),
    "AllocGRES": (),
    "ReqGRES": (),
    "NNodes": ("AllocNodes",),
    "NodeList": (),
    "Account": (),
    "User": ("id_user", "UID"),
    "State": (),
    "Cluster": (),
}
REPEATED = "repeated row"
UNFINISHED_STATES = ("RUNNING", "SUSPENDED")

_GPU_COLUMNS = ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES")
_FREE_TEXT = re.compile("jobname|submitline|constraints|workdir|extra|.*comment")
_GPU = re.compile(
    r"(?:per_node:)?(?:gres[/:])?gpu(?::(?!\d+$)([^:=]+))?(?:[:=](\d{1,9}(?:\.\d+)?)(k)?)?"
)
# Supercloud numbers its two types of GPU.
_GPU_BY_ID = re.compile(r"(100[12])=(\d{1,9})()")


def is_slurm(layout: Layout) -> bool:
    """Whether a header is Slurm's."""
    found = locate(layout, COLUMNS).keys()
    own = {"gpus", "numgpus", "numgpu", "gpunum", "submits", "durations"} & set(layout.names)
    return not own and bool(found - {"JobID", "User", "State", "Cluster"})


def total_gpus(counts: Iterable[tuple[str | None, float]]) -> float:
    """Adds up (type, count) pairs. Slurm lists the same GPUs both with and without their type."""
    pairs = list(counts)
    return max(sum(n for kind, n in pairs if kind), sum(n for kind, n in pairs if not kind))


def read_slurm_table(stream: TextStream, layout: Layout) -> Trace:
    """Reads finished jobs. Each array task, and each run of a requeued job, is a job."""
    _check_columns(stream.path, layout)
    table = read_rows(stream, layout, COLUMNS, mend=_mender(layout))
    if layout.delimiter == "," and table.skipped and _has_bare_commas(stream):
        raise InputError(
            f"{stream.path} has commas both between fields and inside them. Run: {SACCT_COMMAND}"
        )
    table.drop(np.strings.find(table.text("JobID"), ".") >= 0, "step of a job")
    if layout.spans:
        _refuse_cut_cells(table)
    _refuse_mixed_clusters(table)
    submit_s, start_s, end_s = (_times(table, name) for name in ("Submit", "Start", "End"))
    duration_s = table.durations("ElapsedRaw", slurm=True)
    duration_s = np.where(np.isnan(duration_s), end_s - start_s, duration_s)
    nodes = _node_lists(table.text("NodeList"))
    states = table.text("State")
    waiting = _in_states(states, ("PENDING",)) | (table.text("NodeList") == "None assigned")
    running = _in_states(states, UNFINISHED_STATES)
    fields = {
        "submit_s": submit_s if "Submit" in table else start_s,
        "start_s": start_s,
        "gpus": _gpus(table),
        "duration_s": duration_s,
        "tenant": np.where(table.text("Account") != "", table.text("Account"), table.text("User")),
        "node_list": nodes,
    }
    unfit = {
        NEVER_STARTED: waiting | (np.isnan(start_s) & ("Start" in table)),
        NO_GPUS: fields["gpus"] == 0,
        STILL_RUNNING: running | (np.isnan(end_s) & ("End" in table)),
    }
    if "JobID" in table:
        fields["job_id"] = table.text("JobID")
        started = start_s if "Start" in table else submit_s
        unfit[REPEATED] = repeats(fields["job_id"], started)
    return build_trace(table.path, fields, table.skipped, 0.0, unfit)


def repeats(job_id: np.ndarray, start_s: np.ndarray) -> np.ndarray:
    """Marks all but the last row of each run, as dumps of overlapping periods repeat them."""
    keys = np.fromiter(map(hash, job_id), np.int64, len(job_id))
    order = np.lexsort((start_s, keys))
    same = (np.diff(keys[order]) == 0) & (np.diff(start_s[order]) == 0)
    repeated = np.zeros(len(job_id), bool)
    repeated[order[:-1][same]] = True
    return repeated


def _check_columns(path: str, layout: Layout) -> None:
    found = locate(layout, COLUMNS).keys()
    needs = {
        "AllocTRES": found & set(_GPU_COLUMNS),
        "Submit": found & {"Submit", "Start"},
        "Elapsed": "ElapsedRaw" in found or found >= {"Start", "End"},
    }
    if absent := [name for name, present in needs.items() if not present]:
        raise InputError(f"{path} has no {' or '.join(absent)} field. Run: {SACCT_COMMAND}")


def _mender(layout: Layout) -> Callable[[list[str]], list[str] | None]:
    """Mends rows whose free text holds the delimiter, which sacct does not escape."""
    width = len(layout.header)
    free = [at for at, name in enumerate(layout.names) if _FREE_TEXT.fullmatch(name)]
    wanted = locate(layout, COLUMNS).values()
    # Fields before the first free text count from the left, and those after the last from the
    # right. Between them nothing is sure.
    sure = free and layout.delimiter != "," and not any(free[0] < at < free[-1] for at in wanted)

    def mend(row: list[str]) -> list[str] | None:
        extra = len(row) - width
        if extra > 0 and sure:
            return row[: free[0]] + row[free[0] + extra :]
        return row[:width] if extra == 1 and not row[-1] and not free else None

    return mend


def _has_bare_commas(stream: TextStream) -> bool:
    return '"' not in stream.head and bool(re.search(r"=\w+,[\w/:]+=", stream.head))


def _refuse_cut_cells(table: Table) -> None:
    for name in table.columns.keys() - {"Account", "User", "State", "Cluster", "NodeList"}:
        whole = ~np.strings.endswith(table.text(name), "+")
        table.require(name, whole, "was cut short by sacct. Export again with --parsable2")


def _refuse_mixed_clusters(table: Table) -> None:
    clusters = sorted(set(table.columns.get("Cluster", ())) - {""})
    if len(clusters) > 1:
        raise InputError(
            f"{table.path} mixes the clusters {', '.join(clusters[:5])}. "
            "Export one, with sacct --clusters NAME."
        )


def _times(table: Table, name: str) -> np.ndarray:
    times = table.times(name)
    if not table.has_dates(name):
        plausible = ~((times > 0) & (times < 1e6) | (times > 2**32))
        table.require(name, plausible, "is neither a date nor a Unix time. Format it as a date")
    # The database holds 0, or the largest 32-bit number, for what has not happened.
    return np.where((times <= 0) | (times >= 2**32 - 2), np.nan, times)


def _in_states(states: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    return np.fromiter((state.upper() in names for state in states), bool, len(states))


def _node_lists(cells: np.ndarray) -> np.ndarray:
    """Host lists, empty where sacct has none or cut one short."""

    def clean(cell: str) -> str:
        if cell.startswith("['"):
            return re.sub(r"[\[\]' ]", "", cell)
        return "" if is_missing(cell) or cell.endswith("+") else cell

    return np.array([clean(cell) for cell in cells], object)


def _gpus(table: Table) -> np.ndarray:
    """Each job's GPUs, from the first field that lists any: older sites do not track their TRES."""
    gpus = np.zeros(len(table))
    for name in _GPU_COLUMNS:
        if name in table:
            counts = np.nan_to_num(table.parse(name, _count_gpus))
            if name == "ReqGRES":
                counts *= np.nan_to_num(table.numbers("NNodes"), nan=1.0)
            gpus = np.where(gpus > 0, gpus, counts)
    return gpus


@lru_cache(maxsize=4096)
def _count_gpus(resources: str) -> float:
    counts = []
    for item in re.sub(r"\([^()]*\)", "", resources.lower()).split(","):
        if match := _GPU.fullmatch(item.strip()) or _GPU_BY_ID.fullmatch(item.strip()):
            counts.append((match[1], float(match[2] or 1) * (1024 if match[3] else 1)))
        elif re.match(r"\s*gres/gpu[:=]", item):
            raise ValueError("has no readable GPU count. Correct it or remove the row")
    return total_gpus(counts)
