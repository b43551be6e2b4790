"""Jobs as plain numbers, and the seeded rules that fill in what a job does not state."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from tf_gym.scenario.llms import Catalogue, Llm
from tf_gym.scenario.models import MODELS, Model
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


class Draft(NamedTuple):
    """Jobs whose every chance has been drawn. `jobs` makes a table of `JOB`s from some of them."""

    submit_s: np.ndarray
    gpus: np.ndarray
    duration_s: np.ndarray
    jobs: Callable[[slice], np.ndarray]


def draft_of(jobs: np.ndarray, positions: np.ndarray) -> Draft:
    """Some jobs of a table that is already made."""
    submit_s, gpus, duration_s = (jobs[name][positions] for name in Draft._fields[:3])
    return Draft(submit_s, gpus, duration_s, lambda part: jobs.take(positions[part]))


def draft_jobs(
    workload: Workload,
    rng: np.random.Generator,
    submit_s: np.ndarray,
    gpus: np.ndarray,
    duration_s: np.ndarray,
    models: Catalogue = MODELS,
) -> Draft:
    """Always active jobs, with models and power drawn as `workload` says."""
    quantiles = workload.gpu_power_quantiles_w
    model_draw, power_draw = rng.random(len(gpus)), rng.random(len(gpus) if quantiles else 0)

    def table(part: slice) -> np.ndarray:
        jobs = np.zeros(len(gpus[part]), JOB)
        jobs["job_id"], jobs["gpus"] = np.arange(*part.indices(len(gpus))), gpus[part]
        jobs["submit_s"], jobs["duration_s"] = submit_s[part], duration_s[part]
        jobs["tenant"], jobs["active_share"], jobs["demand_w"] = -1, 1.0, np.nan
        jobs["time_limit_s"] = np.nan
        jobs["model"] = _pick_models(workload, gpus[part], model_draw[part], models)
        if quantiles:
            levels = np.linspace(0, 1, len(quantiles))
            jobs["demand_w"] = np.interp(power_draw[part], levels, quantiles)
        return jobs

    return Draft(submit_s, gpus, duration_s, table)


def new_jobs(*args: Any, **keywords: Any) -> np.ndarray:
    """All that `draft_jobs` gives for these arguments, as a table."""
    return draft_jobs(*args, **keywords).jobs(slice(None))


def pick(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Turns uniform draws into positions in `weights`, each as likely as its weight."""
    edges = np.asarray(weights).cumsum()
    return (edges / edges[-1]).searchsorted(uniform, side="right")


def _pick_models(
    workload: Workload, gpus: np.ndarray, uniform: np.ndarray, models: Catalogue
) -> np.ndarray:
    sizes, order = sorted(workload.models_by_size), _order_of(tuple(models.values()))
    band, drawn = np.array(sizes[1:]).searchsorted(gpus, "right"), np.empty(len(gpus), np.int64)
    for index in np.bincount(band).nonzero()[0].tolist():
        mix, ours = workload.models_by_size[sizes[index]], band == index
        weights = np.array([mix.get(name, 0.0) for name in models])
        drawn[ours] = order[pick(weights[order], uniform[ours])]
    return drawn


@functools.lru_cache(maxsize=16)
def _order_of(models: tuple[Model | Llm, ...]) -> np.ndarray:
    """A copy of a model stands beside its original, so that renaming one changes no draw."""
    alike = [m if isinstance(m, Llm) else replace(m, measured=False) for m in models]
    return np.argsort([alike.index(model) for model in alike], kind="stable")
