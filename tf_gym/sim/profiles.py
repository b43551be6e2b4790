"""The table of every model on every type of GPU in a cluster."""

import itertools

import numpy as np

from tf_gym.cluster.fabric import BYTES_PER_GBIT, Fabric
from tf_gym.scenario.catalogues import gpus_of, models_of, step_times_of
from tf_gym.scenario.llms import Llm
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.llm_costs import NodeLinks, llm_costs
from tf_gym.sim.power import SHAPE, Profile, curve_of


def model_profiles(scenario: Scenario, fabric: Fabric) -> tuple[np.ndarray, list[float]]:
    """The `Profile`s, model by model, and the times of the stages that they point to."""
    pairs = list(itertools.product(models_of(scenario).values(), fabric.gpu_types))
    profiles, scale = np.zeros(len(pairs), Profile.dtype), scenario.workload.communication_scale
    stages_s: list[float] = []
    for profile, (model, name) in zip(profiles, pairs, strict=True):
        gpu, curve = gpus_of(scenario)[name], curve_of(scenario, model.family, name)
        profile["demand_w"], profile["includes_waits"] = curve.demand_w, curve.includes_waits
        profile["curve"] = tuple(getattr(curve, field) for field in SHAPE)
        if isinstance(model, Llm):
            fit, node = step_times_of(scenario, name), _node_links(scenario, fabric, name)
            costs, times_s = llm_costs(model, gpu, fit, node)
            costs.weight_bytes *= scale
            costs.activation_bytes *= scale
            profile["llm"], profile["first_stage"] = costs, len(stages_s)
            stages_s += times_s
        else:
            profile["gradient_bytes"] = model.gradient_bytes * scale
            profile["compute_s"] = model.compute_s / gpu.speed[model.family]
    return profiles, stages_s


def _node_links(scenario: Scenario, fabric: Fabric, gpu: str) -> NodeLinks:
    gpus = fabric.node_gpus[fabric.node_gpu_type == fabric.gpu_types.index(gpu)].max()
    nvlink_gbps = scenario.cluster.nvlink_gbps or gpus_of(scenario)[gpu].nvlink_gbps
    nic_bytes_per_s = scenario.cluster.nic_gbps * BYTES_PER_GBIT
    return NodeLinks(int(gpus), nic_bytes_per_s, nvlink_gbps * BYTES_PER_GBIT)
