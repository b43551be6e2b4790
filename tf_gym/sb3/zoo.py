"""What RL Baselines3 Zoo needs to evaluate with the keywords that it trains with."""

from typing import Any

import gymnasium as gym


def with_arguments(env: gym.Wrapper, **env_kwargs: Any) -> gym.Wrapper:
    """An `env_wrapper` that makes the environment inside the Zoo's `Monitor` again.

    The Zoo gives a file's `env_kwargs` to training alone, but its wrappers to evaluation too.

    Args:
        env: The `Monitor`.
        **env_kwargs: Those of `gym.make`. Any from the Zoo's command line go over them.
    """
    spec = env.unwrapped.spec
    assert spec
    env.env.close()
    env.env = gym.make(spec.id, **env_kwargs | spec.kwargs)
    return env
