"""A measured mean covers a job's waits too, and the simulator gives it back."""

import numpy as np
import pytest

from tests.sim.helpers import FREE_LIMIT, GB, paper_scenario
from tf_gym.sim.simulator import Simulator, hand_placed

SWEPT = FREE_LIMIT | {"demand_w": 300, "crest": 1.2, "slope": 0.4, "includes_waits": True}


def mean_w(engine, compute_s=3.0, limit_w=None, power=(), **run):
    """Two GPUs that compute and then send for 1 s."""
    sim = Simulator(paper_scenario([[2]], power=dict(power), control={"engine": engine}))
    sim.world.profile["gradient_bytes"], sim.world.profile["compute_s"] = GB, compute_s
    window = hand_placed(("gpt2", {0: 1, 1: 1}))
    for name, value in run.items():
        window.runs[name] = value
    sim.start(window)
    if limit_w:
        sim.set_limits(np.full(2, limit_w))
    sim.advance(8000)
    assert sim.world.slot["draw_w"].max() <= (limit_w or sim.world.node["default_w"][0])
    return sim.totals["gpu_energy_j"] / 8000 / 2


@pytest.fixture(params=["exact", "averaged"])
def engine(request):
    return request.param


@pytest.mark.parametrize("measured_w", [40, 200, 380, 400])
@pytest.mark.parametrize("compute_s", [0.25, 3])
@pytest.mark.parametrize("power", [{}, {"curves": {"a100": {"all": SWEPT}}}], ids=["", "swept"])
def test_a_jobs_mean_is_reproduced(engine, measured_w, compute_s, power):
    found_w = mean_w(engine, compute_s, power=power, demand_w=measured_w, is_mean=1)
    assert found_w == pytest.approx(measured_w, rel=1e-3)


@pytest.mark.parametrize("measured_w", [150, 200, 245])
def test_and_so_is_one_measured_under_a_limit_in_force(engine, measured_w):
    found_w = mean_w(engine, power={"limit_w": {"a100": 250}}, demand_w=measured_w, is_mean=1)
    assert found_w == pytest.approx(measured_w, rel=1e-3)


@pytest.mark.parametrize(("limit_w", "swept_w"), [(400, 300), (300, 250), (240, 200)])
def test_a_calibrated_curve_gives_its_sweeps_mean_at_each_limit(engine, limit_w, swept_w):
    power = {"curves": {"a100": {"all": SWEPT}}}
    assert mean_w(engine, limit_w=limit_w, power=power) == pytest.approx(swept_w, rel=1e-3)


@pytest.mark.parametrize("power", [{}, {"curves": {"a100": {"all": SWEPT}}}], ids=["", "swept"])
def test_a_quantile_of_busy_power_is_drawn_only_while_computing(engine, power):
    assert mean_w(engine, power=power, demand_w=200) == pytest.approx(0.75 * 200 + 0.25 * 95)
