"""The fabric: a tree of nodes and switches, and the arrays that the kernels read."""

import functools
from dataclasses import dataclass

import networkx as nx
import numpy as np

from tf_gym.scenario.cluster import Cluster

BYTES_PER_GBIT = 1e9 / 8


@dataclass(frozen=True, eq=False)
class Fabric:
    """A lowered fabric. Nodes, racks and pods are numbered in topology order.

    Attributes:
        graph: Vertices `("node", i)`, `("rack", r)`, `("pod", p)` and `("core", 0)`; each edge has
            `gbps`, its capacity in each direction.
        node_rack: Each node's rack, (nodes,).
        node_pod: Each node's pod, (nodes,).
        node_gpus: Each node's GPU count, (nodes,).
        node_gpu_type: Each node's index into `gpu_types`, (nodes,).
        gpu_types: Names in the GPU catalogue.
        hosts: Each node's name.
        cable_bytes_per_s: Capacity above each node, then each rack, then each pod.
    """

    graph: nx.Graph
    node_rack: np.ndarray
    node_pod: np.ndarray
    node_gpus: np.ndarray
    node_gpu_type: np.ndarray
    gpu_types: tuple[str, ...]
    hosts: tuple[str, ...]
    cable_bytes_per_s: np.ndarray

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.node_rack)

    @property
    def racks(self) -> int:
        """The number of racks."""
        return int(self.node_rack[-1]) + 1

    @property
    def pods(self) -> int:
        """The number of pods."""
        return int(self.node_pod[-1]) + 1

    @functools.cached_property
    def gpus(self) -> int:
        """The number of GPUs."""
        return int(self.node_gpus.sum())

    @property
    def switches(self) -> int:
        """The switches in use: a tier with a single switch needs none above it."""
        return self.racks + (self.pods if self.racks > 1 else 0) + (self.pods > 1)


@functools.lru_cache(maxsize=16)
def build_fabric(cluster: Cluster) -> Fabric:
    """Builds a cluster's graph and lowers it."""
    graph = nx.freeze(_graph(cluster))
    nodes, racks, pods = (
        sorted(vertex for vertex in graph if vertex[0] == tier) for tier in ("node", "rack", "pod")
    )
    above = dict(nx.bfs_predecessors(graph, ("core", 0)))
    names = [graph.nodes[node]["gpu"] for node in nodes]
    gpu_types = tuple(dict.fromkeys(names))
    gbps = [graph.edges[vertex, above[vertex]]["gbps"] for vertex in nodes + racks + pods]
    return Fabric(
        graph=graph,
        node_rack=np.array([above[node][1] for node in nodes]),
        node_pod=np.array([above[above[node]][1] for node in nodes]),
        node_gpus=np.array([graph.nodes[node]["gpus"] for node in nodes]),
        node_gpu_type=np.array([gpu_types.index(name) for name in names]),
        gpu_types=gpu_types,
        hosts=tuple(graph.nodes[node]["host"] for node in nodes),
        cable_bytes_per_s=np.array(gbps) * BYTES_PER_GBIT,
    )


def _graph(cluster: Cluster) -> nx.Graph:
    graph: nx.Graph = nx.Graph()
    pods: dict[int, int] = {}
    node = 0
    for index, rack in enumerate(cluster.layout):
        pod = ("pod", pods.setdefault(rack.pod, len(pods)))
        graph.add_edge(pod, ("core", 0), gbps=cluster.pod_uplink_gbps)
        graph.add_edge(("rack", index), pod, gbps=rack.uplink_gbps or cluster.rack_uplink_gbps)
        for position in range(rack.nodes):
            graph.add_node(
                ("node", node),
                gpu=rack.gpu or cluster.gpu,
                gpus=rack.gpus_per_node or cluster.gpus_per_node,
                host=rack.hosts[position] if rack.hosts else f"node{node}",
            )
            graph.add_edge(("node", node), ("rack", index), gbps=cluster.nic_gbps)
            node += 1
    return graph
