"""The reward and the info, against their definitions and against a second environment."""

import gymnasium as gym
import numpy as np
import pytest

from tf_gym import load_scenario
from tf_gym.scenario.loading import preset_names

CHURN = {"workload": {"median_duration_s": 40, "duration_sigma": 1}}


def play(scenario, choose, seed=0, **options):
    """One episode. Returns its rewards, and each info key over its steps."""
    env = gym.make("Thunderfield-v0", scenario=scenario, **options)
    env.reset(seed=seed)
    env.action_space.seed(seed)
    steps = [
        env.step(choose(env.unwrapped)) for _ in range(env.unwrapped.scenario.control.episode_steps)
    ]
    infos = {key: np.array([step[4][key] for step in steps]) for key in steps[0][4]}
    return np.array([step[1] for step in steps]), infos


def no_control(env):
    return env.noop_action()


def at_random(env):
    return env.action_space.sample()


@pytest.mark.parametrize("placement", ["tiresias", "hived"])
@pytest.mark.parametrize(
    "scenario", [*sorted(set(preset_names()) - {"hyperscale", "capped", "queue-capped"}), CHURN]
)
def test_no_control_scores_exactly_minus_one(scenario, placement):
    rewards, infos = play(scenario, no_control, placement=placement)
    assert (rewards == -1.0).all()
    assert (infos["energy_j"] == infos["baseline_energy_j"]).all()
    assert (infos["work_gpu_s"] == infos["baseline_work_gpu_s"]).all()
    assert infos["work_gpu_s"].sum() > 0
    assert {*infos["episode_edp_ratio"], *infos["worst_job_slowdown"]} == {1.0}


def test_the_twin_is_the_same_episode_without_control():
    (_, controlled), (_, alone) = play(CHURN, at_random), play(CHURN, no_control)
    assert (controlled["baseline_energy_j"] == alone["energy_j"]).all()
    assert (controlled["baseline_work_gpu_s"] == alone["work_gpu_s"]).all()


def test_the_reward_is_energy_times_delay_for_equal_work():
    rewards, infos = play(CHURN, at_random)
    terms = [
        infos[key] for key in ("energy_j", "baseline_energy_j", "baseline_work_gpu_s", "work_gpu_s")
    ]

    def ratio(energy, baseline_energy, baseline_work, work):
        return energy / baseline_energy * (baseline_work / work) ** 2

    assert rewards.std() > 0.01
    assert rewards == pytest.approx(-ratio(*terms))
    assert (infos["edp_ratio"] == -rewards).all()
    assert infos["episode_edp_ratio"] == pytest.approx(ratio(*np.cumsum(terms, axis=1)))


def test_the_reward_is_floored():
    crawl = {
        "demand_w": 400,
        "top_w": 400,
        "crest": 1,
        "give": 1,
        "slope": 50,
        "corner": 0,
        "steep": 0,
    }
    scenario = {"power": {"curves": {"a100": {"all": crawl}}}}
    rewards, infos = play(scenario, lambda env: env.build_action(power=-1))
    assert rewards.min() == -10
    assert infos["episode_edp_ratio"][-1] > 10


def test_an_idle_cluster_scores_minus_one():
    workload = {"load": 0.01, "median_duration_s": 5, "duration_sigma": 0}
    rewards, infos = play(load_scenario("small", {"workload": workload}), at_random)
    idle = infos["baseline_work_gpu_s"] == 0
    assert idle.any()
    assert (rewards[idle] == -1).all()
    assert (infos["burst_share"][idle] == 0).all()


def test_the_worst_slowdown_is_among_jobs_that_have_run_thirty_seconds():
    scenario = {"control": {"max_slowdown": 1.1}}
    slowed, alone = (gym.make("Thunderfield-v0", scenario=scenario) for _ in range(2))
    for env in (slowed, alone):
        env.reset(seed=3)
    from_the_start = {job.job_id for job in alone.unwrapped.jobs()}
    for second in range(1, 31):
        info = slowed.step(slowed.unwrapped.build_action(power=-1))[4]
        alone.step(alone.unwrapped.noop_action())
        assert (info["worst_job_slowdown"] == 1) == (second < 30)
    pairs = zip(alone.unwrapped.jobs(), slowed.unwrapped.jobs(), strict=True)
    worst = max(a.work_gpu_s / b.work_gpu_s for a, b in pairs if a.job_id in from_the_start)
    assert (info["worst_job_slowdown"], info["cost"]) == pytest.approx((worst, worst - 1.1))


def test_a_job_that_has_left_still_counts_as_the_worst():
    env = gym.make("Thunderfield-v0", scenario=CHURN)
    env.reset(seed=0)
    for step in range(256):
        info = env.step(env.unwrapped.build_action(power=-1 if step < 60 else 1))[4]
    assert info["worst_job_slowdown"] > 1.5


def test_info_is_the_same_floats_at_reset_and_every_step(env):
    _, at_reset = env.reset(seed=0)
    info = env.step(env.action_space.sample())[4]
    assert list(info) == list(at_reset)
    assert all(isinstance(value, float) for value in [*info.values(), *at_reset.values()])
    ratios = {"edp_ratio", "episode_edp_ratio", "worst_job_slowdown"}
    assert at_reset == {key: float(key in ratios) for key in info}
