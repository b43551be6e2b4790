import math

import pytest

from tf_gym.calibration.analytic import analytic_edp


def test_the_papers_values_by_hand():
    # Bursts shrink to 0.255 and the whole to 0.955.
    assert analytic_edp(0.15, 0.1, 0.3, 2) == pytest.approx((0.745 + 1.8 * 0.255) / 1.3 * 0.955)
    held = analytic_edp(0.15, 0.1, 0.3, 2, hold_compute=True)
    assert held == pytest.approx((0.7 + 1.8 * 0.255) / 1.3 * 0.955)


def test_nothing_changes_without_bursts_or_without_control():
    assert analytic_edp(0.5, 0.5, 0, 1.2) == 1
    assert analytic_edp(0, 0, 0.3, 1.2) == pytest.approx(1)


def test_control_that_lengthens_bursts_costs():
    assert analytic_edp(-0.1, 0, 0.3, 1) == pytest.approx(1.03)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((15, 0.1, 0.3, 1), "beta"),
        ((0.15, math.nan, 0.3, 1), "gamma"),
        ((0.15, 0.1, "0.3", 1), "burst_share"),
        ((0.15, 0.1, 0.3, -1), "burst_power_ratio"),
        ((0.15, 0.1, 1, 0), "only bursts"),
    ],
)
def test_impossible_values_are_named(values, cause):
    with pytest.raises(ValueError, match=cause):
        analytic_edp(*values)
