"""Playing episodes with a controller, and keeping each one's sums."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_gym.controllers.base import ask
from tf_gym.support.errors import InputError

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


def play_episodes(env: Any, controller: Any, episodes: Sequence[int]) -> np.ndarray:
    """Plays whole episodes, calling `predict` as SB3 does but with one observation at a time.

    Args:
        env: A single Thunderfield environment, wrapped or not.
        controller: Built for `env`. A row of the id's own kind may `play` episodes itself.
        episodes: Their numbers in the pool, as from `episode_numbers`.

    Returns:
        A record of each episode's outcome. It comes from the simulator and not from `info`, which
        a wrapper could change.
    """
    if not hasattr(controller, "predict"):
        return as_table([controller.play(episode) for episode in episodes])
    front, outcomes = env.unwrapped, []
    for episode in episodes:
        # So that even a controller that samples its actions repeats itself.
        env.action_space.seed(int(episode))
        obs, _ = env.reset(options={"episode": episode})
        state, first, over, resets = None, True, False, front.resets
        while not over and front.resets == resets:
            action, state = ask(controller, obs, state, first)
            obs, _, terminated, truncated, _ = env.step(action)
            first, over = False, terminated or truncated
        outcome = front.outcome()
        if front.resets != resets or not outcome or outcome["episode"] != episode:
            raise InputError(
                f"Episode {episode} was not played once from start to end, so it cannot be paired "
                "with the others. A controller must not reset its environment: let it plan on "
                "env.unwrapped.fork(seed). A wrapper must pass on reset's options, and not end "
                "early."
            )
        outcomes.append(outcome)
    return as_table(outcomes)


def as_table(outcomes: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Outcomes as a structured array."""
    kinds = [(name, "i8" if name in ("episode", "history") else "f8") for name in outcomes[0]]
    return np.array([tuple(one[name] for name, _ in kinds) for one in outcomes], kinds)
