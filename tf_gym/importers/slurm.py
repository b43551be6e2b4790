"""Slurm's accounting as a table: sacct's output, and the MIT Supercloud dump of its database."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection

import numpy as np

from tf_gym.importers.cells import is_missing
from tf_gym.importers.columns import TEXT, Table
from tf_gym.importers.job_records import REPEATED, STEP, Records, job_ids
from tf_gym.importers.jobs import NEVER_STARTED, JobLog, build_trace, exported_s
from tf_gym.importers.layout import Layout, simplify
from tf_gym.importers.slurm_gpus import parse_gpus
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import locate, read_rows
from tf_gym.support.errors import InputError
from tf_gym.support.text import one_line

SACCT_COMMAND = (
    "TZ=UTC SLURM_TIME_FORMAT=standard sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-30days --endtime now "
    "--format JobID,Account,User,Partition,QOS,Submit,Start,End,ElapsedRaw,TimelimitRaw,"
    "AllocTRES,ConsumedEnergyRaw,NodeList,State > jobs.txt"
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
    "Partition": (),
    "QOS": (),
    "TimelimitRaw": ("Timelimit",),
    "ConsumedEnergyRaw": (),
}
UNFINISHED_STATES = ("RUNNING", "SUSPENDED")

_ENDED_STATES = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED")
_GPU_COLUMNS = ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES")
_FREE_TEXT = re.compile("jobname|submitline|constraints|workdir|extra|.*comment")
# Start and End less Elapsed can differ by rounding, as a spreadsheet drops the seconds.
_SLACK_S = 120


def is_slurm(layout: Layout) -> bool:
    """Whether a header is Slurm's."""
    found = locate(layout, COLUMNS).keys()
    own = {"gpus", "numgpus", "numgpu", "gpunum", "submits", "durations"} & set(layout.names)
    common = {"JobID", "User", "State", "Cluster", "Partition", "QOS", "TimelimitRaw"}
    return not own and bool(found - common)


def read_slurm_table(stream: TextStream, layout: Layout) -> JobLog:
    """Reads the jobs that ran. Each array task, and each run or size of a job, is a job."""
    _check_columns(stream.path, layout)
    table = read_rows(stream, layout, COLUMNS, mend=_mender(layout))
    if layout.delimiter == "," and table.skipped and _has_bare_commas(stream):
        raise InputError(
            f"{stream.path} has commas both between fields and inside them. Run: {SACCT_COMMAND}"
        )
    matched_ids = _drop_steps(table)
    _check_cut_cells(table)
    refuse_mixed_clusters(table.path, set(table.columns.get("Cluster", ())))
    submit_s, start_s, end_s = (_times(table, name) for name in ("Submit", "Start", "End"))
    states = table.text("State")
    waiting = _in_states(states, ("PENDING",)) | (table.text("NodeList") == "None assigned")
    waiting |= np.isnan(start_s) & ("Start" in table)
    running = _in_states(states, UNFINISHED_STATES) | (np.isnan(end_s) & ("End" in table))
    running &= ~waiting
    # The End of a job that is running may be when its time limit is up.
    end_s[running] = np.nan
    duration_s = _elapsed_s(table)
    duration_s = np.where(np.isnan(duration_s), end_s - start_s, duration_s)
    now_s = exported_s(
        submit_s, start_s[~waiting], end_s[~waiting], (start_s + duration_s)[~waiting]
    )
    unended = running & np.isnan(duration_s) & ~_in_states(states, _ENDED_STATES)
    duration_s[unended] = now_s - start_s[unended]
    gpus, partial, types = _gpus(table)
    fields = {
        "submit_s": submit_s if "Submit" in table else start_s.copy(),
        "start_s": start_s,
        "gpus": gpus,
        "partial": partial,
        "duration_s": duration_s,
        "tenant": np.where(table.text("Account") != "", table.text("Account"), table.text("User")),
        "node_list": _node_lists(table.text("NodeList")),
        "partition": table.text("Partition"),
        "qos": table.text("QOS"),
        "time_limit_s": table.time_limits("TimelimitRaw", slurm=True),
        "running": running,
    }
    if "ConsumedEnergyRaw" in table:
        fields["energy_j"] = table.numbers("ConsumedEnergyRaw", unreadable=np.nan)
    if "JobID" in table:
        fields["job_id"] = table.text("JobID")
    resized = _in_states(states, ("RESIZING",))
    times = (fields["submit_s"], start_s, end_s, duration_s)
    repeated = Records(matched_ids, *times, gpus, resized, waiting | running).settle()
    unfit = {REPEATED: repeated, NEVER_STARTED: waiting}
    remedy = remedy_for_no_jobs(any_jobs=not waiting.all(), any_gpus=bool(gpus.any()))
    trace = build_trace(table.path, fields, table.skipped, 0.0, unfit, remedy, types)
    warn_of_suspensions(table.path, (end_s - start_s - duration_s)[(gpus > 0) & ~repeated])
    return trace


def remedy_for_no_jobs(*, any_jobs: bool, any_gpus: bool) -> str:
    """Why Slurm's accounting may show no GPU job."""
    if any_jobs and not any_gpus:
        return (
            "No row lists a GPU. Slurm records them only from the time that slurm.conf has "
            "AccountingStorageTRES=gres/gpu. If it has, export a period with GPU jobs."
        )
    return (
        "Export a period that has some, with --allusers. If slurmdbd.conf sets PrivateData, only "
        "an operator sees other users' jobs."
    )


def refuse_mixed_clusters(path: str, clusters: Collection[str]) -> None:
    """Raises if a log's jobs are of several clusters, whose ids and hosts would collide."""
    spellings = {unicodedata.normalize("NFKC", name).strip().lower() for name in clusters}
    if len(names := sorted(spellings - {""})) > 1:
        raise InputError(
            f"{path} mixes the clusters {one_line(', '.join(names[:5])[:200])}. "
            "Export one, with sacct --clusters NAME."
        )


def warn_of_suspensions(path: str, paused_s: np.ndarray) -> None:
    """Warns of jobs that ran for less than the time from their start to their end."""
    if count := int((paused_s > _SLACK_S).sum()):
        warnings.warn(
            f"{count:,} of the jobs in {path} ran for less than the time from Start to End: they "
            "were suspended, or the clocks changed. Each is replayed in one piece, so under "
            "'recorded' a job that used its GPUs meanwhile starts late.",
            stacklevel=1,
        )


def _drop_steps(table: Table) -> np.ndarray:
    """Leaves out steps, and mends the jobs' ids. Returns those by which records can be matched."""
    if "JobID" not in table:
        return table.text("JobID")
    ownerless = table.text("User") == ""
    # The database's table of jobs holds no steps.
    has_steps = simplify(table.titles["JobID"]) != "idjob"
    ownerless &= has_steps and not ownerless.all()
    ids, steps, rounded = job_ids(table.text("JobID"), ownerless)
    steps &= has_steps
    table.columns["JobID"] = ids
    table.drop(steps, STEP)
    if not rounded.any():
        return table.text("JobID")
    warnings.warn(
        f"{table.path} has job ids that were rounded, as in 1.2E+07, so a job that it lists twice "
        "counts twice. Import sacct's own output, or save the ids as text.",
        stacklevel=1,
    )
    return np.where(rounded, np.array("", TEXT), ids)[~steps]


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


def _check_cut_cells(table: Table) -> None:
    """sacct ends a cell that is too long for its column with a plus."""
    cut = {name: np.strings.endswith(cells, "+") for name, cells in table.columns.items()}
    if "User" in cut:
        cut["User"] &= table.text("Account") == ""
    harm = {
        "Account": "tenants may be merged",
        "User": "tenants may be merged",
        "Cluster": "clusters may be merged",
        "Partition": "a policy's rules may miss those jobs",
        "QOS": "a policy's rules may miss those jobs",
        "NodeList": "'recorded' will skip those jobs",
    }
    for name, rows in cut.items():
        if name not in harm and name not in ("State", "TimelimitRaw", "ConsumedEnergyRaw"):
            table.require(name, ~rows, "was cut short by sacct. Export again with --parsable2")
    for name, rows in cut.items():
        if name in harm and rows.any():
            warnings.warn(
                f"sacct cut {name} short in {rows.sum():,} rows of {table.path}, as in "
                f"{table.text(name)[rows][0][:60]!r}, so {harm[name]}. Export with --parsable2.",
                stacklevel=1,
            )


def _times(table: Table, name: str) -> np.ndarray:
    try:
        times = table.times(name)
        if not table.has_dates(name):
            plausible = ~((times > 0) & (times < 1e6) | (times > 2**32))
            table.require(name, plausible, "is neither a date nor a Unix time. Format it as a date")
        elif not (times % 86_400 > 0).any() and (np.strings.find(table.text(name), ":") < 0).all():
            table.require(name, np.isnan(times), "has no time of day")
    except InputError as error:
        raise InputError(
            f"{error} sacct's times follow SLURM_TIME_FORMAT: export with "
            "SLURM_TIME_FORMAT=standard."
        ) from None
    # The database holds 0, or the largest 32-bit number, for what has not happened.
    return np.where((times <= 0) | (times >= 2**32 - 2), np.nan, times)


def _elapsed_s(table: Table) -> np.ndarray:
    text = table.text("ElapsedRaw")
    point = np.strings.find(text, ".")
    grouped = (point > 0) & (point < 4) & (np.strings.str_len(text) == point + 4)
    table.require(
        "ElapsedRaw",
        ~grouped,
        "is ambiguous: sacct prints whole seconds, so its point may separate thousands. Save the "
        "file with no thousands separators",
    )
    return table.durations("ElapsedRaw", slurm=True)


def _in_states(states: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    return np.fromiter(
        (state.upper().rstrip("+").split(" ")[0] in names for state in states), bool, len(states)
    )


def _node_lists(cells: np.ndarray) -> np.ndarray:
    """Host lists, empty where sacct has none or cut one short."""

    def clean(cell: str) -> str:
        if cell.startswith("['"):
            return re.sub(r"[\[\]' ]", "", cell)
        return "" if is_missing(cell) or cell.endswith("+") else cell

    return np.array([clean(cell) for cell in cells], object)


def _gpus(table: Table) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """Each job's GPUs and whether they are parts of one, then every type named.

    They come from the first field that lists any, because older sites do not track their TRES.
    """
    gpus, partial = np.zeros(len(table)), np.zeros(len(table), bool)
    types: set[str] = set()
    for name in _GPU_COLUMNS:
        if name in table:
            counts = np.nan_to_num(table.parse(name, lambda cell: parse_gpus(cell).number))
            if name == "ReqGRES":
                counts *= np.nan_to_num(table.numbers("NNodes"), nan=1.0)
            found = (gpus == 0) & (counts > 0)
            gpus[found] = counts[found]
            partial[found] = [parse_gpus(cell).partial for cell in table.text(name)[found]]
            # Many sites track GPUs without their type, which then shows only in the request.
            types = types or {
                kind
                for cell in set(table.text(name)[counts > 0])
                for kind in parse_gpus(cell).types
            }
    return gpus, partial, types
