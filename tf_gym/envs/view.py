"""What every front tells about its cluster: its spaces and its fabric. It loads no simulator."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from gymnasium import spaces

from tf_gym.cluster.fabric import build_fabric
from tf_gym.ids.description import Description, task_of
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.tasks import graph as graphs
from tf_gym.tasks.frames import Layout
from tf_gym.tasks.keywords import Keywords
from tf_gym.tasks.task import Task
from tf_gym.tasks.v0.actions import POWER


def describe_cluster(
    env: str | None,
    scenarios: Sequence[Scenario],
    keywords: Keywords,
    placement: Any = None,
    split: str | None = None,
) -> Description:
    """The description of an environment whose id has a compiled task."""
    task, nodes = task_of(env), scenarios[0].cluster.nodes
    observations = _OBSERVATION_SPACES[keywords.observations](task, scenarios[0])
    actions: spaces.Space = spaces.Box(-1, 1, (nodes * task.NODE_ACTIONS,))
    if keywords.actions == "discrete":
        actions = spaces.MultiDiscrete(np.repeat(task.DISCRETE_SIZES, nodes))
    return Description(
        entry_of(env).id, keywords, tuple(scenarios), placement, split, observations, actions
    )


def under_keywords(description: Description, keywords: Keywords) -> Description:
    """What an environment would be with other keywords."""
    return describe_cluster(description.id, description.scenarios, keywords)


def _flat_space(task: Task, scenario: Scenario) -> spaces.Box:
    layout = layout_of(task, scenario)
    bounds = np.empty((2, layout.size), np.float32)
    names = task.CLUSTER_FEATURES, task.NODE_FEATURES
    for part, features in zip(layout.split(bounds), names, strict=True):
        ranges = [task.FEATURE_RANGES.get(name, (0, 1)) for name in features]
        part[0], part[1] = np.transpose(ranges)
    return spaces.Box(*bounds)


def _row_space(task: Task, scenario: Scenario) -> spaces.Box:
    high = np.full((scenario.cluster.nodes, len(task.ROW_FEATURES)), task.ROW_BOUND, np.float32)
    low = -high
    low[:, -3:], high[:, -3:] = (0, 0, -1), scenario.cluster.nodes
    return spaces.Box(low, high)


def _graph_space(task: Task, scenario: Scenario) -> spaces.Dict:
    sizes, bound = graph_sizes(scenario), graphs.BOUND
    parts = {"cluster": spaces.Box(-bound, bound, (len(graphs.GRAPH_FEATURES["cluster"]),))}
    for kind, size in sizes._asdict().items():
        parts[kind] = spaces.Box(-bound, bound, (size, len(graphs.GRAPH_FEATURES[kind])))
        parts[f"{kind}_mask"] = spaces.Box(0, 1, (size,), np.bool_)
    for kind, target in ("slot", sizes.node), ("use", sizes.link):
        ends = np.repeat([[sizes.job], [target]], getattr(sizes, kind), axis=1)
        parts[f"{kind}_index"] = spaces.Box(0, np.maximum(ends - 1, 1), dtype=np.int64)
    for name in "job_id", "job_launch":
        parts[name] = spaces.Box(0, 2**62, (sizes.job,), np.int64)
    parts["node_place"] = spaces.Box(-1, sizes.node, (sizes.node, 3), np.int64)
    return spaces.Dict(dict(parts))


_OBSERVATION_SPACES = {"flat": _flat_space, "rows": _row_space, "graph": _graph_space}


class ClusterView:
    """The part of a front that tells of its nodes, and builds their actions.

    Attributes:
        scenario, placement: Those in force; in a batch, the first environment's.
        num_nodes: How many nodes there are.
    """

    def __init__(self, description: Description) -> None:
        self.description, self.placement = description, description.placement
        self.scenario, self.num_nodes = description.scenario, description.scenario.cluster.nodes
        self._layout = layout_of(description.task, self.scenario)

    @property
    def cluster_features(self) -> tuple[str, ...]:
        """The names of the paper's seven features, in order."""
        return self.description.task.CLUSTER_FEATURES

    @property
    def node_features(self) -> tuple[str, ...]:
        """The names of a node's features, in order."""
        return self.description.task.NODE_FEATURES

    @property
    def row_features(self) -> tuple[str, ...]:
        """The names of the columns under `observations="rows"`."""
        return self.description.task.ROW_FEATURES

    @property
    def graph_features(self) -> dict[str, tuple[str, ...]]:
        """The names of each array's columns under `observations="graph"`."""
        return dict(graphs.GRAPH_FEATURES)

    @property
    def graph(self) -> nx.Graph:
        """The fabric. Vertices are `("node", i)`, `("rack", r)`, `("pod", p)` and `("core", 0)`."""
        return build_fabric(self.scenario.cluster).graph

    @property
    def node_rack(self) -> np.ndarray:
        """Each node's rack, (nodes,)."""
        return build_fabric(self.scenario.cluster).node_rack.copy()

    @property
    def node_pod(self) -> np.ndarray:
        """Each node's pod, (nodes,)."""
        return build_fabric(self.scenario.cluster).node_pod.copy()

    def noop_action(self) -> np.ndarray:
        """No control: the launch ring and full power on every node."""
        return self.build_action()

    def build_action(
        self, logits: Any = 0.0, power: Any = 1.0, traffic_class: Any = 0.0
    ) -> np.ndarray:
        """Builds an action in the environment's own space.

        Args:
            logits: For the launch ring, the rack and the pod; broadcast to (..., nodes, 3).
            power: From −1 (the lowest limit) to 1 (the default); broadcast to (..., nodes).
            traffic_class: The fifth value, where the action has one; likewise.
        """
        lead = np.broadcast_shapes(
            np.shape(logits)[:-1], np.shape(power), np.shape(traffic_class), (self.num_nodes,)
        )
        action = np.zeros((*lead, self.description.task.NODE_ACTIONS), np.float32)
        action[..., :POWER], action[..., POWER] = logits, power
        if "traffic_class" in self.description.entry.levers:
            action[..., POWER + 1] = traffic_class
        elif np.any(traffic_class):
            raise InputError(
                f"{self.description.id} has no traffic classes. Use ThunderfieldSite-v0."
            )
        if self.description.keywords.actions == "nodes":
            return action.reshape(*lead[:-1], -1)
        return self.description.task.as_discrete(action)

    def split_observation(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views an observation as (..., stack, 7) and (..., nodes, stack, F), newest step first."""
        if self.description.keywords.observations != "flat":
            raise InputError(
                "Only a flat observation has a stack to split. Pick columns by their names, in "
                "row_features or graph_features."
            )
        return self._layout.split(obs)

    def last_telemetry(self) -> np.ndarray:
        """The reading behind each environment's last observation, (envs, bytes)."""
        raise InputError(
            "This controller reads its environment's Telemetry, which this batch keeps in other "
            "environments. Use gym.make, gym.make_vec or tf_gym.make_sb3_vec_env."
        )


def layout_of(task: Task, scenario: Scenario) -> Layout:
    """The shape of a task's flat observation."""
    widths = len(task.CLUSTER_FEATURES), len(task.NODE_FEATURES)
    return Layout(scenario.cluster.nodes, scenario.control.stack, *widths)


def graph_sizes(scenario: Scenario) -> graphs.Sizes:
    """The rows of a graph observation's arrays."""
    fabric = build_fabric(scenario.cluster)
    return graphs.sizes_for(fabric.nodes, len(fabric.cable_bytes_per_s), fabric.gpus)


def pick(batch: Any, index: Any) -> Any:
    """`batch[index]`, for a graph too."""
    if isinstance(batch, Mapping):
        return {key: values[index] for key, values in batch.items()}
    return batch[index]


def parts_by_rack(description: Description) -> dict[str, Callable[[Any], Any]]:
    """For each rack's agent, what gives its part of an observation or of a batch of them."""
    view, kind = ClusterView(description), description.keywords.observations
    racks, parts = view.node_rack, dict[str, Callable[[Any], Any]]()
    if kind == "flat":
        shared, by_node = view.split_observation(np.arange(view._layout.size))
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


def checked_action(action: Any, space: Any, *envs: int) -> np.ndarray:
    """An action as contiguous float32, clipped to a Box, or an error if it cannot be one.

    With a number of environments, it is an action in `space` for each.
    """
    shape, discrete = envs + space.shape, space.dtype.kind == "i"
    try:
        values = np.asarray(action)
        whole = values.dtype.kind in "iu"
        if not (discrete and whole) and values.dtype != np.float32:
            values = values.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"The action must be an array of numbers of shape {shape}.") from None
    if values.shape != shape:
        form = "four values a node, or five with a class, flat"
        if discrete:
            form = "under actions='discrete', the nodes' groupings, powers and any classes"
        raise InputError(
            f"The action has shape {values.shape}, but must have {shape}: {form}. "
            "env.unwrapped.build_action builds one."
        )
    if discrete:
        # Without its sign, a negative choice is too large.
        if not whole or np.count_nonzero(values.astype(np.uint64) >= space.nvec):
            raise InputError(
                "Under actions='discrete' the action holds integers: groupings from 0 to 2, then "
                "power levels and any classes from 0 to 3. For logits and power targets, use "
                "actions='nodes'."
            )
        return np.ascontiguousarray(values, np.float32)
    if not np.isfinite(values).all():
        raise InputError(
            "The action holds NaN or infinity, so the step was not taken. Check the policy's "
            "output; any finite value is accepted and clipped to [-1, 1]."
        )
    return np.ascontiguousarray(values.clip(-1, 1), np.float32)
