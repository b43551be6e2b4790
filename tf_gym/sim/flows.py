"""The flows of a hierarchical all-reduce, and what they put on each link."""

from tf_gym.compiled.jit import inline
from tf_gym.scenario.cluster import AS_NCCL, OVER_NODES
from tf_gym.sim.records import SimJob, Slot, Use
from tf_gym.sim.timing import ring_members
from tf_gym.support.records import Table


@inline
def list_members(slots: Table[Slot]) -> tuple[int, int]:
    """Sorts the slots that have `ring_gpus` by group, then rank, into `member`.

    Returns:
        How many groups there are, and the largest's size.
    """
    for slot in slots:
        slot.group_size = slot.ring_size = 0
    for slot in slots:
        slots[slot.group].group_size += slot.ring_gpus > 0
        slots[slot.group].ring_size += slot.ring_gpus
    end = groups = largest = 0
    for slot in slots:
        end += slot.group_size
        slot.group_start = end
        groups += slot.group_size > 0
        largest = max(largest, slot.group_size)
    for rank in range(len(slots) - 1, -1, -1):
        slot = slots[slots[rank].by_rank]
        if slot.ring_gpus:
            group = slots[slot.group]
            group.group_start -= 1
            slots[group.group_start].member = slots[rank].by_rank
    return groups, largest


@inline
def runs_hook(ring_over: int, groups: int) -> bool:
    """Whether `tf_gym.runtime`'s collective takes the place of NCCL's own all-reduce."""
    return ring_over == AS_NCCL and groups > 1


@inline
def ring_form(ring_over: int, groups: int) -> int:
    """The form of the rings inside so many groups. Under the hook, each node reduces first."""
    return OVER_NODES if runs_hook(ring_over, groups) else ring_over


@inline
def send_round_groups(
    slots: Table[Slot], uses: Table[Use], size_bytes: float, shards: int, ring_over: int
) -> None:
    """Reduce-scatter and all-gather: each edge of a ring of n carries 2(n − 1)/n of the bytes."""
    for group in slots:
        m = group.group_size
        if m > 1:
            n = ring_members(ring_over, m, max(1.0, group.ring_size / shards))
            sender = slots[slots[group.group_start + m - 1].member]
            for i in range(m):
                receiver = slots[slots[group.group_start + i].member]
                send(uses, sender, receiver, 2.0 * (n - 1) / n * size_bytes)
                sender = receiver


@inline
def send_between_groups(slots: Table[Slot], uses: Table[Use], size_bytes: float) -> None:
    """Each group sends so much to the next, and the last to the first."""
    first = 0
    while not slots[first].group_size:
        first += 1
    following = slots[first]
    for g in range(len(slots) - 1, first - 1, -1):
        if slots[g].group_size:
            _send_to_next_group(slots, uses, slots[g], following, size_bytes)
            following = slots[g]


@inline
def set_largest_flow(use: Use, between_flow: float, job: SimJob) -> None:
    """Works out how link sharing sees a use, from its largest flows in and between groups."""
    # Stages run side by side on different buckets, but one bucket takes them in turn.
    side_by_side = max(use.ring_flow, between_flow)
    in_turn = 2 * use.ring_flow + between_flow
    use.largest_flow = side_by_side + (in_turn - side_by_side) / job.buckets
    use.per_flow = 1.0 / use.largest_flow
    use.flows = use.bytes * use.per_flow


@inline
def _send_to_next_group(
    slots: Table[Slot], uses: Table[Use], ours: Slot, theirs: Slot, size_bytes: float
) -> None:
    """Each member sends every piece of its range to that piece's owner in the next group."""
    m, n = ours.group_size, theirs.group_size
    # Ranges are walked in whole units of 1/(m n), so that boundaries meet exactly.
    i = k = at = 0
    while at < m * n:
        end = min((i + 1) * n, (k + 1) * m)
        sender = slots[slots[ours.group_start + i].member]
        receiver = slots[slots[theirs.group_start + k].member]
        send(uses, sender, receiver, size_bytes * (end - at) / (m * n))
        i += end == (i + 1) * n
        k += end == (k + 1) * m
        at = end


@inline
def send(uses: Table[Use], sender: Slot, receiver: Slot, size_bytes: float) -> None:
    """Adds a flow from one of a job's nodes to another."""
    _cross(uses[sender.nic_use], uses[receiver.nic_use], size_bytes * sender.nic_part)
    if sender.rack_use != receiver.rack_use:
        _cross(uses[sender.rack_use], uses[receiver.rack_use], size_bytes)
        if sender.pod_use != receiver.pod_use:
            _cross(uses[sender.pod_use], uses[receiver.pod_use], size_bytes)


@inline
def _cross(up: Use, down: Use, size_bytes: float) -> None:
    up.bytes += size_bytes
    up.largest_flow = max(up.largest_flow, size_bytes)
    down.largest_flow = max(down.largest_flow, size_bytes)
