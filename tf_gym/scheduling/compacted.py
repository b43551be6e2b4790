"""A timeline under `compacting`, in which each move cuts a run in two."""

import math
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.compiled.jit import inner, kernel
from tf_gym.scheduling import moves
from tf_gym.scheduling.cells import FREE, HELD, Cells, mark, new_cells
from tf_gym.scheduling.holdings import Holdings, new_holdings, pieces_of
from tf_gym.scheduling.placements import FEWEST_NODES, place
from tf_gym.scheduling.timeline import History, Timeline, UnderWay
from tf_gym.support.records import Record, Table
from tf_gym.workload.runs import PIECE, Piece


class Stay(Record):
    """A part of a run that is spent on one set of GPUs."""

    job: int
    start_s: float
    stop_s: float
    end_piece: int
    moved: int


class Progress(Record):
    """How far a timeline has been played."""

    started: int  # Its runs,
    stopped: int
    stays: int  # and what has been written.
    pieces: int


class Log(NamedTuple):
    """What is written. `latest` holds each job's last stay, and `progress` one record."""

    stays: Table[Stay]
    pieces: Table[Piece]
    latest: np.ndarray
    progress: Table[Progress]


def compact_timeline(
    jobs: np.ndarray, timeline: Timeline, fabric: Fabric, stall_s: float, under_way: UnderWay | None
) -> History:
    """Places runs on the fewest nodes and moves them. Jobs start and end when they would have."""
    gpus, cells = jobs["gpus"].copy(), new_cells(fabric)
    buffer, scratch = new_holdings(fabric, gpus, stall_s), np.empty(fabric.nodes, PIECE)
    # A fork plays the same past with other ends, and must meet runs that stop together in order.
    by_stop = np.argsort(timeline.stop_s, kind="stable")
    more_stays, more_pieces = (each * len(by_stop) + 2 * fabric.gpus for each in (2, 8))
    stays, pieces = np.empty(more_stays, Stay.dtype), np.empty(more_pieces, PIECE)
    log = Log(stays, pieces, np.empty(len(jobs), np.int64), np.zeros(1, Progress.dtype))
    if under_way:
        placed_s = _recall(Holdings(buffer), jobs["job_id"], timeline, under_way)
        held = under_way.first_piece, under_way.pieces
        mark(cells, under_way.pieces, HELD)
        _resume(buffer, timeline.job, *held, placed_s, under_way.until_s, log)
    while not _play(buffer, cells, timeline, by_stop, log, scratch):
        stays, pieces = _longer(stays, more_stays), _longer(pieces, more_pieces)
        log = log._replace(stays=stays, pieces=pieces)
    stays = stays[: log.progress["stays"][0]]
    return History(
        jobs,
        Timeline(*(stays[name].copy() for name in Timeline._fields)),
        np.concatenate([[0], stays["end_piece"]]),
        pieces[: log.progress["pieces"][0]],
        stays["moved"] > 0,
        stall_s,
    )


def _recall(h: Holdings, job_ids: np.ndarray, timeline: Timeline, before: UnderWay) -> np.ndarray:
    """Fills in the jobs' allowances. Returns when each job under way took its GPUs, (jobs,)."""
    ended, running = before.ended, timeline.only(slice(len(before.first_piece) - 1))
    by_id = job_ids.argsort()
    moved = by_id[job_ids.searchsorted(before.moves.job_id, sorter=by_id)]
    h.job["ran_s"] = np.bincount(ended.job, ended.stop_s - ended.start_s, len(job_ids))
    h.job["stalled_s"] = np.bincount(moved, np.full(len(moved), h.head["stall_s"]), len(job_ids))
    h.job["since_s"][running.job] = running.start_s
    placed_s = h.job["since_s"].copy()
    np.maximum.at(placed_s, moved, before.moves.time_s)
    return placed_s


def _longer(table: np.ndarray, more: int) -> np.ndarray:
    longer = np.empty(len(table) + more, table.dtype)
    longer[: len(table)] = table
    return longer


@kernel
def _play(
    buffer: np.ndarray,
    cells: Cells,
    timeline: Timeline,
    by_stop: np.ndarray,
    log: Log,
    scratch: Table[Piece],
) -> bool:
    """Carries on to the end. Returns False if the log might not hold one more moment's changes."""
    h, done, runs = Holdings(buffer), log.progress[0], len(by_stop)
    while done.stopped < runs:
        if min(len(log.stays) - done.stays, len(log.pieces) - done.pieces) < len(h.holding):
            return False
        start_s = timeline.start_s[done.started] if done.started < runs else math.inf
        now_s = min(start_s, min(timeline.stop_s[by_stop[done.stopped]], h.timers[1]))
        while done.stopped < runs and timeline.stop_s[by_stop[done.stopped]] <= now_s:
            j = timeline.job[by_stop[done.stopped]]
            log.stays[log.latest[j]].stop_s = now_s
            mark(cells, scratch[: pieces_of(h, j, scratch)], FREE)
            moves.stopped(buffer, j, now_s)
            done.stopped += 1
        while done.started < runs and timeline.start_s[done.started] <= now_s:
            j = timeline.job[done.started]
            count = place(cells, FEWEST_NODES, h.job[j].gpus, scratch)
            moves.started(buffer, j, scratch[:count], now_s)
            _begin_stay(h, log, j, now_s, False)
            done.started += 1
        for j in h.moved[: moves.decide(buffer, cells, now_s, scratch)]:
            log.stays[log.latest[j]].stop_s = now_s
            _begin_stay(h, log, j, now_s, True)
    return True


@kernel
def _resume(
    buffer: np.ndarray,
    job: np.ndarray,
    first_piece: np.ndarray,
    pieces: Table[Piece],
    placed_s: np.ndarray,
    until_s: float,
    log: Log,
) -> None:
    """Starts a timeline's first runs where they already are."""
    h, done = Holdings(buffer), log.progress[0]
    done.started = len(first_piece) - 1
    for run in range(done.started):
        j, held = job[run], pieces[first_piece[run] : first_piece[run + 1]]
        moves.resumed(h, j, held, placed_s[j], until_s)
        _begin_stay(h, log, j, placed_s[j], False)


@inner
def _begin_stay(h: Holdings, log: Log, j: int, now_s: float, moved: bool) -> None:
    done = log.progress[0]
    done.pieces += pieces_of(h, j, log.pieces[done.pieces :])
    stay, log.latest[j] = log.stays[done.stays], done.stays
    stay.job, stay.start_s, stay.end_piece, stay.moved = j, now_s, done.pieces, moved
    done.stays += 1
