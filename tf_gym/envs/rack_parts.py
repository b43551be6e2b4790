"""What each rack's agent sees of an observation, under PettingZoo."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_gym.envs.spaces import layout_of
from tf_gym.envs.view import ClusterView
from tf_gym.ids.description import Description
from tf_gym.tasks import graph as graphs


def parts_by_rack(description: Description) -> dict[str, Callable[[Any], Any]]:
    """For each rack's agent, what gives its part of an observation or of a batch of them."""
    view, kind = ClusterView(description), description.keywords.observations
    racks, parts = view.node_rack, dict[str, Callable[[Any], Any]]()
    if kind == "flat":
        shared, by_node = view.split_observation(
            np.arange(layout_of(description.task, view.scenario).size)
        )
    for rack in np.unique(racks):
        nodes = np.flatnonzero(racks == rack)
        if kind == "flat":
            values = np.concatenate([shared.ravel(), by_node[nodes].ravel()])
            parts[f"rack_{rack}"] = functools.partial(np.take, indices=values, axis=-1)
        elif kind == "rows":
            parts[f"rack_{rack}"] = functools.partial(np.take, indices=nodes, axis=-2)
        else:
            parts[f"rack_{rack}"] = functools.partial(_seen_from, racks == rack)
    return parts


def _seen_from(own: np.ndarray, graph: graphs.Graph) -> graphs.Graph:
    """Jobs and links join racks, so an agent sees all, and `node_mask` marks its own nodes."""
    return {key: part.copy() for key, part in graph.items()} | {
        "node_mask": graph["node_mask"] & own
    }


def space_by_rack(description: Description) -> dict[str, spaces.Space]:
    """Each rack's agent's observation space."""
    whole, parts = description.observation_space, parts_by_rack(description)
    if isinstance(whole, spaces.Dict):
        return {agent: copy.deepcopy(whole) for agent in parts}
    return {agent: spaces.Box(part(whole.low), part(whole.high)) for agent, part in parts.items()}
