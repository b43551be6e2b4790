"""Jumping from change to change.

A *review* takes up all that has changed, and solves again from the last solution. Disturbances and
groupings change at the nearest multiple of `step_s`. So a cluster of any size is reviewed about
once a step at most, and a calm one not at all. Jobs start and end at their own times.

A cluster that is `unwatched` books a job only when its pace changes, and packs its tables only once
a step. A start or an end then costs little more in a large cluster than in a small one.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.accounts import book_traffic
from tf_gym.sim.averaged.contention import clear_link, clear_use, take_turn
from tf_gym.sim.averaged.progress import hold_cap, move_on, repace, set_rate, settle, settle_all
from tf_gym.sim.balance import balance_batches
from tf_gym.sim.collectives import route
from tf_gym.sim.control import take_class, take_limits
from tf_gym.sim.disturbances import flip_rests, flip_spell
from tf_gym.sim.groupings import NONE, finish_build, take_wanted
from tf_gym.sim.indexing import relink
from tf_gym.sim.records import DONE, GONE, STALLED, STEADY, SimJob
from tf_gym.sim.state import World
from tf_gym.sim.timing import iteration_s

# Rounds of a review: from the last solution, and from nothing.
_ROUNDS, _COLD_ROUNDS = 2, 8
# Until no job's rate moves by more than this in a round, reviews go on at every step.
_SETTLED = 2e-3
_SAME_MOMENT_S = 1e-7


@inner
def advance(w: World, until_s: float) -> None:
    """Runs until `until_s`, or until a job is `DONE`, and then settles unless `unwatched`."""
    head = w.head
    head.finished = False
    while head.now_s < until_s and not head.finished:
        if head.review_s <= head.now_s + _SAME_MOMENT_S:
            _review(w)
        # A review that is due at the end waits for the next call, and for any Commands before it.
        next_s = head.review_s if head.review_s < until_s - _SAME_MOMENT_S else until_s
        head.now_s = min(next_s, head.next_due_s)
        if head.next_due_s <= head.now_s:
            _end_phases(w)
    if not head.unwatched:
        settle_all(w)


@inner
def steady_until_s(w: World) -> float:
    """Holds any review that is due. The power then stays until the next, or until a job ends."""
    if w.head.review_s <= w.head.now_s + _SAME_MOMENT_S:
        _review(w)
    return min(w.head.review_s, w.head.next_due_s)


@inner
def _end_phases(w: World) -> None:
    for j in range(w.head.jobs):
        job = w.job[j]
        if job.due_s <= w.head.now_s:
            settle(w, job)
            w.head.finished |= job.phase != STALLED
            job.phase = STEADY if job.phase == STALLED else DONE
            job.rate, job.due_s = 0.0, math.inf
            repace(w, job)
    w.head.review_s = w.head.now_s


@inner
def _review(w: World) -> None:
    head = w.head
    tick = math.floor((head.now_s + _SAME_MOMENT_S) / head.step_s)
    edge_s = (tick + 0.5) * head.step_s
    if head.next_flip_s < edge_s:
        if head.unlinked:
            relink(w)
        _flip_all(w, edge_s)
    if head.limits_due_s < head.now_s + 0.5 * head.step_s:
        take_limits(w)
        for j in range(head.jobs):
            if w.job[j].limit_changed:
                repace(w, w.job[j])
    pending = False
    for j in range(head.jobs):
        if w.job[j].nodes > 1 and w.job[j].phase != GONE:
            pending |= _between_iterations(w, w.job[j])
    hold_cap(w)
    if head.unsolved or head.cold:
        _solve(w, bool(head.cold or not head.sampled or tick != head.solved_tick))
        head.solved_tick = tick
    head.next_due_s = math.inf
    for j in range(head.jobs):
        head.next_due_s = min(head.next_due_s, w.job[j].due_s)
    flip_tick = math.floor(min(head.next_flip_s / head.step_s, 1e18) + 0.5)
    next_tick = tick + 1 if pending or head.unsolved else max(tick + 1, flip_tick)
    head.review_s = min(next_tick * head.step_s, head.limits_due_s)


@inner
def _flip_all(w: World, edge_s: float) -> None:
    """Ends the spells and the jobs' phases that are due before `edge_s`."""
    next_s = math.inf
    for index in range(len(w.link)):
        link = w.link[index]
        if link.flip_s < edge_s:
            while link.flip_s < edge_s:
                flip_spell(w, index)
            w.link_crowd[index].s_per_byte = 1.0 / link.capacity
            s = w.node[index].first_slot if index < len(w.node) else -1
            w.head.unsolved |= index >= len(w.node) and link.first_use >= 0
            while s >= 0:
                repace(w, w.job[w.slot[s].job])
                s = w.slot[s].next_on_node
        next_s = min(next_s, link.flip_s)
    for j in range(w.head.jobs):
        job = w.job[j]
        if job.flip_s < edge_s:
            settle(w, job)
            flip_rests(w, job, edge_s)
            repace(w, job)
        next_s = min(next_s, job.flip_s)
    w.head.next_flip_s = next_s


@inline
def _between_iterations(w: World, job: SimJob) -> bool:
    """Does what a job does between iterations, if one ends about now. Returns if more is due."""
    if not (job.asked or w.head.balance_batches):
        return False
    move_on(w, job)
    finish_build(w, job)
    phase = job.progress - job.iterations
    if job.rate == 0 or min(phase, 1.0 - phase) <= 0.5 * w.head.step_s * job.rate:
        if job.asked and take_wanted(job, w.slot[job.first_slot : job.first_slot + job.nodes]):
            book_traffic(w, job)
            route(w, job)
            w.head.unsolved = True
        w.head.unsolved |= take_class(w, job)
        job.asked = job.building != NONE
        if w.head.balance_batches:
            balance_batches(w, job)
            repace(w, job)
    w.head.unsolved |= job.stall_s > 0
    return bool(job.asked or w.head.balance_batches)


@inner
def _solve(w: World, everyone: bool) -> None:
    """Solves for all jobs, or only for those that changed, leaving the rest to the next step."""
    head = w.head
    if head.cold:
        for index in range(len(w.link)):
            clear_link(w.link_crowd[index], w.link[index].capacity)
        for u in range(head.uses):
            clear_use(w.use_crowd[u])
    for _ in range(_COLD_ROUNDS if head.cold else _ROUNDS):
        head.unsolved = not everyone
        for j in range(head.jobs):
            job = w.job[j]
            if job.nodes > 1 and job.phase == STEADY and (everyone or job.rerouted):
                job.rerouted = False
                burst_s = take_turn(job, job.pace_s, w.use, w.use_crowd, w.link_crowd, head.classed)
                rate = 1.0 / iteration_s(job.pace_s, burst_s, job.fill_s, job.buckets)
                head.unsolved |= abs(rate - job.rate) > _SETTLED * rate
                set_rate(w, job, rate)
    head.cold = False
