"""From nodes' choices to a job's partition, and the warm pool that makes switching cheap.

A grouping is known by a hash of its partition, so different choices that split a job alike are the
same grouping.
"""

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.draws import mix
from tf_gym.sim.records import SimJob, Slot
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP

NONE = 0


@inner
def partition(slots: Table[Slot]) -> int:
    """Names each slot's group from its `wanted_choice`. Returns the grouping's key."""
    key = 1
    ring_group = rack_group = pod_group = -1
    for s in range(len(slots)):
        slot = slots[s]
        if s == 0 or slot.rack_use != slots[s - 1].rack_use:
            rack_group = s
        if s == 0 or slot.pod_use != slots[s - 1].pod_use:
            pod_group = -1
        if slot.wanted_choice == RACK_GROUP:
            slot.group = rack_group
        elif slot.wanted_choice == POD_GROUP:
            pod_group = s if pod_group < 0 else pod_group
            slot.group = pod_group
        else:
            ring_group = s if ring_group < 0 else ring_group
            slot.group = ring_group
        key = mix(key, slot.group)
    return key


@inner
def want_everywhere(w: World, slots: Table[Slot], choice: int) -> int:
    """Asks every rack into one kind of group, if that has room. Returns the grouping's key."""
    in_group = 0
    for s in range(len(slots)):
        slot = slots[s]
        if s == 0 or slot.rack_use != slots[s - 1].rack_use:
            if choice != POD_GROUP or (s and slot.pod_use != slots[s - 1].pod_use):
                in_group = 0
            fits = in_group + slot.rack_nodes <= w.head.max_group_nodes
            in_group += slot.rack_nodes * fits
            slot.wanted_choice = choice if fits else LAUNCH_RING
        else:
            slot.wanted_choice = slots[s - 1].wanted_choice
    return partition(slots)


@inner
def warm_at_launch(w: World, job: SimJob) -> None:
    """Warms all-pod, all-rack and the launch ring, and leaves the job on the launch ring."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    job.pod_grouping = want_everywhere(w, slots, POD_GROUP)
    job.rack_grouping = want_everywhere(w, slots, RACK_GROUP)
    job.ring_grouping = job.grouping = job.wanted = want_everywhere(w, slots, LAUNCH_RING)
    for slot in slots:
        slot.choice = LAUNCH_RING
    job.recent_grouping = job.older_grouping = job.building = NONE


@inline
def is_warm(job: SimJob, key: int) -> bool:
    """Whether the job can switch to a grouping without building it."""
    return (
        (key == job.ring_grouping)
        | (key == job.rack_grouping)
        | (key == job.pod_grouping)
        | (key == job.recent_grouping)
        | (key == job.older_grouping)
    )


@inline
def ask_for(w: World, job: SimJob, key: int) -> None:
    """Records the grouping that a job should use, and starts to build it if it is cold."""
    finish_build(w, job)
    job.wanted = key
    if job.building == NONE and not is_warm(job, key):
        job.building = key
        job.built_s = w.head.now_s + w.head.build_s


@inline
def finish_build(w: World, job: SimJob) -> None:
    """Moves a grouping whose time is up into the pool, and charges the job its stall."""
    if job.building != NONE and w.head.now_s >= job.built_s - 1e-9:
        # The grouping in use is never the one to go.
        if job.older_grouping != job.grouping:
            job.older_grouping = job.recent_grouping
        job.recent_grouping = job.building
        job.building = NONE
        job.stall_s += w.head.stall_s


@inline
def take_wanted(job: SimJob, slots: Table[Slot]) -> bool:
    """Between iterations, adopts the wanted grouping if it is warm. Returns whether it is new."""
    if not is_warm(job, job.wanted):
        return False
    for slot in slots:
        slot.choice = slot.wanted_choice
    if job.wanted == job.older_grouping:
        job.older_grouping, job.recent_grouping = job.recent_grouping, job.wanted
    changed = job.grouping != job.wanted
    job.grouping = job.wanted
    return changed
