"""The Gymnasium environment."""

import copy
import math
import os
from typing import Any, Self

import gymnasium as gym
import numpy as np

from tf_gym.envs import arguments
from tf_gym.envs.compiled_front import CompiledFront
from tf_gym.envs.forking import redraw, sampling_apart
from tf_gym.envs.spaces import checked_action, is_ready, not_finite
from tf_gym.envs.view import pick
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.scheduling.past import Past

_FLOAT32 = np.dtype(np.float32)
# A lone row is not shared between threads, so the kernel never writes to this.
_TAKEN = np.zeros(1, np.uint8)


class ThunderfieldEnv(CompiledFront, gym.Env[np.ndarray, np.ndarray]):
    """Energy-aware control of a GPU cluster: `Thunderfield-v0`.

    Each step the agent reads stacked telemetry and gives, for every node, three logits (the launch
    ring, the rack's micro-cluster, the pod's) and a power target. The reward is minus the
    energy-delay product over that of a twin left alone, so no control scores −1. An episode starts
    at a moment of a long history and is truncated after `control.episode_steps`.
    docs/environment.md is the reference. None stands for the id's default.

    Args:
        scenario: A preset's name, a TOML path, a nested dict of overrides on `default`, or a
            `Scenario`.
        placement: `tiresias`; `hived`; `whole-nodes`; `compacting`; for a trace that has it,
            `recorded`; or a function of the job and the free GPUs, itself or as "module:name".
        trace: A job trace to use instead of generated jobs.
        split: The pool of histories: `train`, `val` or `test`.
        render_mode: `rgb_array`, `ansi` or None.
        observations: `flat`; `rows`, one scaled row a node, with its context; or `graph`.
        actions: `nodes`, or `discrete`: a grouping and a power level for each lead job.
        reward: `ratio`, or `additive`, which sums to minus the steps times the episode's ratio.
        hold: How many steps each action lasts.
        engine: `exact`, or `averaged`, which is faster. It overrides `control.engine`.
    """

    env_id = "Thunderfield-v0"
    metadata = {"render_modes": arguments.RENDER_MODES, "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        scenario: ScenarioLike | None = None,
        placement: Any = None,
        trace: str | os.PathLike[str] | None = None,
        split: str = "train",
        render_mode: str | None = None,
        *,
        observations: str = "flat",
        actions: str = "nodes",
        reward: str | None = None,
        hold: int = 1,
        engine: str | None = None,
    ) -> None:
        settings = entry_of(self.env_id).load_scenario(scenario, trace, engine)
        keywords = {"observations": observations, "actions": actions, "reward": reward}
        super().__init__(1, [settings], [placement], split, render_mode, keywords | {"hold": hold})
        self.observation_space = self.description.observation_space
        self.action_space = self.description.action_space
        # Kept ready, because a step is short enough for each look-up to show.
        self._obs_size = self._layout.size
        self._box_shape = self.action_space.shape if actions == "nodes" else None
        self._is_flat, self._keys = observations == "flat", self.description.task.INFO_KEYS
        self._info = np.zeros(len(self._keys) + 1)
        self._actions_left = 0
        # In a fork, the history that replaced the pool's.
        self._past: Past | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Starts an episode. `options={"episode": n}` picks the pool's nth, whatever the seed."""
        chosen = arguments.checked_options(options, "episode").get("episode")
        chosen = arguments.checked_number(chosen, "episode option")
        batch = self._simulation
        with self._alone():
            super().reset(seed=seed)
            episode = arguments.pick_episode(self.np_random, chosen)
            self._actions_left = batch.load(0, episode)
            self.resets, self._past = self.resets + 1, None
            obs = np.empty(self._obs_size, _FLOAT32)
            batch.play(batch.rows, np.zeros(0, _FLOAT32), obs, self._info, _TAKEN, 0, 1)
            info: dict[str, float] = dict(zip(self._keys, self._info, strict=False))
            return pick(batch.present(obs[None]), 0), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        """Takes one action. One that is misshapen or not finite raises and changes nothing."""
        batch, info = self._simulation, self._info
        if not batch.lock.acquire(False):
            raise arguments.in_use()
        try:
            if not self._actions_left:
                raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
            if not is_ready(action, self._box_shape):
                action = checked_action(action, self.description.action_space)
            obs = np.empty(self._obs_size, _FLOAT32)
            if not batch.play(batch.rows, action, obs, info, _TAKEN, 0, 1):
                raise not_finite()
            self._actions_left = left = self._actions_left - 1
            shown = obs if self._is_flat else pick(batch.present(obs[None]), 0)
            # NumPy's floats are Python's too, and have the dtype that TorchRL asks them for.
            return shown, info.item(-1), False, not left, dict(zip(self._keys, info))  # noqa: B905
        finally:
            batch.lock.release()

    def fork(self, seed: int | None = None) -> Self:
        """A copy with the same present and another future, of disturbances and of jobs.

        Forks of one moment agree if their seeds do. A `deepcopy` would know the real future.
        """
        seed = arguments.checked_number(seed, "seed", math.inf)
        if not self._simulation.is_started(0):
            raise gym.error.ResetNeeded("There is no episode to fork. Call reset() first.")
        fork = copy.copy(self)
        fork._simulation, fork._info = copy.deepcopy(self._simulation), self._info.copy()
        fork.action_space = sampling_apart(self.action_space)
        fork.observation_space = sampling_apart(self.observation_space)
        batch = fork._simulation
        pool, episode = batch.pool(0), int(batch.episodes[0])
        origin_s = pool.window(episode).origin_s
        past = self._past or pool.past(pool.history_of(episode))
        fork._past, fork.np_random = redraw(batch, past, origin_s, seed)
        return fork

    def action_masks(self) -> np.ndarray:
        """Which discrete choices count, (choices,). An ignored entry has only its first."""
        return self._simulation.action_masks()[0]

    def render(self) -> Any:
        """Draws the cluster as `render_mode` says."""
        return self._draw(0)
