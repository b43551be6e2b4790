"""The environment for PettingZoo: one agent a rack, all with the same reward."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from tf_gym.envs.rack_parts import parts_by_rack, space_by_rack
from tf_gym.envs.spaces import checked_action
from tf_gym.ids.description import task_of
from tf_gym.ids.registry import make_env
from tf_gym.support.errors import InputError

try:
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise ImportError(
        'parallel_env needs PettingZoo. In the checkout, run: pip install ".[pettingzoo]"'
    ) from error

Infos = dict[str, dict[str, float]]


class RackParallelEnv(ParallelEnv):
    """An environment cut by rack. An agent sees the cluster's features and its own nodes'.

    Observations and actions are laid out as the whole environment's would be for a cluster of
    that rack alone.

    Attributes:
        env: The whole environment, for its graph, jobs and helpers.
    """

    def __init__(self, env: str | None = None, **env_kwargs: Any) -> None:
        if env_kwargs.get("actions") == "discrete":
            raise InputError(
                "parallel_env takes no discrete actions, because one of their entries speaks for "
                "a job's nodes in every rack. Use actions='nodes'."
            )
        width = task_of(env).NODE_ACTIONS
        self.env = view = make_env(env, **env_kwargs)
        self.metadata = {**view.metadata, "name": view.env_id.lower().replace("-", "_")}
        self.render_mode = view.render_mode
        self.state_space = view.observation_space
        self._seen = parts_by_rack(view.description)
        self.observation_spaces = space_by_rack(view.description)
        for space in self.observation_spaces.values():
            view.description.mark(space)
        self.action_spaces = {
            agent: spaces.Box(-1, 1, (int(nodes) * width,))
            for agent, nodes in zip(self._seen, np.bincount(view.node_rack), strict=True)
        }
        self.possible_agents = list(self._seen)
        self.agents: list[str] = []
        self._obs: np.ndarray | None = None

    def observation_space(self, agent: str) -> spaces.Space:
        """The cluster's stacked features, then those of the rack's nodes."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Box:
        """The values for each of the rack's nodes."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], Infos]:
        """Starts the episode that the whole environment would for this seed and these options."""
        obs, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._hand_out(obs, info)

    def step(
        self, actions: Mapping[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Acts for one step. A missing or bad action raises and changes nothing."""
        if not self.agents:
            raise ResetNeeded("No episode is running. Call reset() first.")
        if not isinstance(actions, Mapping):
            raise InputError("The actions must be a dict with one array for each agent.")
        if odd := sorted(map(str, set(actions) ^ set(self.agents))):
            raise InputError(
                f"Give one action for each agent, rack_0 to {self.agents[-1]}. "
                f"Missing or unknown: {', '.join(odd[:8])}."
            )
        action = np.concatenate([self._checked(agent, actions[agent]) for agent in self.agents])
        obs, reward, terminated, truncated, info = self.env.step(action)
        observations, infos = self._hand_out(obs, info)
        agents, self.agents = self.agents, [] if truncated else self.agents
        ends = (dict.fromkeys(agents, terminated), dict.fromkeys(agents, truncated))
        return observations, dict.fromkeys(agents, reward), *ends, infos

    def state(self) -> np.ndarray:
        """The whole cluster's observation, for a centralised critic."""
        if self._obs is None:
            raise ResetNeeded("There is no state yet. Call reset() first.")
        return copy.deepcopy(self._obs)

    def render(self) -> Any:
        """Draws the cluster as `render_mode` says."""
        return self.env.render()

    def _checked(self, agent: str, action: np.ndarray) -> np.ndarray:
        try:
            return checked_action(action, self.action_spaces[agent])
        except InputError as error:
            raise InputError(f"{agent}: {error}") from None

    def _hand_out(
        self, obs: np.ndarray, info: dict[str, float]
    ) -> tuple[dict[str, np.ndarray], Infos]:
        self._obs = obs
        observations = {agent: seen(obs) for agent, seen in self._seen.items()}
        return observations, {agent: dict(info) for agent in self._seen}
