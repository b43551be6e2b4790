"""Whole A100 jobs under a limit, against Emerald AI's sweeps."""

from pathlib import Path

import numpy as np

from benchmarks import page
from benchmarks.validation import catalogue, measurements
from benchmarks.validation.power import each_limit_left_out
from tf_gym.calibration.power import PowerFit, fit_power
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.loading import load_scenario
from tf_gym.sim.simulator import Simulator, hand_placed

# MPT 13B's shape. Its batch, sharding and network are assumed to be llm-foundry's.
_MPT = {"layers": 40, "hidden": 5120, "heads": 40, "seq_len": 2048, "sharding": "fsdp"}
_MPT |= {"micro_batch": 8, "global_batch": 512, "recompute": "full"}
_NODES = 8


def pretraining_times(limits_w: np.ndarray, starved: float) -> np.ndarray:
    """A simulated job's step at each limit, over that at the last."""
    curve = GPUS["a100"].curves["language"].model_dump() | {"starved": starved}
    scenario = load_scenario(
        "superpod",
        {
            "llms": {"mpt": _MPT},
            "power": {"curves": {"a100": {"language": curve}}},
            "disturbances": {"traffic": {"share": 0}, "stragglers": {"share": 0}},
        },
    )
    work_gpu_s = []
    for limit_w in limits_w:
        simulator = Simulator(scenario)
        simulator.set_limits(np.full(scenario.cluster.nodes, limit_w))
        placed = dict.fromkeys(range(_NODES), scenario.cluster.gpus_per_node)
        simulator.start(hand_placed(("mpt", placed), models=models_of(scenario)))
        simulator.advance(3600)
        work_gpu_s.append(simulator.totals["work_gpu_s"])
    return work_gpu_s[-1] / np.array(work_gpu_s)


def errors(data: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each job, its measured time over that at 400 W, and our error, from 100 to 350 W.

    No error comes from a fit that saw its point. NaN marks one that cannot be left out.
    """
    sweeps = measurements.emerald_sweeps(data)
    serving, tuning = sweeps["infer_llama_8b"], sweeps["ft_llama_8b_dolly"]
    starved = catalogue.starved(GPUS["a100"].curves["language"], [serving, tuning])
    trained = pretraining_times(serving.limit_w, starved)
    found = {
        "Pretraining MPT 13B, 64 GPUs": (sweeps["pt_mpt_13b_lg"], trained),
        "Pretraining MPT 13B, 48 GPUs": (sweeps["pt_mpt_13b_sm"], trained),
        "Fine-tuning Llama 8B, as pretraining": (
            tuning,
            pretraining_times(tuning.limit_w, GPUS["a100"].curves["language"].starved),
        ),
        "Serving Llama 8B, from the fine-tuning sweep": (
            serving,
            PowerFit(fit_power(tuning).curve, 1.0).predict(serving.limit_w).time,
        ),
    }
    rows = {name: (s.time[:-1], (ours / s.time - 1)[:-1]) for name, (s, ours) in found.items()}
    left_out = np.append(np.nan, each_limit_left_out(serving))
    return rows | {"The same, from its own other limits": (serving.time[:-1], left_out)}


def blocks(data: Path) -> dict[str, str]:
    """The table."""
    rows = [
        (
            name,
            *(
                f"{t:.2f}" + ("" if np.isnan(e) else f" ({e:+z.0%})")
                for t, e in zip(*row, strict=True)
            ),
        )
        for name, row in errors(data).items()
    ]
    limits = (f"{limit_w:g} W" for limit_w in (100, 200, 250, 300, 350))
    return {"a100_limits": page.table(("Measured time (our error)", *limits), rows)}
