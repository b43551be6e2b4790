"""What every front tells about its cluster's nodes and fabric. It loads no simulator."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.envs.spaces import layout_of
from tf_gym.ids.description import Description
from tf_gym.support.errors import InputError
from tf_gym.tasks import graph as graphs
from tf_gym.tasks.v0.actions import POWER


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


def pick(batch: Any, index: Any) -> Any:
    """`batch[index]`, for a graph too."""
    if isinstance(batch, Mapping):
        return {key: values[index] for key, values in batch.items()}
    return batch[index]
