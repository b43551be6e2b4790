"""The event loop. A multi-node job has three events an iteration: LEAD, BURST and TAIL end."""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import draws
from tf_gym.sim.accounts import book_traffic
from tf_gym.sim.balance import balance_batches
from tf_gym.sim.collectives import route
from tf_gym.sim.control import follow, take_class, take_limits
from tf_gym.sim.disturbances import flip_rests, flip_spell
from tf_gym.sim.exact.accounts import count_compute, settle, settle_all
from tf_gym.sim.exact.pacing import hold_cap, repace
from tf_gym.sim.exact.sharing import reshare, touch, touch_link, watch
from tf_gym.sim.exact.slack_links import review
from tf_gym.sim.exact.timers import FIRST, schedule_job, set_timer
from tf_gym.sim.groupings import finish_build, take_wanted
from tf_gym.sim.records import BURST, DONE, LEAD, STALLED, STEADY, TAIL, SimJob
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import Commands


@inner
def apply(w: World, commands: Commands) -> None:
    """Sets about what is asked."""
    due_s = w.head.limits_due_s
    follow(w, commands)
    if w.head.limits_due_s != due_s:
        set_timer(w, len(w.link), w.head.limits_due_s)


@inner
def advance(w: World, until_s: float) -> None:
    """Runs the events up to `until_s`, and brings totals and counters up to date."""
    _run_events(w, until_s)
    settle_all(w)


@inner
def steady_until_s(w: World) -> float:
    """Until when the power is sure to stay. A multi-node job's changes between its events."""
    return w.head.now_s if w.head.uses else w.timer[FIRST].due_s


@inner
def _run_events(w: World, until_s: float) -> None:
    """Runs until `until_s`, or until a job has done all its work and is `DONE`."""
    head = w.head
    links = len(w.link)
    head.finished = False
    while w.timer[FIRST].due_s <= until_s and not head.finished:
        head.now_s = w.timer[FIRST].due_s
        owner = w.timer[FIRST].owner
        if owner > links:
            _end_phase(w, owner - links - 1)
        elif owner == links:
            _apply_limits(w)
        else:
            _end_spell(w, owner)
        hold_cap(w)
        if head.queued:
            reshare(w)
    if not head.finished:
        head.now_s = until_s


@inline
def _end_phase(w: World, j: int) -> None:
    job = w.job[j]
    now_s = w.head.now_s
    if job.phase == LEAD:
        if job.rerouted:
            review(w, job)
        job.phase, job.unsent, job.flowed_s = BURST, 1.0, now_s
        touch(w, j)
    elif job.phase == BURST:
        job.sent += job.unsent
        job.phase, job.unsent, job.rate = TAIL, 0.0, 0.0
        finish_build(w, job)
        job.tail_s, job.stall_s = job.fill_s + job.stall_s, 0.0
        schedule_job(w, j, now_s + job.tail_s)
        touch(w, j)
    elif job.phase == STEADY:
        _end_steady_phase(w, j)
    elif job.phase == STALLED:
        _end_stall(w, j)
    else:
        _end_iteration(w, j)


@inline
def _end_iteration(w: World, j: int) -> None:
    job = w.job[j]
    now_s = w.head.now_s
    count_compute(job, now_s)
    job.last_iteration_s = now_s - job.began_s
    job.last_wait_s = max(0.0, now_s - job.compute_end_s)
    job.best_iteration_s = min(job.best_iteration_s, job.last_iteration_s)
    job.iterations += 1
    if job.iterations * job.ideal_s * job.gpus >= job.goal_gpu_s * (1 - 1e-12):
        _finish(w, j)
        return
    if job.racks > 1 and take_wanted(job, w.slot[job.first_slot : job.first_slot + job.nodes]):
        book_traffic(w, job)
        route(w, job)
    take_class(w, job)
    begin_iteration(w, job)
    schedule_job(w, j, job.due_s)
    if w.head.balance_batches or job.flip_s <= now_s:
        if w.head.balance_batches:
            balance_batches(w, job)
        flip_rests(w, job, w.head.now_s)
        repace(w, j)


@inline
def begin_iteration(w: World, job: SimJob) -> None:
    """Starts a multi-node job's next iteration, leaving its next event in `due_s`."""
    bits = draws.keyed(w.head.seed, draws.JITTER, job.job_id, job.iterations)
    job.phase, job.began_s = LEAD, w.head.now_s
    job.compute_s = job.pace_s * (1.0 + w.head.compute_jitter * draws.bell(bits))
    job.compute_end_s = job.began_s + job.compute_s
    job.due_s = job.compute_end_s - job.overlap * job.compute_s


@inner
def _end_steady_phase(w: World, j: int) -> None:
    job = w.job[j]
    if job.flip_s <= w.head.now_s:
        flip_rests(w, job, w.head.now_s)
        repace(w, j)
    else:
        settle(w, job)
        job.iterations, job.credited = 0, 0.0
        _finish(w, j)


@inner
def _end_stall(w: World, j: int) -> None:
    job = w.job[j]
    settle(w, job)
    job.phase = STEADY
    if job.nodes > 1:
        take_class(w, job)
        begin_iteration(w, job)
        schedule_job(w, j, job.due_s)
    flip_rests(w, job, w.head.now_s)
    repace(w, j)


@inner
def _end_spell(w: World, index: int) -> None:
    link = w.link[index]
    flip_spell(w, index)
    watch(link)
    set_timer(w, index, link.flip_s)
    if index >= len(w.node):
        touch_link(w, link)
        return
    s = w.node[index].first_slot
    while s >= 0:
        repace(w, w.slot[s].job)
        s = w.slot[s].next_on_node


@inner
def _finish(w: World, j: int) -> None:
    w.job[j].phase = DONE
    w.head.finished = True
    schedule_job(w, j, math.inf)


@inner
def _apply_limits(w: World) -> None:
    take_limits(w)
    set_timer(w, len(w.link), math.inf)
    for j in range(w.head.jobs):
        if w.job[j].limit_changed:
            repace(w, j)
