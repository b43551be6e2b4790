"""Jobs as plain numbers, and the seeded rules that fill in what a job does not state."""

import numpy as np

from tf_gym.scenario.models import MODELS
from tf_gym.scenario.workload import Workload

MAX_JOBS = 5_000_000

# A table of jobs is an array of these, in order of submission. `Trace` explains the fields.
JOB = np.dtype(
    [
        ("job_id", "i8"),  # the job's index in its trace
        ("model", "i8"),  # position in the model catalogue
        ("tenant", "i8"),  # -1: none
        ("gpus", "i8"),
        ("submit_s", "f8"),
        ("duration_s", "f8"),
        ("demand_w", "f8"),  # NaN: the model's own
        ("active_share", "f8"),
        ("idle_gpus", "i8"),
    ],
    align=True,
)


def new_jobs(
    workload: Workload,
    rng: np.random.Generator,
    submit_s: np.ndarray,
    gpus: np.ndarray,
    duration_s: np.ndarray,
) -> np.ndarray:
    """A table of always active jobs, with models and power drawn as `workload` says."""
    jobs = np.zeros(len(gpus), JOB)
    jobs["job_id"] = np.arange(len(jobs))
    jobs["submit_s"], jobs["gpus"], jobs["duration_s"] = submit_s, gpus, duration_s
    jobs["tenant"], jobs["active_share"], jobs["demand_w"] = -1, 1.0, np.nan
    jobs["model"] = _draw_models(workload, gpus, rng)
    if quantiles := workload.gpu_power_quantiles_w:
        levels = np.linspace(0, 1, len(quantiles))
        jobs["demand_w"] = np.interp(rng.random(len(jobs)), levels, quantiles)
    return jobs


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Turns uniform draws into positions in `weights`, each as likely as its weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], uniform, side="right")


def _draw_models(workload: Workload, gpus: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sizes = sorted(workload.models_by_size)
    band = np.searchsorted(sizes[1:], gpus, side="right")
    uniform = rng.random(len(gpus))
    models = np.empty(len(gpus), np.int64)
    for index, size in enumerate(sizes):
        weights = np.array([workload.models_by_size[size].get(name, 0.0) for name in MODELS])
        models[band == index] = pick(weights, uniform[band == index])
    return models
