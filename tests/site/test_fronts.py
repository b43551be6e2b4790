"""Every front serves this id, and so do SB3's models."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import tf_gym
from tests.site.helpers import SITE, make
from tf_gym.sb3 import ClusterPolicy, EdpCallback, as_controller, save_run
from tf_gym.support.errors import InputError

ACTIONS = pytest.mark.parametrize("actions", ["nodes", "discrete"])


@pytest.fixture(scope="module")
def scenario(restless):
    return tf_gym.load_scenario(restless, {"power": {"site_cap": {"mean_s": 5, "notice_s": 2}}})


def model_for(scenario, actions, **options):
    keywords = {"observations": "rows", "actions": actions, "hold": 2}
    venv = tf_gym.make_sb3_vec_env(2, 0, env=SITE, scenario=scenario, **keywords)
    model = PPO(ClusterPolicy, venv, n_steps=8, batch_size=16, n_epochs=1, seed=0, **options)
    # Large weights, so that its choices depend on what it sees.
    with torch.no_grad():
        model.policy.actor[-1].weight *= 100
    return model


def score(env, controller):
    obs, state, truncated = env.reset(options={"episode": 0})[0], None, False
    while not truncated:
        action, state = controller.predict(obs, state, deterministic=True)
        obs, _, _, truncated, info = env.step(action)
    return info["episode_edp_ratio"]


@pytest.mark.filterwarnings("ignore:.*unconventional shape")
@pytest.mark.parametrize(
    "keywords", [{}, {"observations": "rows", "actions": "discrete", "hold": 3}]
)
def test_both_checkers_pass(scenario, keywords):
    env = make(scenario, **keywords)
    check_env(env, skip_render_check=True)
    check_sb3_env(env)


@ACTIONS
def test_no_control_scores_minus_one_a_step_in_either_form(scenario, actions):
    env = make(scenario, actions=actions, hold=16)
    env.reset(options={"episode": 0})
    assert [env.step(env.noop_action())[1] for _ in range(3)] == [-16, -16, -8]


def test_a_batch_of_different_schedules_is_its_single_environments(restless, scenario, tmp_path):
    (tmp_path / "caps.csv").write_text("time_s,cap_w\n2,25000\n5.5,28000\n")
    listed = tf_gym.load_scenario(restless, {"power": {"site_cap": tmp_path / "caps.csv"}})
    scenarios = [restless, listed, scenario]
    envs, singles = gym.make_vec(SITE, 3, scenario=scenarios), list(map(make, scenarios))
    envs.action_space.seed(0)
    for env in envs, *singles:
        env.reset(options={"episode": [0] * 3 if env is envs else 0})
    for _ in range(10):
        actions = envs.action_space.sample()
        obs, rewards, *_, infos = envs.step(actions)
        for i, env in enumerate(singles):
            own, reward, *_, info = env.step(actions[i])
            assert np.array_equal(own, obs[i])
            assert (reward, info["site_cap_w"]) == (rewards[i], infos["site_cap_w"][i])
    assert len(set(infos["site_cap_w"])) == 3


def test_each_rack_acts_with_five_values_a_node(scenario):
    env = tf_gym.parallel_env(env=SITE, scenario=scenario)
    assert env.action_space("rack_0").shape == (2 * 5,)
    parallel_api_test(env, 45)


@ACTIONS
def test_a_class_counts_in_the_log_probability_only_for_a_job_on_the_fabric(scenario, actions):
    model = model_for(scenario, actions)
    env = make(scenario, observations="rows", actions=actions)
    rows = env.reset(options={"episode": 0})[0]
    firsts = {job.nodes[0] for job in env.jobs() if len(job.nodes) > 1}
    assert 0 < len(firsts) < env.num_nodes
    with torch.no_grad():
        obs = torch.as_tensor(rows[None])
        logits = model.policy.actor(obs[0, :, :-3])[:, -4:]
        for node in range(env.num_nodes):
            classes = np.zeros((4, env.num_nodes))
            classes[:, node] = -1, -0.5, 0, 0.5
            tried = torch.as_tensor(env.build_action(traffic_class=classes))
            logs = model.policy.evaluate_actions(obs.repeat(4, 1, 1), tried)[1]
            expected = logits[rows[:, -1] == node].mean(0) if node in firsts else torch.zeros(4)
            assert (logs - logs[0]).numpy() == pytest.approx(expected - expected[0], abs=0.01)


@ACTIONS
def test_a_model_acts_alike_saved_converted_and_as_a_run_folder(scenario, actions, tmp_path):
    model = model_for(scenario, actions)
    expected = score(make(scenario, observations="rows", actions=actions, hold=2), model)
    assert expected != 1
    model.save(tmp_path / "model.zip")
    save_run(model, tmp_path / "run")
    for controller in as_controller(PPO.load(tmp_path / "model.zip")), tmp_path / "run":
        env = make(scenario)
        assert score(env, tf_gym.load_controller(controller, env)) == pytest.approx(expected, 1e-4)
        with pytest.raises(InputError, match=f"is for {SITE}"):
            tf_gym.load_controller(controller, gym.make("Thunderfield-v0", scenario="small"))


def test_the_callback_scores_on_this_id(scenario, tmp_path):
    model = model_for(scenario, "discrete", tensorboard_log=tmp_path)
    callback = EdpCallback(2, every=1000, baselines=["rule"])
    model.learn(16, callback=callback)
    best = {"best": PPO.load(callback.best_path)}
    with pytest.warns(UserWarning, match="histories"):
        table = tf_gym.compare(best, env=SITE, scenario=scenario, episodes=2, split="val")
    assert table.edp_ratio[0] == pytest.approx(callback.best_edp_ratio, 1e-4)


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_a_planner_saves_under_a_cap(scenario, name):
    env = make(scenario)
    assert score(env, tf_gym.load_controller(name, env)) < 1


def test_a_replay_runs_the_sites_controllers_with_estimated_lag_and_refuses_a_cap(cli):
    lags = []

    class Watched:
        def __init__(self, env):
            self.env, self.rule = env, tf_gym.load_controller("rule", env)

        def predict(self, obs, **options):
            lags.append(
                self.env.split_observation(obs)[1][..., self.env.node_features.index("lag")]
            )
            return self.rule.predict(obs, **options)

    short = {"scenario": {"workload": {"max_duration_s": 60}}, "jobs": 4, "guesses": False}
    controllers = {"watched": Watched, "learned": "dl-amcc", "tuned": "tuned"}
    table = tf_gym.replay("fifo", controllers, env="ThunderfieldSite-v0", **short)
    assert (table["saved_share"][1:] != 0).all()
    assert len(lags) > 10
    assert np.any(lags)
    refused = cli("replay", "--env", "ThunderfieldSite-v0", "--scenario", "capped")
    assert "cannot hold it" in refused.err
