import gymnasium as gym
import pytest

from tf_gym import load_scenario


@pytest.fixture(scope="session")
def brief():
    """`small` with six-step episodes, in which jobs often start and stop."""
    workload = {"median_duration_s": 20, "duration_sigma": 1}
    return load_scenario("small", {"control": {"episode_steps": 6}, "workload": workload})


@pytest.fixture
def env(brief):
    return gym.make("Thunderfield-v0", scenario=brief)
