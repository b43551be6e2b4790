"""What Telemetry says about each job: its compute time, its slow nodes and its demand for power.

Nothing here knows a job's model. Its power tells which family's curve is the likeliest, and that
curve takes the present limits out of its timers.
"""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.compiled.tables import in_kernels
from tf_gym.controllers.planning.forecast import JobPlan
from tf_gym.sim.power import demand_behind, throttle
from tf_gym.sim.state import World
from tf_gym.support.records import Flag, Int32, Record, Table, Tables
from tf_gym.telemetry.readings import JobReading, NodeReading, Telemetry

# All chosen on val. The weight of a new reading of a time, and of the past in a job's power.
_GAIN, _POWER_MEMORY = 0.25, 0.95
# A node's pace has really changed if it moves by this much, plus so many deviations of noise.
_JUMP, _JUMP_DEVIATIONS = 0.01, 4.0
# The noise to expect at first, how fast that is learnt, and where it starts to slow other learning.
FIRST_NOISE, _NOISE_GAIN, _SMALL_NOISE = 0.02, 0.02, 0.012
# A step in which a job computed for less than this share of the time says too little.
_LEAST_BUSY = 0.1
# A draw shows the demand only under a limit near the default, or well below the limit.
_UNLIMITED, _UNBOUND = 0.95, 0.85
_SHORTEST_COMPUTE_S = 1e-3


class EstimateHead(Record):
    """How many jobs are followed, and what for."""

    jobs: int
    is_steady: Flag  # Whether to leave out what passes: stragglers and other traffic.
    owns_idle: Flag  # Whether the power of switches and of idle nodes counts in the EDP.
    noise: float  # The usual size of a surprise in a node's pace.


class JobEstimate(Record):
    """One job, at the default limit."""

    launch: int
    compute_s: float  # That of a slot whose `log_pace` is 0.
    above_wait: float  # Its recent power above that of waiting, over the default limit,
    busy: float  # and its recent share of time in compute. Both are fading sums.
    work_s: float  # These two are as in `JobReading`. `add_work` keeps them.
    baseline_work_s: float
    unexplained_s: float  # The least by which its wait has been longer than forecast.
    first_slot: Int32
    model: Int32  # The stand-in whose family it seems to be of.


@in_kernels
class Estimates(Tables):
    """A planner's memory of one cluster. Jobs and slots are in Telemetry's order."""

    head: EstimateHead
    job: Table[JobEstimate]
    log_pace: Table[float]  # Each slot's compute time, against its job's others.
    evenness: Table[float]  # Each node's, as in `Slot`.
    computed_gpu_s: Table[float]  # Scratch, for each node.
    stand_in: Table[int]  # A model of each family, the likeliest first.


@inner
def update(e: Estimates, t: Telemetry, w: World) -> None:
    """Takes the next reading. `w` lends the GPUs' curves."""
    _follow_evenness(e, t)
    # Both tables are in order of launch, so an estimate only ever moves towards the start.
    old, known = 0, e.head.jobs
    for j in range(t.head.jobs):
        told, job = t.job[j], e.job[j]
        while old < known and e.job[old].launch < told.launch:
            old += 1
        is_new = old == known or e.job[old].launch != told.launch
        if is_new:
            job.launch, job.model, job.above_wait, job.busy = told.launch, e.stand_in[0], 0.0, 0.0
            job.work_s = job.baseline_work_s = 0.0
            job.unexplained_s = math.inf
        else:
            e.job[j] = e.job[old]
            old += 1
        for s in range(told.nodes):
            if is_new or e.head.is_steady:
                e.log_pace[told.first_slot + s] = math.log1p(-t.slot[told.first_slot + s].slack)
            else:
                e.log_pace[told.first_slot + s] = e.log_pace[job.first_slot + s]
        job.first_slot = told.first_slot
        # A job that started within the step would seem to draw little.
        if not is_new:
            _follow_power(e, t, w, told, job)
        if not e.head.is_steady:
            _follow_paces(e, t, w, told, job, is_new)
        slowest = 0.0
        for s in range(told.first_slot, told.first_slot + told.nodes):
            slowest = max(slowest, math.exp(e.log_pace[s]) * _slowdown(t, w, job, s))
        compute_s = max(told.last_iteration_s - told.last_wait_s, _SHORTEST_COMPUTE_S) / slowest
        job.compute_s = compute_s if is_new else job.compute_s + _GAIN * (compute_s - job.compute_s)
    e.head.jobs = t.head.jobs


def add_work(
    jobs: Table[JobEstimate], told: Table[JobReading], plans: Table[JobPlan], span_s: float
) -> None:
    """Estimates what each job does under a plan, and would do without control, in the next span.

    Its wait is taken from its own timer, since a forecast flatters a job in a low class. Waiting
    that never goes away, such as a pipeline's, is no fault of the plan.
    """
    pace_s, wait_s = plans["pace_s"], told["last_wait_s"]
    surplus_s = np.maximum(0.0, pace_s + wait_s - 1 / plans["rate"])
    lasting_s = np.minimum(jobs["unexplained_s"], surplus_s)
    jobs["unexplained_s"][:] = lasting_s
    jobs["work_s"][:] += span_s / plans["static_rate"] / (pace_s + wait_s - lasting_s)
    jobs["baseline_work_s"][:] += span_s


@inline
def _follow_evenness(e: Estimates, t: Telemetry) -> None:
    for n in range(len(t.node)):
        e.computed_gpu_s[n] = 0.0
    for s in range(t.head.slots):
        e.computed_gpu_s[t.slot[s].node] += t.slot[s].busy_s * t.slot[s].gpus
    for n in range(len(t.node)):
        if e.computed_gpu_s[n] > 0:
            e.evenness[n] = min(1.0, t.node[n].busy_gpu_s / e.computed_gpu_s[n])


@inline
def demand_w(t: Telemetry, w: World, job: JobEstimate, n: int) -> float:
    """What one of a job's GPUs on node `n` would draw as it computes, were no limit in force."""
    profile, default_w = w.profile[_profile(w, job.model, n)], t.node[n].default_w
    if not job.busy:
        return profile.demand_w
    draw_w = w.node[n].wait_w + default_w * job.above_wait / job.busy
    return demand_behind(profile.curve, min(max(draw_w, 1.0), default_w), default_w)


@inline
def _profile(w: World, model: int, n: int) -> int:
    return model * w.head.gpu_types + w.node[n].gpu_type


@inline
def _slowdown(t: Telemetry, w: World, job: JobEstimate, s: int) -> float:
    n = t.slot[s].node
    curve, drawn_w = w.profile[_profile(w, job.model, n)].curve, demand_w(t, w, job, n)
    slowdown = throttle(curve, drawn_w, t.node[n].limit_w)[0]
    return slowdown / throttle(curve, drawn_w, t.node[n].default_w)[0]


@inner
def _follow_power(e: Estimates, t: Telemetry, w: World, told: JobReading, job: JobEstimate) -> None:
    above_wait = busy = 0.0
    for s in range(told.first_slot, told.first_slot + told.nodes):
        slot, node = t.slot[s], t.node[t.slot[s].node]
        wait = w.node[slot.node].wait_w / node.default_w
        computing = slot.busy_s / t.head.interval_s * e.evenness[slot.node]
        if computing < _LEAST_BUSY:
            continue
        draw_share = wait + (slot.power_share - wait) / computing
        if _shows_demand(node, draw_share):
            above_wait, busy = above_wait + slot.power_share - wait, busy + computing
        elif _UNBOUND * draw_share * node.default_w > demand_w(t, w, job, slot.node):
            # It has grown hungrier, and the limit hides by how much.
            job.model, job.above_wait, job.busy = e.stand_in[0], 0.0, 0.0
    if not busy:
        return
    job.above_wait = _POWER_MEMORY * job.above_wait + above_wait
    job.busy = _POWER_MEMORY * job.busy + busy
    n = t.slot[told.first_slot].node
    drawn_w, least_w = demand_w(t, w, job, n), math.inf
    for model in e.stand_in:
        off_w = abs(w.profile[_profile(w, model, n)].demand_w - drawn_w)
        if off_w < least_w:
            job.model, least_w = model, off_w


@inline
def _shows_demand(node: NodeReading, draw_share: float) -> bool:
    limit_share = node.limit_w / node.default_w
    return limit_share > _UNLIMITED or draw_share < _UNBOUND * limit_share


@inner
def _follow_paces(
    e: Estimates, t: Telemetry, w: World, told: JobReading, job: JobEstimate, is_new: bool
) -> None:
    """A job's nodes compute for times in proportion to their paces, in any part of an iteration."""
    first, end = told.first_slot, told.first_slot + told.nodes
    mean = 0.0
    for s in range(first, end):
        if t.slot[s].busy_s < _LEAST_BUSY * t.head.interval_s:
            return
        mean += _surprise(e, t, w, job, s) / told.nodes
    # A straggler moves the mean, so the others are judged against those that stayed near it.
    jump, total, near = _JUMP + _JUMP_DEVIATIONS * e.head.noise, 0.0, 0
    gain = _GAIN * min(1.0, _SMALL_NOISE / max(e.head.noise, 1e-9))
    for s in range(first, end):
        surprise = _surprise(e, t, w, job, s)
        if surprise - mean < jump:
            total, near = total + surprise, near + 1
    for s in range(first, end):
        surprise = _surprise(e, t, w, job, s) - total / near
        # A first reading is worth as much more as it is less noisy.
        e.log_pace[s] += surprise * (
            1.0 if abs(surprise) > jump else gain / _GAIN if is_new else gain
        )
        if told.nodes > 1 and not is_new:
            e.head.noise += _NOISE_GAIN * (min(abs(surprise), jump) - e.head.noise)


@inline
def _surprise(e: Estimates, t: Telemetry, w: World, job: JobEstimate, s: int) -> float:
    return math.log(t.slot[s].busy_s / _slowdown(t, w, job, s)) - e.log_pace[s]
