"""An LLM job on its nodes: which stages each holds, and what crosses the fabric in a step."""

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import llm_timing
from tf_gym.sim.flows import (
    list_members,
    ring_form,
    runs_hook,
    send,
    send_between_groups,
    send_round_groups,
    set_largest_flow,
)
from tf_gym.sim.records import SimJob, Slot
from tf_gym.sim.state import World

# A cable that a step does not use still needs a flow, for link sharing to divide by.
_LEAST_BYTES = 1.0


@inner
def time_stages(w: World, job: SimJob) -> None:
    """Scales each slot's `unit_s`, so far its slowest GPU's spread, to the stages that it holds."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    rank, longest_s = 0, 0.0
    for position in range(job.nodes):
        slot = slots[slots[position].by_rank]
        slot.first_gpu = rank
        rank += slot.gpus
        profile = w.profile[slot.profile]
        slowest_s = total_s = 0.0
        for stage in range(job.stages):
            share = _stage_share(job, slot, stage)
            if share > 0:
                stage_s = w.stage_s[profile.first_stage + stage]
                busy_s = llm_timing.busy_s(profile.llm, job.gpus, stage_s)
                slowest_s, total_s = max(slowest_s, busy_s), total_s + share * busy_s
        slot.unit_s *= slowest_s
        slot.evenness *= total_s / slowest_s * job.gpus / (job.stages * slot.gpus)
        slot.bubble = job.bubble * total_s / slowest_s
        slot.slack, longest_s = slowest_s, max(longest_s, slowest_s)
    for slot in slots:
        slot.slack = 1.0 - slot.slack / longest_s


@inner
def route_llm(w: World, job: SimJob) -> None:
    """`route` for an LLM: each stage's own all-reduce, and the sends between stages."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    uses = w.use[job.first_use : job.first_use + job.uses]
    llm = w.profile[slots[0].profile].llm
    replicas = llm_timing.replicas(llm, job.gpus)
    hooked = True
    for between in range(2):
        for stage in range(job.stages if replicas > 1 else 0):
            groups = _choose_stage(w, job, stage)
            hooked &= runs_hook(w.head.ring_over, groups)
            if not between:
                form = ring_form(w.head.ring_over, groups)
                send_round_groups(slots, uses, job.gradient_bytes, llm.shards, form)
            elif groups > 1:
                members = min(groups, replicas)
                send_between_groups(slots, uses, 2.0 * (members - 1) / members * job.gradient_bytes)
        for use in uses[: len(uses) * (not between)]:
            use.ring_flow, use.largest_flow = use.largest_flow / 2, 0.0
    for use in uses:
        use.ring_bytes = use.bytes
    _send_between_stages(w, job, llm_timing.send_bytes(llm, job.gpus), llm.chunks)

    collective_s = sends_s = 0.0
    for u in range(job.uses):
        use = uses[u]
        bytes_per_s = use.reach_bytes_per_s * (llm.nic_share if u >= job.uplinks else 1.0)
        collective_s = max(collective_s, use.ring_bytes / bytes_per_s)
        sends_s = max(sends_s, (use.bytes - use.ring_bytes) / bytes_per_s)
        use.bytes = max(use.bytes, _LEAST_BYTES)
        set_largest_flow(use, max(use.largest_flow, _LEAST_BYTES), job)
    job.burst_s = job.fill_s = 0.0
    for slot in slots:
        node = w.node[slot.node]
        nic_bytes_per_s, inside = w.link[slot.node].bytes_per_s / node.gpus, node.nvlink_bytes_per_s
        # NCCL's ring takes every replica through NVLink, and the hook only the node's own.
        ring = min(replicas, slot.gpus / llm.shards) if hooked else replicas
        burst_s = llm_timing.burst_s(
            llm, job.gpus, slot.gpus, ring, nic_bytes_per_s, inside, collective_s, sends_s
        )
        job.burst_s = max(job.burst_s, burst_s)


@inline
def _stage_share(job: SimJob, slot: Slot, stage: int) -> float:
    """The share of a stage's GPUs that a slot holds."""
    # In units of 1/stages of a GPU, so that boundaries meet exactly.
    first = max(slot.first_gpu * job.stages, stage * job.gpus)
    end = min((slot.first_gpu + slot.gpus) * job.stages, (stage + 1) * job.gpus)
    return max(0, end - first) / job.gpus


@inline
def _choose_stage(w: World, job: SimJob, stage: int) -> int:
    """Lists the slots of one stage's all-reduce. Returns how many groups they make."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    shards = w.profile[slots[0].profile].llm.shards
    for slot in slots:
        slot.ring_gpus = round(_stage_share(job, slot, stage) * job.gpus / job.stages)
        slot.nic_part = min(1.0, slot.ring_gpus / shards)
    return list_members(slots)[0]


@inline
def _send_between_stages(w: World, job: SimJob, gpu_bytes: float, chunks: int) -> None:
    """Each GPU exchanges so much with its peer in the next stage."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    uses = w.use[job.first_use : job.first_use + job.uses]
    for slot in slots:
        slot.nic_part = 1.0
    # In `_stage_share`'s units, a peer is `job.gpus` further on, round the end if need be.
    whole, at, here, there = job.gpus * job.stages, 0, 0, 0
    while at < whole and job.stages > 1:
        peer = (at + job.gpus) % whole
        there *= peer > 0
        ours, theirs = slots[slots[here].by_rank], slots[slots[there].by_rank]
        ours_left = (ours.first_gpu + ours.gpus) * job.stages - at
        theirs_left = (theirs.first_gpu + theirs.gpus) * job.stages - peer
        span = max(0, min(ours_left, theirs_left))
        # The last stage hands on to the first only between a model's chunks.
        size_bytes = gpu_bytes * span / job.stages * (1.0 if peer > at else 1.0 - 1.0 / chunks)
        if here != there:
            send(uses, ours, theirs, size_bytes)
            send(uses, theirs, ours, size_bytes)
        here, there, at = here + (span == ours_left), there + (theirs_left <= span), at + span
