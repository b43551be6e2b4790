"""Starting a job: its slots, the links it uses and its ideal time."""

import math

import numpy as np

from tf_gym.compiled.jit import inner
from tf_gym.sim import draws, llm_timing
from tf_gym.sim.collectives import route
from tf_gym.sim.disturbances import start_rests
from tf_gym.sim.groupings import warm_at_launch
from tf_gym.sim.llm_jobs import time_stages
from tf_gym.sim.paces import STALE, job_pace_s, slowest_pace_s, time_alone
from tf_gym.sim.power import demand_behind, split_mean, throttle
from tf_gym.sim.records import STALLED, STEADY, SimJob
from tf_gym.sim.state import World
from tf_gym.sim.timing import bucket_count, flat_allreduce_s, iteration_s, nic_share, overlap_share
from tf_gym.support.records import Byte, Table
from tf_gym.telemetry.commands import USUAL_WEIGHT, WEIGHTS
from tf_gym.workload.runs import JobRun, Piece

_USUAL_CLASS = WEIGHTS.index(USUAL_WEIGHT)


@inner
def add_job(w: World, run: JobRun, pieces: Table[Piece]) -> SimJob:
    """Appends a job, `STEADY` or `STALLED`, whose run points into `pieces`."""
    head = w.head
    _wipe(w.job[head.jobs : head.jobs + 1].view(np.uint8))
    _wipe(w.slot[head.slots : head.slots + run.pieces].view(np.uint8))
    job = w.job[head.jobs]
    job.job_id, job.model, job.gpus = run.job_id, run.model, run.gpus
    job.launch = head.launches
    head.launches += 1
    job.stop_s, job.goal_gpu_s, job.active_share = run.stop_s, run.work_gpu_s, run.active_share
    job.first_slot, job.nodes, job.first_use = head.slots, run.pieces, head.uses
    job.started_s = job.settled_s = job.counted_s = job.flowed_s = head.now_s
    job.drag = job.gpu_share = job.max_limit = 1.0
    job.best_iteration_s = math.inf
    job.traffic_class, job.weight, job.wanted_weight = _USUAL_CLASS, USUAL_WEIGHT, USUAL_WEIGHT
    set_ideal_time(w, job)
    _fill_slots(w, job, run, pieces)
    if job.stages:
        time_stages(w, job)
    _list_uses(w, job)
    head.jobs += 1
    head.slots += job.nodes
    head.uses += job.uses
    warm_at_launch(w, job)
    route(w, job)
    _set_demands(w, job, run)
    start_rests(w, job)
    job.pace_s = slowest_pace_s(w, job)
    # Until an iteration has been timed, its timers read as if it ran alone.
    time_alone(job)
    job.stalled_until_s = job.due_s = run.stalled_until_s
    job.phase = STALLED if run.stalled_until_s > head.now_s else STEADY
    return job


@inner
def _wipe(raw: Table[Byte]) -> None:
    for i in range(len(raw)):
        raw[i] = 0


@inner
def set_ideal_time(w: World, job: SimJob) -> None:
    """An iteration alone, on the fewest nodes of the cluster's main GPU, at full power."""
    head = w.head
    profile = w.profile[job.model * head.gpu_types + head.ideal_gpu_type]
    nic_bytes_per_s, nvlink_bytes_per_s = head.ideal_nic_bytes_per_s, head.ideal_nvlink_bytes_per_s
    if profile.llm.stages:
        llm = profile.llm
        job.stages, job.bubble = llm.stages, llm_timing.bubble_share(llm, job.gpus)
        job.gradient_bytes = llm_timing.collective_bytes(llm, job.gpus)
        job.ideal_compute_s, job.ideal_burst_s, job.buckets = llm_timing.packed_step_s(
            llm,
            w.stage_s[profile.first_stage :],
            job.gpus,
            head.ideal_node_gpus,
            nic_bytes_per_s,
            nvlink_bytes_per_s,
            head.ring_over,
        )
    else:
        job.gradient_bytes, job.ideal_compute_s = profile.gradient_bytes, profile.compute_s
        job.buckets = bucket_count(job.gradient_bytes, head.bucket_bytes)
        job.ideal_burst_s, job.ideal_fill_s = flat_allreduce_s(
            job.gradient_bytes / job.buckets,
            job.buckets,
            -(-job.gpus // head.ideal_node_gpus),
            job.gpus,
            min(job.gpus, head.ideal_node_gpus),
            nic_bytes_per_s,
            nvlink_bytes_per_s,
            head.hop_s,
            head.nvlink_hop_s,
            head.sharp_bytes_per_s,
            head.ring_over,
        )
    job.overlap = overlap_share(job.buckets)
    job.ideal_s = iteration_s(job.ideal_compute_s, job.ideal_burst_s, job.ideal_fill_s, job.buckets)


@inner
def _fill_slots(w: World, job: SimJob, run: JobRun, pieces: Table[Piece]) -> None:
    head = w.head
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    working = run.gpus - run.idle_gpus
    for s in range(job.nodes):
        slot, piece = slots[s], pieces[run.first_piece + s]
        node = w.node[piece.node]
        slot.node, slot.mask = piece.node, piece.mask
        slot.profile = job.model * head.gpu_types + node.gpu_type
        profile = w.profile[slot.profile]
        slowest = total = 0.0
        for gpu in range(node.gpus):
            if piece.mask >> gpu & 1:
                bits = draws.keyed(head.hardware_seed, draws.SPREAD, w.link[piece.node].key, gpu)
                spread = 1.0 + head.gpu_spread * draws.bell(bits)
                slowest, total = max(slowest, spread), total + spread
                slot.gpus += 1
        slot.unit_s = slowest if job.stages else profile.compute_s * slowest
        slot.evenness, slot.ring_gpus, slot.nic_part = total / slot.gpus / slowest, slot.gpus, 1.0
        slot.working = min(slot.gpus, working)
        working = max(0, working - slot.gpus)
        slot.limit_w, slot.batch = STALE, 1.0
        other = s
        if head.shuffle_ranks:
            other = int(draws.uniform(draws.keyed(head.seed, draws.RANK, job.job_id, s)) * (s + 1))
        slot.by_rank = slots[other].by_rank
        slots[other].by_rank = s


@inner
def _set_demands(w: World, job: SimJob, run: JobRun) -> None:
    """Gives each slot its power. A measured mean covers waits too, so compute must draw more."""
    job.busy_share = run.busy_share or _busy_share_alone(w, job)
    for slot in w.slot[job.first_slot : job.first_slot + job.nodes]:
        profile, node = w.profile[slot.profile], w.node[slot.node]
        slot.demand_w = profile.demand_w if math.isnan(run.demand_w) else run.demand_w
        slot.most_wait_w = node.wait_w
        slot.includes_waits = profile.includes_waits and (run.is_mean or math.isnan(run.demand_w))
        if run.is_mean:
            draw_w = min(slot.demand_w, node.default_w)
            if not slot.includes_waits:
                draw_w, slot.most_wait_w = split_mean(
                    draw_w, job.busy_share, node.wait_w, node.default_w
                )
            slot.demand_w = demand_behind(profile.curve, draw_w, node.default_w)
        slot.default_slowdown = throttle(profile.curve, slot.demand_w, node.default_w)[0]


@inner
def _busy_share_alone(w: World, job: SimJob) -> float:
    """The share of the time in which a routed job's GPUs compute, if nothing disturbs it."""
    slowest_s = filling_s = busy_gpu_s = working = 0.0
    for slot in w.slot[job.first_slot : job.first_slot + job.nodes]:
        slowest_s, filling_s = max(slowest_s, slot.unit_s), filling_s + slot.bubble * slot.unit_s
        busy_gpu_s += slot.unit_s * slot.evenness * slot.working
        working += slot.working
    alone_s = iteration_s(
        job_pace_s(job, slowest_s, filling_s), job.burst_s, job.fill_s, job.buckets
    )
    return min(1.0, busy_gpu_s / (working * alone_s)) if working else 1.0


@inner
def _list_uses(w: World, job: SimJob) -> None:
    """Lists the links that the job crosses, whatever its grouping: uplinks first, then NICs."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    first, last = w.node[slots[0].node], w.node[slots[job.nodes - 1].node]
    rack = pod = rack_use = pod_use = -1
    for slot in slots:
        node = w.node[slot.node]
        job.racks += node.rack != rack
        if node.rack != rack and first.rack != last.rack:
            rack_use = _add_use(w, job, len(w.node) + node.rack, 1.0)
        if node.pod != pod and first.pod != last.pod:
            pod_use = _add_use(w, job, len(w.node) + w.head.racks + node.pod, 1.0)
        rack, pod, slot.rack_use, slot.pod_use = node.rack, node.pod, rack_use, pod_use
    job.uplinks = job.uses
    for slot in slots:
        if job.nodes > 1:
            reach = nic_share(slot.gpus, w.node[slot.node].gpus, w.head.nics)
            slot.nic_use = _add_use(w, job, slot.node, reach)
        for other in slots:
            slot.rack_nodes += other.rack_use == slot.rack_use
            slot.pod_nodes += other.pod_use == slot.pod_use


@inner
def _add_use(w: World, job: SimJob, link: int, reach: float) -> int:
    use = w.use[job.first_use + job.uses]
    use.link, use.carried_bytes = link, 0.0
    use.reach_bytes_per_s = reach * w.link[link].bytes_per_s
    job.uses += 1
    return job.uses - 1
