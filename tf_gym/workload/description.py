"""A generated workload as a trace, and the figures that describe it."""

from typing import Any

import numpy as np

from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.workload.generators import make_generator
from tf_gym.workload.supercloud import CLASSES, SupercloudGenerator
from tf_gym.workload.trace import Trace


def generate(scenario: Scenario, count: int, seed: int) -> tuple[Trace, dict[str, Any]]:
    """Draws `count` of a scenario's jobs. Returns them and their description."""
    if scenario.workload.trace is not None:
        raise InputError(
            "This scenario reads its jobs from a trace, so there are none to generate. Remove "
            "workload.trace, or describe that file with tf-gym import trace."
        )
    generator, rng = make_generator(scenario), np.random.default_rng(seed)
    if isinstance(generator, SupercloudGenerator):
        jobs, classes = generator.draw_with_classes(rng, count, warm=False)
        by_class = {name: classes == index for index, name in enumerate(CLASSES)}
    else:
        jobs, by_class = generator.draw(rng, count, warm=False), {}
    models = list(models_of(scenario))
    return _as_trace(jobs, models), _describe(jobs, models, by_class)


def _as_trace(jobs: np.ndarray, models: list[str]) -> Trace:
    return Trace(
        job_id=jobs["job_id"].astype(str).astype(object),
        submit_s=jobs["submit_s"],
        gpus=jobs["gpus"],
        duration_s=jobs["duration_s"],
        model=np.array(models, object)[jobs["model"]],
        tenant=np.array([f"user{user}" if user >= 0 else "" for user in jobs["tenant"]], object),
        mean_power_w=np.full(len(jobs), np.nan),
        busy_power_w=jobs["demand_w"],
        start_s=np.full(len(jobs), np.nan),
        node_list=np.full(len(jobs), "", object),
        active_share=jobs["active_share"],
        idle_gpus=jobs["idle_gpus"],
        partition=np.full(len(jobs), "", object),
        qos=np.full(len(jobs), "", object),
        time_limit_s=jobs["time_limit_s"],
        service=jobs["service"],
    )


def _describe(
    jobs: np.ndarray, models: list[str], by_class: dict[str, np.ndarray]
) -> dict[str, Any]:
    gpus, gpu_s = jobs["gpus"], jobs["gpus"] * jobs["duration_s"]

    def shares(groups: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
        return {
            name: {"jobs": float(ours.mean()), "gpu_time": float(gpu_s[ours].sum() / gpu_s.sum())}
            for name, ours in groups.items()
            if ours.any()
        }

    def quartiles(name: str) -> list[float]:
        return list(np.quantile(jobs[name], (0.25, 0.5, 0.75)).tolist())

    return {
        "jobs": len(jobs),
        "span_s": float(jobs["submit_s"][-1]),
        "gpu_hours": float(gpu_s.sum() / 3600),
        "duration_quartiles_s": quartiles("duration_s"),
        "active_share_quartiles": quartiles("active_share"),
        "active_power_quartiles_w": quartiles("demand_w"),
        "single_gpu_share": float((gpus == 1).mean()),
        "idle_gpu_job_share": float((jobs["idle_gpus"] > 0).sum() / max(1, (gpus > 1).sum())),
        "sizes": shares({str(size): gpus == size for size in np.unique(gpus)}),
        "classes": shares(by_class),
        "models": shares({name: jobs["model"] == index for index, name in enumerate(models)}),
    }
