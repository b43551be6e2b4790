"""All of a simulated cluster's state: tables of records, side by side in one byte buffer.

One buffer makes a cluster cheap to pass to a kernel, to copy and to pickle. A *slot* is one job's
GPUs on one node, and a *use* is one job's traffic on one link. Jobs, slots and uses are packed at
the start of their tables, and a job's slots and uses are consecutive.
"""

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.compiled.processor import prefetch_items
from tf_gym.compiled.tables import copy_items, copy_record, in_kernels
from tf_gym.sim.power import Profile
from tf_gym.sim.records import (
    CapChange,
    Claim,
    Head,
    Link,
    LinkCrowd,
    Node,
    SharedUse,
    SimJob,
    Slot,
    Timer,
    Use,
    UseCrowd,
)
from tf_gym.support.records import Int32, Table, Tables


@in_kernels
class World(Tables):
    """A cluster's tables: `World(buffer)`."""

    head: Head
    node: Table[Node]
    link: Table[Link]
    job: Table[SimJob]
    slot: Table[Slot]
    use: Table[Use]
    shared: Table[SharedUse]
    timer: Table[Timer]
    link_crowd: Table[LinkCrowd]
    use_crowd: Table[UseCrowd]
    profile: Table[Profile]  # Each model on each type of GPU.
    stage_s: Table[float]  # For each of those, an LLM's stages' times for one microbatch.
    cap_change: Table[CapChange]
    queue: Table[Claim]
    unsettled: Table[Int32]  # A ring buffer of the links that link sharing has still to settle.


def allocate(
    nodes: int, links: int, slots: int, profiles: int, stages: int, caps: int
) -> np.ndarray:
    """A zeroed buffer with room for `slots` slots, and so for as many jobs."""
    return World.allocate(
        node=nodes,
        link=links,
        job=slots,
        slot=slots,
        use=3 * slots,
        shared=3 * slots,
        timer=2 * (links + 1 + slots),
        link_crowd=links,
        use_crowd=3 * slots,
        profile=profiles,
        stage_s=stages,
        cap_change=caps,
        queue=slots + 1,
        unsettled=2 ** links.bit_length(),
    )


@inline
def clear_totals(w: World) -> None:
    """Starts the cluster's totals, and each job's `step_` totals, afresh."""
    head = w.head
    for j in range(head.jobs):
        w.job[j].step_energy_j = w.job[j].step_work_gpu_s = 0.0
    head.energy_j = head.gpu_energy_j = head.burst_energy_j = 0.0
    head.work_gpu_s = head.held_gpu_s = head.waited_gpu_s = head.cross_rack_bytes = 0.0


@inner
def prefetch_world(w: World) -> None:
    """Starts to cache the records that events use, which is faster than missing them in turn."""
    prefetch_items(w.link, len(w.link))
    prefetch_items(w.job, w.head.jobs)
    prefetch_items(w.slot, w.head.slots)
    prefetch_items(w.use, w.head.uses)
    prefetch_items(w.shared, w.head.uses)
    prefetch_items(w.timer, 2 * w.head.timers)


@inner
def copy_world(source: World, target: World) -> None:
    """Copies the records in use between two clusters built from the same scenario."""
    head = source.head
    copy_record(source.head, target.head)
    copy_items(source.node, target.node, len(source.node))
    copy_items(source.link, target.link, len(source.link))
    copy_items(source.job, target.job, head.jobs)
    copy_items(source.slot, target.slot, head.slots)
    copy_items(source.use, target.use, head.uses)
    copy_items(source.shared, target.shared, head.uses)
    copy_items(source.link_crowd, target.link_crowd, len(source.link))
    copy_items(source.use_crowd, target.use_crowd, head.uses)
    copy_items(source.timer, target.timer, 2 * head.timers)
