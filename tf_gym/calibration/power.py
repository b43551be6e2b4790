"""Fits the simulator's power curve to a sweep."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from tf_gym.importers.sweeps import Sweep
from tf_gym.scenario.curves import MAX_CORNER, MAX_CREST, MAX_SLOPE, Curve
from tf_gym.sim.power import PowerCurve, throttle

# For each constant: its typical value, its spread between jobs, and its bounds. Four limits cannot
# fix five constants and two scales, so the fit leans on these where the sweep says nothing.
_PRIORS = {
    "crest": (1.25, 0.3, 1.0, MAX_CREST),
    "give": (0.8, 0.3, 0.0, 1.0),
    "slope": (0.18, 0.1, 0.0, MAX_SLOPE),
    "corner": (0.45, 0.3, 0.0, MAX_CORNER),
    "steep": (1.0, 1.0, 0.0, MAX_SLOPE),
}
# A constant one spread from typical costs as much as missing one measurement by this share.
_NOISE = 0.01
# Crests and gives to start from. The cost is flat above the knee, and where the limit caps the
# draw, so one search can stall.
_STARTS = ((1.1, 0.99), (1.5, 0.8))


@dataclass(frozen=True)
class PowerFit:
    """A curve, and the time of the sweep's piece of work at its highest limit."""

    curve: Curve
    time: float

    def predict(self, limits_w: ArrayLike) -> Sweep:
        """The time and mean power at each limit, as the simulator would run them."""
        return _predict(self.curve.model_dump(), self.time, np.asarray(limits_w, dtype=float))

    def errors(self, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
        """Each predicted time, and each predicted power, over its measurement, less one."""
        predicted = self.predict(sweep.limit_w)
        return predicted.time / sweep.time - 1, predicted.power_w / sweep.power_w - 1


def fit_power(sweep: Sweep) -> PowerFit:
    """Fits by least squares on the logarithms of time and power."""
    top_w = float(sweep.limit_w.max())
    top = sweep.take(sweep.limit_w == top_w)
    time, demand_w = float(top.time.mean()), min(float(top.power_w.mean()), top_w)
    typical, spread, low, high = np.array(list(_PRIORS.values())).T

    def unpack(x: np.ndarray) -> tuple[dict[str, float], float]:
        shape = dict(zip(_PRIORS, x[2:].tolist(), strict=True))
        watts = {"demand_w": demand_w * float(x[1]), "top_w": top_w}
        return {**watts, **shape, "starved": 0.0}, time * float(x[0])

    def misses(x: np.ndarray) -> np.ndarray:
        fitted = _predict(*unpack(x), sweep.limit_w)
        ratios = np.concatenate([fitted.time / sweep.time, fitted.power_w / sweep.power_w])
        return np.concatenate([np.log(ratios), _NOISE * (x[2:] - typical) / spread])

    bounds = ([1e-3, 1 / demand_w, *low], [1e3, top_w / demand_w, *high])
    tries = (
        least_squares(misses, [1, 1, *start, *typical[2:]], bounds=bounds, xtol=1e-6, ftol=1e-6)
        for start in _STARTS
    )
    constants, time = unpack(min(tries, key=lambda found: found.cost).x)
    rounded = {name: round(value, 4) for name, value in constants.items()}
    return PowerFit(Curve(**rounded, includes_waits=True), time)


def _predict(curve: dict[str, float], time: float, limits_w: np.ndarray) -> Sweep:
    shape = cast(PowerCurve, SimpleNamespace(**curve))
    points = [throttle(shape, curve["demand_w"], limit_w) for limit_w in limits_w.tolist()]
    slowdown, power_w = np.reshape(points, (-1, 2)).T
    return Sweep(limits_w, time * slowdown, power_w)
