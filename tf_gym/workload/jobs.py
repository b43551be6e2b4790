"""Jobs as plain numbers, and the seeded rules that fill in what a job does not state."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from tf_gym.scenario.llms import Catalogue, Llm
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.workload import Workload
from tf_gym.support.records import Record

MAX_JOBS = 5_000_000


class Submission(Record):
    """A job as it is submitted. A table of jobs is in order of submission."""

    job_id: int  # The job's index in its trace.
    model: int  # Its position in the scenario's catalogue.
    tenant: int  # −1 if it has none.
    gpus: int
    submit_s: float
    duration_s: float  # How long it runs if it is never preempted.
    demand_w: float  # This and the next four are as in a `JobRun`.
    is_mean: int
    busy_share: float
    active_share: float
    idle_gpus: int
    time_limit_s: float  # What its user asked for, NaN if unknown.
    service: Annotated[bool, np.bool_]  # It keeps its hours at any speed, and never pauses.


JOB = Submission.dtype


def new_jobs(
    workload: Workload,
    rng: np.random.Generator,
    submit_s: np.ndarray,
    gpus: np.ndarray,
    duration_s: np.ndarray,
    models: Catalogue = MODELS,
) -> np.ndarray:
    """A table of always active jobs, with models and power drawn as `workload` says."""
    jobs = np.zeros(len(gpus), JOB)
    jobs["job_id"] = np.arange(len(jobs))
    jobs["submit_s"], jobs["gpus"], jobs["duration_s"] = submit_s, gpus, duration_s
    jobs["tenant"], jobs["active_share"], jobs["demand_w"] = -1, 1.0, np.nan
    jobs["time_limit_s"] = np.nan
    jobs["model"] = _draw_models(workload, gpus, rng, models)
    if quantiles := workload.gpu_power_quantiles_w:
        levels = np.linspace(0, 1, len(quantiles))
        jobs["demand_w"] = np.interp(rng.random(len(jobs)), levels, quantiles)
    return jobs


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Turns uniform draws into positions in `weights`, each as likely as its weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], uniform, side="right")


def _draw_models(
    workload: Workload, gpus: np.ndarray, rng: np.random.Generator, models: Catalogue
) -> np.ndarray:
    sizes = sorted(workload.models_by_size)
    band = np.searchsorted(sizes[1:], gpus, side="right")
    uniform = rng.random(len(gpus))
    # A copy of a model stands beside its original, so that renaming one changes no draw.
    alike = [m if isinstance(m, Llm) else replace(m, measured=False) for m in models.values()]
    order = np.argsort([alike.index(model) for model in alike], kind="stable")
    drawn = np.empty(len(gpus), np.int64)
    for index, size in enumerate(sizes):
        weights = np.array([workload.models_by_size[size].get(name, 0.0) for name in models])
        drawn[band == index] = order[pick(weights[order], uniform[band == index])]
    return drawn
