"""A job's progress at its mean rate.

Totals follow the mean. Sensors see where in its iterations the job is, as they would on a real
cluster, so that a controller meets the same kinds of reading under both engines.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import draws
from tf_gym.sim.accounts import book, book_idle, book_traffic, unbooked_j
from tf_gym.sim.backstop import move_backstop
from tf_gym.sim.paces import slowest_pace_s, time_alone
from tf_gym.sim.records import STEADY, SimJob
from tf_gym.sim.state import World
from tf_gym.sim.timing import iteration_s

# Assumed: the deviation of one iteration's time, over the mean time that contention adds to it.
_LUCK = 0.25


@inner
def settle_all(w: World) -> None:
    """Brings every total up to the present."""
    for j in range(w.head.jobs):
        settle(w, w.job[j])
        book_traffic(w, w.job[j])
    book_idle(w)


@inner
def settle(w: World, job: SimJob) -> None:
    """Books a job's energy and work. Must come before any change to its pace or power."""
    if job.settled_s < w.head.now_s:
        move_on(w, job)
        iterations, job.credited = job.progress - job.credited, job.progress
        sensed_s, job.computed_s = job.computed_s, 0.0
        book(w, job, iterations, iterations * job.pace_s, sensed_s)


@inline
def used_j(w: World, job: SimJob) -> float:
    """A job's energy up to the present, for much less than the cost of settling it."""
    flowing_s = max(0.0, w.head.now_s - job.flowed_s - job.stall_s)
    return job.energy_j + unbooked_j(w, job, job.progress - job.credited + flowing_s * job.rate)


@inner
def repace(w: World, job: SimJob) -> None:
    """Takes up a change in a job's limits, stragglers or batches."""
    settle(w, job)
    job.pace_s = slowest_pace_s(w, job)
    if job.nodes > 1:
        w.head.unsolved = job.rerouted = True
    else:
        time_alone(job)
        set_rate(w, job, 1.0 / job.last_iteration_s)


@inline
def hold_cap(w: World) -> None:
    """Moves the site's backstop if it must."""
    if move_backstop(w):
        for j in range(w.head.jobs):
            repace(w, w.job[j])
        w.head.repaced = False


@inline
def set_rate(w: World, job: SimJob, rate: float) -> None:
    """Gives a job its iterations a second from now on, and so the time at which it ends."""
    move_on(w, job)
    if job.phase == STEADY:
        left = (job.goal_gpu_s - job.work_gpu_s) / (job.ideal_s * job.gpus)
        left = max(0.0, left - (job.progress - job.credited))
        job.rate, job.due_s = rate, w.head.now_s + job.stall_s + left / rate


@inline
def move_on(w: World, job: SimJob) -> None:
    """Brings a job's progress, and what its sensors have seen, up to the present."""
    elapsed_s, job.flowed_s = w.head.now_s - job.flowed_s, w.head.now_s
    if elapsed_s > 0 and job.rate > 0:
        stalled_s = min(elapsed_s, job.stall_s)
        job.stall_s -= stalled_s
        before, job.progress = job.progress, job.progress + (elapsed_s - stalled_s) * job.rate
        if job.nodes > 1:
            _sense(w, job, before)
        else:
            job.computed_s += (job.progress - before) * job.pace_s


@inline
def _sense(w: World, job: SimJob, before: float) -> None:
    """An iteration computes from its start, and sends from its first bucket to its end."""
    ended = math.floor(job.progress) - job.iterations
    first, last = before - job.iterations, job.progress - job.iterations - ended
    computing = job.pace_s * job.rate
    lead = computing * (1.0 - job.overlap)
    job.computed_s += (ended * computing + min(last, computing) - min(first, computing)) / job.rate
    job.sent += ended + (max(last, lead) - max(first, lead)) / max(1.0 - lead, 1e-9)
    if ended:
        job.iterations += ended
        mean_s, alone_s = (
            1.0 / job.rate,
            iteration_s(job.pace_s, job.burst_s, job.fill_s, job.buckets),
        )
        luck = draws.bell(draws.keyed(w.head.seed, draws.JITTER, job.job_id, job.iterations))
        jitter_s = luck * w.head.compute_jitter * job.pace_s
        job.last_iteration_s = mean_s + jitter_s + luck * _LUCK * (mean_s - alone_s)
        job.last_wait_s = job.last_iteration_s - job.pace_s - jitter_s
        job.best_iteration_s = min(job.best_iteration_s, job.last_iteration_s)
