"""Time and power at limits that the fit did not see.

Zeus measured each point once, so part of the error is noise. In the plot, filled points were fitted
and open ones were left out.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import page
from benchmarks.validation import measurements
from tf_gym.calibration.power import PowerFit, fit_power
from tf_gym.importers.sweeps import Sweep
from tf_gym.scenario.curves import Curve
from tf_gym.scenario.gpus import GPUS, completed

FITTED_LIMITS = 4
# A sweep whose slowest time is under this multiple of its last is easy to predict.
BINDS = 1.1


def spaced(limits: int) -> np.ndarray:
    """The lowest limit, the highest and two evenly between."""
    return np.linspace(0, limits - 1, FITTED_LIMITS).round().astype(int)


def upper(limits: int) -> np.ndarray:
    """Four limits spread over the upper half of a long sweep, or else the highest four."""
    return np.linspace(min(limits // 2, limits - FITTED_LIMITS), limits - 1, FITTED_LIMITS).astype(
        int
    )


def held_out(sweeps: Iterable[Sweep], choose: Callable[[int], np.ndarray]) -> list[np.ndarray]:
    """For each sweep, (2, points) errors in time and power at the limits left out."""
    errors = []
    for sweep in sweeps:
        fitted = choose(len(sweep.limit_w))
        left_out = np.ones(len(sweep.limit_w), bool)
        left_out[fitted] = False
        if choose is upper:
            left_out[fitted[0] :] = False
        errors.append(np.array(fit_power(sweep.take(fitted)).errors(sweep.take(left_out))))
    return errors


def each_limit_left_out(sweep: Sweep) -> np.ndarray:
    """The error in the slowdown at each limit but the two ends, fitted to all the others."""
    errors = []
    for limit_w in sweep.limit_w[1:-1]:
        left_out = sweep.limit_w == limit_w
        errors.append(slowdown_errors(fit_power(sweep.take(~left_out)).curve, sweep)[left_out])
    return np.concatenate(errors)


def whole_sweep_left_out(sweeps: dict[str, Sweep], family: str) -> np.ndarray:
    """The same from the other family's sweep alone, by the catalogue's rule for unswept ones."""
    (other,) = sweeps.keys() - {family}
    curves = completed({other: fit_power(sweeps[other]).curve}, GPUS["v100"].curves, other)
    return slowdown_errors(curves[family], sweeps[family])[1:-1]


def slowdown_errors(curve: Curve, sweep: Sweep) -> np.ndarray:
    """Errors in time over that at the highest limit, which is all that the simulator takes."""
    return PowerFit(curve, sweep.time[-1]).errors(sweep)[0]


def blocks(data: Path) -> dict[str, str]:
    """The tables, after drawing the plot."""
    rows = []
    by_gpu = measurements.all_sweeps(data)
    for gpu, named in by_gpu.items():
        sweeps = [sweep for sweep in named.values() if len(sweep.limit_w) > FITTED_LIMITS]
        errors = held_out(sweeps, spaced)
        time, power = np.hstack(errors)
        binding = [i for i, sweep in enumerate(sweeps) if sweep.time[0] > BINDS * sweep.time[-1]]
        slowed = np.hstack([errors[i] for i in binding])[0]
        below = np.hstack(held_out([sweeps[i] for i in binding], upper))[0]
        # The clock sweep has no limit of its own, so its power would be right by construction.
        power_cell = "n/a" if gpu == "a100" else page.spread(power)
        rows.append((f"`{gpu}`", len(sweeps), power_cell, *map(page.spread, (time, slowed, below))))
    _plot(by_gpu)
    header = (
        "GPU",
        "Sweeps",
        "Error in power",
        "Error in time",
        "In time, slowed sweeps",
        "In time, extrapolated",
    )
    return {"power": page.table(header, rows), "h100": _h100(data)}


def _h100(data: Path) -> str:
    sweeps, rows = measurements.h100_sweeps(data), []
    for family, sweep in sweeps.items():
        listed = slowdown_errors(GPUS["h100"].curves[family], sweep)[1:-1]
        errors = {
            "This whole sweep, as in the catalogue": listed,
            "The other model's sweep": whole_sweep_left_out(sweeps, family),
            "This sweep's other limits": each_limit_left_out(sweep),
        }
        rows += [(family, seen, *(f"{e:+.1%}" for e in row)) for seen, row in errors.items()]
    limits = (f"Error at {w:g} W" for w in sweeps["vision"].limit_w[1:-1])
    return page.table(("Model", "The curve is fitted to", *limits), rows)


def _plot(by_gpu: dict[str, dict]) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    axes = figure.subplots(2, len(by_gpu), sharex="col", sharey="row")
    for (gpu, named), (time_axes, power_axes) in zip(by_gpu.items(), axes.T, strict=True):
        for index, (label, sweep) in enumerate(_examples(named).items()):
            fitted, colour = spaced(len(sweep.limit_w)), f"C{index}"
            fit = fit_power(sweep.take(fitted))
            line = fit.predict(np.linspace(sweep.limit_w[0], sweep.limit_w[-1]))
            for panel, name, unit in ((time_axes, "time", fit.time), (power_axes, "power_w", 1)):
                points = getattr(sweep, name) / unit
                panel.plot(line.limit_w, getattr(line, name) / unit, c=colour, lw=1, label=label)
                panel.plot(sweep.limit_w, points, "o", c=colour, mfc="none", ms=4)
                panel.plot(sweep.limit_w[fitted], points[fitted], "o", c=colour, ms=4)
        time_axes.set(title=f"{gpu} ({GPUS[gpu].default_w:g} W)", ylim=(0.9, 2.5))
        time_axes.legend(fontsize=7, frameon=False)
        power_axes.set_xlabel("Power limit (W)")
    axes[0, 0].set_ylabel("Time over that at the default")
    axes[1, 0].set_ylabel("Mean power (W)")
    page.save(figure, "validation-power")


def _examples(named: dict) -> dict[str, Sweep]:
    """Zeus's largest batch of three data sets, or the last sweeps of the others."""
    if isinstance(next(iter(named)), str):
        return dict(list(named.items())[-3:])
    largest = {key[0]: named[key] for key in sorted(named)}
    return {name: largest[name] for name in ("imagenet", "squad", "librispeech")}
