"""Whoever trains a stock policy on a whole cluster is told what to use, once."""

import warnings

import gymnasium as gym
import pytest
from stable_baselines3 import PPO, SAC, TD3

import tf_gym
from tf_gym.evaluation import advice
from tf_gym.sb3 import ClusterPolicy, EdpCallback, save_run

SHORT = tf_gym.load_scenario("small", {"control": {"episode_steps": 4}})
QUICK = {"scenario": SHORT, "episodes": 1, "placements": ["hived"]}
OFF_POLICY = {"buffer_size": 8}


@pytest.fixture
def told(recwarn):
    """Counts the advice since it was last asked, as if each time in a new process."""

    def count():
        advice._warn_once.cache_clear()
        said = [one for one in recwarn if "ClusterPolicy" in str(one.message)]
        recwarn.clear()
        return len(said)

    warnings.simplefilter("always")
    count()
    return count


def make(**keywords):
    return gym.make("Thunderfield-v0", scenario=SHORT, **keywords)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {"n_steps": 2, "batch_size": 2}), (SAC, OFF_POLICY), (TD3, OFF_POLICY)],
)
def test_the_callback_tells_before_the_first_step(algorithm, options, told):
    model, callback = (
        algorithm("MlpPolicy", make(), policy_kwargs={"net_arch": [4]}, **options),
        EdpCallback(1, baselines=[]),
    )
    counts = []
    callback._on_step = lambda: counts.append(told())
    model.learn(2, callback)
    assert counts == [1]
    tf_gym.compare({"mine": model}, **QUICK)
    assert told() == 1


def test_compare_tells_once_however_the_model_comes(told, tmp_path):
    model = PPO("MlpPolicy", make())
    save_run(model, tmp_path)
    rows = {"folder": tmp_path, "factory": lambda env: model}
    for label, row in rows.items():
        tf_gym.compare({label: row}, **QUICK)
        assert told() == 1
    for _ in range(2):
        tf_gym.compare(rows, **QUICK)
    assert told() == 1


def test_nobody_else_is_told(told):
    shared = PPO(ClusterPolicy, make(observations="rows"), n_steps=2, batch_size=2)
    shared.learn(2, EdpCallback(1, baselines=[]))
    tf_gym.compare({"mine": shared, "ppo": "ppo"}, **QUICK)

    def one_action(env):
        space = gym.spaces.Box(-1, 1, (1,))
        return gym.wrappers.TransformAction(env, lambda a: env.unwrapped.build_action(0, a), space)

    small = PPO("MlpPolicy", one_action(make()))
    tf_gym.compare({"mine": small}, wrappers={"mine": one_action}, **QUICK)
    scheduler = gym.make("ThunderfieldScheduler-v0")
    advice.advise_on_policy(PPO("MlpPolicy", scheduler).policy, scheduler.unwrapped.description)
    assert told() == 0
