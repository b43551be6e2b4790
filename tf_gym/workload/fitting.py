"""Fitting a trace to a cluster that may be smaller or larger than its own."""

import math
import warnings
from collections.abc import Iterable

import numpy as np

from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.llms import Llm
from tf_gym.scenario.mixes import with_trace_mix
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.workload import Workload
from tf_gym.support.errors import InputError
from tf_gym.workload.jobs import MAX_JOBS, new_jobs, pick
from tf_gym.workload.trace import Trace

# A shorter trace is taken to be made by hand, and to mean just what it says.
FEWEST_JOBS_TO_THIN = 200


def trace_jobs(trace: Trace, scenario: Scenario, seed: int = 0) -> np.ndarray:
    """A trace as a table of `JOB`s. What it does not state is drawn as for generated jobs."""
    scenario = with_trace_mix(scenario)
    workload, models = scenario.workload, models_of(scenario)
    warn_of_unknown_models(trace, models)
    rng = np.random.default_rng(seed)
    duration_s = np.minimum(trace.duration_s, workload.max_duration_s or np.inf)
    jobs = new_jobs(workload, rng, trace.submit_s, trace.gpus, duration_s, models)
    catalogue = {_plain(name): index for index, name in enumerate(models)}
    known = {name: catalogue.get(_plain(name), -1) for name in set(trace.model)}
    model = np.array([known[name] for name in trace.model])
    tenants = {name: index for index, name in enumerate(sorted(set(trace.tenant) - {""}))}
    jobs["model"][trace.service] = list(models).index("serving")
    jobs["model"] = np.where(model < 0, jobs["model"], model)
    jobs["tenant"] = [tenants.get(name, -1) for name in trace.tenant]
    for power_w in trace.busy_power_w, trace.mean_power_w:
        jobs["demand_w"] = np.where(np.isnan(power_w), jobs["demand_w"], power_w)
    jobs["is_mean"] = ~np.isnan(trace.mean_power_w)
    jobs["active_share"], jobs["idle_gpus"] = trace.active_share, trace.idle_gpus
    jobs["time_limit_s"], jobs["service"] = trace.time_limit_s, trace.service
    _replace_unfit_llms(jobs, model >= 0, scenario, rng)
    return jobs


def _replace_unfit_llms(
    jobs: np.ndarray, named: np.ndarray, scenario: Scenario, rng: np.random.Generator
) -> None:
    """Draws another model for each job whose size cannot run its LLM."""
    models, names = models_of(scenario), list(models_of(scenario))

    def fault(name: str, gpus: int) -> str | None:
        llm = models[name]
        return scenario.llm_fault(llm, gpus) if isinstance(llm, Llm) else None

    told = []
    for model, gpus in sorted(set(jobs[["model", "gpus"]].tolist())):
        if why := fault(names[model], gpus):
            unfit = (jobs["model"] == model) & (jobs["gpus"] == gpus)
            told += [f"{names[model]}: {why}"] * int((unfit & named).sum())
            asked = scenario.workload.mix_for(gpus).items()
            mix = {name: weight for name, weight in asked if weight and not fault(name, gpus)}
            mix = mix or Workload().mix_for(gpus)
            drawn = pick(np.array(list(mix.values())), rng.random(unfit.sum()))
            jobs["model"][unfit] = np.array([names.index(name) for name in mix])[drawn]
    if told:
        warnings.warn(
            f"{len(told):,} of the trace's jobs cannot run the LLM that they name, and get a drawn "
            f"model. For {told[0]} Give those jobs a model of their own, in [llms.NAME].",
            stacklevel=1,
        )


def warn_of_unknown_models(trace: Trace, models: Iterable[str] = MODELS) -> None:
    """Says which of a trace's models the catalogue lacks."""
    catalogue = set(map(_plain, models))
    if names := sorted(name for name in set(trace.model) if name and _plain(name) not in catalogue):
        shown = ", ".join(repr(name[:40]) for name in names[:5]) + (", ..." if names[5:] else "")
        warnings.warn(
            f"The trace names models that are not in the catalogue: {shown}. Their jobs get models "
            f"drawn from the scenario's mix. To choose, use the nearest of {', '.join(models)}, "
            "or add [models.NAME].",
            stacklevel=1,
        )


def drop_oversized(jobs: np.ndarray, cluster_gpus: int) -> tuple[np.ndarray, dict[str, int]]:
    """The jobs that the cluster can hold, and a count of the others.

    Raises:
        ValueError: It can hold none.
    """
    fits = jobs["gpus"] <= cluster_gpus
    if not fits.any():
        raise InputError(
            f"Every job is larger than the cluster: the smallest needs {jobs['gpus'].min():,} GPUs "
            f"and there are {cluster_gpus:,}. Use a larger cluster or another trace."
        )
    reason = f"larger than the cluster's {cluster_gpus:,} GPUs"
    return jobs[fits], {} if fits.all() else {reason: int((~fits).sum())}


def warn_of_skips(path: str, skipped: dict[str, int]) -> None:
    """Says, in one warning, which of a trace's jobs are left out and why."""
    if skipped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
        warnings.warn(
            f"Skipped {sum(skipped.values()):,} of {path}'s jobs ({reasons}).", stacklevel=2
        )


def offered_load(jobs: np.ndarray, cluster_gpus: int) -> float:
    """The share of the cluster that the jobs would use while they arrive, if none waited.

    If most of their GPU time comes later, as in a batch, it is their share until the last ends.
    """
    submit_s, gpus, duration_s = jobs["submit_s"], jobs["gpus"], jobs["duration_s"]
    until_s, gpu_s = submit_s[-1], gpus @ np.minimum(duration_s, submit_s[-1] - submit_s)
    if gpu_s < gpus @ duration_s / 2:
        until_s, gpu_s = (submit_s + duration_s).max(), gpus @ duration_s
    return float(gpu_s / (cluster_gpus * (until_s - submit_s[0])))


def fit_load(
    jobs: np.ndarray, workload: Workload, cluster_gpus: int, trace_jobs: int
) -> np.ndarray:
    """Brings jobs to `trace_load` if that is set, or down to `load` if they overload the cluster.

    Copies of the jobs, each turned round in time by a random amount, raise the load. A random
    choice of the last copy's jobs makes up the rest. The draws are the same every time.

    Args:
        jobs: Some consecutive jobs of a trace.
        workload, cluster_gpus: What they must fit.
        trace_jobs: The length of the whole trace. Copies take ids beyond it.
    """
    load = offered_load(jobs, cluster_gpus)
    if workload.trace_load is None and (load <= 1 or trace_jobs < FEWEST_JOBS_TO_THIN):
        return jobs
    factor = (workload.trace_load or workload.load) / load
    copies = math.ceil(factor)
    if copies * len(jobs) > MAX_JOBS:
        raise InputError(
            f"workload.trace_load needs {copies:,} copies of the trace, over the limit of "
            f"{MAX_JOBS:,} jobs. Lower it, or use a smaller cluster."
        )
    rng = np.random.default_rng(0)
    first_s, span_s = jobs["submit_s"][0], np.ptp(jobs["submit_s"])
    tiled = np.tile(jobs, (copies, 1))
    tiled["job_id"] += trace_jobs * np.arange(copies)[:, None]
    if span_s > 0:
        turn_s = rng.uniform(0, span_s, (copies - 1, 1))
        tiled["submit_s"][1:] = first_s + (jobs["submit_s"] - first_s + turn_s) % span_s
    last = tiled[-1, rng.permutation(len(jobs))]
    gpu_s = np.cumsum(last["gpus"] * last["duration_s"])
    kept = np.searchsorted(gpu_s, (factor - copies + 1) * gpu_s[-1]) + 1
    fitted = np.concatenate([tiled[:-1].ravel(), last[:kept]])
    return fitted[np.lexsort((fitted["job_id"], fitted["submit_s"]))]


def _plain(model: str) -> str:
    """A model's name without case or punctuation, so that ResNet-50 is resnet50."""
    return "".join(filter(str.isalnum, model.lower()))
