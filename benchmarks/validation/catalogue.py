"""Derives the catalogues' measured constants from the measurements."""

from pathlib import Path

import numpy as np

from benchmarks.validation import measurements
from tf_gym.calibration.power import PowerFit, fit_power
from tf_gym.importers.sweeps import Sweep
from tf_gym.scenario.curves import Curve

# What stands for each family in Zeus's and Gavel's measurements.
ZEUS_DATASETS = {"vision": "imagenet", "language": "squad", "speech": "librispeech"}
GAVEL_JOBS = {
    "vision": "ResNet-50 (batch size 128)",
    "language": "Transformer (batch size 128)",
    "speech": "LM (batch size 80)",
}
# The catalogue's jobs keep a GPU busy, so small batches do not describe them.
LARGEST_BATCHES = 3
GPUS_PER_SERVER = 8


def family_sweeps(data: Path) -> dict[tuple[str, str], Sweep]:
    """The pooled sweep behind each measured curve, by GPU and family."""
    sweeps = measurements.all_sweeps(data)
    pcie = dict(sweeps["a100-pcie"])
    groups = {
        ("a100", "language"): list(sweeps["a100"].values()),
        ("a100", "serving"): [measurements.emerald_sweeps(data)["infer_llama_8b"]],
        ("a100-pcie", "vision"): [pcie.pop("wide-resnet101_8")],
        ("a100-pcie", "language"): list(pcie.values()),
    }
    groups |= {("h100", f): [sweep] for f, sweep in measurements.h100_sweeps(data).items()}
    for gpu in measurements.ZEUS_GPUS:
        for family, dataset in ZEUS_DATASETS.items():
            keys = sorted(key for key in sweeps[gpu] if key[0] == dataset)
            groups[gpu, family] = [sweeps[gpu][key] for key in keys[-LARGEST_BATCHES:]]
    return {key: _pool(group) for key, group in groups.items()}


def curves(data: Path) -> dict[tuple[str, str], Curve]:
    """The curves that were measured, by GPU and family."""
    return {key: fit_power(sweep).curve for key, sweep in family_sweeps(data).items()}


def starved(curve: Curve, sweeps: list[Sweep]) -> float:
    """The `starved` at which an A100's curve slows from 200 to 100 W as these sweeps do."""
    gain = np.mean([s.time[s.limit_w == 100] / s.time[s.limit_w == 200] for s in sweeps])
    low, half = PowerFit(curve.model_copy(update={"starved": 0.0}), 1.0).predict([100, 200]).time
    # At 100 W the excess is 3, and `starved` multiplies the square of what is over 1.
    return float((gain * half - low) / 4)


def speeds_over_v100(data: Path) -> dict[tuple[str, str], float]:
    """Each older GPU's speed over a V100's, by GPU and family."""
    speeds = {}
    v100, a40 = (measurements.zeus_sweeps(data, gpu) for gpu in ("v100", "a40"))
    for family, job in GAVEL_JOBS.items():
        rates = {gpu: measurements.gavel_rate(data, gpu, job) for gpu in ("k80", "p100", "v100")}
        speeds |= {(gpu, family): rates[gpu] / rates["v100"] for gpu in ("k80", "p100")}
        shared = [key for key in v100.keys() & a40.keys() if key[0] == ZEUS_DATASETS[family]]
        ratios = [v100[key].time[-1] / a40[key].time[-1] for key in shared]
        speeds["a40", family] = float(np.median(ratios))
    return speeds


def v100_vision_speed(data: Path) -> float:
    """A V100's speed over an A100's, on the one job that both Gavel and ElasticFlow timed."""
    a100_s = measurements.elasticflow_step_s(data, "resnet50").loc[128, 1]
    return float(a100_s * measurements.gavel_rate(data, "v100", GAVEL_JOBS["vision"]))


def b200_speed_over_h100(data: Path) -> float:
    """The median over the Llama models that one release of Megatron-Bridge timed on both."""
    rates = measurements.llama_rates(data)
    return float((rates["DGX-B200"] / rates["DGX-H100"]).median())


def a100_watts(data: Path) -> dict[str, float]:
    """Idle, wait and host power, read off Acme's distributions."""
    gpus, servers = measurements.acme_watts(data)
    # The distribution has two plateaus under its peak: idle GPUs, and GPUs held but not computing.
    return {
        "idle_w": float(np.median(gpus[gpus < 80])),
        "wait_w": float(np.median(gpus[(gpus >= 80) & (gpus < 120)])),
        "host_w": float(np.percentile(servers, 95) / GPUS_PER_SERVER - np.percentile(gpus, 95)),
    }


def _pool(sweeps: list[Sweep]) -> Sweep:
    """One sweep of all the points, each time relative to its own sweep's at the highest limit."""
    return Sweep(
        np.concatenate([sweep.limit_w for sweep in sweeps]),
        np.concatenate([sweep.time / sweep.time[-1] for sweep in sweeps]),
        np.concatenate([sweep.power_w for sweep in sweeps]),
    )
