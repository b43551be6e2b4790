"""The GPU catalogue. docs/catalogues.md marks each figure as measured or assumed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from tf_gym.scenario.curves import Curve
from tf_gym.scenario.models import Family

FAMILIES: tuple[Family, ...] = get_args(Family)
Curves = Mapping[Family, Curve]
# Assumed: a limit slows a service by this share of what it slows pretraining, as on the A100.
_SERVING_SLOWDOWN = 0.5


@dataclass(frozen=True)
class Gpu:
    """One type of GPU.

    Attributes:
        default_w: The default power limit.
        min_w: The lowest limit that the driver accepts.
        idle_w: Power with no job.
        wait_w: Power while a job only waits or communicates.
        host_w: The rest of the server's power, for each GPU.
        nvlink_gbps: All-reduce bus bandwidth inside a node, over PCIe if there is no NVLink.
        speed: Its speed over an A100 SXM's, by model family.
        curves: The response to a power limit, by model family.
        tflops: Its peak rate of dense 16-bit arithmetic, or of 32-bit if it has none. The last
            four matter only to LLM jobs.
        memory_gb_per_s: Its memory's peak rate.
        memory_gb: Its memory's size.
        fp8: Whether it has 8-bit arithmetic. Without it, an FP8 job runs in 16 bits.
    """

    default_w: float
    min_w: float
    idle_w: float
    wait_w: float
    host_w: float
    nvlink_gbps: float
    speed: Mapping[Family, float]
    curves: Curves
    tflops: float
    memory_gb_per_s: float
    memory_gb: float
    fp8: bool = False


def _fitted(top_w: float, **rows: tuple[float, ...]) -> Curves:
    """Curves from rows of demand_w, crest, give, slope, corner and steep."""
    names = ("demand_w", "crest", "give", "slope", "corner", "steep")
    return {
        family: Curve(top_w=top_w, **dict(zip(names, rows[family], strict=True)))
        for family in FAMILIES
        if family in rows
    }


def completed(measured: Curves, donor: Curves, like: Family = "language") -> Curves:
    """Fills in the families never swept: they differ from `like` as they do on `donor`."""
    curves = dict(measured)
    for family in donor.keys() - measured.keys():
        here, there = measured[like].model_dump(), donor[like].model_dump()
        scaled = {
            name: getattr(donor[family], name) * here[name] / there[name]
            for name in ("demand_w", "top_w", "slope", "corner", "steep")
        }
        curves[family] = donor[family].model_copy(update=scaled)
    return curves


def _starved(curves: Curves, **starved: float) -> Curves:
    return {f: curve.model_copy(update={"starved": starved[f]}) for f, curve in curves.items()}


def _with_serving(curves: Curves) -> Curves:
    """Adds a service's curve to those of a GPU on which none was swept."""
    language = curves["language"]
    slopes = {name: getattr(language, name) * _SERVING_SLOWDOWN for name in ("slope", "steep")}
    return {**curves, "serving": language.model_copy(update=slopes)}


def stretched(curves: Curves, top_w: float) -> Curves:
    """Another GPU's curves, with every power scaled to this one's default limit."""
    return {
        family: curve.model_copy(
            update={"top_w": top_w, "demand_w": curve.demand_w * top_w / curve.top_w}
        )
        for family, curve in curves.items()
    }


def _speeds(*speeds: float, of: Mapping[Family, float] | None = None) -> dict[Family, float]:
    """Speeds over an A100 SXM's, from each training family's over the GPU whose speeds are `of`."""
    every = dict(zip(FAMILIES[:3], speeds, strict=True))
    # Assumed: a GPU serves a language model as much faster as it trains one.
    every["serving"] = every["language"]
    return {family: speed * (of[family] if of else 1) for family, speed in every.items()}


def _extrapolated(
    relative: Gpu,
    watts: tuple[float, float, float, float, float],
    nvlink_gbps: float,
    ratings: tuple[float, float, float],
    gain: float | None = None,
) -> Gpu:
    """A GPU that nobody swept, with the curves of its nearest relative.

    Args:
        relative: The GPU whose curves and speeds are scaled.
        watts: `default_w`, `min_w`, `idle_w`, `wait_w` and `host_w`.
        nvlink_gbps: As in `Gpu`.
        ratings: `tflops`, `memory_gb_per_s` and `memory_gb`.
        gain: Its speed over the relative's, if that was measured. Training is bound partly by
            arithmetic and partly by memory, so the default is the geometric mean of those gains.
    """
    tflops, memory_gb_per_s, _ = ratings
    gain = gain or math.sqrt(tflops / relative.tflops * memory_gb_per_s / relative.memory_gb_per_s)
    speed = _speeds(gain, gain, gain, of=relative.speed)
    return Gpu(*watts, nvlink_gbps, speed, stretched(relative.curves, watts[0]), *ratings, fp8=True)


# benchmarks/validation/catalogue.py derives the measured figures, and a test holds them to it.
_P100 = _fitted(
    250,
    vision=(163.6, 1.306, 0.635, 0.136, 0.614, 0.882),
    language=(176.0, 1.174, 0.782, 0.211, 0.554, 0.926),
    speech=(134.5, 1.765, 0.337, 0.117, 0.528, 0.184),
)
_V100 = _fitted(
    250,
    vision=(219.4, 1.115, 0.839, 0.241, 0.526, 0.749),
    language=(227.1, 1.069, 0.894, 0.315, 0.359, 0.691),
    speech=(161.8, 1.545, 0.430, 0.171, 0.712, 0.232),
)
_A40 = _fitted(
    300,
    vision=(233.6, 1.250, 0.669, 0.110, 0.414, 1.438),
    language=(267.4, 1.111, 0.850, 0.234, 0.515, 1.984),
    speech=(166.5, 1.455, 0.466, 0.364, 0.397, 1.546),
)
_A100_PCIE = completed(
    _fitted(
        300,
        vision=(274.4, 1.250, 0.933, 0.257, 0.094, 1.221),
        language=(275.9, 1.250, 0.928, 0.358, 0.199, 1.246),
    ),
    donor=_V100,
)
_A100 = completed(_fitted(400, language=(400.0, 1.250, 0.800, 0.360, 0.339, 0.706)), donor=_V100)
_A100 = {
    **_starved(_A100, vision=0.382, language=0.463, speech=0.504),
    **_fitted(400, serving=(374.5, 1.250, 0.930, 0.244, 0.906, 1.425)),
}
_K80 = stretched(_P100, 149)
_H100 = completed(
    _fitted(
        700,
        vision=(654.2, 1.250, 0.783, 0.241, 1.092, 0.841),
        language=(654.2, 1.250, 0.783, 0.284, 0.871, 0.986),
    ),
    donor=_V100,
)
_P100, _V100, _A40, _A100_PCIE, _K80, _H100 = map(
    _with_serving, (_P100, _V100, _A40, _A100_PCIE, _K80, _H100)
)
_B200_OVER_H100 = 2.165
_V100_SPEED = _speeds(0.683, 0.4, 0.683)
_K80_SPEED = _speeds(0.139, 0.180, 0.214, of=_V100_SPEED)
_P100_SPEED = _speeds(0.635, 0.564, 0.749, of=_V100_SPEED)
_A40_SPEED = _speeds(0.943, 1.884, 1.139, of=_V100_SPEED)

GPUS = {
    "k80": Gpu(149.0, 100.0, 26.0, 36.0, 83.0, 96.0, _K80_SPEED, _K80, 4.4, 240, 12),
    "p100": Gpu(250.0, 125.0, 33.0, 60.0, 139.0, 96.0, _P100_SPEED, _P100, 18.7, 732, 16),
    "v100": Gpu(250.0, 100.0, 35.0, 60.0, 139.0, 96.0, _V100_SPEED, _V100, 112, 900, 32),
    "a40": Gpu(300.0, 100.0, 31.0, 72.0, 167.0, 192.0, _A40_SPEED, _A40, 150, 696, 48),
    "a100-pcie": Gpu(
        300.0, 150.0, 54.0, 80.0, 167.0, 192.0, _speeds(0.9, 0.9, 0.9), _A100_PCIE, 312, 1935, 80
    ),
    "a100": Gpu(400.0, 100.0, 65.0, 95.0, 222.0, 1862.0, _speeds(1, 1, 1), _A100, 312, 2039, 80),
    "h100": Gpu(
        700.0,
        200.0,
        72.0,
        122.0,
        389.0,
        3809.0,
        _speeds(2.3, 2.3, 2.3),
        _H100,
        989,
        3350,
        80,
        fp8=True,
    ),
}
GPUS |= {
    "l40s": _extrapolated(GPUS["a40"], (350.0, 100.0, 35.0, 84.0, 194.0), 192.0, (362, 864, 48)),
    "h100-pcie": _extrapolated(
        GPUS["h100"], (350.0, 200.0, 50.0, 84.0, 194.0), 384.0, (756, 2000, 80)
    ),
    "h200": _extrapolated(
        GPUS["h100"], (700.0, 200.0, 72.0, 122.0, 389.0), 3809.0, (989, 4800, 141)
    ),
    # Its nodes have no switch to add, so they reach only an H100's rate round a ring.
    "gh200": _extrapolated(
        GPUS["h100"], (700.0, 200.0, 72.0, 122.0, 300.0), 2881.0, (989, 4000, 96)
    ),
    "b200": _extrapolated(
        GPUS["h100"],
        (1000.0, 200.0, 140.0, 190.0, 555.0),
        6600.0,
        (2250, 8000, 180),
        _B200_OVER_H100,
    ),
}
HOPPER_OR_LATER = ("h100", "h100-pcie", "h200", "gh200", "b200")
