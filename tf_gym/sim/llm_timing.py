"""Closed forms for an LLM job's step. The simulator and `calibrate steps` both run these.

Ranks go shard by shard, then replica by replica, then stage by stage. So a stage is a range of the
job's GPUs. The data degree need not be whole, since a scheduler may resize a job.

GPUs that split a sequence hold the same weights, so each counts as a replica here, and its part of
a microbatch as a microbatch.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.timing import ring_members, ring_s
from tf_gym.support.records import Flag, Int32, Record, Table


class LlmCosts(Record):
    """One LLM on one type of GPU. Bytes are those of all a replica's shards together."""

    microbatches: float  # In a step, over all replicas.
    weight_bytes: float  # Of the largest stage.
    activation_bytes: float  # What one microbatch carries from a stage to the next.
    optimiser_s: float  # For a GPU that updates its whole shard.
    nic_share: float
    buckets: float  # As many as would let compute hide the same share of a burst.
    shards: Int32  # The tensor degree,
    stages: Int32  # the pipeline's, which is 0 for any other model,
    chunks: Int32  # and its interleaving.
    sharded: Flag  # Whether replicas share out their weights.


@inline
def replicas(llm: LlmCosts, gpus: int) -> float:
    """The data degree times the context degree."""
    return gpus / (llm.shards * llm.stages)


@inline
def microbatches(llm: LlmCosts, gpus: int) -> float:
    """How many one replica takes in a step."""
    return max(1.0, llm.microbatches / replicas(llm, gpus))


@inline
def busy_s(llm: LlmCosts, gpus: int, stage_s: float) -> float:
    """For how much of a step a stage computes, given its time for one microbatch."""
    sharers = max(1.0, replicas(llm, gpus)) if llm.sharded else 1.0
    return microbatches(llm, gpus) * stage_s + llm.optimiser_s / sharers


@inline
def bubble_share(llm: LlmCosts, gpus: int) -> float:
    """The share of every other stage's time that adds to the slowest's, as the pipeline fills."""
    return (llm.stages > 1) / (microbatches(llm, gpus) * llm.chunks)


@inline
def collective_bytes(llm: LlmCosts, gpus: int) -> float:
    """The all-reduce that moves as much as a stage's replicas exchange in a step."""
    # Two gathers and a scatter for every microbatch, where an all-reduce has one of each.
    return llm.weight_bytes * (1.5 * microbatches(llm, gpus) if llm.sharded else 1.0)


@inline
def send_bytes(llm: LlmCosts, gpus: int) -> float:
    """What a GPU sends to the next stage in a step, and so too to the one before."""
    return llm.activation_bytes / llm.shards * microbatches(llm, gpus) * llm.chunks


@inner
def burst_s(
    llm: LlmCosts,
    gpus: int,
    widest: int,
    nvlink_ring: float,
    gpu_bytes_per_s: float,
    nvlink_bytes_per_s: float,
    collective_wire_s: float,
    send_wire_s: float,
) -> float:
    """A step's time in collectives and sends.

    Args:
        llm, gpus: The job.
        widest: The most GPUs that it has on a node.
        nvlink_ring: The members of the ring that passes through NVLink.
        gpu_bytes_per_s: A GPU's part of its node's NICs.
        nvlink_bytes_per_s: A ring's bus bandwidth inside a node.
        collective_wire_s: The collectives' time on their busiest cable,
        send_wire_s: and the sends'.
    """
    count, shard_bytes = max(1.0, nvlink_ring), collective_bytes(llm, gpus) / llm.shards
    inside_s = ring_s(count, shard_bytes, nvlink_bytes_per_s, 0.0) * (widest > llm.shards)
    sends_s = _sends_s(llm, gpus, widest, gpu_bytes_per_s, nvlink_bytes_per_s)
    return max(inside_s, collective_wire_s) + max(sends_s, send_wire_s)


@inline
def _filling(llm: LlmCosts, gpus: int) -> float:
    """A step's sends in turn, over those that one stage makes."""
    return 1.0 + (llm.stages - 1) * bubble_share(llm, gpus)


@inline
def _sends_s(
    llm: LlmCosts, gpus: int, widest: int, gpu_bytes_per_s: float, nvlink_bytes_per_s: float
) -> float:
    link_bytes_per_s = nvlink_bytes_per_s if widest == gpus else gpu_bytes_per_s * llm.nic_share
    return (llm.stages > 1) * 2 * send_bytes(llm, gpus) * _filling(llm, gpus) / link_bytes_per_s


@inner
def packed_step_s(
    llm: LlmCosts,
    stages_s: Table[float],
    gpus: int,
    node_gpus: int,
    nic_bytes_per_s: float,
    nvlink_bytes_per_s: float,
    ring_over: int,
) -> tuple[float, float, float]:
    """A step's compute time, burst and buckets, alone on the fewest nodes, for `iteration_s`."""
    slowest_s = total_s = 0.0
    for stage in range(llm.stages):
        stage_s = busy_s(llm, gpus, stages_s[stage])
        slowest_s, total_s = max(slowest_s, stage_s), total_s + stage_s
    nodes, ring = math.ceil(gpus / llm.stages / node_gpus), max(1.0, replicas(llm, gpus))
    members = ring_members(ring_over, nodes, ring) if nodes > 1 else 1.0
    node_bytes = collective_bytes(llm, gpus) * min(1.0, node_gpus / llm.shards)
    wire_s = ring_s(members, node_bytes, nic_bytes_per_s * llm.nic_share, 0.0)
    widest, gpu_bytes_per_s = min(gpus, node_gpus), nic_bytes_per_s / node_gpus
    whole_s = burst_s(llm, gpus, widest, ring, gpu_bytes_per_s, nvlink_bytes_per_s, wire_s, 0.0)
    buckets = llm.buckets
    if llm.chunks > 1 and whole_s > 0:
        # Once an interleaved pipeline is full, a stage sends one chunk while it computes another.
        sends_s = _sends_s(llm, gpus, widest, gpu_bytes_per_s, nvlink_bytes_per_s)
        buckets *= whole_s / (whole_s - sends_s / _filling(llm, gpus))
    return slowest_s + bubble_share(llm, gpus) * (total_s - slowest_s), whole_s, buckets
