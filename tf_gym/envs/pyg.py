"""Graph observations, and the fabric, in PyTorch Geometric's form."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import networkx as nx
import torch

from tf_gym.support.errors import InputError, missing_extra

_TIERS = ("node", "rack", "pod", "core")


def to_pyg(graph: Mapping[str, Any] | nx.Graph) -> Any:
    """Makes a `HeteroData` without padding, with every edge both ways. Needs the `pyg` extra.

    Args:
        graph: An observation under `observations="graph"`, or a batch of them, as arrays or
            tensors; or `env.unwrapped.graph`. docs/environment.md describes both results.
    """
    try:
        from torch_geometric.data import HeteroData
    except ImportError:
        raise missing_extra("to_pyg", "pyg") from None

    data = HeteroData()
    if isinstance(graph, nx.Graph):
        _add_fabric(data, graph)
    elif isinstance(graph, Mapping) and "slot_index" in graph:
        _add_observations(data, {key: torch.as_tensor(value) for key, value in graph.items()})
    else:
        raise InputError(
            f"to_pyg takes env.unwrapped.graph or a graph observation, not {type(graph).__name__}. "
            "Make the environment with observations='graph'."
        )
    for (source, name, target), edges in data.edge_items():
        back = data[target, f"rev_{name}", source]
        back.update(edges.to_dict() | {"edge_index": edges.edge_index.flip(0)})
    return data


def _add_observations(data: Any, obs: dict[str, torch.Tensor]) -> None:
    """A batch becomes one graph of separate parts. SB3 hands over masks and indices as floats."""
    if obs["node"].ndim == 2:
        obs = {key: value[None] for key, value in obs.items()}
    data.cluster, firsts = obs["cluster"], {}
    for kind in "node", "job", "link":
        mask = obs["job_mask"].bool() if kind == "job" else torch.ones_like(obs[f"{kind}_mask"]) > 0
        data[kind].x, data[kind].batch = obs[kind][mask], mask.nonzero()[:, 0]
        firsts[kind] = mask.sum(1).cumsum(0) - mask.sum(1)
    data["node"].mask = obs["node_mask"].bool().flatten()
    for name, target in ("slot", "node"), ("use", "link"):
        mask = obs[f"{name}_mask"].bool()
        offsets = torch.stack([firsts["job"], firsts[target]], 1)[..., None]
        edges = data["job", name, target]
        edges.edge_index = (obs[f"{name}_index"].long() + offsets).transpose(0, 1)[:, mask]
        edges.edge_attr = obs[name][mask]
    # Links are numbered by what they are above: nodes, then racks, then pods.
    rack, pod, _ = obs["node_place"].long().unbind(-1)
    nodes = torch.arange(rack.shape[1], device=rack.device).expand_as(rack)
    rack = rack + rack.shape[1]
    links = torch.stack([nodes, rack, pod + rack[:, -1:] + 1]) + firsts["link"][:, None]
    below = (nodes + firsts["node"][:, None]).flatten().repeat(3)
    data["node", "under", "link"].edge_index = torch.stack([below, links.flatten()])


def _add_fabric(data: Any, graph: nx.Graph) -> None:
    for tier in _TIERS:
        vertices = sorted(vertex for vertex in graph if vertex[0] == tier)
        gpus = [[graph.nodes[vertex].get("gpus", 0)] for vertex in vertices]
        data[tier].x = torch.tensor(gpus, dtype=torch.float32)
    cables = defaultdict(list)
    for *ends, gbps in graph.edges(data="gbps"):
        below, above = sorted(ends, key=lambda vertex: _TIERS.index(vertex[0]))
        cables[below[0], "cable", above[0]].append((below[1], above[1], gbps))
    for kind, found in cables.items():
        table = torch.tensor(sorted(found), dtype=torch.float32)
        data[kind].edge_index, data[kind].edge_attr = table[:, :2].T.long(), table[:, 2:]
