"""Limits that last for one Slurm job: its prolog sets them, and its epilog restores them.

They have a journal of their own inside the agent's folder, since a running agent holds the lock of
its journal and restores whatever that lists.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tf_gym.importers.tables import read_table
from tf_gym.live.gpus import Gpus
from tf_gym.live.journal import PROLOG_FOLDER, Journal
from tf_gym.live.limits import Bounds, Limits
from tf_gym.live.slurm import SlurmJob
from tf_gym.support.errors import InputError

PLAN_VERSION = 1
_PLAN_COLUMNS = ("format_version", "scheduler", "controller", "job_id", "host", "limit_w")
_USUAL_ROW = {"scheduler": "recorded", "controller": "power-only"}
# The prologs of an array's tasks all start at once.
_LOCK_WAIT_S = 30


def limit_job(
    gpus: Gpus,
    folder: Path,
    job_id: str,
    uuids: list[str],
    limit_w: float | None,
    bounds: Bounds,
    log: Callable[[str], None],
) -> dict[str, float]:
    """Gives a job's GPUs a limit, or with None what they had before any prolog.

    Returns:
        The limits that are now ours, by UUID.
    """
    with _limits(gpus, folder, bounds, log) as limits:
        # An earlier job's epilog may never have run.
        limits.restore(set(uuids))
        wanted_w = {
            uuid: min(max(limit_w, allowed_w[0]), allowed_w[1])
            for uuid in uuids
            if limit_w is not None and (allowed_w := limits.allowed_w(gpus.read(uuid)))
        }
        limits.add(wanted_w, job_id)
        return {uuid: wanted_w[uuid] for uuid in limits.held & wanted_w.keys()}


def release_job(gpus: Gpus, folder: Path, job_id: str | None, log: Callable[[str], None]) -> int:
    """Restores a job's GPUs, or with None every job's. Returns how many that was."""
    with _limits(gpus, folder, None, log) as limits:
        held = limits.held if job_id is None else limits.held_for(job_id)
        limits.restore(held)
        if failed := held & limits.held:
            raise InputError(f"{len(failed)} GPUs were not restored. Run this again, as root.")
        return len(held)


def planned_limit_w(
    path: Path, job: SlurmJob, host: str, scheduler: str | None, controller: str | None
) -> float | None:
    """The limit that a file of `replay --plan-out` lists for a job on a host, if any."""
    plan = read_table(path, dict.fromkeys(_PLAN_COLUMNS, ()), _PLAN_COLUMNS)
    if (plan.numbers("format_version") > PLAN_VERSION).any():
        raise InputError(f"{path} is from a later release. Upgrade tf_gym.")
    chosen = np.ones(len(plan), bool)
    for column, given in ("scheduler", scheduler), ("controller", controller):
        names = sorted(set(plan.text(column)[chosen].tolist()))
        name = given or (names[0] if len(names) == 1 else _USUAL_ROW[column])
        if names and name not in names:
            raise InputError(f"{path} has no {column} {name}. Give --{column}: {', '.join(names)}.")
        chosen &= plan.text(column) == name
    chosen &= np.isin(plan.text("job_id"), job.names)
    chosen &= np.strings.lower(plan.text("host")) == host.lower()
    limits_w = plan.numbers("limit_w", "W")[chosen]
    return float(limits_w[0]) if len(limits_w) and limits_w[0] > 0 else None


@contextmanager
def _limits(
    gpus: Gpus, folder: Path, bounds: Bounds | None, log: Callable[[str], None]
) -> Iterator[Limits]:
    with Journal(folder / PROLOG_FOLDER).locked(_LOCK_WAIT_S):
        yield Limits(gpus, folder / PROLOG_FOLDER, bounds, log, beneath=Journal(folder))
