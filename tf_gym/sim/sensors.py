"""The simulated cluster's sensors. Reading them changes nothing in the cluster."""

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import draws
from tf_gym.sim.paces import backed_w
from tf_gym.sim.records import Link
from tf_gym.sim.site_cap import is_announced
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import blank_commands
from tf_gym.telemetry.readings import Telemetry, blank_telemetry


def blank_messages(world: np.ndarray) -> dict[str, np.ndarray]:
    """Buffers for a cluster's `telemetry` and `commands`."""
    w = World(world)
    return {
        "telemetry": blank_telemetry(len(w.node), len(w.link), len(w.slot)),
        "commands": blank_commands(len(w.node), len(w.slot)),
    }


@inner
def read_layout(w: World, t: Telemetry) -> None:
    """Writes who runs where: the part of Telemetry that changes only as jobs come and go."""
    t.head.jobs, t.head.slots, t.head.racks = w.head.jobs, w.head.slots, w.head.racks
    t.head.interval_s, t.head.max_group_nodes = w.head.step_s, w.head.max_group_nodes
    for n in range(len(w.node)):
        node, told = w.node[n], t.node[n]
        told.gpus, told.rack, told.pod = node.gpus, node.rack, node.pod
        told.default_w, told.floor_w, told.held_gpus = node.default_w, node.floor_w, node.held_gpus
        told.lead_slot, told.guest_slot = node.lead_slot, node.guest_slot
    for index in range(len(w.link)):
        t.link[index].bytes_per_s = w.link[index].bytes_per_s
    for j in range(w.head.jobs):
        job, listed = w.job[j], t.job[j]
        listed.job_id, listed.launch, listed.gpus = job.job_id, job.launch, job.gpus
        listed.first_slot, listed.nodes, listed.racks = job.first_slot, job.nodes, job.racks
        listed.first_use, listed.uplinks, listed.uses = job.first_use, job.uplinks, job.uses
        listed.gradient_bytes = job.gradient_bytes
        listed.baseline_work_s = listed.work_s = 0.0
    for s in range(w.head.slots):
        slot, placed = w.slot[s], t.slot[s]
        placed.job, placed.node, placed.gpus = slot.job, slot.node, slot.gpus
        placed.rack_nodes, placed.pod_nodes = slot.rack_nodes, slot.pod_nodes
        placed.rack_use, placed.pod_use = slot.rack_use, slot.pod_use
        placed.slack = slot.slack
    for u in range(w.head.uses):
        t.use[u].link, t.use[u].reach_bytes_per_s = w.use[u].link, w.use[u].reach_bytes_per_s
        # Only uplinks have one, and a NIC's use may now lie where an uplink's did.
        t.use[u].load = 0.0


@inner
def read_counters(w: World, t: Telemetry) -> None:
    """Writes the rest, for a settled cluster. The counters are taken to cover one step."""
    for j in range(w.head.jobs):
        job, told = w.job[j], t.job[j]
        told.last_iteration_s, told.last_wait_s = job.last_iteration_s, job.last_wait_s
        told.best_iteration_s, told.weight = job.best_iteration_s, job.weight
    _read_caps(w, t)
    _read_nodes(w, t)
    _read_links(w, t)


@inline
def read_lags(w: World, twin: World, t: Telemetry) -> None:
    """Writes what a site would have to estimate, from a twin that runs the same jobs."""
    for j in range(w.head.jobs):
        told, per_gpu = t.job[j], 1.0 / w.job[j].gpus
        told.work_s = w.job[j].work_gpu_s * per_gpu
        told.baseline_work_s = twin.job[j].work_gpu_s * per_gpu if w.head.lag_known else told.work_s


@inner
def clear_counters(w: World) -> None:
    """Starts the next interval, which has new noise."""
    w.head.readings += 1
    for s in range(w.head.slots):
        w.slot[s].energy_j = w.slot[s].busy_s = 0.0
    for u in range(w.head.uses):
        w.use[u].carried_bytes = 0.0
    for link in w.link:
        link.job_bytes = link.other_bytes = 0.0
        link.metered_s = w.head.now_s


@inline
def other_bytes(link: Link, now_s: float) -> float:
    """The other traffic on a link so far in this interval."""
    return link.other_bytes + (link.bytes_per_s - link.capacity) * (now_s - link.metered_s)


@inline
def _read_caps(w: World, t: Telemetry) -> None:
    head, told = w.head, t.head
    told.largest_w, told.backstop = head.largest_w, head.backstop
    told.cap_w = min(head.cap_w, head.largest_w)
    told.next_cap_w, told.notice_share = min(head.standing_cap_w, head.largest_w), 1.0
    if is_announced(w):
        told.next_cap_w = min(head.next_cap_w, head.largest_w)
        told.notice_share = min(1.0, (head.next_cap_s - head.now_s) / head.notice_s)


@inline
def _read_nodes(w: World, t: Telemetry) -> None:
    for n in range(len(w.node)):
        node, told = w.node[n], t.node[n]
        told.limit_w, told.busy_gpu_s = backed_w(node, w.head.backstop), 0.0
        told.power_share = max(0.0, node.idle_gpus) * node.idle_w / node.default_w
    # By table and not by each node's list, which in a large cluster misses the cache at every slot.
    for s in range(w.head.slots - 1, -1, -1):
        slot, part = w.slot[s], t.slot[s]
        job, told, bits = w.job[slot.job], t.node[slot.node], _sensor_bits(w, slot.node)
        limit_j = w.node[slot.node].default_w * w.head.step_s
        part.power_share = slot.energy_j * _noise(w, bits, 0) / limit_j
        part.busy_s, part.choice = slot.busy_s * _noise(w, bits, 1), slot.choice
        gpus = slot.working * job.gpu_share
        told.power_share += part.power_share * gpus
        told.busy_gpu_s += part.busy_s * slot.evenness * gpus * (not job.resting)
    for n in range(len(w.node)):
        t.node[n].power_share /= w.node[n].gpus


@inline
def _read_links(w: World, t: Telemetry) -> None:
    for index in range(len(w.link)):
        link, told = w.link[index], t.link[index]
        told.job_bytes = link.job_bytes
        if index >= len(w.node):
            per_byte = _load_per_byte(w, index)
            told.job_load = link.job_bytes * per_byte
            told.other_load = other_bytes(link, w.head.now_s) * per_byte
    for u in range(w.head.uses):
        use = w.use[u]
        t.use[u].sent_bytes = use.carried_bytes
        if use.link >= len(w.node):
            t.use[u].load = use.carried_bytes * _load_per_byte(w, use.link)


@inline
def _load_per_byte(w: World, index: int) -> float:
    return _noise(w, _sensor_bits(w, index), 0) / (w.link[index].bytes_per_s * w.head.step_s)


@inline
def _sensor_bits(w: World, index: int) -> int:
    """This interval's draw for a link, and for the node below it."""
    return draws.keyed(w.head.seed, draws.SENSOR, w.link[index].key, w.head.readings)


@inline
def _noise(w: World, bits: int, lane: int) -> float:
    """A factor near 1, uniform with the sensors' deviation, from 16 of the 64 bits."""
    return 1.0 + w.head.sensor_noise * ((bits >> 16 * lane & 0xFFFF) - 32767.5) * (12**0.5 / 65536)
