"""A queue whose jobs each have a priority and a patience, which a policy sets.

The dispatcher serves jobs by priority and then by age, in HiveD's tightest cells. A job that finds
no place that its patience allows preempts lower priorities, if that gives it one. Otherwise it
waits, and later jobs may pass it. A running job whose place is worse than its patience allows moves
by the same rule. A service keeps its GPUs once it has them. The dispatcher knows no physics: it
leaves `Order`s for the machines.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.scheduling.cells import FREE, HELD, mark
from tf_gym.scheduling.dispatch_state import (
    ANY_PLACE,
    MOVE,
    NOBODY,
    ONE_MORE_RACK,
    START,
    STOP,
    JobQueue,
    QueuedJob,
    cells_of,
    held_by,
)
from tf_gym.scheduling.placements import BUDDY, place
from tf_gym.support.records import Table
from tf_gym.workload.runs import Piece

# A job's settings are chosen when it is submitted, and again after each such time.
REVIEW_S = 7200.0


@inline
def free_gpus(q: JobQueue) -> int:
    """The whole cluster's."""
    return q.cell_free[len(q.cell_free) - 1]


@inner
def set_clock(q: JobQueue, now_s: float) -> None:
    """Lets time pass."""
    head, elapsed_s = q.head, now_s - q.head.now_s
    head.job_s += elapsed_s * head.present
    head.held_gpu_s += elapsed_s * (q.cell_size[len(q.cell_size) - 1] - free_gpus(q))
    head.now_s = now_s


@inner
def next_job(q: JobQueue) -> int:
    """The job whose settings are to be chosen next, at its `review_s`, or `NOBODY`."""
    head = q.head
    while head.first_review != NOBODY and q.job[head.first_review].finished:
        head.first_review = q.job[head.first_review].next_review
    if head.arrived < len(q.job):
        arriving = q.job[head.arrived]
        arriving.review_s = arriving.submit_s
        if head.first_review == NOBODY or arriving.submit_s < q.job[head.first_review].review_s:
            return head.arrived
    return head.first_review


@inline
def next_decision_s(q: JobQueue) -> float:
    """When some job's settings are next to be chosen."""
    index = next_job(q)
    return math.inf if index == NOBODY else q.job[index].review_s


@inner
def set_next(
    q: JobQueue, priority: int, patience: int, power: int, grouping: int
) -> tuple[int, bool]:
    """Gives the next job its settings. `dispatch` follows.

    Returns:
        The job, and whether its power or its grouping has changed.
    """
    head, index = q.head, next_job(q)
    job = q.job[index]
    if index == head.arrived:
        head.arrived += 1
    else:
        head.first_review = job.next_review
        _withdraw(q, index)
    settings = job.settings
    changed = power != settings.power or grouping != settings.grouping
    settings.priority, settings.patience = priority, patience
    settings.power, settings.grouping = power, grouping
    _enlist(q, index)
    job.review_s, job.next_review = job.review_s + REVIEW_S, NOBODY
    if head.first_review == NOBODY:
        head.first_review = index
    else:
        q.job[head.last_review].next_review = index
    head.last_review = index
    return index, changed


@inner
def finish(q: JobQueue, index: int) -> None:
    """Frees the GPUs of a job that is done. `dispatch` follows."""
    job = q.job[index]
    _mark(q, q.piece[held_by(job)], FREE)
    _end_run(q, job)
    job.finished = True
    _withdraw(q, index)


@inner
def dispatch(q: JobQueue) -> None:
    """Starts, preempts and moves jobs, and lists those changes in `order`."""
    q.head.orders, q.head.passes = 0, q.head.passes + 1
    for position in range(q.head.present):
        job = q.job[q.present[position]]
        size, patience = q.size[job.size], job.settings.patience
        if job.pieces:
            if job.racks > _most_racks(q, job) and not job.is_service:
                _mark(q, q.piece[held_by(job)], FREE)
                if not _serve(q, position, MOVE):
                    _mark(q, q.piece[held_by(job)], HELD)
        # If an earlier job of its size found nothing, one that is no less patient need not look.
        elif size.refused_in != q.head.passes or patience < size.refused_patience:
            if _serve(q, position, START):
                continue
            size.refused_in, size.refused_patience = q.head.passes, patience


@inner
def try_place(q: JobQueue, gpus: int) -> int:
    """Fills `trial` with the free GPUs that a job would get, and returns how many pieces."""
    count = place(cells_of(q), BUDDY, gpus, q.trial) if gpus <= free_gpus(q) else 0
    _mark(q, q.trial[:count], FREE)
    return count


@inner
def count_racks(q: JobQueue, pieces: Table[Piece]) -> int:
    """How many racks some pieces span."""
    racks, last = 0, -1
    for piece in pieces:
        racks += q.cell_parent[piece.node] != last
        last = q.cell_parent[piece.node]
    return racks


@inner
def _serve(q: JobQueue, position: int, kind: int) -> bool:
    """Looks for a job's place, freeing the lowest and newest jobs' GPUs until there is one."""
    index, spared = q.present[position], q.head.present
    job, most_racks = q.job[index], _most_racks(q, q.job[index])
    pieces = q.trial[: try_place(q, job.gpus)]
    found = 0 < count_racks(q, pieces) <= most_racks
    if not found and free_gpus(q) + _held_below(q, job.settings.priority) < job.gpus:
        return False
    while not found and q.job[q.present[spared - 1]].settings.priority > job.settings.priority:
        spared -= 1
        other = q.job[q.present[spared]]
        if other.pieces and not other.is_service:
            _mark(q, q.piece[held_by(other)], FREE)
            pieces = q.trial[: try_place(q, job.gpus)]
            found = 0 < count_racks(q, pieces) <= most_racks
    if found:
        _mark(q, pieces, HELD)
    for other_index in q.present[spared : q.head.present]:
        if not q.job[other_index].is_service:
            _keep_or_preempt(q, other_index)
    if found:
        if kind == START:
            job.started_s = q.head.now_s
        job.pieces, job.racks = len(pieces), count_racks(q, pieces)
        for at in range(len(pieces)):
            q.piece[job.first_piece + at] = pieces[at]
        _order(q, index, kind)
    return found


@inline
def _keep_or_preempt(q: JobQueue, index: int) -> None:
    """Gives a job back the GPUs that were freed on trial, unless some have been taken."""
    job, taken = q.job[index], 0
    for piece in q.piece[held_by(job)]:
        taken |= piece.mask & ~q.cell_free_mask[piece.node]
    if taken:
        _end_run(q, job)
        _order(q, index, STOP)
    else:
        _mark(q, q.piece[held_by(job)], HELD)


@inline
def _held_below(q: JobQueue, priority: int) -> int:
    gpus = 0
    for position in range(q.head.present - 1, -1, -1):
        job = q.job[q.present[position]]
        if job.settings.priority <= priority:
            break
        gpus += job.gpus * (job.pieces > 0 and not job.is_service)
    return gpus


@inline
def _most_racks(q: JobQueue, job: QueuedJob) -> int:
    if job.settings.patience == ANY_PLACE:
        return job.gpus
    return q.size[job.size].fewest_racks + (job.settings.patience == ONE_MORE_RACK)


@inline
def _end_run(q: JobQueue, job: QueuedJob) -> None:
    job.ran_s += q.head.now_s - job.started_s
    job.pieces = job.racks = 0


@inline
def _order(q: JobQueue, index: int, kind: int) -> None:
    order = q.order[q.head.orders]
    order.job, order.kind = index, kind
    q.head.orders += 1


@inner
def _mark(q: JobQueue, pieces: Table[Piece], change: int) -> None:
    if len(pieces):
        mark(cells_of(q), pieces, change)


@inline
def _enlist(q: JobQueue, index: int) -> None:
    at, rank = q.head.present, (q.job[index].settings.priority, index)
    while at and (q.job[q.present[at - 1]].settings.priority, q.present[at - 1]) > rank:
        q.present[at] = q.present[at - 1]
        at -= 1
    q.present[at] = index
    q.head.present += 1


@inner
def _withdraw(q: JobQueue, index: int) -> None:
    kept = 0
    for position in range(q.head.present):
        q.present[kept] = q.present[position]
        kept += q.present[position] != index
    q.head.present = kept
