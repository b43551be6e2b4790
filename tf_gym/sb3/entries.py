"""Which entries of an action count, read from rows or from a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from tf_gym.controllers.network import entries_of
from tf_gym.support.errors import InputError
from tf_gym.tasks.graph import GRAPH_FEATURES
from tf_gym.tasks.v0.rows import PLACES, ROW_FEATURES, unscaled

# The arrays of a graph that are read here, each with its columns in one frame.
_GRAPH_WIDTHS = {
    "node_place": len(PLACES),
    "job": len(GRAPH_FEATURES["job"]),
    "slot": len(GRAPH_FEATURES["slot"]),
    "slot_index": 1,
}


class Entries:
    """Who follows whom in a batch of observations. Tensors run over all its nodes, (envs * nodes,).

    Attributes:
        parts: The node whose grouping entry each follows.
        jobs: The node whose power entry each follows.
        occupied: Whether it has a job.
        grouped: 1 if its own grouping entry can regroup a job.
        powered: 1 if its own power entry counts.
        classed: 1 if its own class entry counts, for a job that uses the fabric.
    """

    def __init__(self, obs: Any) -> None:
        is_graph = isinstance(obs, Mapping)
        # Votes count only for jobs that span racks, as a node's lead job or as its guest.
        places, spans_racks, spans_nodes = _read_graph(obs) if is_graph else _read_rows(obs)
        parts, jobs = entries_of(places)
        occupied = places[..., -1].ravel() >= 0
        grouped = np.bincount(parts, occupied & spans_racks.ravel(), len(parts)) > 0
        powered = occupied & (jobs == np.arange(len(jobs)))
        classed = powered & spans_nodes.ravel()
        self.parts, self.jobs, self.occupied, self.grouped, self.powered, self.classed = (
            torch.as_tensor(values, device=(obs["job"] if is_graph else obs).device)
            for values in (parts, jobs, occupied, grouped, powered, classed)
        )
        self._envs = len(places)

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """Sums over each environment's nodes."""
        return values.reshape(self._envs, -1).sum(1)

    def by_env(self, values: torch.Tensor) -> torch.Tensor:
        """Gives each environment a row."""
        return values.reshape(self._envs, -1)


def count_nodes(space: Any) -> int:
    """The nodes in a space of rows or of graphs. Any other is refused."""
    if isinstance(space, spaces.Dict):
        shapes: Any = {key: part.shape for key, part in space.items()}
        for key, width in _GRAPH_WIDTHS.items():
            if key not in shapes or shapes[key][-1] % width:
                raise InputError(
                    f"ClusterPolicy finds the jobs in a graph's {key!r}, which is missing or has "
                    "other columns. Make the environment with observations='graph'. A wrapper may "
                    "stack frames, and should put its own features under new keys."
                )
        return shapes["node_place"][-2]
    shape: tuple[int, ...] = space.shape or ()
    if len(shape) != 2 or shape[1] < len(ROW_FEATURES):
        raise InputError(
            f"ClusterPolicy reads one row a node, or a graph, not a {type(space).__name__} of "
            f"shape {shape}. Make the environment with observations='rows'."
        )
    return shape[0]


def _read_rows(obs: torch.Tensor) -> tuple[np.ndarray, ...]:
    rows = obs.numpy(force=True)
    lead, guest = unscaled(rows, "rack_share"), unscaled(rows, "guest_rack_share")
    spans_racks = (lead < 0.9999) | ((guest > 1e-4) & (guest < 0.9999))
    return _places(rows), spans_racks, unscaled(rows, "job_size") > 1e-3


def _read_graph(obs: Mapping[str, torch.Tensor]) -> tuple[np.ndarray, ...]:
    """Reads the newest of any stacked frames.

    Gymnasium stacks them on an axis of their own, and SB3 along the last, so columns are counted
    from the end.
    """
    arrays = (obs[key].numpy(force=True) for key in _GRAPH_WIDTHS)
    places, job, slot, index = (part[:, -1] if part.ndim == 4 else part for part in arrays)
    places = _places(places)

    def column(kind: str, name: str) -> int:
        return GRAPH_FEATURES[kind].index(name) - _GRAPH_WIDTHS[kind]

    spans_racks, spans_nodes = np.zeros((2, *places.shape[:2]), bool)
    for role in "is_lead", "is_guest":
        env, edge = np.nonzero(slot[..., column("slot", role)])
        jobs, nodes = index[env, :, edge - slot.shape[1]].astype(int).T
        racks, size = (np.sinh(job[env, jobs, column("job", name)]) for name in ("racks", "nodes"))
        spans_racks[env, nodes] |= racks > 1.5
        if role == "is_lead":
            spans_nodes[env, nodes] = size > 1.5
    return places, spans_racks, spans_nodes


def _places(values: np.ndarray) -> np.ndarray:
    places = values[..., -len(PLACES) :]
    if not np.array_equal(places, places.round()):
        raise InputError(
            "The nodes' places, in the rows' last three columns or a graph's node_place, are no "
            "longer whole numbers. Observations are scaled already: give VecNormalize "
            "norm_obs=False."
        )
    return places
