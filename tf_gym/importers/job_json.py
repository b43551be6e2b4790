"""Job logs in JSON: `sacct --json`, and Philly's cluster_job_log."""

import math
import re
from array import array
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tf_gym.importers import slurm
from tf_gym.importers.cells import is_missing, parse_date
from tf_gym.importers.job_records import REPEATED, Records
from tf_gym.importers.jobs import NEVER_STARTED, NO_GPUS, JobLog, build_trace, exported_s
from tf_gym.importers.json_lists import json_items
from tf_gym.importers.slurm_gpus import total_gpus
from tf_gym.importers.streams import TextStream
from tf_gym.importers.tables import check_row_count, check_rows_ahead
from tf_gym.support.errors import InputError

_JOBS = re.compile(r'"jobs"\s*:\s*\[')


class _LoggedJob(NamedTuple):
    """Nine numbers, five texts, then the types of its GPUs. One that is running has no end."""

    submit_s: float
    start_s: float
    end_s: float
    duration_s: float
    gpus: float
    partial: bool
    resized: bool
    time_limit_s: float
    energy_j: float
    job_id: str
    tenant: str
    node_list: str
    partition: str = ""
    qos: str = ""
    types: tuple[str, ...] = ()


def read_job_json(stream: TextStream) -> tuple[str, JobLog]:
    """Reads a list of jobs, one at a time. Returns the format's name too."""
    bare = stream.head.lstrip().startswith("[")
    if not bare and not _JOBS.search(stream.head):
        raise InputError(
            f'{stream.path} is JSON without a list of "jobs". Run: {slurm.SACCT_COMMAND}'
        )
    check_rows_ahead(stream, ('"submission"', '"jobid"'))
    numbers, texts, clusters = array("d"), list[str](), set[str]()
    skipped, types = Counter[str](), set[str]()
    philly = False
    for count, record in enumerate(json_items(stream, "" if bare else "jobs"), 1):
        check_row_count(stream.path, count)
        try:
            philly = "jobid" in record
            job = _philly_job(record) if philly else _sacct_job(record)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = f"has no {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
            raise InputError(
                f"{stream.path}: record {count:,} {cause}. JSON must be the output of "
                "sacct --json, or Philly's cluster_job_log."
            ) from None
        if not philly and (cluster := str(record.get("cluster") or "")) not in clusters:
            clusters.add(cluster)
            slurm.refuse_mixed_clusters(stream.path, clusters)
        if isinstance(job, str):
            skipped[job] += 1
        else:
            numbers.extend(job[:9])
            texts.extend(text.strip() for text in job[9:14])
            types.update(job.types)
    columns = (
        *np.array(numbers).reshape(-1, 9).T,
        *np.array(texts, object).reshape(-1, 5).T,
    )
    fields = dict(zip(_LoggedJob._fields[:14], columns, strict=True))
    trace = _trace(stream.path, fields, skipped, types, philly)
    return "Philly JSON" if philly else "sacct JSON", trace


def _trace(
    path: str, fields: dict[str, np.ndarray], skipped: Counter[str], types: set[str], philly: bool
) -> JobLog:
    submit_s, start_s, end_s, duration_s, gpus = (fields[name] for name in _LoggedJob._fields[:5])
    running = fields["running"] = np.isnan(end_s)
    unended = running & np.isnan(duration_s)
    now_s = exported_s(submit_s, start_s, end_s, start_s + duration_s)
    duration_s[unended] = now_s - start_s[unended]
    flags = fields["resized"] > 0, running
    repeated = Records(
        fields["job_id"], submit_s, start_s, end_s, duration_s, gpus, *flags
    ).settle()
    if philly:
        return build_trace(path, fields, skipped, 0.0, {REPEATED: repeated})
    remedy = slurm.remedy_for_no_jobs(any_jobs=bool(skipped[NO_GPUS]), any_gpus=bool(len(gpus)))
    trace = build_trace(path, fields, skipped, 0.0, {REPEATED: repeated}, remedy, types)
    slurm.warn_of_suspensions(path, (end_s - start_s - duration_s)[~repeated])
    return trace


def _sacct_job(job: Any) -> _LoggedJob | str:
    """One job, or the reason to skip it."""
    submit_s, start_s, end_s = (_number(job["time"][key]) for key in ("submission", "start", "end"))
    state = job.get("state", {}).get("current", [])
    states = {state} if isinstance(state, str) else set(state)
    nodes = str(job.get("nodes") or "")
    if not start_s > 0 or "PENDING" in states or nodes == "None assigned":
        return NEVER_STARTED
    gpus = total_gpus(
        _resource(tres) for tres in job["tres"]["allocated"] if tres["type"] in ("gres", "node")
    )
    if not gpus.number:
        return NO_GPUS
    if not end_s > 0 or states.intersection(slurm.UNFINISHED_STATES):
        end_s = math.nan
    duration_s = _number(job["time"].get("elapsed"))
    duration_s = end_s - start_s if math.isnan(duration_s) else duration_s
    tenant = job.get("account") or job.get("user") or ""
    group = job.get("array") or {}
    task = _number(group.get("task_id"))
    name = f"{group['job_id']}_{task:.0f}" if group.get("job_id") and task >= 0 else job["job_id"]
    times = (submit_s or math.nan, start_s, end_s, duration_s)
    resized = "RESIZING" in states
    texts = (str(name).removesuffix(".0"), str(tenant), nodes)
    queue = (str(job.get("partition") or ""), str(job.get("qos") or ""))
    limit_s = 60 * _number(job["time"].get("limit"))
    used = [tres["count"] for tres in job["tres"]["allocated"] if tres["type"] == "energy"]
    energy_j = float(used[0]) if used and isinstance(used[0], int | float) else math.nan
    numbers = (*times, gpus.number, gpus.partial, resized, limit_s, energy_j)
    return _LoggedJob(*numbers, *texts, *queue, gpus.types)


def _resource(tres: Any) -> tuple[str, str, float]:
    name, _, kind = (tres.get("name") or tres["type"]).partition(":")
    return name, kind, _number(tres["count"])


def _number(value: Any) -> float:
    """Newer releases of Slurm wrap a number with whether it is set."""
    if isinstance(value, dict):
        value = value["number"] if value.get("set", True) else None
    return float(value) if value is not None and abs(float(value)) < 2**32 - 2 else math.nan


def _philly_job(job: Any) -> _LoggedJob | str:
    """One job, which runs for as long as all its attempts did, on the GPUs of the last."""
    attempts = [
        (_date(attempt.get("start_time")), _date(attempt.get("end_time")), attempt.get("detail"))
        for attempt in job.get("attempts") or []
    ]
    whole = [(start, end, detail) for start, end, detail in attempts if end >= start]
    if attempts and attempts[-1][0] > 0 and math.isnan(attempts[-1][1]):
        # Its earlier attempts count as if they had run just before this one.
        start_s, end_s, detail = attempts[-1]
        whole = [(start_s - sum(end - start for start, end, _ in whole), end_s, detail)]
    if not whole:
        return NEVER_STARTED
    servers = whole[-1][2] or []
    return _LoggedJob(
        submit_s=_date(job["submitted_time"]),
        start_s=whole[0][0],
        end_s=whole[-1][1],
        gpus=sum(len(server["gpus"]) for server in servers),
        duration_s=sum(end - start for start, end, _ in whole),
        partial=False,
        resized=False,
        time_limit_s=math.nan,
        energy_j=math.nan,
        job_id=str(job["jobid"]),
        tenant=str(job.get("vc") or job.get("user") or ""),
        node_list=",".join(server["ip"] for server in servers),
    )


def _date(text: str | None) -> float:
    try:
        return math.nan if text is None or is_missing(text) else parse_date(text)
    except ValueError as error:
        raise ValueError(f"{text!r:.60} {error}") from None
