"""The models and GPUs that a scenario can name: the catalogues', and then its own."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from tf_gym.scenario.gpus import GPUS, Gpu, stretched
from tf_gym.scenario.llms import LLMS, Catalogue
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.step_times import StepTimes, default_step_times


@functools.lru_cache(maxsize=16)
def models_of(scenario: Scenario) -> Catalogue:
    """A job's model is a position in this."""
    own = {name: own.entry() for name, own in scenario.models.items()}
    return {**MODELS, **own, **LLMS, **scenario.llms}


def rated_gpus_of(scenario: Scenario) -> dict[str, Gpu]:
    """The boards as they are built, whatever limits are in force."""
    return GPUS | {name: own.entry() for name, own in scenario.gpus.items()}


@functools.lru_cache(maxsize=16)
def gpus_of(scenario: Scenario) -> Mapping[str, Gpu]:
    """By the names that `cluster.gpu` takes. A limit in force stands as the GPU's default."""
    gpus, power = rated_gpus_of(scenario), scenario.power
    for name in power.limit_w.keys() | power.min_limit_w.keys():
        gpu = gpus[name]
        limit_w = power.limit_w.get(name, gpu.default_w)
        gpus[name] = replace(
            gpu,
            default_w=limit_w,
            min_w=min(power.min_limit_w.get(name, gpu.min_w), limit_w),
            idle_w=min(gpu.idle_w, limit_w),
            # A lower limit is a point on the same curves. A higher one is a board that draws more.
            curves=stretched(gpu.curves, limit_w) if limit_w > gpu.default_w else gpu.curves,
        )
    return gpus


def catalogue_kin(scenario: Scenario, gpu: str) -> str:
    """The catalogue's GPU that a scenario's own is `like`. Any other stands for itself."""
    return (scenario.gpus[gpu].like if gpu in scenario.gpus else None) or gpu


def step_times_of(scenario: Scenario, gpu: str) -> StepTimes:
    """The constants for LLM jobs on a GPU: the scenario's, or those of the GPU that it is like."""
    return scenario.step_times.get(gpu) or default_step_times(catalogue_kin(scenario, gpu))
