"""The paper's closed-form estimate of what micro-clusters save."""

import math
from numbers import Real

from tf_gym.support.errors import InputError


def analytic_edp(
    beta: float,
    gamma: float,
    burst_share: float,
    burst_power_ratio: float,
    *,
    hold_compute: bool = False,
) -> float:
    """The energy-delay product with micro-clusters over that without, by the paper's formulas.

    Args:
        beta: The share by which bursts get shorter.
        gamma: The share by which power falls during a burst.
        burst_share: The share of time spent in bursts without control.
        burst_power_ratio: Power during a burst over power outside one.
        hold_compute: Keep the time outside bursts as it was. As printed, the energy formula
            charges the time that a shorter burst saves at the power outside bursts.

    Raises:
        ValueError: A value is impossible.
    """
    _check("beta", beta, -math.inf, 1)
    _check("gamma", gamma, -math.inf, 1)
    _check("burst_share", burst_share, 0, 1)
    _check("burst_power_ratio", burst_power_ratio, 0, math.inf)
    energy_before = 1 - burst_share + burst_power_ratio * burst_share
    if energy_before == 0:
        raise InputError("A job that only bursts, at no power, has no EDP. Lower burst_share.")
    burst = (1 - beta) * burst_share
    outside = 1 - (burst_share if hold_compute else burst)
    energy = outside + (1 - gamma) * burst_power_ratio * burst
    return energy / energy_before * (1 - beta * burst_share)


def _check(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= value <= high:
        raise InputError(
            f"{name} must be a finite number from {low:g} to {high:g}, not {value!r}. "
            "Write 15% as 0.15."
        )
