"""Keeping the tables packed and linked as jobs come and go."""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.disturbances import start_spells
from tf_gym.sim.records import CLASSES, GONE, Link, Slot
from tf_gym.sim.site_cap import clear_caps
from tf_gym.sim.state import World, clear_totals


@inner
def restart(w: World, seed: int) -> None:
    """Empties the cluster and sets the clock to 0. The caller runs `reindex` afterwards."""
    head = w.head
    head.seed = head.hardware_seed = seed
    head.now_s, head.settled_s, head.limits_due_s = 0.0, 0.0, math.inf
    head.jobs = head.slots = head.uses = head.queued = head.launches = head.readings = 0
    head.visit += 1
    head.classed = False
    clear_totals(w)
    clear_caps(w)
    for node in w.node:
        node.limit_w = node.next_limit_w = node.default_w
    for link in w.link:
        set_level(link, math.inf)
    start_spells(w)


@inline
def set_level(link: Link, level: float) -> None:
    """Gives a link one level for every class."""
    link.full = level < math.inf
    for traffic_class in range(CLASSES):
        link.level[traffic_class] = level


@inner
def relink(w: World) -> None:
    """Drops jobs that are `GONE`, and lists who is on each node and link."""
    head = w.head
    head.repaced, head.unlinked = True, False
    _pack(w)
    for node in w.node:
        node.first_slot = node.lead_slot = node.guest_slot = -1
        node.idle_gpus, node.held_gpus = node.gpus, 0.0
    for link in w.link:
        link.first_use = -1
    head.next_stop_s = math.inf
    for j in range(head.jobs):
        _link_job(w, j)
        head.next_stop_s = min(head.next_stop_s, w.job[j].stop_s)
    head.idle_w = 0.0
    for node in w.node:
        head.idle_w += max(0.0, node.idle_gpus) * node.idle_w


@inline
def _pack(w: World) -> None:
    jobs = slots = uses = 0
    for j in range(w.head.jobs):
        if w.job[j].phase == GONE:
            continue
        job = w.job[jobs]
        if jobs < j:
            w.job[jobs] = w.job[j]
            for s in range(job.nodes):
                w.slot[slots + s] = w.slot[job.first_slot + s]
            for u in range(job.uses):
                w.use[uses + u] = w.use[job.first_use + u]
                w.use_crowd[uses + u] = w.use_crowd[job.first_use + u]
            job.first_slot, job.first_use = slots, uses
        jobs, slots, uses = jobs + 1, slots + job.nodes, uses + job.uses
    w.head.jobs, w.head.slots, w.head.uses = jobs, slots, uses


@inline
def _link_job(w: World, j: int) -> None:
    job = w.job[j]
    for s in range(job.first_slot, job.first_slot + job.nodes):
        slot = w.slot[s]
        node = w.node[slot.node]
        slot.job, slot.next_on_node, node.first_slot = j, node.first_slot, s
        node.idle_gpus -= slot.working * job.gpu_share
        node.held_gpus += slot.gpus * job.gpu_share
        if _outranks(w, slot, node.lead_slot):
            node.lead_slot, node.guest_slot = s, node.lead_slot
        elif _outranks(w, slot, node.guest_slot):
            node.guest_slot = s
    for u in range(job.first_use, job.first_use + job.uses):
        use = w.use[u]
        use.job, use.next_on_link = j, w.link[use.link].first_use
        w.link[use.link].first_use = u


@inline
def _outranks(w: World, slot: Slot, other: int) -> bool:
    return other < 0 or _precedence(w, slot) > _precedence(w, w.slot[other])


@inline
def _precedence(w: World, slot: Slot) -> int:
    """Ranks a node's jobs: multi-node first, then most GPUs here, then lowest id."""
    job = w.job[slot.job]
    return (((job.nodes > 1) * 64 + slot.gpus) << 48) - job.job_id
