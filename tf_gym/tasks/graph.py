"""The observation as a graph: all of Telemetry, in padded arrays, and the way back.

Nodes, jobs and links are vertices. A slot is an edge from a job to a node, and a use one from a job
to a link. Each has the fields of its reading as features, except those that point at other rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf_gym.support.errors import InputError
from tf_gym.telemetry.readings import Telemetry, blank_telemetry

Graph = dict[str, np.ndarray]
KINDS = ("node", "job", "link", "slot", "use")
# A feature is clipped here, which after `arcsinh` no real reading reaches.
BOUND = 50.0
_POINTERS = (
    *("job", "node", "link", "rack", "pod", "lead_slot", "guest_slot", "first_slot", "first_use"),
    *("job_id", "launch"),
)
_FIELDS = {
    kind: tuple(name for name in table.dtype.names or () if name not in _POINTERS)
    for kind, table in Telemetry.KINDS.items()
}
GRAPH_FEATURES = {"cluster": _FIELDS["head"]} | {kind: _FIELDS[kind] for kind in KINDS}
GRAPH_FEATURES["slot"] += ("is_lead", "is_guest")


class Sizes(NamedTuple):
    """How many rows each array has."""

    node: int
    job: int
    link: int
    slot: int
    use: int


def sizes_for(nodes: int, links: int, gpus: int) -> Sizes:
    """With room for a job on every GPU. A slot has at most a NIC and two uplinks."""
    return Sizes(nodes, gpus, links, gpus, 3 * gpus)


def _unit(name: str) -> float:
    """What a field is divided by before `arcsinh`. 0 for a share or a kind: those stay."""
    if name.endswith(("share", "load", "slack", "backstop", "choice", "_use")):
        return 0.0
    return 1e3 if name.endswith("_w") else 1e9 if "bytes" in name else 1.0


_UNITS = {kind: np.array([_unit(name) for name in names]) for kind, names in _FIELDS.items()}


def as_graph(telemetry: np.ndarray, leaders: np.ndarray, sizes: Sizes) -> Graph:
    """From readings of one layout, (envs, bytes), and `find_leaders`' (envs, nodes)."""
    tables = {
        kind: telemetry[:, span].view(Telemetry.KINDS[kind].dtype)
        for kind, span in Telemetry.spans(telemetry[0]).items()
    }
    head, node = tables["head"], tables["node"]
    if head["slots"].max() > sizes.slot:
        raise InputError("A graph has no room for jobs that share a GPU. Use other observations.")
    job = tables["job"][:, : head["jobs"].max()]
    uses = job["uses"] * (np.arange(job.shape[1]) < head["jobs"])
    counts = {"job": head["jobs"], "slot": head["slots"], "use": uses.sum(1, keepdims=True)}
    graph: Graph = {"cluster": _features("head", head)[:, 0].astype(np.float32)}
    for kind, size in sizes._asdict().items():
        mask = np.arange(size) < counts.get(kind, np.full((len(head), 1), size))
        tables[kind] = tables[kind][:, :size][mask[:, : tables[kind].shape[1]]]
        graph[kind] = np.zeros((*mask.shape, len(GRAPH_FEATURES[kind])), np.float32)
        graph[kind][mask, : len(_FIELDS[kind])] = _features(kind, tables[kind])
        graph[f"{kind}_mask"] = mask
    for column, role in (-2, "lead_slot"), (-1, "guest_slot"):
        env, n = np.nonzero(node[role] >= 0)
        graph["slot"][env, node[role][env, n], column] = 1
    users = np.repeat(np.tile(np.arange(job.shape[1]), len(job)), uses.ravel())
    ends = {
        "slot": (tables["slot"]["job"], tables["slot"]["node"]),
        "use": (users, tables["use"]["link"]),
    }
    for kind, pair in ends.items():
        graph[f"{kind}_index"] = np.stack([_padded(end, graph[f"{kind}_mask"]) for end in pair], 1)
    graph["job_id"] = _padded(tables["job"]["job_id"], graph["job_mask"])
    graph["job_launch"] = _padded(tables["job"]["launch"], graph["job_mask"])
    graph["node_place"] = np.stack([node["rack"], node["pod"], leaders], -1, dtype=np.int64)
    return graph


def as_telemetry(graph: Mapping[str, np.ndarray]) -> np.ndarray:
    """The reading behind one environment's graph, to float32's precision."""
    buffer = blank_telemetry(len(graph["node"]), len(graph["link"]), len(graph["slot"]))
    t = Telemetry(buffer)
    head = buffer[Telemetry.spans(buffer)["head"]].view(t.head.dtype)
    for kind, units in _UNITS.items():
        table = head if kind == "head" else getattr(t, kind)
        scaled = np.atleast_2d(graph["cluster" if kind == "head" else kind])[:, : len(units)]
        values = np.where(units > 0, np.sinh(scaled, dtype=np.float64) * units, scaled)
        for name, column in zip(_FIELDS[kind], values.T, strict=True):
            table[name] = np.rint(column) if table[name].dtype.kind == "i" else column
    t.job["job_id"], t.job["launch"] = graph["job_id"], graph["job_launch"]
    for first, count in ("first_slot", "nodes"), ("first_use", "uses"):
        t.job[first] = t.job[count].cumsum() - t.job[count]
    (t.slot["job"], t.slot["node"]), t.use["link"] = graph["slot_index"], graph["use_index"][1]
    t.node["rack"], t.node["pod"] = graph["node_place"].T[:2]
    for column, role in (-2, "lead_slot"), (-1, "guest_slot"):
        slots = np.flatnonzero(graph["slot"][:, column])
        t.node[role] = -1
        t.node[role][t.slot["node"][slots]] = slots
    return buffer


def _features(kind: str, readings: np.ndarray) -> np.ndarray:
    values, units = np.empty((*readings.shape, len(_FIELDS[kind]))), _UNITS[kind]
    for column, name in enumerate(_FIELDS[kind]):
        values[..., column] = readings[name]
    scaled = np.where(units > 0, np.arcsinh(values / np.maximum(units, 1)), values)
    return scaled.clip(-BOUND, BOUND)


def _padded(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    out = np.zeros(mask.shape, np.int64)
    out[mask] = values
    return out
