"""Playing episodes with a controller, and keeping each one's sums."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_gym.controllers.base import Predictor, ask
from tf_gym.envs.batch import Batch
from tf_gym.envs.simulation import episodes_of
from tf_gym.support.errors import InputError
from tf_gym.support.records import with_attributes
from tf_gym.tasks.scoreboard import SUMMED, worst_slowdown

# `baseline_*` and `worst_job_slowdown` are against the twin, which has no control.
SUMS = np.dtype(
    [("episode", "i8"), ("history", "i8")]
    + [(name, "f8") for name in (*SUMMED, "worst_job_slowdown")]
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
    batch, records = episodes_of(env), []
    for episode in episodes:
        # So that even a controller that samples its actions repeats itself.
        env.action_space.seed(int(episode))
        obs, _ = env.reset(options={"episode": episode})
        state, first, over, loads = None, True, False, batch.loads
        while not over:
            action, state = ask(controller, obs, state, first)
            obs, _, terminated, truncated, _ = env.step(action)
            first, over = False, terminated or truncated
            if batch.loads != loads:
                break
        if batch.loads != loads or not batch.has_played(0, episode):
            raise InputError(
                f"Episode {episode} was not played once from start to end, so it cannot be paired "
                "with the others. A controller must not reset its environment: let it plan on "
                "env.unwrapped.fork(seed). A wrapper must pass on reset's options, and not end "
                "early."
            )
        records.append(_record(batch, 0, episode))
    return np.array(records, SUMS)


def play_together(envs: Any, predict: Callable[..., Any], episodes: Sequence[int]) -> np.ndarray:
    """As `play_episodes`, with one episode in each of a native batch's environments."""
    obs, _ = envs.reset(options={"episode": list(episodes)})
    state, starts, over = None, np.ones(len(obs), bool), False
    while not over:
        actions, state = predict(obs, state=state, episode_start=starts, deterministic=True)
        obs, _, _, truncated, _ = envs.step(actions)
        starts, over = truncated, truncated.all()
    return np.array([_record(episodes_of(envs), *pair) for pair in enumerate(episodes)], SUMS)


def _record(batch: Batch, index: int, episode: int) -> tuple[float, ...]:
    """An episode's sums, from the simulator and not from `info`, which a wrapper could change."""
    board = batch.board(index)
    worst = worst_slowdown(with_attributes(board))
    return episode, batch.history_of(episode), *board["episode"].item(), worst
