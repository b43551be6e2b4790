"""Playing episodes with a controller, and keeping each one's sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_gym.controllers.base import Predictor, ask
from tf_gym.sim.state import TOTALS
from tf_gym.support.errors import InputError

_SUMMED = (*TOTALS.split(), "baseline_energy_j", "baseline_work_gpu_s")
# `baseline_*` and `worst_job_slowdown` are against the twin, which has no control.
SUMS = np.dtype(
    [("episode", "i8"), ("history", "i8")]
    + [(name, "f8") for name in (*_SUMMED, "worst_job_slowdown")]
)
MAX_EPISODES = 1_000_000
MAX_SEED = 2**31 - 1
# A prime above `MAX_EPISODES`: seeds share no episode, and start at other moments of a history.
_SEED_STRIDE = 1_000_003


def episode_numbers(count: int, seed: int = 0) -> range:
    """A seed's first episodes. They are consecutive, so they visit the histories in turn."""
    for name, value, low, high in ("episodes", count, 1, MAX_EPISODES), ("seed", seed, 0, MAX_SEED):
        if not isinstance(value, int | np.integer) or not low <= value <= high:
            raise InputError(
                f"{name} must be a whole number from {low} to {high:,}, not {value!r}."
            )
    first = int(seed) * _SEED_STRIDE
    return range(first, first + count)


def play_episodes(env: Any, controller: Predictor, episodes: Sequence[int]) -> np.ndarray:
    """Plays whole episodes, calling `predict` as SB3 does but with one observation at a time.

    Args:
        env: A single Thunderfield environment, wrapped or not.
        controller: Built for `env`.
        episodes: Their numbers in the pool, as from `episode_numbers`.

    Returns:
        A `SUMS` record for each episode.
    """
    table = np.zeros(len(episodes), SUMS)
    batch = env.unwrapped._batch
    for index, episode in enumerate(episodes):
        # So that even a controller that samples its actions repeats itself.
        env.action_space.seed(int(episode))
        obs, info = env.reset(options={"episode": episode})
        state, first, over = None, True, False
        while not over:
            action, state = ask(controller, obs, state, first)
            obs, _, terminated, truncated, info = env.step(action)
            first, over = False, terminated or truncated
        sums = [batch.sums(0)[name] for name in _SUMMED]
        table[index] = (episode, batch.history_of(episode), *sums, info["worst_job_slowdown"])
    return table
