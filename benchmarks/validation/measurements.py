"""Reads the public measurements, laid out as docs/validation.md describes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tf_gym.importers.sweeps import Sweep

ZEUS_GPUS = ("p100", "v100", "a40")
PIPELINE_GPUS = 4
A100_DEFAULT_W = 400.0


def zeus_sweeps(data: Path, gpu: str) -> dict[tuple[str, int, str], Sweep]:
    """Zeus's sweeps on one GPU, by data set, batch size and optimiser."""
    table = pd.read_csv(data / f"power/zeus/summary_power_{gpu}.csv")
    return {
        key: _sweep(rows.power_limit, rows.time_per_epoch, rows.average_power)
        for key, rows in table.groupby(["dataset", "batch_size", "optimizer"])
    }


def a100_pcie_sweeps(data: Path) -> dict[str, Sweep]:
    """Perseus's sweeps of a pipeline on four A100 PCIe, by model."""
    table = pd.read_csv(data / "power/perseus/A100_zeus_global.csv")
    return {
        model: _sweep(rows.power_limit_0, rows.time, rows.energy / rows.time / PIPELINE_GPUS)
        for model, rows in table.groupby("model_name")
    }


def a100_sweeps(data: Path) -> dict[str, Sweep]:
    """Perseus's clock sweeps on an A100 SXM, each clock read as the limit that it draws.

    The fastest clocks draw more than the default limit, so the sweep is cut there.
    """
    sweeps = {}
    for model in ("bloom", "gpt3-175b"):
        table = pd.read_csv(data / f"power/perseus/{model}+a100_sxm_bf16.csv")
        clocks = table.groupby("frequency")[["time", "energy"]].sum()
        power_w, time = (clocks.energy / clocks.time).to_numpy(), clocks.time.to_numpy()
        below = power_w < A100_DEFAULT_W
        limit_w = np.append(power_w[below], A100_DEFAULT_W)
        time = np.append(time[below], np.interp(A100_DEFAULT_W, power_w, time))
        sweeps[model] = _sweep(limit_w, time, limit_w)
    return sweeps


def h100_sweeps(data: Path) -> dict[str, Sweep]:
    """Mayr et al.'s sweeps of ViT-L and Llama 3 8B, by family.

    Only ViT-L's draw was published, so it stands for both.
    """
    table = pd.read_csv(data / "power/mayr/h100_cap_sweep.csv")
    rates = {
        "vision": table.vit_l16_train_samples_per_s,
        "language": table.llama3_8b_train_tokens_per_s,
    }
    return {f: _sweep(table.cap_w, 1 / rate, table.vit_l16_draw_w) for f, rate in rates.items()}


def emerald_sweeps(data: Path) -> dict[str, Sweep]:
    """Emerald AI's sweeps of whole jobs on A100 SXMs, by workload. Times are over that at 400 W."""
    table = pd.read_csv(data / "power/emerald/dvfs_sweep.csv")
    return {
        name: _sweep(
            rows["GPU power cap"], 1 / rows["normalized throughput"], rows["power per GPU"]
        )
        for name, rows in table.groupby("Workload")
    }


def llama_rates(data: Path) -> pd.DataFrame:
    """Megatron-Bridge's tokens a second a GPU, by release and model (rows) and system (columns).

    Runs in FP4, which an H100 lacks, are left out. A bracket holds a second format's rate.
    """
    table = pd.read_csv(data / "steptime/megatron-bridge/pretraining.csv", dtype=str).fillna("")
    table = table[table.Model.str.startswith("LLAMA") & ~table.Precision.str.contains("FP4")]
    table["rate"] = table["Tokens / sec / GPU"].str.extract(r"(\d+)", expand=False).astype(float)
    return table.pivot_table("rate", ["container", "Model"], "System", "max")


def all_sweeps(data: Path) -> dict[str, dict]:
    """Every sweep but the H100's, by the catalogue's name for its GPU."""
    zeus = {gpu: zeus_sweeps(data, gpu) for gpu in ZEUS_GPUS}
    return {**zeus, "a100-pcie": a100_pcie_sweeps(data), "a100": a100_sweeps(data)}


def gavel_rate(data: Path, gpu: str, job: str) -> float:
    """Steps a second of a job that has one GPU to itself."""
    rates = json.loads((data / "throughput/gavel/simulation_throughputs.json").read_text())
    return rates[gpu][f"('{job}', 1)"]["null"]


def elasticflow_step_s(data: Path, model: str) -> pd.DataFrame:
    """Step times on A100s, by global batch (rows) and GPU count (columns)."""
    rates = pd.read_csv(data / f"throughput/elasticflow/{model}.csv", index_col=0)
    return 1 / rates.rename(columns=int).replace(0, np.nan)


def pollux_steps(data: Path, model: str) -> pd.DataFrame:
    """Step times on T4s: `placement`, `nodes`, `gpus`, `most` on a node, batch and `step_time`."""
    folder = data / "throughput/pollux" / model
    few = pd.read_csv(folder / "placements.csv", dtype={"placement": str})
    few["nodes"] = few.placement.str.len()
    few["most"] = few.placement.map(lambda digits: int(max(digits)))
    few["gpus"] = few.placement.map(lambda digits: sum(map(int, digits)))
    many = pd.read_csv(folder / "scalability.csv").rename(columns={"num_nodes": "nodes"})
    many["placement"] = many.num_replicas.astype(str) + " on " + many.nodes.astype(str)
    many["gpus"], many["most"] = many.num_replicas, -(-many.num_replicas // many.nodes)
    return pd.concat([few, many], ignore_index=True)[
        ["placement", "nodes", "gpus", "most", "local_bsz", "step_time"]
    ]


def acme_watts(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced quantiles of the power of Seren's GPUs, and of Acme's 8-GPU servers."""
    gpus = pd.read_csv(data / "power/acme/gpu_power_seren_cdf.csv").watts
    servers = pd.read_csv(data / "power/acme/server_power_cdf.csv").watts_1
    return gpus.to_numpy(), servers.to_numpy()


def _sweep(limit_w, time, power_w) -> Sweep:
    sweep = Sweep(*(np.asarray(column, dtype=float) for column in (limit_w, time, power_w)))
    return sweep.take(np.argsort(sweep.limit_w))
