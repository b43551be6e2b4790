"""PettingZoo policies, which act for one rack each, as a policy for the whole cluster."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_gym.controllers.base import Predictor, batch_size, shape_of
from tf_gym.controllers.converted import Converted
from tf_gym.envs.rack_parts import parts_by_rack, space_by_rack
from tf_gym.envs.view import pick
from tf_gym.ids.description import Description, describe
from tf_gym.support.errors import InputError


class ByRack:
    """Shows each agent of `parallel_env` its part of a batch of observations.

    Args:
        trained: The whole environment, with the keywords that the agents were trained with.
        policy: A function `policy(observation, agent)`; or something with `predict` that all the
            agents share; or for each agent's name, one with `predict` or a function of the
            observation.
    """

    def __init__(self, trained: Description, policy: Any) -> None:
        self._parts, self._policy = parts_by_rack(trained), policy
        if isinstance(policy, Mapping) and (odd := set(policy) ^ set(self._parts)):
            raise InputError(
                f"Give one policy for each agent, rack_0 to rack_{len(self._parts) - 1}. Missing "
                f"or unknown: {', '.join(sorted(map(str, odd))[:8])}."
            )

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        actions, states = [], {}
        for agent, part in self._parts.items():
            is_own = isinstance(self._policy, Mapping)
            policy, seen = self._policy[agent] if is_own else self._policy, part(observation)
            count = batch_size(seen)
            if hasattr(policy, "predict"):
                before = state and state[agent]
                action, states[agent] = policy.predict(seen, before, episode_start, deterministic)
            else:
                each = (pick(seen, i) for i in range(count))
                action = [policy(one) if is_own else policy(one, agent) for one in each]
                states[agent] = None
            actions.append(np.reshape(action, (count, -1)))
        return np.concatenate(actions, axis=1), states


class RackFactory:
    """Builds a controller from a PettingZoo policy, for the keywords of the environment."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def __call__(self, env: Any) -> Predictor:
        own = describe(env)
        return Converted(env, ByRack(own, self._policy), own.keywords, 0)


def is_rack_policy(thing: Any) -> bool:
    """Whether this is a policy for each agent, or a function of an observation and an `agent`."""
    if isinstance(thing, Mapping):
        return True
    try:
        parameters = list(inspect.signature(thing).parameters.values())
    except (TypeError, ValueError):
        return False
    needed = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return len(needed) == 2 and needed[1].startswith("agent")


def fits_a_rack(trained: Description, spaces: tuple[Any, ...]) -> bool:
    """Whether a model's spaces are those of every agent, as when SuperSuit has them share it."""
    if trained.keywords.actions != "nodes" or spaces[1].shape == trained.action_space.shape:
        return False
    return all(shape_of(own) == shape_of(spaces[0]) for own in space_by_rack(trained).values())
