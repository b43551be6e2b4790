import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tf_gym.envs.simulation import episodes_of

api = pytest.importorskip("pettingzoo.test")

SHORT = {"control": {"episode_steps": 12}}
UNEVEN = SHORT | {
    "cluster": {"racks": [{"pod": 0, "nodes": 3}, {"pod": 0, "nodes": 1}, {"pod": 1, "nodes": 4}]}
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scenario", [SHORT, UNEVEN])
def test_pettingzoos_own_checks(scenario):
    api.parallel_api_test(tf_gym.parallel_env(scenario=scenario), num_cycles=30)
    api.parallel_seed_test(lambda: tf_gym.parallel_env(scenario=scenario), num_cycles=12)


def test_the_racks_together_are_the_single_environment():
    racks, whole = (
        tf_gym.parallel_env(scenario=UNEVEN),
        gym.make("Thunderfield-v0", scenario=UNEVEN),
    )
    racks.reset(seed=3)
    whole.reset(seed=3)
    whole.action_space.seed(0)
    truncated = False
    while racks.agents:
        action = whole.action_space.sample()
        obs, reward, _, truncated, info = whole.step(action)
        # In another order than the agents', which must not matter.
        parts = {"rack_2": action[16:], "rack_0": action[:12], "rack_1": action[12:16]}
        seen, rewards, _, truncations, infos = racks.step(parts)
        cluster, nodes = whole.unwrapped.split_observation(obs)
        assert np.array_equal(seen["rack_1"], np.append(cluster, nodes[3]))
        assert np.array_equal(racks.state(), obs)
        assert all(seen[agent] in racks.observation_space(agent) for agent in seen)
        assert rewards == dict.fromkeys(parts, reward)
        assert truncations == dict.fromkeys(parts, truncated)
        assert infos["rack_2"] == info
    assert truncated
    with pytest.raises(gym.error.ResetNeeded):
        racks.step({})


def test_a_bad_action_names_its_agent_and_changes_nothing():
    env = tf_gym.parallel_env(scenario=UNEVEN)
    env.reset(seed=0)
    good = {agent: np.zeros(env.action_space(agent).shape) for agent in env.agents}
    before = episodes_of(env.env).rows.copy()
    for actions, message in (
        (good | {"rack_1": np.full(4, np.nan)}, "rack_1: .* NaN"),
        (good | {"rack_0": good["rack_2"], "rack_2": good["rack_0"]}, "rack_0: .* shape"),
        (good | {"rack_9": good["rack_1"]}, "unknown: rack_9"),
        ({"rack_0": good["rack_0"]}, "rack_1, rack_2"),
        (np.zeros(32), "dict"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(actions)
    assert np.array_equal(before, episodes_of(env.env).rows)
