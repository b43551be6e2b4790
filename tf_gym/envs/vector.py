"""The native Gymnasium vector environment."""

import math
import os
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tf_gym.envs import arguments
from tf_gym.envs.compiled_front import CompiledFront
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.envs.spaces import checked_action, is_ready, layout_of, not_finite
from tf_gym.envs.threads import play_in_threads, usable_threads
from tf_gym.envs.view import pick
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.loading import ScenarioLike, load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError, unknown
from tf_gym.tasks.keywords import Keywords


class ThunderfieldVectorEnv(CompiledFront, VectorEnv):
    """A batch of `Thunderfield-v0`. Reset with seed s, environment i is the single one with s + i.

    Args:
        num_envs: How many environments.
        scenario, placement: As for the single environment, or lists, each dealt out in turn. The
            batch's `scenario` and fabric are those of the first.
        trace, split, render_mode, observations, actions, reward, hold, engine: As for one.
        autoreset_mode: Any of Gymnasium's modes.
        num_threads: Threads to step with; by default up to one a core. Results do not depend on it.
        max_episode_steps: Truncates an episode after this many actions, if it lasts so long.
    """

    env_id = ThunderfieldEnv.env_id

    def __init__(
        self,
        num_envs: int = 1,
        scenario: ScenarioLike | Sequence[ScenarioLike] | None = None,
        placement: Any = None,
        trace: str | os.PathLike[str] | None = None,
        split: str = "train",
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        num_threads: int | None = None,
        max_episode_steps: int | None = None,
        *,
        observations: str = "flat",
        actions: str = "nodes",
        reward: str | None = None,
        hold: int = 1,
        engine: str | None = None,
    ) -> None:
        if num_envs < 1 or (num_threads is not None and num_threads < 1):
            raise InputError("num_envs and num_threads must be at least 1.")
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            modes = [mode.value for mode in AutoresetMode]
            raise unknown("autoreset mode", autoreset_mode, modes) from None
        self.metadata = {**ThunderfieldEnv.metadata, "autoreset_mode": self.autoreset_mode}
        self.num_envs, given = num_envs, listed(scenario, "scenario")
        scenarios = [entry_of(self.env_id).load_scenario(one, trace, engine) for one in given]
        if max_episode_steps:
            steps = max_episode_steps * Keywords(hold=hold).checked().hold
            scenarios = [_cut_to(one, steps) for one in scenarios]
        self._check_agreement(scenarios, given)
        keywords = {"observations": observations, "actions": actions, "reward": reward}
        places = listed(placement, "placement")
        super().__init__(num_envs, scenarios, places, split, render_mode, keywords | {"hold": hold})
        spaces = self.description.observation_space, self.description.action_space
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(one, num_envs) for one in spaces)
        self._threads = usable_threads(num_threads, num_envs, self.num_nodes * hold)
        self._stride = 1
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        # The steps so far, and the one at which each environment's episode ends.
        self._steps, self._last_steps = 0, [0] * num_envs
        self._box_shape = self.action_space.shape if actions == "nodes" else None
        self._keys = self.description.task.INFO_KEYS
        self._info_keys = (*self._keys, *(f"_{key}" for key in self._keys))

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Starts episodes. Options: `reset_mask`, and `episode`, one number or one each."""
        given = arguments.checked_options(options, "episode", "reset_mask")
        seeds = self._one_each(seed, "seed", math.inf)
        episodes = self._one_each(given.get("episode"), "episode option", arguments.EPISODES)
        mask = np.asarray(given.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be a boolean array of shape ({self.num_envs},).")
        if not (self.resets or mask.all()):
            raise gym.error.ResetNeeded("Reset every environment once before using reset_mask.")
        with self._alone():
            indices = np.flatnonzero(mask).tolist()
            randoms = {i: seeding.np_random(seeds[i])[0] for i in indices if seeds[i] is not None}
            self._load(indices, self._steps, episodes, randoms)
            super().reset(seed=seeds[0])
            flat, infos = self._play(None)
            self.resets += 1
            return self._simulation.present(flat), self._as_dict(infos, mask)

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Steps every environment. A bad action raises and changes none of them."""
        # The kernel leaves no NumPy code in the cache, so most steps call as little as they can.
        with self._alone():
            has_ended = self._steps in self._last_steps
            if has_ended and (not self.resets or self.autoreset_mode is AutoresetMode.DISABLED):
                raise gym.error.ResetNeeded("An environment has no episode running. Call reset().")
            if has_ended or not is_ready(actions, self._box_shape):
                actions = checked_action(actions, self.description.action_space, self.num_envs)
                self._load(np.flatnonzero(self._ended()).tolist(), self._steps + 1)
            flat, infos = self._play(actions)
            rewards, truncated = infos[:, -1].copy(), self._ended()
            final: dict[str, Any] = {}
            if self.autoreset_mode is AutoresetMode.SAME_STEP and self._steps in self._last_steps:
                final = self._last_words(flat, infos, truncated)
                self._load(np.flatnonzero(truncated).tolist(), self._steps)
                flat, infos = self._play(None)
            obs, info = self._simulation.present(flat), self._as_dict(infos) | final
            return obs, rewards, np.zeros(self.num_envs, bool), truncated, info

    def action_masks(self) -> np.ndarray:
        """Each environment's, as the single one gives them, (envs, choices)."""
        return self._simulation.action_masks()

    def render(self) -> Any:
        """Draws every environment."""
        if self.render_mode is None:
            return None
        return tuple(self._draw(i) for i in range(self.num_envs))

    def _load(
        self,
        indices: list[int],
        first_step: int,
        chosen: Sequence[int | None] | None = None,
        randoms: dict[int, np.random.Generator] | None = None,
    ) -> None:
        """Loads new episodes, and takes any new generators. If one cannot be built, none is."""
        if not indices:
            return
        generators = dict(enumerate(self._randoms)) | (randoms or {})
        episodes = [
            arguments.pick_episode(generators[i], chosen[i] if chosen else None) for i in indices
        ]
        for i, episode in zip(indices, episodes, strict=True):
            self._simulation.pool(i).window(episode)
        self._randoms = list(generators.values())
        for i, episode in zip(indices, episodes, strict=True):
            self._last_steps[i] = first_step + self._simulation.load(i, episode)

    def _ended(self) -> np.ndarray:
        if self._steps in self._last_steps:
            return np.equal(self._last_steps, self._steps)
        return np.zeros(self.num_envs, bool)

    def _play(self, actions: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Begins the episodes just loaded. The others act, or with no actions stay as they are."""
        if actions is None:
            self._simulation.pause()
            actions = np.zeros(0, np.float32)
        flat = np.empty((self.num_envs, self._layout.size), np.float32)
        infos = np.empty((self.num_envs, len(self._keys) + 1))
        # Counted first, because Ctrl-C arrives as the kernel returns.
        self._stride, self._steps = -self._stride, self._steps + bool(actions.size)
        if not play_in_threads(self._threads, self._stride, self._simulation, actions, flat, infos):
            self._steps -= 1
            raise not_finite()
        return flat, infos

    def _last_words(self, flat: np.ndarray, infos: np.ndarray, ended: np.ndarray) -> dict[str, Any]:
        """The entries of `info` that keep the ends of episodes which are reset in the same step."""
        indices, last = np.flatnonzero(ended), np.full(self.num_envs, None)
        shown = self._simulation.present(flat[indices], indices)
        for at, i in enumerate(indices):
            last[i] = pick(shown, at)
        return {
            "final_obs": last,
            "_final_obs": ended.copy(),
            "final_info": self._as_dict(infos, ended),
            "_final_info": ended.copy(),
        }

    def _as_dict(self, infos: np.ndarray, mask: np.ndarray | None = None) -> dict[str, Any]:
        """Gymnasium's batched info: an array for each key, and under `_key` whom it is about."""
        columns = infos.T[:-1].copy()
        masks = np.ones(columns.shape, bool)
        if mask is not None:
            masks &= mask
            columns *= mask
        return dict(zip(self._info_keys, (*columns, *masks), strict=True))

    def _one_each(self, value: Any, name: str, end: float) -> list[int | None]:
        if not np.iterable(value):
            first = arguments.checked_number(value, name, end)
            value = [None if first is None else first + i for i in range(self.num_envs)]
        if len(value) != self.num_envs:
            raise InputError(f"The {name} has {len(value)} entries. Give one, or {self.num_envs}.")
        return [arguments.checked_number(item, name, end) for item in value]

    def _check_agreement(self, scenarios: list[Scenario], given: list[Any]) -> None:
        if len({scenario.control.engine for scenario in scenarios}) > 1:
            raise InputError("A batch's scenarios name both engines. Choose one with engine=.")
        layouts = [layout_of(entry_of(self.env_id).task, scenario) for scenario in scenarios]
        for other in (i for i, layout in enumerate(layouts) if layout != layouts[0]):
            first, second = (
                f"{'' if isinstance(given[i], Scenario) else f'{given[i]!r:.80} '}at position {i} "
                f"has {layouts[i].nodes} nodes and a stack of {layouts[i].stack}"
                for i in (0, other)
            )
            raise InputError(
                f"A batch's scenarios must have the same spaces, but {first}, and {second}. "
                "Give each size a batch of its own."
            )


def listed(value: Any, name: str) -> list[Any]:
    """An argument that is one value, or a list to deal out."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise InputError(f"The list for {name} is empty. Give at least one.")
    return values


def _cut_to(scenario: Scenario, steps: int) -> Scenario:
    steps = min(steps, scenario.control.episode_steps)
    return load_scenario(scenario, {"control": {"episode_steps": steps}})
