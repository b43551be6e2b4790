"""The observation: what a real scheduler knows when it must decide about one job.

It reads the dispatcher's queue and a `Context`, and neither holds any job's true duration.
"""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.compiled.tables import in_kernels
from tf_gym.scheduling.cells import CLUSTER_LEVEL, NODE_LEVEL, POD_LEVEL, RACK_LEVEL
from tf_gym.scheduling.dispatch_state import PRIORITIES, JobQueue, QueuedJob, held_by
from tf_gym.scheduling.dispatcher import count_racks, free_gpus, next_job, try_place
from tf_gym.support.records import Byte, Float32, Record, Table, Tables
from tf_gym.telemetry.commands import POD_GROUP, RACK_GROUP
from tf_gym.workload.days import DAY_S
from tf_gym.workload.runs import Piece

BOUND = 5.0
_HOUR_S, _LEAST_LEFT_S = 3600.0, 60.0


class Observation(Record):
    """The features, in order. docs/scheduler.md defines each."""

    # The job.
    is_new: Float32
    gpus: Float32
    relative_size: Float32
    needs_nodes: Float32
    needs_racks: Float32
    time_limit: Float32
    limit_left: Float32
    ran: Float32
    waited: Float32
    wait_share: Float32
    nic_time: Float32
    uplink_time: Float32
    power_demand: Float32
    limit_slowdown: Float32
    limit_saving: Float32
    # Its settings so far.
    priority: Float32
    patience: Float32
    power: Float32
    by_rack: Float32
    by_pod: Float32
    # Its place, or else the one that it would get now.
    running: Float32
    has_place: Float32
    extra_nodes: Float32
    extra_racks: Float32
    spans_pods: Float32
    neighbours: Float32
    # The queue, apart from this job.
    held_0: Float32
    held_1: Float32
    held_2: Float32
    held_3: Float32
    wanted_0: Float32
    wanted_1: Float32
    wanted_2: Float32
    wanted_3: Float32
    waiting_0: Float32
    waiting_1: Float32
    waiting_2: Float32
    waiting_3: Float32
    room_0: Float32
    room_1: Float32
    room_2: Float32
    room_3: Float32
    crowding: Float32
    shorter_gpus: Float32
    smaller_gpus: Float32
    smaller_waiting: Float32
    # The free GPUs.
    free_gpus: Float32
    free_nodes: Float32
    free_racks: Float32
    # The cap, and the time of day.
    cap: Float32
    cap_pressure: Float32
    cap_change: Float32
    cap_change_near: Float32
    day_sin: Float32
    day_cos: Float32


FEATURES: tuple[str, ...] = Observation.dtype.names or ()
OBSERVATION = Observation.dtype
_HELD, _WANTED, _WAITING, _ROOM = (
    FEATURES.index(f"{name}_0") for name in ("held", "wanted", "waiting", "room")
)


class Site(Record):
    """What stays the same through an episode."""

    clock_s: float  # The time of day at time 0.
    idle_w: float  # The whole cluster's draw with no job,
    largest_w: float  # and its most.
    notice_s: float


class JobProfile(Record):
    """What a short profile of a job's model shows, at its size."""

    wait_share: float  # Of an iteration on its ideal place, the part spent only communicating.
    nic_time: float  # The time that its gradient takes on one NIC, over that iteration's,
    uplink_time: float  # and on one rack's uplink.
    power_demand: float  # Its GPUs' draw while computing, over their default limit.
    limit_slowdown: float  # What the third power level adds to its compute time,
    limit_saving: float  # and takes from that draw, as shares.
    ideal_w: float  # The mean draw of one of its GPUs on its ideal place, with its host's share.


@in_kernels
class Context(Tables):
    """`Context(buffer)`."""

    site: Site
    profile: Table[JobProfile]  # For each job.
    cap_times_s: Table[float]  # As in `Caps`, with a last time of infinity.
    caps_w: Table[float]
    limit_share: Table[float]  # Each power level's limit, over the default.
    rack_marks: Table[int]  # Scratch, for each cell.


@kernel
def observe_next(queue: Table[Byte], context: Table[Byte], obs: np.ndarray) -> None:
    """`observe`, from Python."""
    observe(JobQueue(queue), Context(context), obs)


@inner
def observe(q: JobQueue, c: Context, obs: np.ndarray) -> None:
    """Writes the observation of the job whose settings are to be chosen next."""
    index, o = next_job(q), obs.view(OBSERVATION)[0]
    obs[:] = 0.0
    _observe_job(q, index, c.profile[index], o)
    _observe_place(q, c, index, o)
    _observe_queue(q, index, obs, o)
    _observe_free(q, o)
    _observe_site(q, c, o)
    for at in range(len(obs)):
        obs[at] = min(max(obs[at], -BOUND), BOUND)


@inline
def _ran_s(q: JobQueue, job: QueuedJob) -> float:
    return job.ran_s + (q.head.now_s - job.started_s) * (job.pieces > 0)


@inline
def _left_s(q: JobQueue, job: QueuedJob) -> float:
    """What is left of a job's time limit."""
    return max(job.time_limit_s - _ran_s(q, job), _LEAST_LEFT_S)


@inline
def _observe_job(q: JobQueue, index: int, profile: JobProfile, o: Observation) -> None:
    head, job = q.head, q.job[index]
    size, ran_s = q.size[job.size], _ran_s(q, job)
    o.is_new, o.gpus = index == head.arrived, math.log2(job.gpus) / 4
    # The GPUs held for each job present, so far. It sets energy's worth against time's.
    usual_gpus = (head.held_gpu_s + _HOUR_S * job.gpus) / (head.job_s + _HOUR_S)
    o.relative_size = math.log2(job.gpus / usual_gpus) / 3
    o.needs_nodes, o.needs_racks = size.fewest_nodes > 1, math.log2(size.fewest_racks) / 2
    o.time_limit = math.log(max(job.time_limit_s, 1.0) / _HOUR_S) / 2
    o.limit_left = math.log(_left_s(q, job) / _HOUR_S) / 2
    o.ran = math.log1p(ran_s / _HOUR_S)
    o.waited = math.log1p(max(0.0, head.now_s - job.submit_s - ran_s) / _HOUR_S)
    o.wait_share = 2 * profile.wait_share
    o.nic_time = math.log(profile.nic_time + 0.01) / 2 + 1
    o.uplink_time = math.log(profile.uplink_time + 0.01) / 2 + 1
    o.power_demand = profile.power_demand
    o.limit_slowdown, o.limit_saving = 10 * profile.limit_slowdown, 5 * profile.limit_saving
    settings = job.settings
    o.priority, o.patience, o.power = (
        settings.priority / 3,
        settings.patience / 2,
        settings.power / 3,
    )
    o.by_rack, o.by_pod = settings.grouping == RACK_GROUP, settings.grouping == POD_GROUP


@inline
def _observe_place(q: JobQueue, c: Context, index: int, o: Observation) -> None:
    job = q.job[index]
    pieces = q.piece[held_by(job)] if job.pieces else q.trial[: try_place(q, job.gpus)]
    o.running, o.has_place = job.pieces > 0, len(pieces) > 0
    if len(pieces):
        size, racks, above = q.size[job.size], count_racks(q, pieces), q.cell_parent
        o.extra_nodes = math.log2(len(pieces) / size.fewest_nodes)
        o.extra_racks = math.log2(1 + max(0, racks - size.fewest_racks))
        o.spans_pods = above[above[pieces[0].node]] != above[above[pieces[len(pieces) - 1].node]]
        o.neighbours = _neighbours(q, c, index, pieces) / racks if racks > 1 else 0.0


@inline
def _neighbours(q: JobQueue, c: Context, index: int, pieces: Table[Piece]) -> int:
    """How often another job crosses the uplink of one of these racks."""
    for piece in pieces:
        c.rack_marks[q.cell_parent[piece.node]] = 1
    count = 0
    for other in q.present[: q.head.present]:
        if q.job[other].racks > 1 and other != index:
            last = -1
            for piece in q.piece[held_by(q.job[other])]:
                rack = q.cell_parent[piece.node]
                count, last = count + c.rack_marks[rack] * (rack != last), rack
    for piece in pieces:
        c.rack_marks[q.cell_parent[piece.node]] = 0
    return count


@inline
def _observe_queue(q: JobQueue, index: int, obs: np.ndarray, o: Observation) -> None:
    job, gpus = q.job[index], q.cell_size[len(q.cell_size) - 1]
    left_s, others, shorter, smaller, smaller_waiting = _left_s(q, job), 0, 0, 0, 0
    for other_index in q.present[: q.head.present]:
        other = q.job[other_index]
        if other_index != index:
            other_s, level = _left_s(q, other), other.settings.priority
            is_smaller = other_s * other.gpus < left_s * job.gpus
            obs[(_HELD if other.pieces else _WANTED) + level] += other.gpus
            obs[_WAITING + level] += other.pieces == 0
            others += 1
            shorter += other.gpus * (other_s < left_s)
            smaller += other.gpus * is_smaller
            smaller_waiting += is_smaller and other.pieces == 0
    room = free_gpus(q) + job.gpus * (job.pieces > 0) + 0.0
    for level in range(PRIORITIES - 1, -1, -1):
        obs[_ROOM + level] = min(room / job.gpus, 2.0) / 2 if room >= job.gpus else -1.0
        room += obs[_HELD + level]
        obs[_HELD + level] *= 2 / gpus
        obs[_WANTED + level] = math.log1p(2 * obs[_WANTED + level] / gpus)
        obs[_WAITING + level] *= 4 / max(others, 1)
    o.crowding = math.log1p(16 * others / gpus)
    o.shorter_gpus, o.smaller_gpus = math.log1p(2 * shorter / gpus), math.log1p(2 * smaller / gpus)
    o.smaller_waiting = 4 * smaller_waiting / max(others, 1)


@inline
def _observe_free(q: JobQueue, o: Observation) -> None:
    o.free_gpus = _in_free_cells(q, CLUSTER_LEVEL, False)
    o.free_nodes = _in_free_cells(q, NODE_LEVEL, True)
    o.free_racks = _in_free_cells(q, RACK_LEVEL, True)


@inline
def _in_free_cells(q: JobQueue, level: int, whole: bool) -> float:
    """Twice the share of the cluster that is free, perhaps only in a level's whole cells."""
    gpus = 0
    for cell in range(q.cell_first[level], q.cell_first[level + 1]):
        gpus += q.cell_free[cell] * (not whole or q.cell_free[cell] == q.cell_size[cell])
    return 2 * gpus / q.cell_size[q.cell_first[POD_LEVEL + 1]]


@inline
def _observe_site(q: JobQueue, c: Context, o: Observation) -> None:
    site, now_s, coming = c.site, q.head.now_s, 0
    while c.cap_times_s[coming] <= now_s:
        coming += 1
    cap_w = min(c.caps_w[coming - 1], site.largest_w) if coming else site.largest_w
    held_share = 1 - free_gpus(q) / q.cell_size[len(q.cell_size) - 1]
    busy_w = site.idle_w + held_share * (site.largest_w - site.idle_w)
    o.cap = 3 * (1 - cap_w / site.largest_w)
    o.cap_pressure = 3 * max(0.0, 1 - cap_w / busy_w)
    if c.cap_times_s[coming] - now_s <= site.notice_s:
        o.cap_change = 4 * (cap_w - min(c.caps_w[coming], site.largest_w)) / site.largest_w
        o.cap_change_near = 1 - (c.cap_times_s[coming] - now_s) / site.notice_s
    angle = 2 * math.pi * (site.clock_s + now_s) / DAY_S
    o.day_sin, o.day_cos = math.sin(angle), math.cos(angle)
