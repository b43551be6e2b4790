"""The dispatcher's state: jobs with their settings, and the cells that they hold, in one buffer."""

from typing import Any

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.compiled.jit import inline, inner
from tf_gym.compiled.tables import copy_items, copy_record, in_kernels
from tf_gym.scheduling.cells import CLUSTER_LEVEL, FREE, Cells, mark, new_cells
from tf_gym.scheduling.placements import BUDDY, allocate
from tf_gym.support.records import Byte, Int32, Record, Table, Tables
from tf_gym.workload.runs import Piece

PRIORITIES = 4
# A job's patience: it takes any place, at most one rack more than it needs, or the fewest racks.
ANY_PLACE, ONE_MORE_RACK, FEWEST_RACKS = PATIENCES = range(3)
# What the dispatcher asks of the machines.
START, STOP, MOVE = range(3)
NOBODY = -1


class JobSettings(Record):
    """What a policy chooses for a job. The dispatcher reads the first two."""

    priority: Int32  # 0 is the highest.
    patience: Int32
    power: Int32
    grouping: Int32


class QueueHead(Record):
    """The clock and the counts."""

    now_s: float
    job_s: float  # The time that jobs have spent in the system so far,
    held_gpu_s: float  # and the GPU time that they have held.
    passes: int  # Of the dispatcher over the jobs.
    arrived: int
    present: int  # The jobs that have arrived and not finished.
    orders: int
    first_review: int  # The ends of the list that `QueuedJob.next_review` continues.
    last_review: int


class QueuedJob(Record):
    """A job, from its submission on. It holds nothing that a real scheduler would not know."""

    settings: JobSettings
    submit_s: float
    time_limit_s: float
    ran_s: float  # For how long it held GPUs in its finished runs.
    started_s: float  # When its present run began.
    review_s: float  # When its settings are next chosen.
    next_review: int
    first_piece: int
    gpus: Int32
    size: Int32  # Its row in the table of sizes.
    pieces: Int32  # 0 unless it holds GPUs.
    racks: Int32
    finished: Int32
    is_service: Int32


class JobSize(Record):
    """A number of GPUs that some job asks for."""

    refused_in: int  # The latest pass in which a job of this size found no place,
    refused_patience: Int32  # and the least patience that it then had.
    fewest_nodes: Int32  # Its place on an empty cluster.
    fewest_racks: Int32


class Order(Record):
    """One change for the machines to make."""

    job: Int32
    kind: Int32


@in_kernels
class JobQueue(Tables):
    """`JobQueue(buffer)`."""

    head: QueueHead
    job: Table[QueuedJob]
    present: Table[Int32]  # By priority, and then by age.
    size: Table[JobSize]
    piece: Table[Piece]  # Room for each job's, from its `first_piece` on.
    trial: Table[Piece]  # A place that is being tried.
    order: Table[Order]
    # The arrays of a `Cells`.
    cell_size: Table[int]
    cell_free: Table[int]
    cell_free_mask: Table[int]
    cell_parent: Table[int]
    cell_children: Table[int]
    cell_first: Table[int]
    cell_largest: Table[int]
    cell_available: Table[int]
    cell_changes: Table[int]
    cell_changed: Table[int]
    cell_log: Table[int]
    cell_lookup: Table[Byte]


def new_queue(fabric: Fabric, jobs: np.ndarray) -> np.ndarray:
    """The buffer of an empty cluster, to which a table of `JOB`s has yet to come."""
    cells = new_cells(fabric)
    sizes, size_of = np.unique(jobs["gpus"], return_inverse=True)
    room = np.minimum(jobs["gpus"], fabric.nodes)
    buffer = JobQueue.allocate(
        job=len(jobs),
        present=len(jobs),
        size=len(sizes),
        piece=int(room.sum()),
        trial=fabric.nodes,
        order=2 * min(len(jobs), fabric.gpus),
        **{f"cell_{name}": array.ravel() for name, array in cells._asdict().items()},
    )
    q = JobQueue(buffer)
    q.head["first_review"] = q.head["last_review"] = NOBODY
    for name in "gpus", "submit_s", "time_limit_s":
        q.job[name][:] = jobs[name]
    q.job["is_service"][:] = jobs["service"]
    q.job["size"][:], q.job["first_piece"][:] = size_of, np.cumsum(room) - room
    for row, gpus in enumerate(sizes.tolist()):
        pieces = allocate(cells, BUDDY, gpus)
        mark(cells, pieces, FREE)
        q.size["fewest_nodes"][row] = len(pieces)
        q.size["fewest_racks"][row] = len(set(fabric.node_rack[pieces["node"]].tolist()))
    return buffer


@inline
def cells_of(q: Any) -> Cells:
    """A `JobQueue`'s cells, as the placements take them. In a kernel, its tables are arrays."""
    return Cells(
        q.cell_size,
        q.cell_free,
        q.cell_free_mask,
        q.cell_parent,
        q.cell_children,
        q.cell_first,
        q.cell_largest,
        q.cell_available.reshape(CLUSTER_LEVEL, len(q.cell_size)),
        q.cell_changes,
        q.cell_changed,
        q.cell_log,
        q.cell_lookup,
    )


@inline
def held_by(job: QueuedJob) -> slice:
    """The rows of `piece` that a job holds."""
    return slice(job.first_piece, job.first_piece + job.pieces)


@inner
def copy_present(source: JobQueue, target: JobQueue) -> None:
    """Copies the cells and the jobs now present, between two queues of the same jobs."""
    copy_record(source.head, target.head)
    copy_items(source.present, target.present, source.head.present)
    for index in source.present[: source.head.present]:
        job = source.job[index]
        copy_record(job, target.job[index])
        copy_items(source.piece[held_by(job)], target.piece[held_by(job)], job.pieces)
    for row in target.size:
        row.refused_in = 0
    copy_items(source.cell_free, target.cell_free, len(source.cell_free))
    copy_items(source.cell_free_mask, target.cell_free_mask, len(source.cell_free_mask))
    copy_items(source.cell_available, target.cell_available, len(source.cell_available))
    copy_items(source.cell_changes, target.cell_changes, 1)
    copy_items(source.cell_changed, target.cell_changed, len(source.cell_changed))
    copy_items(source.cell_log, target.cell_log, len(source.cell_log))
    copy_items(source.cell_lookup, target.cell_lookup, len(source.cell_lookup))
