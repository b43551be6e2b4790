"""The action: a job's priority, patience, power level and grouping."""

from typing import Any

import gymnasium as gym
import numpy as np

from tf_gym.scheduler_env.features import BOUND, FEATURES
from tf_gym.scheduling.dispatch_state import PATIENCES, PRIORITIES
from tf_gym.support.errors import InputError
from tf_gym.tasks.v0.actions import POWER_LEVELS
from tf_gym.telemetry.commands import CHOICES

LEVERS = ("priority", "patience", "power", "grouping")
SIZES = (PRIORITIES, len(PATIENCES), len(POWER_LEVELS), len(CHOICES))
Action = tuple[int, int, int, int]
# Equal floats hash alike, so whole numbers of any type are found here.
_ACTIONS: dict[Any, Any] = {action: action for action in np.ndindex(SIZES)}


def new_spaces() -> tuple[gym.spaces.Box, gym.spaces.MultiDiscrete]:
    """The observation's and the action's."""
    box = gym.spaces.Box(-BOUND, BOUND, (len(FEATURES),), np.float32)
    return box, gym.spaces.MultiDiscrete(list(SIZES))


def checked_action(action: Any) -> Action:
    """An action as plain integers.

    Raises:
        ValueError: It is not in the action space.
    """
    try:
        return _ACTIONS[tuple(np.asarray(action).tolist())]
    except (KeyError, TypeError, ValueError):
        ranges = ", ".join(
            f"{name} 0 to {size - 1}" for name, size in zip(LEVERS, SIZES, strict=True)
        )
        raise InputError(
            f"An action is four whole numbers ({ranges}), not {action!r:.80}."
        ) from None
