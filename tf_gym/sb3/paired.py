"""A baseline for policy gradients: what other environments earned in the very same episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from tf_gym.envs.sb3 import Sb3Adapter
from tf_gym.support.errors import InputError

# An episode's spread of rewards is averaged over about this many steps.
_MEMORY_STEPS = 8
# A share of the median episode's variance that is added, so that a quiet one is not blown up.
_LEAST_VARIANCE = 0.3


class PairedEpisodes(VecEnvWrapper):
    """Plays each episode in several environments, and rewards each for how it beats the others.

    Most of a reward comes from the episode's jobs and disturbances, which the copies share. What is
    left after taking away their mean is divided by its recent spread. Only seeds and the
    environment's own rewards are used, and observations, `info` and episode statistics are
    unchanged.

    Args:
        venv: From `tf_gym.make_sb3_vec_env`, wrapped or not.
        copies: How many environments play each episode.
    """

    def __init__(self, venv: VecEnv, copies: int = 4) -> None:
        super().__init__(venv)
        if not isinstance(venv.unwrapped, Sb3Adapter):
            raise InputError("PairedEpisodes needs a batch from tf_gym.make_sb3_vec_env.")
        if not isinstance(copies, int) or copies < 2 or venv.num_envs % copies:
            raise InputError(
                f"copies must be at least 2 and divide the {venv.num_envs} environments, which "
                f"{copies!r} does not."
            )
        self._copies, self._groups = copies, venv.num_envs // copies
        sources = list(zip(venv.get_attr("scenario"), venv.get_attr("placement"), strict=True))
        if sources != sources[: self._groups] * copies:
            raise InputError(
                f"Copies of an episode are {self._groups} environments apart, and would get "
                "different scenarios or placements. Give lists whose lengths divide that."
            )
        self._variances, self._steps = np.zeros(self._groups), np.zeros(self._groups)
        self.seed(venv.unwrapped._seeds[0])

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Gives copies one seed. Batches with different seeds share no episode."""
        seeds: Any = (
            np.random.SeedSequence(seed).generate_state(self._groups).tolist() * self._copies
        )
        return self.venv.seed(seeds)

    def reset(self) -> Any:
        self._variances[:] = self._steps[:] = 0
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        gains = rewards.reshape(self._copies, -1) - rewards.reshape(self._copies, -1).mean(0)
        self._steps += 1
        self._variances += ((gains**2).mean(0) - self._variances) / self._steps.clip(
            max=_MEMORY_STEPS
        )
        self._steps[dones[: self._groups]] = 0
        spreads = np.sqrt(self._variances + _LEAST_VARIANCE * np.median(self._variances) + 1e-12)
        return obs, (gains / spreads).ravel().astype(np.float32), dones, infos
