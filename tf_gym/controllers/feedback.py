"""What `zeus` and `pid` share: a memory for each node, wiped when its lead job changes."""

from typing import Any, ClassVar

import numpy as np

from tf_gym.controllers.base import Controller
from tf_gym.support.errors import InputError
from tf_gym.tasks.v0.features import CHANGED, ITERATION, SYNC

# Cuts in the power limit are on the action's scale, which runs from 1 down to −1.
DEEPEST_CUT = 2.0
_LEAST = 1e-6


class Feedback(Controller):
    """A controller whose state is `remembered` numbers for each node, all zero for a new job."""

    remembered: ClassVar[int]
    takes_batches = True

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        newest = self.view.split_observation(obs)[1][:, :, 0]
        now = np.ascontiguousarray(newest.transpose(2, 0, 1), np.float64)
        shape = (self.remembered, *now.shape[1:])
        if state is None:
            memory = np.zeros(shape)
        elif np.shape(state) != shape:
            raise InputError(
                f"The state has shape {np.shape(state)}, not {shape}. Pass what this controller "
                "last returned for the same environments, or None to start afresh."
            )
        else:
            kept = now[CHANGED] == 0
            if episode_start is not None:
                if np.size(episode_start) not in (1, len(obs)):
                    raise InputError(
                        f"episode_start has {np.size(episode_start)} values. Give one for each "
                        f"observation: {len(obs)}."
                    )
                kept &= np.reshape(episode_start, (-1, 1)) == 0
            # A new array, so that a caller may keep the old state and go back to it.
            memory = state * kept
        action = np.zeros((*now.shape[1:], self.description.task.NODE_ACTIONS), np.float32)
        self._update(now, memory, action)
        return action.reshape(len(obs), -1), memory

    def _update(self, now: np.ndarray, memory: np.ndarray, action: np.ndarray) -> None:
        """Updates the memory and fills in the action.

        Args:
            now: The newest readings, (features, envs, nodes).
            memory: (`remembered`, envs, nodes).
            action: Zeros, (envs, nodes, values).
        """
        raise NotImplementedError


def iteration_time(now: np.ndarray) -> np.ndarray:
    """The lead job's last iteration, in seconds. A job on one GPU gives it only over its best."""
    synchronises = now[SYNC] > 0
    inverse = np.where(synchronises, now[SYNC], 1 - now[ITERATION])
    return np.maximum(1 / np.maximum(inverse, _LEAST) - synchronises, _LEAST)
