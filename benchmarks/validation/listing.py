"""The tables of docs/catalogues.md, from the catalogues themselves."""

from pathlib import Path

import numpy as np

from benchmarks import page
from benchmarks.validation import catalogue
from tf_gym.calibration.power import PowerFit
from tf_gym.scenario.gpus import FAMILIES, GPUS
from tf_gym.scenario.models import MODELS

LIMITS = (0.75, 0.5)
TRAINED = [family for family in FAMILIES if family != "serving"]


def blocks(data: Path) -> dict[str, str]:
    """The GPUs, their curves and the models."""
    return {"gpus": _gpus(), "curves": _curves(data), "models": _models()}


def _gpus() -> str:
    fields = ("default_w", "min_w", "idle_w", "wait_w", "host_w", "nvlink_gbps")
    rows = [
        (
            f"`{name}`",
            *(f"{getattr(gpu, field):g}" for field in fields),
            ", ".join(f"{gpu.speed[family]:.2f}" for family in TRAINED),
            f"{gpu.tflops:g}/{gpu.memory_gb_per_s:g}/{gpu.memory_gb:g}",
        )
        for name, gpu in GPUS.items()
    ]
    header = ("GPU", "Default W", "Min W", "Idle W", "Wait W", "Host W", "Gb/s in a node")
    return page.table((*header, f"Speed: {', '.join(TRAINED)}", "Ratings"), rows)


def _curves(data: Path) -> str:
    sweeps = catalogue.family_sweeps(data)
    rows, misses = [], []
    # The curves of the other GPUs are these, scaled.
    for name in (name for name in GPUS if any(swept == name for swept, _ in sweeps)):
        gpu, cells = GPUS[name], []
        for family in FAMILIES:
            fit = PowerFit(gpu.curves[family], 1.0)
            times = fit.predict(np.maximum(gpu.min_w, np.multiply(LIMITS, gpu.default_w))).time
            cell = ", ".join((f"{fit.curve.demand_w:.0f}", *(f"{time:.2f}" for time in times)))
            if sweep := sweeps.get((name, family)):
                misses.append(page.median(fit.errors(sweep)[0]))
            cells.append(cell if sweep else f"*{cell}*")
        rows.append((f"`{name}`", *cells))
    table = page.table(("GPU", *map(str.capitalize, FAMILIES)), rows)
    return f"{table}\n\nA measured curve's median error in time is at most {max(misses):.1%}."


def _models() -> str:
    rows = [
        (
            f"`{name}`",
            model.family,
            f"{model.parameters / 1e6:,.0f}",
            f"{model.largest_tensor_share:.2f}",
            model.batch,
            f"{model.compute_s:.2f}" if model.measured else f"*{model.compute_s:.2f}*",
        )
        for name, model in MODELS.items()
        if model.family != "serving"
    ]
    header = ("Model", "Family", "Parameters, M", "Largest tensor's share", "Batch a GPU")
    return page.table((*header, "Compute, s"), rows)
