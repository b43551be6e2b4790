"""Routing a job's hierarchical all-reduce, and its time when alone."""

from tf_gym.compiled.jit import inline, inner
from tf_gym.scenario.cluster import OVER_NODES
from tf_gym.sim.flows import (
    list_members,
    ring_form,
    runs_hook,
    send_between_groups,
    send_round_groups,
    set_largest_flow,
)
from tf_gym.sim.llm_jobs import route_llm
from tf_gym.sim.records import SimJob, Slot
from tf_gym.sim.state import World
from tf_gym.sim.timing import node_s, pipeline_s, ring_hops_s, ring_s
from tf_gym.support.records import Table


@inner
def route(w: World, job: SimJob) -> None:
    """Lays out an iteration's traffic for the groups that the job's slots name."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    uses = w.use[job.first_use : job.first_use + job.uses]
    for use in uses:
        use.bytes = use.largest_flow = 0.0
    job.rerouted = True
    if job.stages:
        route_llm(w, job)
        return
    groups, largest = list_members(slots)
    send_round_groups(slots, uses, job.gradient_bytes, 1, ring_form(w.head.ring_over, groups))
    for use in uses:
        # Reduce-scatter and all-gather are separate stages, each a flow of half the bytes.
        use.ring_bytes, use.ring_flow, use.largest_flow = use.bytes, use.largest_flow / 2, 0.0
    between_bytes = 2.0 * (groups - 1) / groups * job.gradient_bytes
    if groups > 1:
        send_between_groups(slots, uses, between_bytes)
    for use in uses:
        # Each range has its own ring, and none is longer than a range of the largest group.
        set_largest_flow(use, min(use.largest_flow, between_bytes / largest), job)
    _time_alone(w, job, groups, largest)


@inline
def _time_alone(w: World, job: SimJob, groups: int, largest: int) -> None:
    """Sets the burst and the fill time of a routed job that has its links to itself."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    uses = w.use[job.first_use : job.first_use + job.uses]
    bucket_bytes = job.gradient_bytes / job.buckets
    nvlink_s = ring_wire_s = between_wire_s = wire_s = 0.0
    for use in uses:
        s_per_byte = 1.0 / (use.reach_bytes_per_s * job.buckets)
        wire_s = max(wire_s, use.bytes * s_per_byte)
        ring_wire_s = max(ring_wire_s, use.ring_bytes * s_per_byte)
        between_wire_s = max(between_wire_s, (use.bytes - use.ring_bytes) * s_per_byte)
    if ring_form(w.head.ring_over, groups) != OVER_NODES:
        inside_s = _gpu_rings_s(w, slots, bucket_bytes, ring_wire_s)
    else:
        # A switch that adds saves bytes only in a whole all-reduce, which the hook takes apart.
        sharp = 0.0 if runs_hook(w.head.ring_over, groups) else w.head.sharp_bytes_per_s
        for slot in slots:
            nvlink_s = max(nvlink_s, _slot_s(w, slot, bucket_bytes, sharp))
        inside_s = ring_wire_s + 2 * (largest - 1) * w.head.hop_s
    between_s = between_wire_s + 2 * (groups - 1) * w.head.hop_s
    slowest_s = max(max(nvlink_s, wire_s), max(inside_s, between_s))
    job.burst_s, job.fill_s = pipeline_s(job.buckets, slowest_s, nvlink_s + inside_s + between_s)


@inline
def _slot_s(w: World, slot: Slot, size_bytes: float, sharp_bytes_per_s: float) -> float:
    """The time for a job's GPUs on one node to reduce among themselves."""
    bytes_per_s = w.node[slot.node].nvlink_bytes_per_s
    return node_s(slot.gpus, size_bytes, bytes_per_s, sharp_bytes_per_s, w.head.nvlink_hop_s)


@inner
def _gpu_rings_s(w: World, slots: Table[Slot], size_bytes: float, wire_s: float) -> float:
    """The time inside groups whose rings visit every GPU, given that on their busiest cable."""
    hops_s = lone_s = 0.0
    for slot in slots:
        nodes, gpus = slots[slot.group].group_size, slots[slot.group].ring_size
        if nodes == 1:
            lone_s = max(lone_s, _slot_s(w, slot, size_bytes, w.head.sharp_bytes_per_s))
        elif slot.gpus > 1:
            bytes_per_s = w.node[slot.node].nvlink_bytes_per_s
            wire_s = max(wire_s, ring_s(gpus, size_bytes, bytes_per_s, 0.0))
        if nodes > 1:
            hops_s = max(hops_s, ring_hops_s(nodes, gpus, w.head.hop_s, w.head.nvlink_hop_s))
    return max(lone_s, wire_s + hops_s)
