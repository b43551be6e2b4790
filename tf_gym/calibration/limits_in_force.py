"""The power limits that a site already has, and what its jobs would draw without them."""

import warnings
from collections.abc import Iterator

import numpy as np

from tf_gym.importers.gpu_names import catalogue_name
from tf_gym.importers.telemetry import Telemetry
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.power import curve_of, throttle


def limit_settings(log: Telemetry, site: Scenario) -> dict[str, dict[str, float]]:
    """`power.limit_w` where a log shows it, and `power.min_limit_w` where the site has another."""
    known = gpus_of(site)
    found: dict[str, dict[str, float]] = {"limit_w": {}, "min_limit_w": {}}
    for gpu, ours in _readings_by_gpu(log, site):
        limits_w, counts = np.unique(log.limit_w[ours & (log.limit_w > 0)], return_counts=True)
        if len(limits_w):
            found["limit_w"][gpu] = limit_w = float(limits_w[counts.argmax()])
        if len(limits_w) > 1:
            warnings.warn(
                f"The logs show limits from {limits_w[0]:g} to {limits_w[-1]:g} W on the {gpu}. "
                f"All are simulated at the commonest, {limit_w:g} W, which "
                f"{counts.max() / counts.sum():.0%} of the readings have.",
                stacklevel=1,
            )
        least_w = float(np.nanmax(log.min_limit_w[ours], initial=0.0))
        if least_w not in (0.0, known[gpu].min_w):
            found["min_limit_w"][gpu] = least_w
    return found


def unlimited_power_w(log: Telemetry, site: Scenario) -> np.ndarray:
    """What each reading would have been at the top of its GPU's curve, (samples,)."""
    unlimited_w = log.power_w.copy()
    for gpu, is_ours in _readings_by_gpu(log, site):
        curve = curve_of(site, "language", gpu)
        demands_w = np.linspace(0, curve.top_w, 257)
        for limit_w in np.unique(log.limit_w[is_ours & (log.limit_w < curve.top_w)]).tolist():
            draws_w = [throttle(curve, watts, limit_w)[1] for watts in demands_w]  # type: ignore[arg-type]
            # Every demand above some level draws the limit itself. The least of them is taken.
            draws, first = np.unique(np.maximum.accumulate(draws_w), return_index=True)
            ours = is_ours & (log.limit_w == limit_w)
            unlimited_w[ours] = np.interp(log.power_w[ours], draws, demands_w[first])
    return np.maximum(unlimited_w, log.power_w)


def _readings_by_gpu(log: Telemetry, site: Scenario) -> Iterator[tuple[str, np.ndarray]]:
    """Each of the site's names for the log's GPUs, and which readings are of it."""
    types = np.array([catalogue_name(name, gpus_of(site)) or "" for name in log.products])
    # A site's only type stands for the log's only type, whatever that is called.
    used = {rack.gpu or site.cluster.gpu for rack in site.cluster.layout}
    if len(used) == 1 and len(set(types)) == 1:
        types = np.array([*used] * len(types))
    for gpu in sorted(set(types.tolist()) - {""}):
        yield gpu, (types == gpu)[log.product]
