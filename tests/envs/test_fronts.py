"""The single, vector and SB3 fronts are one environment."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from tf_gym import make_sb3_vec_env
from tf_gym.envs.simulation import episodes_of

ID = "tf_gym:Thunderfield-v0"
# Twenty steps of three environments, and so three ends of a six-step episode.
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (20, 3, 32)).astype(np.float32)


def singles(scenario):
    return [lambda: gym.make(ID, scenario=scenario)] * 3


def trajectory(envs, mode):
    """Everything that a vector environment returns. One environment is put out of step."""
    seen = [envs.reset(seed=7)]
    for step, actions in enumerate(ACTIONS):
        seen.append(envs.step(actions))
        truncated = seen[-1][3]
        if step == 2:
            seen.append(envs.reset(options={"reset_mask": np.array([False, True, False])}))
        elif mode is AutoresetMode.DISABLED and truncated.any():
            seen.append(envs.reset(options={"reset_mask": truncated}))
    return seen


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_batch_is_gymnasiums_batch_of_single_environments(brief, mode, threads):
    native = gym.make_vec(ID, 3, scenario=brief, autoreset_mode=mode, num_threads=threads)
    assert not isinstance(native, SyncVectorEnv)
    expected = trajectory(SyncVectorEnv(singles(brief), autoreset_mode=mode), mode)
    assert sum(step[3].sum() for step in expected if len(step) == 5) >= 6
    for ours, theirs in zip(trajectory(native, mode), expected, strict=True):
        assert data_equivalence(ours, theirs, exact=True)


def test_the_sb3_batch_is_sb3s_batch_of_single_environments(brief):
    native, reference = make_sb3_vec_env(3, seed=7, scenario=brief), DummyVecEnv(singles(brief))
    reference.seed(7)
    assert data_equivalence(native.reset(), reference.reset(), exact=True)
    lengths = []
    for actions in ACTIONS:
        ours, theirs = native.step(actions), reference.step(actions)
        lengths += [info.pop("episode")["l"] for info in ours[3] if "episode" in info]
        for info in ours[3]:
            info.setdefault("TimeLimit.truncated", False)
        assert data_equivalence(ours, theirs, exact=True)
    assert lengths == [6] * 9


def test_episodes_can_be_chosen_in_a_batch(env, brief):
    expected = [env.reset(options={"episode": episode})[0] for episode in (4, 5)]
    envs, venv = gym.make_vec(ID, 2, scenario=brief), make_sb3_vec_env(2, scenario=brief)
    venv.set_options([{"episode": 4}, {"episode": 5}])
    assert np.array_equal(venv.reset(), expected)
    assert np.array_equal(envs.reset(options={"episode": 4})[0], expected)
    assert envs.jobs(1) == venv.env_method("jobs")[1] == env.unwrapped.jobs()


def test_one_bad_action_stops_the_whole_batch_unchanged(brief):
    envs = gym.make_vec(ID, 3, scenario=brief)
    envs.reset(seed=0)
    untouched = copy.deepcopy(envs)
    for actions in ACTIONS[:8]:
        with pytest.raises(ValueError, match="NaN"):
            envs.step(actions * np.float32([[1], [1], [np.nan]]))
        assert data_equivalence(envs.step(actions), untouched.step(actions), exact=True)


def test_a_batch_without_autoreset_refuses_to_run_on(brief):
    envs = gym.make_vec(ID, 3, scenario=brief, autoreset_mode="Disabled", max_episode_steps=1)
    envs.reset()
    envs.step(ACTIONS[0])
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(ACTIONS[0])


@pytest.mark.parametrize("num_envs", [0, 10**9])
def test_an_impossible_batch_is_refused(num_envs):
    with pytest.raises(ValueError, match=r"at least 1|Use fewer"):
        gym.make_vec(ID, num_envs)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_taken_mid_episode_continues_identically(env, brief, duplicate):
    def rest(env):
        return [*map(env.step, ACTIONS[:4, 0]), env.reset(), env.step(ACTIONS[0, 0])]

    envs = gym.make_vec(ID, 3, scenario=brief, num_threads=2)
    env.reset(seed=0)
    envs.reset(seed=0)
    for actions in ACTIONS[-2:]:
        env.step(actions[0])
        envs.step(actions)
    copied, copied_batch = duplicate(env), duplicate(envs)
    assert data_equivalence(rest(env), rest(copied), exact=True)
    assert data_equivalence(
        [*map(envs.step, ACTIONS)], [*map(copied_batch.step, ACTIONS)], exact=True
    )
    assert len(episodes_of(gym.make(ID)).play.signatures) == 1


@pytest.mark.filterwarnings("error")
def test_sb3s_checker_has_no_complaint():
    check_env(gym.make(ID))


def assert_trains(model, steps):
    before = model.policy.parameters_to_vector()
    after = model.learn(steps).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()


def test_stock_ppo_trains():
    assert_trains(PPO("MlpPolicy", gym.make(ID), n_steps=320, n_epochs=1, seed=0), 320)


def test_stock_sac_trains_on_the_sb3_batch(brief):
    venv = make_sb3_vec_env(2, scenario=brief)
    assert_trains(
        SAC("MlpPolicy", venv, buffer_size=64, learning_starts=16, batch_size=8, seed=0), 24
    )


def test_ppo_trains_on_subprocesses(brief):
    venv = make_vec_env(ID, 2, env_kwargs={"scenario": brief}, vec_env_cls=SubprocVecEnv)
    try:
        assert_trains(PPO("MlpPolicy", venv, n_steps=32, n_epochs=1, seed=0), 64)
    finally:
        venv.close()
