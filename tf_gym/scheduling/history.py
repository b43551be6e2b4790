"""A long history of a cluster: first who runs when, then where."""

from collections.abc import Sequence

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.jit import inner, kernel
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scheduling import las
from tf_gym.scheduling.cells import FREE, HELD, Cells, mark, new_cells
from tf_gym.scheduling.compacted import compact_timeline
from tf_gym.scheduling.custom import Custom, free_view, request_for, take_answer
from tf_gym.scheduling.placements import place, placement_rules
from tf_gym.scheduling.timeline import History, Timeline
from tf_gym.scheduling.timers import earliest, new_timers, set_timer
from tf_gym.support.errors import InputError
from tf_gym.workload.runs import PIECE, RUN, RUN_FIELDS, Window

MAX_RUNS = 16_000_000


def queue_timeline(
    jobs: np.ndarray, cluster_gpus: int, settings: Scheduling, until_s: float = np.inf
) -> Timeline:
    """Plays jobs through the 2D-LAS queue, at their own durations and with free preemption."""
    room = 4 * len(jobs)
    while True:
        timeline = Timeline(np.empty(room, np.int64), np.empty(room), np.empty(room))
        runs = _play_queue(
            las.new_queue(jobs["gpus"], cluster_gpus, settings, restart_s=0.0),
            jobs["submit_s"].copy(),
            jobs["duration_s"].copy(),
            new_timers(len(jobs)),
            np.empty(len(jobs), np.int64),
            until_s,
            timeline,
        )
        if runs >= 0:
            # A job that resumes a rounding error short of a threshold can be preempted at once.
            # Placing such a run would free its GPUs before it took them, and so lose them.
            lasted = timeline.stop_s[:runs] > timeline.start_s[:runs]
            return Timeline(*(column[:runs][lasted] for column in timeline))
        if room >= MAX_RUNS:
            raise InputError(
                f"Preemption cuts the jobs into over {MAX_RUNS:,} runs. Lower the load, or raise "
                "scheduling.promote_ratio or scheduling.queue_thresholds_gpu_s."
            )
        room = min(4 * room, MAX_RUNS)


def place_timeline(
    jobs: np.ndarray,
    timeline: Timeline,
    scenario: Scenario,
    placement: str | Custom,
    placed: Sequence[np.ndarray] = (),
) -> History:
    """Gives each run its GPUs. The first runs may be `placed` already, on these pieces.

    `compacting` goes by each job's whole past, so it takes only whole timelines, none `placed`.
    """
    fabric, gpus = build_fabric(scenario.cluster), jobs["gpus"][timeline.job]
    if placement == "compacting":
        return compact_timeline(jobs, timeline, fabric, scenario.scheduling.move_stall_s)
    first_piece = np.zeros(len(gpus) + 1, np.int64)
    # Room for the worst case costs nothing: pages that are never written are never mapped.
    pieces = np.empty(np.minimum(gpus, fabric.nodes).sum(), PIECE)
    history = History(jobs, timeline, first_piece, pieces, np.zeros(len(gpus), bool))
    cells = new_cells(fabric)
    for run, held in enumerate(placed):
        _keep(history, run, held)
        mark(cells, held, HELD)
    by_stop = np.argsort(timeline.stop_s)
    if isinstance(placement, Custom):
        _ask_placement(placement, history, cells, by_stop, len(placed), scenario)
    else:
        rules = placement_rules(placement, jobs["model"][timeline.job], scenario)
        _play_placement(cells, timeline, by_stop, gpus, rules, first_piece, pieces, len(placed))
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
        _keep(history, run, take_answer(cells, job, placement.function(job, free)))


def _keep(history: History, run: int, held: np.ndarray) -> None:
    first = history.first_piece[run]
    history.first_piece[run + 1] = first + len(held)
    history.pieces[first : first + len(held)] = held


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
    jobs = history.jobs[timeline.job[index]]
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
    offset = np.r_[0, np.cumsum(runs["pieces"])]
    shift = np.repeat(history.first_piece[index] - offset[:-1], runs["pieces"])
    pieces = history.pieces[shift + np.arange(offset[-1])]
    edges = np.cumsum([0, *counts])
    runs["first_piece"] = offset[:-1] - np.repeat(offset[edges[:-1]], counts)
    return [
        Window(runs[first:end], pieces[offset[first] : offset[end]], moment_s)
        for first, end, moment_s in zip(edges[:-1], edges[1:], moments_s.tolist(), strict=True)
    ]


@kernel
def _play_queue(
    queue: las.Queue,
    submit_s: np.ndarray,
    left_s: np.ndarray,
    ends: np.ndarray,
    run_of: np.ndarray,
    until_s: float,
    out: Timeline,
) -> int:
    """Returns the number of runs, or -1 if `out` is too short for them."""
    runs, arrived = np.int64(0), np.int64(0)
    while True:
        arrival_s = submit_s[arrived] if arrived < len(submit_s) else np.inf
        now_s = min(arrival_s, min(ends[1], queue.timers[1]))
        if now_s >= until_s:
            return int(runs)
        while ends[1] <= now_s:
            job = earliest(ends)
            set_timer(ends, job, np.inf)
            las.finish(queue, job)
        while arrived < len(submit_s) and submit_s[arrived] <= now_s:
            las.submit(queue, int(arrived))
            arrived += 1
        for job in queue.changed[: las.decide(queue, now_s)]:
            if not queue.entries[job]["running"]:
                left_s[job] = out.stop_s[run_of[job]] - now_s
                out.stop_s[run_of[job]] = now_s
                set_timer(ends, job, np.inf)
            elif runs == len(out.job):
                return -1
            else:
                # However short, a run must end after it starts, or it would free its GPUs first.
                end_s = max(now_s + left_s[job], np.nextafter(now_s, np.inf))
                out.job[runs], out.start_s[runs], out.stop_s[runs] = job, now_s, end_s
                set_timer(ends, job, end_s)
                run_of[job] = runs
                runs += 1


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
