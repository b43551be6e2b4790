"""The last step of every trace reader: leave out what cannot run, count it, and sort the rest."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tf_gym.importers.columns import TEXT
from tf_gym.importers.gpu_names import named_gpus
from tf_gym.support.errors import InputError
from tf_gym.workload.trace import Trace

MAX_JOB_GPUS = 2**20
MAX_TIME_S = 10 * 365.25 * 86_400
MAX_EPOCH_S = 1e10

NO_GPUS = "no GPUs"
NEVER_STARTED = "never started"

# The value of each optional field where it is unknown.
OPTIONAL: dict[str, str | float] = {
    "model": "",
    "tenant": "",
    "mean_power_w": np.nan,
    "busy_power_w": np.nan,
    "start_s": np.nan,
    "node_list": "",
    "active_share": 1.0,
    "idle_gpus": 0,
    "partition": "",
    "qos": "",
    "time_limit_s": np.nan,
    "service": False,
}


@dataclass(frozen=True, eq=False)
class JobLog(Trace):
    """A trace as it was read, with what no trace stores.

    Attributes:
        gpu_names: The types of GPU that its file names.
        energy_j: What each job's nodes used, NaN where unknown, if the file has such a column.
        running: How many of the jobs had not ended, and so count up to the export.
    """

    gpu_names: tuple[str, ...] = ()
    energy_j: np.ndarray | None = None
    running: int = 0


def build_trace(
    path: str,
    fields: Mapping[str, np.ndarray],
    skipped: Counter[str],
    epoch_s: float | None,
    unfit: Mapping[str, np.ndarray] | None = None,
    remedy: str = "Export a period that has some.",
    gpu_names: Iterable[str] = (),
) -> JobLog:
    """Builds a trace from a file's rows.

    Args:
        path: The file, for messages.
        fields: `Trace`'s arrays, in the file's order and on its clock. NaN is unknown.
            `partial`, if there, marks the jobs that held only a part of a GPU, `running` those
            that had not ended, and `energy_j` is as in `JobLog`.
        skipped: The rows already left out, by reason.
        epoch_s: The Unix time of that clock's zero, if it is known.
        unfit: Masks of more rows to leave out, by reason. A row counts under its first reason.
        remedy: What to tell the user if no job is left.
        gpu_names: The types of GPU that the rows name.
    """
    submit_s, gpus, duration_s = fields["submit_s"], fields["gpus"], fields["duration_s"]
    reasons = {
        **(unfit or {}),
        "no GPU count": np.isnan(gpus),
        NO_GPUS: gpus == 0,
        "impossible GPU count": (gpus < 0) | (gpus > MAX_JOB_GPUS) | (gpus != np.floor(gpus)),
        "no submit time": np.isnan(submit_s),
        "impossible date": (epoch_s is not None) & (abs(submit_s + (epoch_s or 0)) > MAX_EPOCH_S),
        "no run time": ~(duration_s > 0),
        "run time over ten years": duration_s > MAX_TIME_S,
    }
    keep = np.ones(len(gpus), bool)
    for reason, rows in reasons.items():
        skipped[reason] += int((keep & rows).sum())
        keep &= ~rows
    counts = dict((+skipped).most_common())
    if not keep.any():
        why = f" Skipped: {describe_skipped(counts)}." if counts else ""
        raise InputError(f"{path} holds no GPU job that ran.{why} {remedy}")
    if "partial" in fields and (count := int((keep & (fields["partial"] > 0)).sum())):
        warnings.warn(
            f"{count:,} of the jobs in {path} held a part of a GPU, such as a MIG slice, a shard "
            "or an MPS share. Each part counts as a whole GPU, which overstates the load. Leave "
            "those jobs out if they are many.",
            stacklevel=1,
        )
    order = np.flatnonzero(keep)[np.argsort(submit_s[keep], kind="stable")]
    first_s = float(submit_s[order[0]])
    if float(submit_s[order[-1]]) - first_s > MAX_TIME_S:
        raise InputError(
            f"The submit times in {path} span over ten years. Give them in seconds or as dates, "
            "and remove rows with a placeholder time."
        )
    optional = {name: _filled(fields.get(name), order, blank) for name, blank in OPTIONAL.items()}
    optional["start_s"] -= first_s
    # Slurm writes no limit as 0, or as the largest number that it can hold.
    limit_s = optional["time_limit_s"]
    limit_s[(limit_s <= 0) | (limit_s > MAX_TIME_S)] = np.nan
    job_id = fields["job_id"][order] if "job_id" in fields else (order + 1).astype(TEXT)
    return JobLog(
        job_id=job_id.astype(object),
        submit_s=submit_s[order] - first_s,
        gpus=gpus[order].astype(np.int64),
        duration_s=duration_s[order],
        **optional,
        origin_epoch_s=None if epoch_s is None else epoch_s + first_s,
        skipped=counts,
        gpu_names=tuple(named_gpus(gpu_names)),
        energy_j=fields["energy_j"][order] if "energy_j" in fields else None,
        running=int(fields["running"][order].sum()) if "running" in fields else 0,
    )


def exported_s(*times_s: np.ndarray) -> float:
    """When a log was exported, as far as it shows: the latest of its times."""
    return max(float(np.nanmax(times, initial=-np.inf)) for times in times_s)


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Counts by reason, as a phrase."""
    return ", ".join(f"{count:,} ({reason})" for reason, count in skipped.items())


def _filled(values: np.ndarray | None, order: np.ndarray, blank: str | float) -> np.ndarray:
    kind = object if isinstance(blank, str) else type(blank)
    if values is None:
        return np.full(len(order), blank, kind)
    if kind is object:
        # Tenants and models repeat, so each distinct text is held once.
        seen: dict[str, str] = {}
        return np.array([seen.setdefault(text, text) for text in values[order]], object)
    return np.where(np.isnan(values[order]), blank, values[order]).astype(kind)
