"""A short run of benchmarks/soak.py."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.soak import episode_faults, scenarios, soak


@pytest.mark.parametrize("name", scenarios())
def test_extreme_actions_break_nothing(name):
    steps = 4 if name == "hyperscale" else 2048
    assert soak(scenarios()[name], "tiresias", steps).faults == set()


def test_the_soak_notices_a_single_nan(brief, monkeypatch):
    env = gym.make("Thunderfield-v0", scenario=brief).unwrapped
    step, spoilt = env.step, iter([0, 0, np.nan, 0, 0, 0])

    def spoil(action):
        obs, *rest = step(action)
        obs[-1] += next(spoilt)
        return obs, *rest

    monkeypatch.setattr(env, "step", spoil)
    faults = episode_faults(env, 3, np.random.default_rng(0))
    assert faults == {"observation out of bounds in episode 3"}
