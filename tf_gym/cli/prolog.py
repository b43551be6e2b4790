"""`tf-gym prolog` and `tf-gym epilog`. Slurm drains a node where one fails, so neither does."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.support.errors import InputError

StateOption = Annotated[
    Path | None, typer.Option(help="The agent's, for the journal. As root: /run/tf-gym.")
]


def prolog(
    policy: Annotated[
        Path | None, typer.Option(help="Rules, as `replay --policy-out` writes them.")
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(help="Limits by job id, as `replay --plan-out` writes them.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Whose rows of the plan. Default: its only, or recorded.")
    ] = None,
    controller: Annotated[
        str | None, typer.Option(help="Likewise. Default: its only, or power-only.")
    ] = None,
    min_limit_w: Annotated[float, typer.Option(help="The lowest limit that may be set.")] = 0,
    max_limit_w: Annotated[
        float | None, typer.Option(help="The highest. It is never above what was found.")
    ] = None,
    state_dir: StateOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the limit of job SLURM_JOB_ID, and set none.")
    ] = False,
) -> None:
    """Limit the GPUs of a job that Slurm is starting. Call it from Slurm's Prolog."""
    with _only_logged("The job starts with no limit of ours."):
        from tf_gym.live import slurm
        from tf_gym.live.gpus import Nvml
        from tf_gym.live.limits import Bounds
        from tf_gym.live.prolog import limit_job, planned_limit_w
        from tf_gym.live.service_log import log
        from tf_gym.scenario.policy import load_policy
        from tf_gym.telemetry.messages import agent_folder

        if not (job_id := os.getenv("SLURM_JOB_ID")):
            raise InputError("SLURM_JOB_ID is not set. Call this from Slurm's Prolog.")
        if not (dry_run or os.getenv("SLURM_JOB_GPUS")):
            return
        limit_w = None
        bounds = Bounds(min_limit_w, math.inf if max_limit_w is None else max_limit_w)
        with _only_logged("The job starts with no limit of ours."):
            if (policy is None) == (plan is None) or (policy and (scheduler or controller)):
                raise InputError("Give --policy, or else --plan with its own two options.")
            if not 0 <= bounds.min_w <= bounds.max_w:
                raise InputError("--min-limit-w must be from 0 to --max-limit-w.")
            rules, job = policy and load_policy(policy), slurm.starting_job(log)
            if rules:
                limit_w = rules.rule_for(job.tenant, job.partition, job.qos, job.gpus).limit_w
            elif plan:
                limit_w = planned_limit_w(plan, job, slurm.node_name(), scheduler, controller)
            if dry_run:
                facts = f"tenant {job.tenant!r}, partition {job.partition!r}, qos {job.qos!r}"
                bounded_w = limit_w and min(max(limit_w, bounds.min_w), bounds.max_w)
                limit = f"be limited to {bounded_w:g} W" if bounded_w else "be left alone"
                log(f"Job {job_id} ({facts}, GPUs {job.gpus}) would {limit}.")
        if dry_run:
            return
        gpus, folder = Nvml(), state_dir or agent_folder()
        uuids = slurm.job_gpus(gpus.minors)
        for uuid, set_w in limit_job(gpus, folder, job_id, uuids, limit_w, bounds, log).items():
            log(f"Job {job_id}: {uuid} is limited to {set_w:g} W.")


def epilog(state_dir: StateOption = None) -> None:
    """Restore the limits that `tf-gym prolog` set for a job, or outside Slurm for every job."""
    with _only_logged("The next prolog or `tf-gym agent --restore` tries again."):
        from tf_gym.live.gpus import Nvml
        from tf_gym.live.journal import PROLOG_FOLDER, Journal
        from tf_gym.live.prolog import release_job
        from tf_gym.live.service_log import log
        from tf_gym.telemetry.messages import agent_folder

        folder = state_dir or agent_folder()
        if Journal(folder / PROLOG_FOLDER).exists():
            log(f"GPUs restored: {release_job(Nvml(), folder, os.getenv('SLURM_JOB_ID'), log)}.")


@contextmanager
def _only_logged(consequence: str) -> Iterator[None]:
    from tf_gym.live.service_log import log

    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
        log(f"Error: {cause} {consequence}")
