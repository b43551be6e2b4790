"""Running a policy that was trained with keywords on an environment that was made without."""

from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.base import Controller, Predictor, batch_size
from tf_gym.envs.remote import expanded
from tf_gym.envs.spaces import graph_sizes
from tf_gym.support.errors import InputError
from tf_gym.tasks.graph import as_graph
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.v0.context.slots import infer_leaders


class _Held(NamedTuple):
    """The policy's own state, its last actions, and for how many calls each has been used."""

    inner: Any
    actions: np.ndarray
    ages: np.ndarray


class Converted(Controller):
    """Gives a policy its own kind of observation, holds its action, and converts that back.

    It reads only the observation, or for a graph, the environment's Telemetry. The hold is counted
    in the state that `predict` returns, so a caller that drops the state gets a new action every
    time.

    Attributes:
        keywords: The policy's, with the hold that it runs at.
        trained_steps: The simulated steps that it was trained on.
    """

    needs_default = ()

    def __init__(self, env: Any, policy: Predictor, keywords: Keywords, trained_steps: int) -> None:
        super().__init__(env)
        self.keywords, self.trained_steps, self._policy = keywords, trained_steps, policy
        self.thread_safe = getattr(policy, "thread_safe", False)
        view, own = self.view, self.description.keywords
        differing = [
            name
            for name in ("observations", "actions")
            if getattr(own, name) != getattr(keywords, name)
        ]
        if changed := own.changed(*differing):
            raise InputError(
                f"This model was not trained with {changed}, and cannot be converted to that. Load "
                "it with an environment that has its own keywords, or none."
            )
        self._expands, self._racks = "actions" in differing, view.node_rack
        self._convert: Any = None
        if "observations" in differing and keywords.observations == "graph":
            self._convert, self._sizes = self._graph, graph_sizes(view.scenario)
        elif "observations" in differing:
            width = len(view.node_features)
            self._convert = self.description.task.row_reader(view.scenario, width).read
        self._calls = -(-keywords.hold // own.hold)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """As `Controller.predict`, but a policy that can sample its actions may be asked to."""
        obs, is_one = self._as_batch(observation)
        ages = np.zeros(batch_size(obs), int) if state is None else state.ages % self._calls
        if episode_start is not None:
            ages = np.where(episode_start, 0, ages)
        due = ages == 0
        leaders: Any = self._leaders(obs) if self._expands or self._convert else None
        if due.any():
            seen = self._convert(obs, leaders) if self._convert else obs
            actions, inner = self._policy.predict(
                seen, state and state.inner, episode_start, deterministic
            )
            actions = actions if due.all() else np.where(due[:, None], actions, state.actions)
        else:
            inner, actions, _ = state
        taken = actions.copy()
        if self._expands:
            taken = expanded(self.description.task, actions, leaders, self._racks)
        return taken[0] if is_one else taken, _Held(inner, actions, ages + 1)

    def _graph(self, obs: np.ndarray, leaders: np.ndarray) -> Any:
        telemetry = self.view.last_telemetry()
        if len(telemetry) != len(obs):
            raise InputError(
                "This model's graph is read from its own environment. Load it with the environment "
                "that it is to run on."
            )
        return as_graph(telemetry, leaders, self._sizes)

    def _leaders(self, obs: Any) -> Any:
        if self.description.keywords.observations == "graph":
            return obs["node_place"][..., -1].copy()
        if self.description.keywords.observations == "rows":
            return obs[..., -1].copy()
        return infer_leaders(self.view.split_observation(obs)[1][:, :, 0])
