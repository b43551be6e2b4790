from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_gym.scenario.gpus import FAMILIES, GPUS
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.models import MODELS
from tf_gym.sim import power
from tf_gym.sim.power import curve_of


def throttle(curve, demand_w, limit_w):
    return power.throttle(SimpleNamespace(**curve), demand_w, limit_w)


CURVE = {"top_w": 300, "crest": 1.2, "give": 0.5, "slope": 0.2, "corner": 0.4, "steep": 1.5}
CURVE |= {"starved": 0.5}
curves = st.fixed_dictionaries(
    {
        "top_w": st.floats(100, 1000),
        "crest": st.floats(1, 2),
        "give": st.floats(0, 1),
        **dict.fromkeys(("slope", "corner", "steep", "starved"), st.floats(0, 10)),
    }
)
watts = st.floats(10, 1500)


@pytest.mark.parametrize(
    ("demand_w", "limit_w", "slowdown", "draw_w"),
    [
        (45, 150, 1, 45),
        # The knee is at 240 W.
        (200, 240, 1, 200),
        (200, 200, 1 + 0.2 * 0.2, 200 / 1.1),
        (200, 120, 1 + 0.2 + 1.5 * 0.6**2 / 0.8, 120),
        # The knee stops at the default limit, so that a measured draw is reproduced there.
        (290, 300, 1, 290),
        (290, 250, 1 + 0.2 * 0.2, 250),
    ],
)
def test_hand_calculations(demand_w, limit_w, slowdown, draw_w):
    assert throttle(CURVE, demand_w, limit_w) == pytest.approx((slowdown, draw_w))


@given(curves, watts, watts, watts)
def test_a_lower_limit_is_never_faster_or_hungrier(curve, demand_w, one_w, other_w):
    low_w, high_w = sorted((one_w, other_w))
    slow, less_w = throttle(curve, demand_w, low_w)
    fast, more_w = throttle(curve, demand_w, high_w)
    assert 1 <= fast <= slow + 1e-9
    assert less_w <= more_w + 1e-9
    assert min(demand_w, low_w) / 2 - 1e-9 <= less_w <= min(demand_w, low_w)


@pytest.mark.parametrize("name", GPUS)
def test_every_job_draws_between_waiting_and_the_limit(name):
    gpu = GPUS[name]
    assert gpu.idle_w < gpu.wait_w < gpu.min_w < gpu.default_w
    for model in MODELS:
        curve = curve_of(load_scenario(), MODELS[model].family, name).model_dump()
        demand_w = curve["demand_w"]
        assert throttle(curve, demand_w, gpu.default_w) == pytest.approx((1, demand_w))
        slowdown, draw_w = throttle(curve, demand_w, max(gpu.min_w, gpu.default_w / 2))
        assert slowdown > 1
        assert gpu.wait_w < draw_w < demand_w


def test_families_differ_in_how_a_limit_slows_them():
    curves = [GPUS["a100"].curves[family] for family in FAMILIES[:3]]
    vision, language, speech = (throttle(c.model_dump(), c.demand_w, 200)[0] for c in curves)
    assert speech + 0.1 < vision < language - 0.1


def test_a_sites_curves_replace_the_catalogues_most_specific_first():
    own = {"all": {**CURVE, "demand_w": 111}, "speech": {**CURVE, "demand_w": 99}}
    site = load_scenario({"power": {"curves": {"V100": own}}})
    assert curve_of(site, "vision", "v100").model_dump(exclude_defaults=True) == own["all"]
    assert curve_of(site, "speech", "v100").demand_w == 99
    assert curve_of(site, "vision", "a100") == GPUS["a100"].curves["vision"]
