"""What every controller offers: SB3's `predict`."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.envs.view import ClusterView, pick
from tf_gym.ids.description import describe, read_mark, unwrapped
from tf_gym.support.errors import InputError

# A study may add noise to the readings. Standardising them moves them much further.
_OUTSIDE = 0.5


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
    """A shipped controller. Subclasses decide for a batch; `predict` also takes one observation.

    Attributes:
        description: That of its environment.
        reads: Whether it looks at the observation's values.
        takes_batches: Whether it may be asked for batches from another environment like its own.
        thread_safe: Whether several threads may ask it at once.
        is_constant: Whether its action never changes.
        needs_default: The keywords whose other values it cannot serve.
    """

    reads: ClassVar[bool] = True
    takes_batches: ClassVar[bool] = False
    thread_safe: bool = False
    is_constant: ClassVar[bool] = False
    needs_default: ClassVar[tuple[str, ...]] = ("observations", "actions")

    def __init__(self, env: Any) -> None:
        self._env, self.description = env, describe(env)
        self._space, keywords = self.description.observation_space, self.description.keywords
        if not read_mark(spaces_of(unwrapped(env))[0])[0]:
            raise InputError(
                "A controller needs a batch of Thunderfield environments with their own "
                "observations. Remove the wrappers that replace them."
            )
        has_nodes = self.description.entry.task is not None
        if has_nodes and (changed := keywords.changed(*self.needs_default)):
            raise InputError(
                f"This controller cannot serve an environment with {changed}. Load it with one "
                "that was made without; tf_gym.compare does that for you."
            )
        if has_nodes and self.reads:
            fabrics = [build_fabric(scenario.cluster) for scenario in self.description.scenarios]
            self._refuse_mixed("racks", {(*f.node_rack, *f.node_pod) for f in fabrics})
        if self.reads and self._space.shape:
            self._bounds = self._space.low - _OUTSIDE, self._space.high + _OUTSIDE

    @cached_property
    def view(self) -> ClusterView:
        """The cluster's nodes: the environment itself, unless it is in another library's batch."""
        inside = unwrapped(self._env)
        return inside if isinstance(inside, ClusterView) else ClusterView(self.description)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """Chooses an action for one observation, or one each for a batch.

        Args:
            observation: In the environment's space, or (envs, ...) of those.
            state: What the last call returned, or None to start afresh.
            episode_start: For each environment, whether this is its episode's first observation.
            deterministic: Shipped controllers always are.
        """
        obs, is_one = self._as_batch(observation)
        actions, state = self._decide(obs, state, episode_start)
        return actions[0] if is_one else actions, state

    def _as_batch(self, observation: Any) -> tuple[Any, bool]:
        """A checked batch, and whether it was given as one observation."""
        if self._space.shape:
            obs = self._checked(observation)
            return obs.reshape(-1, *self._space.shape), obs.shape == self._space.shape
        graph = dict(observation) if isinstance(observation, Mapping) else {}
        is_one = np.ndim(graph.get("node", 0)) == 2
        if {key: np.shape(part)[1 - is_one :] for key, part in graph.items()} != shape_of(
            self._space
        ):
            raise InputError(
                "The observation is not a graph of this controller's environment. Load the "
                "controller with the environment that it is to run on."
            )
        # One that does not read needs only the batch's length.
        return pick(graph if self.reads else graph["node"], None if is_one else slice(None)), is_one

    def _checked(self, observation: Any) -> np.ndarray:
        obs, shape = np.asarray(observation, np.float32), self._space.shape
        if shape not in (obs.shape, obs.shape[1:]):
            raise InputError(
                f"The observation has shape {obs.shape}, but this controller's environment gives "
                f"{shape}. Load the controller with the environment that it is to run on."
            )
        if self.reads and not ((obs >= self._bounds[0]) & (obs <= self._bounds[1])).all():
            raise InputError(
                "The observation is far outside the environment's observation space, or NaN. This "
                "controller reads raw values: remove any wrapper that normalises or rescales them."
            )
        return obs

    def _refuse_mixed(self, what: str, kinds: set[Any]) -> None:
        if len(kinds) > 1:
            raise InputError(
                f"This controller cannot serve a batch whose scenarios differ in their {what}. "
                "Give each scenario a batch of its own."
            )

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        raise NotImplementedError


class Static(Controller):
    """No control: the placement at full power."""

    reads, takes_batches, needs_default = False, True, ()
    thread_safe = is_constant = True
    _logits = (0, 0, 0)

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        return self.view.build_action(self._logits, np.ones((len(obs), 1))), state


class AllRack(Static):
    """Every rack its own micro-cluster, at full power: the constant that a learner must beat."""

    acts_only_at_launch = True
    _logits = (0, 1, 0)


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


def batch_size(obs: Any) -> int:
    """How many observations a batch holds."""
    return len(obs["node"] if isinstance(obs, Mapping) else obs)


def shape_of(space: Any) -> Any:
    """A space's shape, or those of its parts."""
    return (
        {key: part.shape for key, part in space.items()}
        if isinstance(space, Mapping)
        else space.shape
    )


def spaces_of(env: Any) -> tuple[Any, ...]:
    """The observation and action spaces of an environment, or of each in a batch."""
    names = ("observation_space", "action_space")
    return tuple(getattr(env, f"single_{name}", None) or getattr(env, name) for name in names)
