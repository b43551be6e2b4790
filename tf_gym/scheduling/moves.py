"""The rule of `compacting`: when jobs may move, and making every move that is found.

Histories and replays both tell it of each start and stop, and then let it decide. It is never told
when a job will end. Kernels take a buffer from `new_holdings`.
"""

import math

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.scheduling.cells import FREE, Cells, mark, take
from tf_gym.scheduling.holdings import (
    ZONE_RACKS,
    Holdings,
    hold,
    pieces_of,
    release,
    set_movable,
)
from tf_gym.scheduling.move_search import find_move
from tf_gym.scheduling.timers import earliest, set_timer
from tf_gym.support.records import Table
from tf_gym.workload.runs import Piece

# Of the time for which a job has held GPUs so far, the most that its stalls may take.
STALL_SHARE = 0.05
# A job stays where it is put for a stall's length, and for this long even if moves are free.
_SHORTEST_STAY_S = 1.0


@kernel
def started(buffer: np.ndarray, j: int, pieces: Table[Piece], now_s: float) -> None:
    """Notes that a job has started or resumed on these GPUs."""
    h = Holdings(buffer)
    h.job[j].since_s, h.job[j].movable = now_s, False
    hold(h, j, pieces)
    _wind_timer(h, j, now_s)


@inner
def resumed(h: Holdings, j: int, pieces: Table[Piece], placed_s: float, until_s: float) -> None:
    """Notes that a job has been on these GPUs since `placed_s`, with all moves to `until_s` made.

    Its `since_s`, `ran_s` and `stalled_s` must be filled in.
    """
    h.job[j].movable = _movable_s(h, j, placed_s) < until_s
    hold(h, j, pieces)
    if not h.job[j].movable:
        _wind_timer(h, j, placed_s)


@kernel
def stopped(buffer: np.ndarray, j: int, now_s: float) -> None:
    """Notes that a job has finished or was preempted."""
    h = Holdings(buffer)
    h.job[j].ran_s += now_s - h.job[j].since_s
    release(h, j)
    set_timer(h.timers, j, math.inf)


@kernel
def decide(buffer: np.ndarray, cells: Cells, now_s: float, scratch: Table[Piece]) -> int:
    """Moves jobs, in `cells` too, until no move is found. Ask again by `timers[1]` at the latest.

    Args:
        buffer: The holdings.
        cells: The free GPUs.
        now_s: The clock.
        scratch: A piece for each node.

    Returns:
        How many jobs moved. They are first in `moved`. Each stalls once, however many moves it
        had a part in.
    """
    h = Holdings(buffer)
    while h.timers[1] <= now_s:
        j = earliest(h.timers)
        set_timer(h.timers, j, math.inf)
        set_movable(h, j, True)
    h.head.moved = 0
    h.head.version += 1
    # Every move lowers the racks spanned, so this ends.
    while h.head.stale_zones:
        h.head.stale_zones -= 1
        _compact_zone(h, cells, h.stale_zones[h.head.stale_zones], scratch)
    for j in h.moved[: h.head.moved]:
        h.job[j].moved = False
        h.job[j].stalled_s += h.head.stall_s
        set_movable(h, j, False)
        _wind_timer(h, j, now_s)
    return h.head.moved


@kernel
def place_of(buffer: np.ndarray, j: int, pieces: Table[Piece]) -> int:
    """`pieces_of`, for Python."""
    return pieces_of(Holdings(buffer), j, pieces)


@inner
def _wind_timer(h: Holdings, j: int, now_s: float) -> None:
    set_timer(h.timers, j, _movable_s(h, j, now_s))


@inner
def _movable_s(h: Holdings, j: int, placed_s: float) -> float:
    """The time from which a job's allowance covers one more stall."""
    job, stall_s = h.job[j], h.head.stall_s
    earned_s = job.since_s + (job.stalled_s + stall_s) / STALL_SHARE - job.ran_s
    return max(earned_s, placed_s + max(stall_s, _SHORTEST_STAY_S))


@inner
def _compact_zone(h: Holdings, cells: Cells, zone: int, scratch: Table[Piece]) -> None:
    """Looks for a move for each movable job in a zone that spans more racks than it needs."""
    h.stale[zone] = False
    first = h.node[h.rack[zone * ZONE_RACKS].first_node]
    last = h.node[h.rack[min((zone + 1) * ZONE_RACKS, len(h.rack)) - 1].end_node - 1]
    at = first.first_gpu
    while at < last.first_gpu + last.size:
        holding = h.holding[at]
        j, job = holding.job, h.job[holding.job]
        at += 1
        if not holding.gpus or job.racks == job.fewest_racks or not job.movable:
            continue
        if job.looked_at != h.head.version:
            job.looked_at = h.head.version
            if find_move(h, j):
                _make_move(h, cells, scratch)


@inner
def _make_move(h: Holdings, cells: Cells, scratch: Table[Piece]) -> None:
    h.head.version += 1
    for j in h.lifted[: h.head.lifted]:
        mark(cells, scratch[: pieces_of(h, j, scratch)], FREE)
        release(h, j)
    at = 0
    for j in h.lifted[: h.head.lifted]:
        first = at
        while at < h.head.planned and h.planned[at].job == j:
            take(cells, h.planned[at].node, h.planned[at].gpus, scratch[at - first])
            at += 1
        hold(h, j, scratch[: at - first])
        if not h.job[j].moved:
            h.job[j].moved, h.moved[h.head.moved] = True, j
            h.head.moved += 1
