import numpy as np
import pytest

from benchmarks.fit_philly import fit
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.models import MODELS
from tf_gym.workload.generators import make_generator
from tf_gym.workload.philly import LONGEST_S


def draw(count, cluster=None, warm=False, seed=0, **workload):
    scenario = load_scenario({"cluster": cluster or {}, "workload": workload})
    return make_generator(scenario).draw(np.random.default_rng(seed), count, warm=warm)


def time_share(jobs):
    gpu_s = np.bincount(jobs["gpus"], jobs["gpus"] * jobs["duration_s"])
    return {size: gpu_s[size] / gpu_s.sum() for size in np.flatnonzero(gpu_s)}


@pytest.mark.parametrize("pods", [1, 2, 16])
@pytest.mark.parametrize("sigma", [0, 2.21])
def test_the_offered_load_is_met_at_any_cluster_size(pods, sigma):
    jobs = draw(300_000, {"pods": pods}, max_duration_s=20_000, duration_sigma=sigma)
    load = jobs["gpus"] @ jobs["duration_s"] / (128 * pods * jobs["submit_s"][-1])
    assert load == pytest.approx(0.85, rel=0.03)


def test_sizes_hold_their_share_of_gpu_time():
    share = time_share(draw(300_000, duration_sigma=0))
    assert sum(share[size] for size in (1, 2, 4, 8)) == pytest.approx(0.2, abs=0.01)
    assert [share[size] for size in (16, 32, 64, 128)] == pytest.approx(
        [0.2, 0.25, 0.25, 0.1], abs=0.01
    )


def test_sizes_over_half_the_cluster_fold_into_the_largest_that_is_not():
    share = time_share(draw(100_000, {"pods": 1, "racks_per_pod": 3}, duration_sigma=0))
    assert max(share) == 32
    assert share[32] == pytest.approx(0.6, abs=0.01)
    one_gpu = {"pods": 1, "racks_per_pod": 1, "nodes_per_rack": 1, "gpus_per_node": 1}
    assert set(draw(50, one_gpu, gpu_time_by_size={8: 1})["gpus"]) == {1}


@pytest.mark.parametrize("longest_s", [None, 5000])
def test_a_warm_draw_starts_at_the_offered_load(longest_s):
    jobs = draw(1, {"pods": 512}, warm=True, max_duration_s=longest_s)
    earlier = jobs[jobs["submit_s"] < 0]
    assert (np.diff(jobs["submit_s"]) >= 0).all()
    assert (earlier["submit_s"] + earlier["duration_s"] > 0).all()
    assert earlier["gpus"].sum() / 65_536 == pytest.approx(0.85, abs=0.07)


def test_models_follow_size_and_power_follows_the_quantiles():
    mix = {4: {"vgg16": 1}, 32: {"gpt2": 3, "resnet50": 1, "vgg16": 0}}
    jobs = draw(50_000, models_by_size=mix, gpu_power_quantiles_w=[100, 120, 400])
    names = np.array(list(MODELS))[jobs["model"]]
    assert set(names[jobs["gpus"] < 32]) == {"vgg16"}
    assert (names[jobs["gpus"] >= 32] == "gpt2").mean() == pytest.approx(0.75, abs=0.02)
    assert np.quantile(jobs["demand_w"], [0.25, 0.75]) == pytest.approx([110, 260], rel=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload": {"models_by_size": {1: {"resnet5": 1}}}}, "Did you mean 'resnet50'"),
        ({"workload": {"gpu_time_by_size": {8: 0}}}, "no weight is above 0"),
        ({"workload": {"gpu_power_quantiles_w": [200, 100]}}, "lowest to highest"),
        ({"scheduling": {"queue_thresholds_gpu_s": [200, 100]}}, "Sort them"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        load_scenario(settings)


def test_the_shipped_settings_are_the_fit_to_philly(data_dir):
    fitted = fit(read_trace(data_dir / "traces" / "philly.csv"))
    assert fitted.pop("max_duration_s") == LONGEST_S
    assert fitted.pop("daily_swing") == load_scenario("queue").workload.daily_swing
    assert load_scenario("philly").workload.model_dump(include=set(fitted)) == fitted
