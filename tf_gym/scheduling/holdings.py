"""The state behind `compacting`: which job holds which GPUs, and which jobs may be moved."""

import functools

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.compiled.jit import inline, inner
from tf_gym.compiled.tables import in_kernels
from tf_gym.scheduling.timers import new_timers
from tf_gym.support.records import Flag, Int32, Record, Table, Tables
from tf_gym.workload.runs import Piece

END = -1
# Racks are taken in zones of this many. A job looks for room in its own racks and in one zone, and
# a change concerns only its zone's jobs, so the cost of an event does not grow with the cluster.
ZONE_RACKS = 8


class Head(Record):
    """The settings, and how much of each list is in use."""

    stall_s: float
    version: int  # Rises with every change, so that no job is looked at twice in one state.
    stale_zones: int
    moved: int
    targets: int  # The first racks of `near`, to which the job that is looked at may go.
    near: int
    chosen: int
    lifted: int
    planned: int


class HeldJob(Record):
    """A job's place and its allowance."""

    ran_s: float  # For how long it had held GPUs
    since_s: float  # when it last started.
    stalled_s: float  # In all its moves so far, each counted in full.
    looked_at: int  # The `version` in which a move was last sought for it.
    gpus: int
    fewest_racks: Int32  # That could hold it.
    first: Int32  # Its first holding.
    nodes: Int32  # What it spans.
    racks: Int32
    pods: Int32
    movable: Flag
    moved: Flag  # Whether it is in the list of that name,
    lifted: Flag  # and likewise.


class Holding(Record):
    """A job's GPUs on one node, kept at the number of the first of them."""

    mask: int
    gpus: Int32  # 0 if no holding starts here.
    job: Int32
    node: Int32
    after: Int32  # The job's next, in node order, or `END`.


class Node(Record):
    """One node."""

    rack: Int32
    first_gpu: Int32
    size: Int32
    free: Int32
    pinned: Int32  # GPUs whose jobs may not move now.
    room: Int32  # Those that would be free under the move being tried.
    offer: Int32  # Those that the job being placed may take,
    cost: Int32  # and what decides between nodes that offer it as much: the less the better.


class Rack(Record):
    """One rack."""

    pod: Int32
    first_node: Int32
    end_node: Int32
    unpinned: Int32  # The GPUs that the job that is looked at could have,
    at_hand: Int32  # and those of them that are free or its own.
    offer: Int32  # The GPUs that the job being placed may take,
    merit: int  # and what decides between racks that offer it as much.
    near: Flag  # Whether it is in the list of that name,
    chosen: Flag  # and likewise.


class Share(Record):
    """A part of a move: a job is to have some GPUs on a node."""

    job: Int32
    node: Int32
    gpus: Int32


@in_kernels
class Holdings(Tables):
    """One cluster: `Holdings(buffer)`."""

    head: Head
    job: Table[HeldJob]
    holding: Table[Holding]
    node: Table[Node]
    rack: Table[Rack]
    timers: Table[float]  # When each running job becomes movable.
    stale: Table[Flag]  # For each zone, whether a move may have become possible there.
    stale_zones: Table[Int32]
    moved: Table[Int32]  # The jobs that the last decision moved.
    near: Table[Int32]  # The racks that the move being tried can use,
    chosen: Table[Int32]  # those for the job being placed,
    lifted: Table[Int32]  # its jobs,
    planned: Table[Share]  # and their new places, job by job in node order.


def new_holdings(fabric: Fabric, gpus: np.ndarray, stall_s: float) -> np.ndarray:
    """The buffer of an empty cluster, for jobs of these sizes, (jobs,)."""
    (nodes, racks, most_gpus), jobs = _empty_places(fabric), np.zeros(len(gpus), HeldJob.dtype)
    jobs["gpus"], jobs["fewest_racks"] = gpus, most_gpus.searchsorted(gpus) + 1
    buffer = Holdings.allocate(
        job=jobs,
        node=nodes,
        rack=racks,
        timers=new_timers(len(gpus)),
        **dict.fromkeys(("holding", "moved", "lifted", "planned"), fabric.gpus),
        **dict.fromkeys(("near", "chosen"), len(racks)),
        **dict.fromkeys(("stale", "stale_zones"), -(-len(racks) // ZONE_RACKS)),
    )
    Holdings(buffer).head["stall_s"] = stall_s
    return buffer


@functools.lru_cache(maxsize=4)
def _empty_places(fabric: Fabric) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, the racks, and the most GPUs that one rack holds, that two do, and so on."""
    nodes, racks = np.zeros(fabric.nodes, Node.dtype), np.zeros(fabric.racks, Rack.dtype)
    nodes["rack"] = fabric.node_rack
    nodes["first_gpu"] = fabric.node_gpus.cumsum() - fabric.node_gpus
    nodes["size"] = nodes["free"] = fabric.node_gpus
    edges = np.searchsorted(fabric.node_rack, np.arange(fabric.racks + 1))
    racks["first_node"], racks["end_node"] = edges[:-1], edges[1:]
    racks["pod"] = fabric.node_pod[edges[:-1]]
    return nodes, racks, np.sort(np.bincount(fabric.node_rack, fabric.node_gpus))[::-1].cumsum()


@inner
def hold(h: Holdings, j: int, pieces: Table[Piece]) -> None:
    """Notes that a job now has these GPUs, which are in node order."""
    job, later_rack, later_pod = h.job[j], END, END
    job.first, job.nodes, job.racks, job.pods = END, len(pieces), 0, 0
    for index in range(len(pieces) - 1, -1, -1):
        piece = pieces[index]
        node, at, gpus = h.node[piece.node], END, 0
        for gpu in range(node.size - 1, -1, -1):
            if piece.mask >> gpu & 1:
                at, gpus = node.first_gpu + gpu, gpus + 1
        holding = h.holding[at]
        holding.job, holding.node, holding.mask, holding.gpus = j, piece.node, piece.mask, gpus
        holding.after, job.first = job.first, at
        node.free -= gpus
        node.pinned += 0 if job.movable else gpus
        job.racks += node.rack != later_rack
        job.pods += h.rack[node.rack].pod != later_pod
        later_rack, later_pod = node.rack, h.rack[node.rack].pod


@inner
def release(h: Holdings, j: int) -> None:
    """Notes that a job has left its GPUs."""
    at = h.job[j].first
    while at != END:
        holding = h.holding[at]
        node = h.node[holding.node]
        node.free += holding.gpus
        node.pinned -= 0 if h.job[j].movable else holding.gpus
        _make_stale(h, node.rack)
        holding.gpus, at = 0, holding.after


@inner
def set_movable(h: Holdings, j: int, movable: bool) -> None:
    """Changes whether a running job may move."""
    h.job[j].movable, at = movable, h.job[j].first
    while at != END:
        holding = h.holding[at]
        h.node[holding.node].pinned += -holding.gpus if movable else holding.gpus
        if movable:
            _make_stale(h, h.node[holding.node].rack)
        at = holding.after


@inner
def pieces_of(h: Holdings, j: int, pieces: Table[Piece]) -> int:
    """Writes a running job's GPUs to the start of `pieces`. Returns how many it filled."""
    at = h.job[j].first
    for index in range(h.job[j].nodes):
        pieces[index].node, pieces[index].mask = h.holding[at].node, h.holding[at].mask
        at = h.holding[at].after
    return h.job[j].nodes


@inline
def _make_stale(h: Holdings, rack: int) -> None:
    zone = rack // ZONE_RACKS
    if not h.stale[zone]:
        h.stale[zone], h.stale_zones[h.head.stale_zones] = True, zone
        h.head.stale_zones += 1
