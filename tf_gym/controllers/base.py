"""What every controller offers: SB3's `predict`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tf_gym.envs.view import ClusterView
from tf_gym.support.errors import InputError


class Predictor(Protocol):
    """Anything with SB3's `predict`."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]: ...


Factory = Callable[[Any], Predictor]


class Controller:
    """A shipped controller. Subclasses decide for a batch; `predict` also takes one observation."""

    def __init__(self, env: Any) -> None:
        self.view = view_of(env)
        stack, features = self.view.scenario.control.stack, len(self.view.node_features)
        self._size = stack * (len(self.view.cluster_features) + self.view.num_nodes * features)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """Chooses an action for one observation, or one each for a batch.

        Args:
            observation: (size,) or (envs, size).
            state: What the last call returned, or None to start afresh.
            episode_start: For each environment, whether this is its episode's first observation.
            deterministic: Shipped controllers always are.
        """
        obs = self._checked(observation)
        actions, state = self._decide(obs.reshape(-1, self._size), state, episode_start)
        return actions[0] if obs.ndim == 1 else actions, state

    def _checked(self, observation: Any) -> np.ndarray:
        obs = np.asarray(observation, np.float32)
        if obs.ndim not in (1, 2) or obs.shape[-1] != self._size:
            raise InputError(
                f"The observation has shape {obs.shape}, but this controller's environment gives "
                f"({self._size},). Load the controller with the environment that it is to run on."
            )
        return obs

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        raise NotImplementedError


class Static(Controller):
    """No control: the placement at full power."""

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        return self.view.build_action(power=np.ones((len(obs), 1))), state


def ask(controller: Predictor, obs: np.ndarray, state: Any, first: bool) -> tuple[np.ndarray, Any]:
    """Calls anyone's `predict` as SB3 does, but with one observation. Returns action and state."""
    answer = controller.predict(
        obs, state=state, episode_start=np.array([first]), deterministic=True
    )
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise InputError(
            f"predict returned {type(answer).__name__}. Return (action, state), as SB3 does; the "
            "state may be None."
        )
    return answer[0], answer[1]


def view_of(env: Any) -> ClusterView:
    """The Thunderfield environment inside any wrappers."""
    inside = getattr(env, "unwrapped", env)
    inside = getattr(inside, "vector_env", inside)
    if not isinstance(inside, ClusterView):
        raise InputError(
            f"A controller needs an environment from gym.make, gym.make_vec or "
            f"tf_gym.make_sb3_vec_env, not {type(inside).__name__}."
        )
    return inside
