"""Job tables with a row a job: our own CSV, and Philly, Helios, Acme, Alibaba and Tiresias."""

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from tf_gym.importers.cells import parse_flag
from tf_gym.importers.columns import TEXT, Table
from tf_gym.importers.job_records import REPEATED, Records
from tf_gym.importers.jobs import (
    NEVER_STARTED,
    NO_GPUS,
    OPTIONAL,
    JobLog,
    build_trace,
    exported_s,
)
from tf_gym.importers.layout import Layout
from tf_gym.importers.local_times import could_be_days
from tf_gym.importers.streams import PathLike, TextStream
from tf_gym.importers.tables import ROW_OF_TOTALS, TOTALS, locate, read_rows
from tf_gym.support.errors import InputError
from tf_gym.support.files import write_csv
from tf_gym.support.text import one_line
from tf_gym.workload.trace import Trace

FORMAT_VERSION = 2

COLUMNS = {
    "job_id": ("id",),
    "submit_s": ("submit_time", "submitted_time", "timestamp", "submit", "creation_time"),
    "gpus": ("num_gpus", "num_gpu", "gpu_num"),
    "duration_s": ("duration",),
    "model": ("model_name",),
    "tenant": ("vc", "cluster", "user"),
    "mean_power_w": (),
    "busy_power_w": (),
    "start_s": ("start_time", "scheduled_time"),
    "node_list": (),
    "active_share": (),
    "idle_gpus": (),
    "partition": (),
    "qos": (),
    "time_limit_s": (),
    "service": (),
    "end_s": ("end_time", "deletion_time"),
    "state": (),
    "gpu_type": ("gpu_model", "gpu_name"),
    # Thousandths of a GPU, where a pod shares one.
    "gpu_milli": (),
    # These describe the whole file, and are filled in one row.
    "format_version": (),
    "origin_epoch_s": (),
    "skipped": (),
}
_GUARD = re.compile(rf"^'(?=['=+\-@\t\r]|({'|'.join(TOTALS)})$)", re.IGNORECASE)
# From version 2, what a terminal would act on is spelt out, and so is a backslash that looks so.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]|\\(?=u[0-9a-f]{4})")
_SPELT = re.compile(r"\\u([02][0-9a-f]{3})")
_OUR_FORMAT = "trace CSV"
_POWERS = ("mean_power_w", "busy_power_w")


def format_name(layout: Layout) -> str:
    """Whose table this is, going by its columns."""
    marks = {
        "Helios CSV": {"gpunum", "vc"},
        "Acme CSV": {"gpunum", "gputime"},
        "Philly CSV": {"numgpus", "timestamp"},
        "Tiresias CSV": {"numgpu", "submittime"},
        "Alibaba CSV": {"numgpu", "creationtime"},
    }
    return next((name for name in marks if marks[name] <= set(layout.names)), _OUR_FORMAT)


def read_job_table(stream: TextStream, layout: Layout) -> JobLog:
    """Reads a table of submit times, GPU counts and durations."""
    timed = {"start_s", "end_s"} <= locate(layout, COLUMNS).keys()
    required = ("submit_s", "gpus") if timed else ("submit_s", "gpus", "duration_s")
    pods = format_name(layout) == "Alibaba CSV"
    wanted = COLUMNS | {"job_id": ("name",)} if pods else COLUMNS
    table = read_rows(stream, layout, wanted, required)
    label = table.text(min(table.columns, key=lambda name: layout.header.index(table.titles[name])))
    table.drop(np.fromiter((c.lower() in TOTALS for c in label), bool, len(label)), ROW_OF_TOTALS)
    epoch_s = _read_about(table)
    is_spelt = bool((table.numbers("format_version") >= 2).any())
    fields = {
        "submit_s": table.times("submit_s"),
        "start_s": table.times("start_s"),
        "gpus": table.numbers("gpus"),
        "duration_s": table.durations("duration_s"),
        **{name: table.numbers(name, "W") for name in _POWERS},
        "active_share": table.numbers("active_share"),
        "idle_gpus": table.numbers("idle_gpus"),
        "time_limit_s": table.time_limits("time_limit_s"),
        "service": table.parse("service", parse_flag),
        "partial": (table.numbers("gpu_milli", unreadable=np.nan) % 1000) > 0,
    }
    _count_running(table, fields)
    _check_ranges(table, fields)
    for name in ("job_id", "model", "tenant", "node_list", "partition", "qos"):
        if name in table:
            fields[name] = _unguarded(table.text(name), is_spelt)
    unfit = {NO_GPUS: fields["gpus"] == 0}
    if timed:
        unfit[NEVER_STARTED] = np.isnan(fields["start_s"])
    if "job_id" in table and "format_version" not in table:
        fields["job_id"] = _without_points(fields["job_id"])
        unfit = _repeats(table.path, format_name(layout), fields, unfit) | unfit
    if table.has_dates("submit_s") or np.nanmin(fields["submit_s"], initial=np.inf) > 1e9:
        epoch_s = 0.0
    types = set(table.text("gpu_type")[fields["gpus"] > 0])
    return build_trace(table.path, fields, table.skipped, epoch_s, unfit, gpu_names=types)


def write_trace(path: PathLike, trace: Trace) -> None:
    """Writes a trace as our own CSV, atomically. Columns with nothing known are left out."""
    names = ["job_id", "submit_s", "gpus", "duration_s"]
    for name, blank in OPTIONAL.items():
        values = getattr(trace, name)
        if (values != blank if blank == blank else ~np.isnan(values)).any():
            names.append(name)
    about = {
        "format_version": FORMAT_VERSION,
        "origin_epoch_s": trace.origin_epoch_s,
        "skipped": json.dumps(trace.skipped) if trace.skipped else None,
    }
    about = {name: value for name, value in about.items() if value is not None}
    columns = [_cells(getattr(trace, name)) for name in names]
    columns += [chain([value], repeat("")) for value in about.values()]
    write_csv(Path(path), [*names, *about], zip(*columns, strict=False))


def _count_running(table: Table, fields: dict[str, np.ndarray]) -> None:
    """Adds `running` to the fields. A job that has no end runs up to the log's latest time."""
    start_s, duration_s = fields["start_s"], fields["duration_s"]
    running = np.array([state.upper() == "RUNNING" for state in table.text("state")], bool)
    if "duration_s" not in table:
        duration_s = table.times("end_s") - start_s
        running |= np.isnan(duration_s) & (table.text("state") == "")
    now_s = exported_s(fields["submit_s"], start_s, start_s + duration_s)
    fields["duration_s"] = np.where(running & ~(duration_s > 0), now_s - start_s, duration_s)
    fields["running"] = running


def _without_points(ids: np.ndarray) -> np.ndarray:
    """Ids as they were before pandas saved a column of whole numbers as 7.0, 8.0 and so on."""
    if not all(re.fullmatch(r"(\d+\.0)?", job) for job in ids):
        return ids
    return np.strings.replace(ids, ".0", "")


def _repeats(
    path: str, form: str, fields: dict[str, np.ndarray], unfit: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The rows that overlapping exports repeat, where an id is known to name one job."""
    ours = form == _OUR_FORMAT
    submit_s, start_s, duration_s = (
        fields[name].copy() if ours else fields[name]
        for name in ("submit_s", "start_s", "duration_s")
    )
    times = (submit_s, start_s, np.full(len(start_s), np.nan), duration_s)
    unfinished = np.logical_or.reduce([np.isnan(duration_s), fields["running"], *unfit.values()])
    resized = np.zeros(len(start_s), bool)
    repeated = Records(fields["job_id"], *times, fields["gpus"], resized, unfinished).settle()
    # In a table of the user's own, an id is any text, and many jobs may share it.
    if ours and (count := int((repeated & ~unfinished).sum())):
        warnings.warn(
            f"{count:,} rows of {path} repeat another's job_id and times. Each counts as a job: "
            "remove them if they come from exports that overlap.",
            stacklevel=1,
        )
    return {} if ours else {REPEATED: repeated}


def _cells(values: np.ndarray) -> Iterator[object]:
    if values.dtype.kind in "OUT":
        # A second apostrophe tells the user's own from the one that guards a formula. One also
        # tells a job named "total" from a spreadsheet's sum.
        texts = (_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(v)) for v in values)
        return (f"'{t}" if t.startswith("'") or t.lower() in TOTALS else t for t in texts)
    numbers = map(float, values)
    return ("" if math.isnan(x) else int(x) if x.is_integer() else x for x in numbers)


def _unguarded(text: np.ndarray, is_spelt: bool) -> np.ndarray:
    if is_spelt and (np.strings.find(text, "\\u") >= 0).any():
        text = np.array([_SPELT.sub(lambda code: chr(int(code[1], 16)), c) for c in text], TEXT)
    if not np.strings.startswith(text, "'").any():
        return text
    return np.array([_GUARD.sub("", cell) for cell in text], TEXT)


def _read_about(table: Table) -> float | None:
    """Checks the version, takes over the earlier counts of skipped rows and returns the origin."""
    version = np.nanmax(table.numbers("format_version"), initial=1)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{table.path} has format version {version:g}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_gym."
        )
    if "format_version" in table:
        for row in np.flatnonzero(table.text("skipped") != "").tolist():
            try:
                counts = json.loads(table.text("skipped")[row])
                table.skipped += Counter({one_line(reason): int(n) for reason, n in counts.items()})
            except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
                raise table.fault("skipped", row, "is not counts by reason. Clear it") from None
    origins = table.numbers("origin_epoch_s")
    return next((float(origin) for origin in origins[~np.isnan(origins)]), None)


def _check_ranges(table: Table, fields: dict[str, np.ndarray]) -> None:
    submit_s, gpus, idle = fields["submit_s"], fields["gpus"], fields["idle_gpus"]
    share, not_watts = fields["active_share"], "is not one GPU's watts. Correct or clear it"
    faults = {
        "submit_s": (abs(submit_s) > 1e11, "is too large for seconds. Give seconds or a date"),
        "gpus": (gpus % 1 > 0, "is not a whole number of GPUs. Round it or remove the row"),
        **{name: ((fields[name] <= 0) | (fields[name] > 5000), not_watts) for name in _POWERS},
        "time_limit_s": (fields["time_limit_s"] < 0, "is negative. Correct or clear it"),
        "active_share": ((share < 0) | (share > 1), "is not a share. Give 0 to 1"),
        "idle_gpus": (
            (idle < 0) | (idle > gpus.clip(0)) | (idle % 1 > 0),
            "is not a count of the job's GPUs. Correct it",
        ),
    }
    for name, (bad, complaint) in faults.items():
        table.require(name, ~bad, complaint)
    if could_be_days(submit_s) and not table.titles["submit_s"].lower().rstrip(")]").endswith("s"):
        table.require(
            "submit_s",
            ~(submit_s % 1 > 0),
            "is ambiguous: it could be seconds or a spreadsheet's date in days. Format the column "
            "as dates, or name it submit_s",
        )
