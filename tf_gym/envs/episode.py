"""The one kernel behind every front: it begins and steps episodes, each with its twin.

    cluster → Telemetry → task's features → controller → task's decode → Commands → cluster

An episode is one row of bytes: its tables, and after them, because their number varies, the runs
and pieces that the history supplies.
"""

import math
from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel, per_module
from tf_gym.compiled.processor import claim
from tf_gym.compiled.tables import copy_items, in_kernels
from tf_gym.sim.engine import Engine
from tf_gym.sim.records import GONE
from tf_gym.sim.sensors import clear_counters, read_counters, read_lags, read_layout
from tf_gym.sim.site_cap import begin_caps, enter_step
from tf_gym.sim.state import World, clear_totals, copy_world, prefetch_world
from tf_gym.support.records import Byte, Flag, Float32, Int32, Record, Table, Tables
from tf_gym.tasks.frames import add_frame, stack_frames
from tf_gym.tasks.leaders import find_leaders
from tf_gym.tasks.scoreboard import Scoreboard, add_step
from tf_gym.tasks.task import Task
from tf_gym.telemetry.commands import Commands
from tf_gym.telemetry.readings import Telemetry
from tf_gym.telemetry.totals import JobTotals
from tf_gym.workload.runs import PIECE, RUN, JobRun, Piece

# Jobs start at random phases as if alone, and need a moment to fall into step with each other.
SETTLING_S = 7.0


class Progress(Record):
    """An episode's settings, and where it stands in its history."""

    seed: int
    episode_steps: int
    stack: int
    hold: int
    next_run: int  # The first that has not started.
    runs_at: int  # Where in the row the runs begin,
    pieces_at: int  # and the pieces,
    end_at: int  # and where those end. 0 until an episode is loaded.
    discrete: Flag
    fresh: Flag  # Whether it was just loaded, so that the next `play` begins it.
    paused: Flag  # Whether the next `play` only shows it as it stands.


@in_kernels
class Episode(Tables):
    """One row: `Episode(row)`. A table of bytes is itself a buffer of tables."""

    head: Progress
    board: Scoreboard
    leader: Table[Int32]  # Each node's, as `find_leaders` gives it.
    rack: Table[Int32]
    action: Table[Float32]  # The action in force, with `NODE_ACTIONS` values a node.
    frames: Table[Float32]
    own: Table[Byte]  # The controlled cluster.
    twin: Table[Byte]
    telemetry: Table[Byte]  # The controlled cluster's last.
    commands: Table[Byte]
    memory: Table[Byte]  # The task's.
    moving: Table[JobTotals]  # Scratch: the sums of each job that moves, then its twin's.


@per_module
def episode_kernel(task: Task, engine: Engine) -> Callable[..., bool]:
    """`_play`, compiled for a task and an engine."""

    def play(
        rows: np.ndarray,
        actions: np.ndarray,
        obs: np.ndarray,
        infos: np.ndarray,
        taken: np.ndarray,
        first: int,
        stride: int,
    ) -> bool:
        """Plays every row that no other thread has taken. Arrays of values are flat.

        Args:
            rows: The episodes, uint8 (envs, bytes).
            actions: float32 (envs * action size,), discrete ones too.
            obs: Filled in, float32 (envs * flat observation size,).
            infos: Filled in with each one's `INFO_KEYS` and then its reward, float64.
            taken: Which rows a thread has taken, uint8 (envs,). Unused if there is only one row.
            first: The row to try first.
            stride: 1 or −1, the way to go round from there.

        Returns:
            False if some action is not finite. No row is then changed.
        """
        finite = True
        for at in range(len(actions)):
            finite &= abs(actions[at]) < math.inf
        if not finite:
            return False
        envs = len(rows)
        asked, seen, told = len(actions) // envs, len(obs) // envs, len(infos) // envs
        for turn in range(envs):
            i = (first + stride * turn) % envs
            if envs > 1 and (taken[i] or not claim(taken, i)):
                continue
            action, info = actions[i * asked :][:asked], infos[i * told :][:told]
            _play(task, engine, rows[i], action, obs[i * seen :][:seen], info, envs > 1)
        return True

    return kernel(play, task, engine)


@inline
def _play(
    task: Task,
    engine: Engine,
    row: np.ndarray,
    action: np.ndarray,
    obs: np.ndarray,
    info: np.ndarray,
    uncached: bool,
) -> None:
    """Begins an episode that is fresh, or steps one that is not paused, and then shows it."""
    e = Episode(row)
    head, own = e.head, World(e.own)
    runs, pieces = (
        row[head.runs_at : head.pieces_at].view(RUN),
        row[head.pieces_at : head.end_at].view(PIECE),
    )
    reward = 0.0
    if head.fresh:
        _begin(task, engine, e, runs, pieces)
    elif not head.paused:
        if uncached:
            prefetch_world(own)
            prefetch_world(World(e.twin))
        if not head.discrete:
            copy_items(action, e.action, len(action))
        e.board.lag_growth_s = 0.0
        for held in range(min(head.hold, head.episode_steps - e.board.steps)):
            if head.discrete:
                task.expand(action, e.leader, e.rack, e.action)
            reward += _step(task, engine, e, runs, pieces, held > 0)
    head.fresh = head.paused = False
    stack_frames(task, len(own.node), e.frames, own.head.readings - 1, obs)
    task.report(e.board, info)
    info[len(info) - 1] = reward


@inline
def _step(
    task: Task, engine: Engine, e: Episode, runs: Table[JobRun], pieces: Table[Piece], held: bool
) -> float:
    """Simulates one step of `e.action`. Returns its reward."""
    own, twin, board = World(e.own), World(e.twin), e.board
    clear_totals(own)
    clear_totals(twin)
    task.decode(Telemetry(e.telemetry), e.action, Commands(e.commands))
    engine.apply(own, Commands(e.commands))
    _run_interval(task, engine, e, runs, pieces, True)
    board.steps, board.worst_running = board.steps + 1, 0.0
    add_step(board.step, own.head, twin.head, False)
    add_step(board.action, own.head, twin.head, held)
    add_step(board.episode, own.head, twin.head, True)
    for j in range(own.head.jobs):
        task.judge(board, own.job[j], twin.job[j], own.head.now_s, False)
    return task.reward(board)


@inner
def _begin(
    task: Task, engine: Engine, e: Episode, runs: Table[JobRun], pieces: Table[Piece]
) -> None:
    """Starts the running jobs and fills the stack without control."""
    head, w = e.head, World(e.own)
    engine.restart(w, head.seed)
    while head.next_run < len(runs) and runs[head.next_run].start_s <= 0:
        engine.launch(w, runs[head.next_run], pieces, True)
        head.next_run += 1
    engine.reindex(w)
    # The first two readings are never shown: one covers the settling time, and one gives the
    # oldest frame a past.
    for _ in range(head.stack + 2):
        _run_interval(task, engine, e, runs, pieces, False)
    clear_totals(w)
    for j in range(w.head.jobs):
        job = w.job[j]
        job.started_s, job.energy_j, job.work_gpu_s, job.waited_s = w.head.now_s, 0.0, 0.0, 0.0
    copy_world(w, World(e.twin))


@inner
def _run_interval(
    task: Task, engine: Engine, e: Episode, runs: Table[JobRun], pieces: Table[Piece], twinned: bool
) -> None:
    """Advances to the next reading, following the history on the way, and takes that reading."""
    own, twin, t = World(e.own), World(e.twin), Telemetry(e.telemetry)
    reading = own.head.readings
    until_s, changed = SETTLING_S + reading * own.head.step_s, reading == 0
    while True:
        first = e.head.next_run
        change_s = min(own.head.next_stop_s, runs[first].start_s if first < len(runs) else math.inf)
        for side in range(1 + twinned):
            engine.advance(twin if side else own, min(change_s, until_s))
        if change_s > until_s:
            break
        _change_jobs(task, engine, e, runs, pieces, twinned)
        changed = True
    if reading > e.head.stack:
        _end_step_under_cap(engine, e, twinned)
    if changed:
        read_layout(own, t)
        find_leaders(t, e.leader)
    read_counters(own, t)
    if twinned:
        read_lags(own, twin, t)
    clear_counters(own)
    add_frame(task, t, e.memory, e.frames, reading)


@inline
def _end_step_under_cap(engine: Engine, e: Episode, twinned: bool) -> None:
    """Notes the site's draw and cap in the step that has ended, and moves on to the next's cap."""
    own = World(e.own)
    if not twinned:
        begin_caps(own)
    e.board.site_power_w = own.head.energy_j / own.head.step_s if twinned else own.head.settled_w
    e.board.site_cap_w = min(own.head.cap_w, own.head.largest_w)
    for side in range(1 + twinned if own.head.next_cap_s < math.inf or own.head.caps else 0):
        w = World(e.twin) if side else own
        if enter_step(w):
            engine.refresh(w)


@inner
def _change_jobs(
    task: Task, engine: Engine, e: Episode, runs: Table[JobRun], pieces: Table[Piece], twinned: bool
) -> None:
    """Stops and starts the jobs whose time has come."""
    own, twin, first = World(e.own), World(e.twin), e.head.next_run
    now_s = own.head.now_s
    while e.head.next_run < len(runs) and runs[e.head.next_run].start_s <= now_s:
        e.head.next_run += 1
    starting = runs[first : e.head.next_run]
    for j in range(own.head.jobs):
        if own.job[j].stop_s <= now_s:
            own.job[j].phase = twin.job[j].phase = GONE
            r = _carried_on_by(starting, own.job[j].job_id)
            if r >= 0:
                _copy_totals(own.job[j], e.moving[2 * r])
                _copy_totals(twin.job[j], e.moving[2 * r + 1])
            elif twinned:
                task.judge(e.board, own.job[j], twin.job[j], now_s, True)
    for side in range(1 + twinned):
        w = twin if side else own
        # Leavers make room first: the tables hold no more slots than there are GPUs.
        engine.reindex(w)
        for r in range(len(starting)):
            engine.launch(w, starting[r], pieces, False)
            if starting[r].moved:
                _copy_totals(e.moving[2 * r + side], w.job[w.head.jobs - 1])
        engine.reindex(w)


@inline
def _carried_on_by(runs: Table[JobRun], job_id: int) -> int:
    """The run that a job moves to, or −1."""
    for r in range(len(runs)):
        if runs[r].moved and runs[r].job_id == job_id:
            return r
    return -1


@inline
def _copy_totals(source: JobTotals, target: JobTotals) -> None:
    target.started_s, target.energy_j = source.started_s, source.energy_j
    target.work_gpu_s, target.step_energy_j = source.work_gpu_s, source.step_energy_j
    target.step_work_gpu_s = source.step_work_gpu_s
