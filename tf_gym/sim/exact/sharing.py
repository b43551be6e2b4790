"""Link sharing: max-min fair among traffic classes by weight, and inside each class by flow.

A bursting job has one rate, since its flows advance together. A full link has a *level* for each
class: the bandwidth that it gives the largest flow of each job, whose smaller flows keep in
proportion. A job runs at the lowest level on its links, or as fast as it wants. An event unsettles
the links of the jobs concerned. Each finds the levels that just fill it, which may unsettle others,
so the work spreads only as far as rates change: `touch` the jobs concerned, then `reshare`.

Much of a step is spent here, on conditions that no processor can foresee, so the loops `pick`
instead of branching wherever both outcomes are common.
"""

import math

from tf_gym.compiled.branchless import pick
from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.exact.timers import schedule_job
from tf_gym.sim.indexing import set_level
from tf_gym.sim.records import BURST, CLASSES, Link, SimJob
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import WEIGHTS

# A link whose load is between these shares of its capacity is just full.
_FULL, _OVERLOAD = 1 - 1e-9, 1 + 1e-10
# Jobs with unequal flows can pass bandwidth round a circle of links. After this many turns in one
# event a link's level may only fall, which ends it; what is left over goes at the next event.
_MOST_TURNS = 8
NO_LINK = _ANY_CLASS = -1


@inline
def flow_until(job: SimJob, now_s: float) -> None:
    """Brings a job's burst up to date."""
    sent = min(job.rate * (now_s - job.flowed_s), job.unsent)
    job.unsent -= sent
    job.sent += sent
    job.flowed_s = now_s


@inline
def touch(w: World, j: int) -> None:
    """Queues job `j` for the next `reshare`."""
    job, head = w.job[j], w.head
    w.queue[head.queued].job = j
    head.queued += job.visit != head.visit
    job.visit = head.visit


@inline
def touch_link(w: World, link: Link) -> None:
    """Queues every job that is bursting on a link."""
    u = link.first_use
    while u >= 0:
        if w.job[w.use[u].job].phase == BURST:
            touch(w, w.use[u].job)
        u = w.use[u].next_on_link


@inline
def watch(link: Link) -> None:
    """Sets the loads that leave a link settled. Call it when its capacity or level changes."""
    link.least_load, link.most_load = _settled_loads(link)


@inline
def _settled_loads(link: Link) -> tuple[float, float]:
    """The least and the most: a link must not be overloaded, and must be full if it limits jobs."""
    return pick(link.full != 0, link.capacity * _FULL, -math.inf), link.capacity * _OVERLOAD


@inner
def reshare(w: World) -> None:
    """Gives new rates to the queued jobs, and to all whose share changes with them."""
    head = w.head
    done = listed = 0
    for i in range(head.queued):
        job = w.job[w.queue[i].job]
        rate, job.bottleneck = _fair_rate(w, job) if job.phase == BURST else (0.0, NO_LINK)
        listed = _take_rate(w, job, rate, listed)
    while done < listed:
        index = w.unsettled[done & (len(w.unsettled) - 1)]
        done += 1
        if _is_unsettled(w, w.link[index]):
            listed = _settle_link(w, index, listed)
        watch(w.link[index])
    for i in range(head.queued):
        job = w.job[w.queue[i].job]
        if job.phase == BURST and abs(job.fair_rate - job.rate) > 1e-12 * job.rate:
            flow_until(job, head.now_s)
            job.rate = job.fair_rate
            schedule_job(w, w.queue[i].job, head.now_s + job.unsent / job.rate)
    head.queued = 0
    head.visit += 1


@inline
def _fair_rate(w: World, job: SimJob) -> tuple[float, int]:
    """A bursting job's rate at its links' present levels, and the link that sets it."""
    now_s = w.head.now_s
    unsent = max(job.unsent - job.rate * (now_s - job.flowed_s), 1e-12)
    # The last bucket cannot leave before compute ends, so there is no use in being faster.
    deadline_s = job.compute_end_s + job.burst_s / job.buckets - now_s
    want = unsent / max(unsent * job.burst_s, deadline_s)
    rate, bottleneck = math.inf, NO_LINK
    for i in range(job.first_use, job.first_use + job.shared_uses):
        shared = w.shared[i]
        share = w.link[shared.link].level[job.traffic_class] * shared.per_flow
        bottleneck = pick(share < rate, shared.link, bottleneck)
        rate = min(rate, share)
    return min(want, rate), pick(rate < want, bottleneck, NO_LINK)


@inline
def _take_rate(w: World, job: SimJob, rate: float, listed: int) -> int:
    """Moves a job's load on its links, and lists those that this unsettles."""
    change, job.fair_rate = rate - job.fair_rate, rate
    for i in range(job.first_use, job.first_use + job.shared_uses):
        shared = w.shared[i]
        index, link = shared.link, w.link[shared.link]
        link.load = load = link.load + change * shared.bytes
        if (load > link.most_load) | (load < link.least_load):
            # Unwatched until its turn, so that it is listed only once.
            link.least_load, link.most_load = -math.inf, math.inf
            w.unsettled[listed & (len(w.unsettled) - 1)] = index
            listed += 1
    return listed


@inline
def _is_unsettled(w: World, link: Link) -> bool:
    turns = pick(link.visit == w.head.visit, link.turns, 0)
    link.visit, link.turns = w.head.visit, turns + 1
    least, most = _settled_loads(link)
    # If one class has gained what another has lost, the load is as it was but the shares are not.
    shifted = (w.head.classed != 0) & (link.full != 0)
    return (link.load > most) | (((link.load < least) | shifted) & (turns < _MOST_TURNS))


@inline
def _settle_link(w: World, index: int, listed: int) -> int:
    """Sets the levels that fill a link, given what its jobs could get from their other links."""
    link = w.link[index]
    set_level(link, math.inf)
    count, classes, demand, flows = 0, 0, 0.0, 0.0
    u = link.first_use
    while u >= 0:
        use, claim = w.use[u], w.queue[count]
        job = w.job[use.job]
        most = job.fair_rate
        if job.bottleneck == index:
            most, job.bottleneck = _fair_rate(w, job)
        claim.use, claim.most = u, most
        count += most > 0
        classes |= (most > 0) << job.traffic_class
        demand += most * use.bytes
        flows += (most > 0) * use.flows
        u = use.next_on_link
    if demand > link.capacity * _OVERLOAD:
        if classes & (classes - 1):
            _share_by_class(w, link, count)
        else:
            set_level(link, _filling_level(w, link.capacity, count, flows, _ANY_CLASS))
    for c in range(count):
        claim = w.queue[c]
        use = w.use[claim.use]
        job = w.job[use.job]
        share = link.level[job.traffic_class] * use.per_flow
        job.bottleneck = pick(share < claim.most, index, job.bottleneck)
        if min(share, claim.most) != job.fair_rate:
            touch(w, use.job)
            listed = _take_rate(w, job, min(share, claim.most), listed)
    return listed


@inner
def _share_by_class(w: World, link: Link, count: int) -> None:
    """Divides a full link among classes by weight, and then each class's part among its flows."""
    demand = w.head.class_demand
    for k in range(CLASSES):
        demand[k] = 0.0
    for c in range(count):
        use = w.use[w.queue[c].use]
        demand[w.job[use.job].traffic_class] += w.queue[c].most * use.bytes
    # What a class cannot use goes to the others. Each round contents one more, or changes nothing.
    per_weight = 0.0
    for _ in range(CLASSES):
        spare, weights = link.capacity, 0.0
        for k in range(CLASSES):
            content = demand[k] <= per_weight * WEIGHTS[k]
            spare -= content * demand[k]
            weights += (not content) * WEIGHTS[k]
        per_weight = spare / weights
    link.full = True
    for k in range(CLASSES):
        if demand[k] > per_weight * WEIGHTS[k]:
            link.level[k] = _filling_level(w, per_weight * WEIGHTS[k], count, math.inf, k)


@inline
def _filling_level(w: World, capacity: float, count: int, flows: float, only: int) -> float:
    """Water-filling: what some claims cannot use raises the level for the rest.

    It counts the claims of the class `only`, which have at most so many `flows`.
    """
    level = capacity / flows
    while True:
        spare, flows = capacity, 0.0
        for c in range(count):
            most, use = w.queue[c].most, w.use[w.queue[c].use]
            if only == _ANY_CLASS or w.job[use.job].traffic_class == only:
                content = most < level * use.per_flow
                spare -= content * most * use.bytes
                flows += (not content) * use.flows
        if not spare > level * flows * (1 + 1e-14):
            return level
        level = spare / flows
