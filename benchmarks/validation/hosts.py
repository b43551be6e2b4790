"""Hosts' power against Acme's servers and MLPerf's metered nodes, and a whole metered run."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import page
from benchmarks.validation import measurements
from benchmarks.validation.catalogue import GPUS_PER_SERVER
from benchmarks.validation.llm_steps import MEGATRON
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.hosts import HOST_W_PER_GPU_W, switches_w
from tf_gym.sim.simulator import Simulator, hand_placed

# The catalogue's nearest model to each of MLPerf's benchmarks.
STAND_INS = {
    "bert": "bert-large",
    "dlrm_dcnv2": "bert-base",
    "resnet": "resnet50",
    "ssd": "resnet50",
    "unet3d": "resnet50",
}
# As the submission describes the job. Its network is assumed to be that of the preset `llm`.
GPT3 = {"layers": 96, "hidden": 12_288, "heads": 96, "seq_len": 2048, "global_batch": 2048}
GPT3 |= {"tp": 4, "pp": 8, "vp": 12, "micro_batch": 2} | MEGATRON
# The highest reading of an air-cooled node of eight H100s (arXiv 2412.08602).
AIR_H100_PEAK_W = 8400.0
# The submitter's own cluster, with nothing else on it.
_DEDICATED = {
    "power": {"hosts": "liquid"},
    "disturbances": {"traffic": {"share": 0}, "stragglers": {"share": 0}},
}
_SPAN_S = 600.0


class Steady(NamedTuple):
    """A simulated job's mean step, and the mean power of one of its nodes and of its GPUs."""

    step_s: float
    node_w: float
    gpu_w: float


def steady(model: str, nodes: int, **sections: Any) -> Steady:
    """Runs one job alone on so many liquid-cooled nodes of eight H100s."""
    racks = [{"nodes": min(nodes, 4), "pod": first // 32} for first in range(0, nodes, 4)]
    cluster = load_scenario("llm").cluster.model_dump(
        exclude_defaults=True, exclude={"racks_per_pod"}
    )
    scenario = load_scenario(_DEDICATED | sections | {"cluster": cluster | {"racks": racks}})
    simulator = Simulator(scenario)
    placed = dict.fromkeys(range(nodes), GPUS_PER_SERVER)
    simulator.start(hand_placed((model, placed), models=models_of(scenario)))
    simulator.advance(_SPAN_S)
    job, totals = simulator.jobs[0], simulator.totals
    return Steady(
        float(_SPAN_S * job["ideal_s"] * job["gpus"] / job["work_gpu_s"]),
        (totals["energy_j"] / _SPAN_S - switches_w(scenario)) / nodes,
        totals["gpu_energy_j"] / _SPAN_S / job["gpus"],
    )


def air_constants(data: Path) -> dict[str, float]:
    """The line through Acme's idle and busy servers, and the H100's idle host on the same slope."""
    gpus_w, servers_w = (np.percentile(w, [5, 95]) for w in measurements.acme_watts(data))
    idle_w, busy_w = servers_w / GPUS_PER_SERVER - gpus_w
    slope, a100, h100 = (busy_w - idle_w) / np.ptp(gpus_w), GPUS["a100"], GPUS["h100"]
    peak_w = AIR_H100_PEAK_W / GPUS_PER_SERVER - h100.default_w
    h100_idle_w = peak_w - slope * (h100.default_w - h100.idle_w)
    per_rated_w = (h100_idle_w - idle_w) / (h100.default_w - a100.default_w)
    return {
        "slope": slope,
        "idle_w": idle_w - per_rated_w * a100.default_w,
        "per_rated_w": per_rated_w,
    }


def single_nodes(data: Path) -> pd.DataFrame:
    """By benchmark: the `metered_w`, the `slope` that gives it, and the error when left out."""
    runs = pd.read_csv(data / "meter/mlperf-smc/runs.csv")
    table = runs[runs.nodes == 1].groupby("benchmark").node_w_mean.mean().to_frame("metered_w")
    h100, ran = GPUS["h100"], [steady(STAND_INS[name], 1) for name in table.index]
    node_w, gpu_w = np.array([(one.node_w, one.gpu_w) for one in ran]).T
    # A node's power is linear in the slope, so one run tells it for any.
    per_slope_w = GPUS_PER_SERVER * (gpu_w - h100.idle_w)
    table["slope"] = HOST_W_PER_GPU_W["liquid"] + (table.metered_w - node_w) / per_slope_w
    others = (table.slope.sum() - table.slope) / (len(table) - 1)
    table["error"] = (others - table.slope) * per_slope_w / table.metered_w
    return table


def gpt3_run(data: Path, engine: str = "exact") -> dict[str, tuple[float, float]]:
    """The simulated and the metered figures of the 512-GPU run's training steps."""
    log = pd.read_csv(data / "meter/mlperf-smc/gpt3_512_h100_node_power.csv")
    runs = pd.read_csv(data / "meter/mlperf-smc/runs.csv")
    trained, steps = log[log.phase == "train"].filter(like="node_"), log.steps_done.max()
    trained_s, nodes = len(trained) * log.time_s.diff().median(), len(trained.columns)
    ours = steady("gpt3", nodes, llms={"gpt3": GPT3}, control={"engine": engine})
    node_w = np.array([ours.node_w, trained.to_numpy().mean()])
    step_s = np.array([ours.step_s, trained_s / steps])
    estimate_w = runs[runs.nodes == nodes].switch_w_estimate.mean()
    return {
        "A step, s": tuple(step_s),
        "A node's mean power, W": tuple(node_w),
        f"All nodes' energy in {steps} steps, kWh": tuple(nodes * node_w * steps * step_s / 3.6e6),
        "Switches, kW (an estimate, not a reading)": (
            switches_w(load_scenario("llm")) / 1e3,
            estimate_w / 1e3,
        ),
    }


def blocks(data: Path) -> dict[str, str]:
    """The single nodes, and the whole run."""
    nodes = [
        (f"`{name}`", f"{row.metered_w:,.0f}", f"{row.error:+.1%}")
        for name, row in single_nodes(data).iterrows()
    ]
    run = [
        (name, f"{ours:,.4g}", f"{metered:,.4g}", f"{ours / metered - 1:+.1%}")
        for name, (ours, metered) in gpt3_run(data).items()
    ]
    return {
        "metered_nodes": page.table(("Benchmark", "Metered, W", "Error when left out"), nodes),
        "metered_run": page.table(
            ("GPT-3 175B on 512 H100s", "Simulated", "Metered", "Error"), run
        ),
    }
