"""How fast a job computes and what it draws, given its nodes' limits and stragglers."""

import math

from tf_gym.compiled.jit import inline
from tf_gym.sim.power import split_mean, throttle
from tf_gym.sim.records import Node, SimJob, Slot
from tf_gym.sim.state import World
from tf_gym.sim.timing import iteration_s

# A slot's `limit_w` when its power curve must be read again.
STALE = -1.0


@inline
def slowest_pace_s(w: World, job: SimJob) -> float:
    """Updates each slot's compute time and power. Returns the job's compute time."""
    slowest_s = filling_s = default_w = 0.0
    for s in range(job.first_slot, job.first_slot + job.nodes):
        slot = w.slot[s]
        limit_w = slot_limit_w(w, job, slot, w.head.backstop)
        if limit_w != slot.limit_w:
            slot.limit_w = limit_w
            slot.slowdown, slot.draw_w, slot.wait_w = under_limit(w, job, slot, limit_w)
            slot.burst_w = slot.wait_w
            if w.head.burst_power_ratio >= 0:
                slot.burst_w = w.head.burst_power_ratio * slot.draw_w
        slot.pace_s = unthrottled_pace_s(w, job, slot) * slot.slowdown
        slowest_s = max(slowest_s, slot.pace_s)
        filling_s += slot.bubble * slot.pace_s
        default_w += slot.working * w.node[slot.node].default_w
    w.head.headroom_w -= default_w
    w.head.repaced |= w.head.headroom_w <= 0
    return job_pace_s(job, slowest_s, filling_s)


@inline
def backed_w(node: Node, backstop: float) -> float:
    """A node's limit under a site's limit for all GPUs."""
    return min(node.limit_w, max(backstop * node.default_w, node.min_w))


@inline
def slot_limit_w(w: World, job: SimJob, slot: Slot, backstop: float) -> float:
    """The lowest of the limits on a slot's GPUs: its node's, the site's and its job's own."""
    node = w.node[slot.node]
    return min(backed_w(node, backstop), job.max_limit * node.default_w)


@inline
def job_pace_s(job: SimJob, slowest_s: float, filling_s: float) -> float:
    """The slowest slot's time, and the time that the other stages take to fill a pipeline."""
    return slowest_s * (1.0 - job.bubble) + filling_s


@inline
def under_limit(w: World, job: SimJob, slot: Slot, limit_w: float) -> tuple[float, float, float]:
    """A slot's compute time over that at the default limit, and its power computing and waiting."""
    if job.resting:
        idle_w = w.node[slot.node].idle_w
        return 1.0, idle_w, min(slot.most_wait_w, idle_w)
    slowdown, draw_w = throttle(w.profile[slot.profile].curve, slot.demand_w, limit_w)
    slowdown /= slot.default_slowdown
    if not slot.includes_waits:
        return slowdown, draw_w, min(slot.most_wait_w, draw_w)
    busy = job.busy_share * slowdown
    draw_w, wait_w = split_mean(
        draw_w, busy / (busy + 1.0 - job.busy_share), slot.most_wait_w, limit_w
    )
    return slowdown, draw_w, wait_w


@inline
def unthrottled_pace_s(w: World, job: SimJob, slot: Slot) -> float:
    """A slot's compute time at the default limit, as things stand."""
    return slot.unit_s * slot.batch * job.drag * (1.0 + w.link[slot.node].strength)


@inline
def time_alone(job: SimJob) -> None:
    """Sets the iteration time of a job that has no links to share."""
    job.last_iteration_s = iteration_s(job.pace_s, job.burst_s, job.fill_s, job.buckets)
    job.last_wait_s = job.last_iteration_s - job.pace_s
    job.best_iteration_s = min(job.best_iteration_s, job.last_iteration_s)


@inline
def steady_due_s(job: SimJob, now_s: float) -> float:
    """When a settled, `STEADY` job next rests, wakes or finishes."""
    if job.goal_gpu_s == math.inf:
        return job.flip_s
    iterations = max(0.0, job.goal_gpu_s - job.work_gpu_s) / (job.ideal_s * job.gpus)
    return min(job.flip_s, now_s + iterations * job.last_iteration_s)
