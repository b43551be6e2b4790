"""A long history of a cluster: where the runs of a timeline are placed, and its windows."""

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.jit import inner, kernel
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.cells import FREE, HELD, Cells, mark, new_cells
from tf_gym.scheduling.compacted import compact_timeline
from tf_gym.scheduling.custom import Custom, free_view, request_for, take_answer
from tf_gym.scheduling.placements import place, placement_rules
from tf_gym.scheduling.timeline import History, Timeline, UnderWay, ranges
from tf_gym.workload.runs import PIECE, RUN, RUN_FIELDS, Window


def place_timeline(
    jobs: np.ndarray,
    timeline: Timeline,
    scenario: Scenario,
    placement: str | Custom,
    under_way: UnderWay | None = None,
) -> History:
    """Gives each run its GPUs. The first runs may be `under_way`, and have theirs already."""
    fabric, gpus = build_fabric(scenario.cluster), jobs["gpus"][timeline.job]
    if placement == "compacting":
        return compact_timeline(jobs, timeline, fabric, scenario.scheduling.move_stall_s, under_way)
    first_piece = np.zeros(len(gpus) + 1, np.int64)
    # Room for the worst case costs nothing: pages that are never written are never mapped.
    pieces = np.empty(np.minimum(gpus, fabric.nodes).sum(), PIECE)
    history = History(jobs, timeline, first_piece, pieces, np.zeros(len(gpus), bool))
    cells, placed = new_cells(fabric), 0
    if under_way:
        placed = len(under_way.first_piece) - 1
        first_piece[: placed + 1] = under_way.first_piece
        pieces[: first_piece[placed]] = under_way.pieces
        mark(cells, under_way.pieces, HELD)
    by_stop = np.argsort(timeline.stop_s)
    if isinstance(placement, Custom):
        _ask_placement(placement, history, cells, by_stop, placed, scenario)
    else:
        rules = placement_rules(placement, jobs["model"][timeline.job], scenario)
        _play_placement(cells, timeline, by_stop, gpus, rules, first_piece, pieces, placed)
    return history._replace(pieces=pieces[: first_piece[-1]])


def _ask_placement(
    placement: Custom,
    history: History,
    cells: Cells,
    by_stop: np.ndarray,
    placed: int,
    scenario: Scenario,
) -> None:
    """`_play_placement` for a user's function."""
    jobs, timeline, first_piece, pieces, *_ = history
    free, models = (
        free_view(cells, build_fabric(scenario.cluster)),
        list(models_of(scenario).items()),
    )
    stopped = 0
    for run in range(placed, len(timeline.job)):
        stopped = _free_stopped(cells, timeline, by_stop, first_piece, pieces, stopped, run)
        job = request_for(jobs[timeline.job[run]], models)
        held = take_answer(cells, job, placement.function(job, free))
        first_piece[run + 1] = first_piece[run] + len(held)
        pieces[first_piece[run] : first_piece[run + 1]] = held


def cut_windows(history: History, moments_s: np.ndarray, span_s: float) -> list[Window]:
    """What runs in the `span_s` after each moment, on a clock that starts there."""
    timeline = history.timeline
    started = np.searchsorted(timeline.start_s, moments_s + span_s)
    chosen = [
        np.flatnonzero(timeline.stop_s[:end] > moment_s)
        for moment_s, end in zip(moments_s, started, strict=True)
    ]
    counts = [len(indices) for indices in chosen]
    index, origin_s = np.concatenate(chosen), np.repeat(moments_s, counts)
    jobs = history.jobs.take(timeline.job[index])
    runs = np.zeros(len(index), RUN)
    for name in ("job_id", *RUN_FIELDS):
        runs[name] = jobs[name]
    runs["start_s"] = timeline.start_s[index] - origin_s
    runs["stop_s"] = timeline.stop_s[index] - origin_s
    runs["work_gpu_s"] = np.inf
    moved = history.moved[index]
    runs["stalled_until_s"] = np.where(moved, runs["start_s"] + history.move_stall_s, 0.0)
    # A move before the window leaves only the rest of its stall.
    runs["moved"] = moved & (runs["start_s"] > 0)
    runs["pieces"] = history.first_piece[index + 1] - history.first_piece[index]
    offset, positions = ranges(history.first_piece[index], runs["pieces"])
    pieces = history.pieces.take(positions)
    edges = np.cumsum([0, *counts])
    runs["first_piece"] = offset[:-1] - np.repeat(offset[edges[:-1]], counts)
    return [
        Window(runs[first:end], pieces[offset[first] : offset[end]], moment_s)
        for first, end, moment_s in zip(edges[:-1], edges[1:], moments_s.tolist(), strict=True)
    ]


@kernel
def _play_placement(
    cells: Cells,
    timeline: Timeline,
    by_stop: np.ndarray,
    gpus: np.ndarray,
    rules: np.ndarray,
    first_piece: np.ndarray,
    pieces: np.ndarray,
    placed: int,
) -> None:
    stopped = 0
    for run in range(placed, len(gpus)):
        stopped = _free_stopped(cells, timeline, by_stop, first_piece, pieces, stopped, run)
        first = first_piece[run]
        first_piece[run + 1] = first + place(cells, rules[run], gpus[run], pieces[first:])


@inner
def _free_stopped(
    cells: Cells,
    timeline: Timeline,
    by_stop: np.ndarray,
    first_piece: np.ndarray,
    pieces: np.ndarray,
    stopped: int,
    run: int,
) -> int:
    """Frees the GPUs of the runs that stop before one starts. Returns how many have by then."""
    while timeline.stop_s[by_stop[stopped]] <= timeline.start_s[run]:
        over = by_stop[stopped]
        mark(cells, pieces[first_piece[over] : first_piece[over + 1]], FREE)
        stopped += 1
    return stopped
