"""An id that is plain Python: its episodes end, differ in length, and have no nodes or placement.

Each step serves one job, slowly and cheaply or fast and dearly.
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tf_gym.controllers.base import Controller
from tf_gym.envs.front import Front
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.ids.description import Description
from tf_gym.ids.entry import Entry, Leaderboard

ID = "Coins-v0"
# A job's joules and seconds, by action.
COSTS = np.array([(1.0, 3.0), (2.0, 1.0)])


class Keywords(NamedTuple):
    reward: str = "energy"


class CoinsEnv(Front, gym.Env):
    def __init__(self, scenario=None, trace=None, split="train", reward=None):
        spaces = gym.spaces.Box(0, 1, (1,)), gym.spaces.MultiDiscrete([2])
        self.observation_space, self.action_space = spaces
        keywords, settings = ENTRY.keywords_with({"reward": reward}), ENTRY.load_scenario(scenario)
        self.description = Description(ID, keywords, (settings,), None, split, *spaces)
        self._left = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode = (options or {}).get("episode", int(self.np_random.integers(100)))
        self.resets, self._left, self._spent = self.resets + 1, 2 + self._episode % 3, np.zeros(2)
        return np.float32([1]), {}

    def step(self, action):
        self._left, self._spent = self._left - 1, self._spent + COSTS[action[0]]
        return np.float32([self._left / 4]), -COSTS[action[0], 0], not self._left, False, {}

    def outcome(self):
        return None if self._left else outcome_of(self._episode, *self._spent)


def outcome_of(episode, energy_j, jct_s):
    return {"episode": episode, "history": episode, "energy_j": energy_j, "jct_s": jct_s}


class Fast(Controller):
    def _decide(self, obs, state, episode_start):
        return np.ones((len(obs), 1), int), state


class Slow:
    """A row that plays by itself, as a scheduler does."""

    def __init__(self, env):
        pass

    def play(self, episode):
        return outcome_of(episode, *COSTS[0] * (2 + episode % 3))


def plot(env, controller, episode, title, on_progress):
    (ours,) = play_episodes(env, controller, [episode])
    slow = Slow(env).play(episode)
    return Figure(), {
        "edp_ratio": ours["energy_j"] * ours["jct_s"] / slow["energy_j"] / slow["jct_s"]
    }


ENTRY = Entry(
    id=ID,
    scenario="small",
    keywords=Keywords(),
    levers=("speed",),
    controllers={"fast": f"{__name__}:Fast"},
    adapt=lambda given: Slow if given == "slow" else None,
    baseline="slow",
    compared=("slow", "fast"),
    charted=("slow", "fast"),
    featured="fast",
    edp={"energy_j": 1, "jct_s": 1},
    pool=lambda ours, base: {"energy_ratio": ours["energy_j"].mean() / base["energy_j"].mean()},
    columns={"energy_ratio": "energy"},
    leaderboard=Leaderboard(
        presets=("small", "default"),
        controllers=("slow", "fast"),
        is_valid=lambda row: row["energy_ratio"] < 1.9,
        rule="it uses under 1.9 times the energy",
    ),
    plot=f"{__name__}:plot",
)
