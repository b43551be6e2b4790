"""The tables of docs/catalogues.md, from the catalogues themselves."""

from pathlib import Path

import numpy as np

from benchmarks import page
from benchmarks.validation import catalogue
from tf_gym.calibration.power import PowerFit
from tf_gym.scenario.gpus import FAMILIES, GPUS
from tf_gym.scenario.models import MODELS

LIMITS = (0.75, 0.5)


def blocks(data: Path) -> dict[str, str]:
    """The GPUs, their curves and the models."""
    return {"gpus": _gpus(), "curves": _curves(data), "models": _models()}


def _gpus() -> str:
    fields = ("default_w", "min_w", "idle_w", "wait_w", "host_w", "nvlink_gbps")
    rows = [
        (
            f"`{name}`",
            *(f"{getattr(gpu, field):g}" for field in fields),
            *(f"{gpu.speed[family]:.2f}" for family in FAMILIES),
        )
        for name, gpu in GPUS.items()
    ]
    header = ("GPU", "Default W", "Min W", "Idle W", "Wait W", "Host W", "Gb/s in a node")
    return page.table((*header, *(f"Speed, {family}" for family in FAMILIES)), rows)


def _curves(data: Path) -> str:
    sweeps = catalogue.family_sweeps(data)
    rows = []
    for name, gpu in GPUS.items():
        for family in FAMILIES:
            curve = gpu.curves[family]
            fit = PowerFit(curve, 1.0)
            limited = fit.predict(np.maximum(gpu.min_w, np.multiply(LIMITS, gpu.default_w)))
            basis = "assumed"
            if sweep := sweeps.get((name, family)):
                basis = "measured; misses by {}, {}".format(*page.spread(fit.errors(sweep)[0]))
            constants = curve.model_dump(exclude={"demand_w", "top_w"}).values()
            shape = (f"{curve.demand_w:.0f}", *(f"{value:.2f}" for value in constants))
            rows.append((f"`{name}`", family, *shape, *(f"{t:.2f}" for t in limited.time), basis))
    header = ("GPU", "Family", "Demand W", "Crest", "Give", "Slope", "Corner", "Steep")
    return page.table((*header, *(f"Time at {share:.0%}" for share in LIMITS), "Basis"), rows)


def _models() -> str:
    rows = [
        (
            f"`{name}`",
            model.family,
            f"{model.parameters / 1e6:,.0f}",
            f"{model.gradient_bytes / 1e6:,.0f}",
            f"{model.largest_tensor_share:.2f}",
            model.batch,
            f"{model.compute_s:.2f}",
            "measured" if model.measured else "derived",
        )
        for name, model in MODELS.items()
    ]
    header = ("Model", "Family", "Parameters, M", "Gradient, MB", "Largest tensor's share")
    return page.table((*header, "Batch a GPU", "Compute, s", "Compute is"), rows)
