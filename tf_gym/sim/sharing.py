"""Link sharing: max-min fair by flow, with each job's flows advancing together.

A bursting job has one rate. On a full link, the largest flows of the jobs that it limits get equal
bandwidth, and their smaller flows keep in proportion. A link is *tight* when its jobs together
want more than it can carry. Only tight links couple jobs, so an event re-solves just the jobs
that can be reached through them: `touch` the jobs concerned, then `reshare`.
"""

import math
from typing import Any

from tf_gym.sim.state import BURST, World
from tf_gym.sim.timers import schedule_job
from tf_gym.support.jit import inline, inner

# A job that fills a link by itself must not make it tight through rounding.
_SLACK = 1 + 1e-9
_NO_LINK, _FIXED = -1, -2


@inline
def flow_until(job: Any, now_s: float) -> None:
    """Brings a job's burst up to date."""
    sent = min(job.rate * (now_s - job.flowed_s), job.unsent)
    job.unsent -= sent
    job.sent += sent
    job.flowed_s = now_s


@inline
def touch(w: World, j: int) -> None:
    """Queues job `j` for the next `reshare`."""
    if w.job[j].visit != w.head.visit:
        w.job[j].visit = w.head.visit
        w.queue[w.head.queued] = j
        w.head.queued += 1


@inline
def touch_link(w: World, link: Any) -> None:
    """Queues every job that is bursting on a link."""
    link.visit = w.head.visit
    u = link.first_use
    while u >= 0:
        if w.job[w.use[u].job].phase == BURST:
            touch(w, w.use[u].job)
        u = w.use[u].next_on_link


@inner
def reshare(w: World) -> None:
    """Gives new rates to the queued jobs and to all that tight links couple to them."""
    head = w.head
    done = 0
    coupled = False
    while done < head.queued:
        coupled |= _restate_want(w, w.job[w.queue[done]])
        done += 1
    if coupled:
        _fill(w, _list_edges(w))
    for i in range(head.queued):
        job = w.job[w.queue[i]]
        if job.phase == BURST and abs(job.offer - job.rate) > 1e-12 * job.rate:
            job.rate = job.offer
            schedule_job(w, w.queue[i], head.now_s + job.unsent / job.rate)
    head.queued = 0
    head.visit += 1


@inline
def _restate_want(w: World, job: Any) -> bool:
    """Updates what a job asks of its links. Returns whether any of them is or was tight."""
    want = 0.0
    if job.phase == BURST:
        flow_until(job, w.head.now_s)
        # The last bucket cannot leave before compute ends, so there is no use in being faster.
        deadline_s = job.compute_end_s + job.burst_s / job.buckets - w.head.now_s
        unsent = max(job.unsent, 1e-12)
        want = unsent / max(unsent * job.burst_s, deadline_s)
    change = want - job.want
    job.want = job.offer = want
    coupled = False
    for u in range(job.first_use, job.first_use + job.uses):
        link = w.link[w.use[u].link]
        before = link.demand
        link.demand = before + change * w.use[u].bytes
        if max(before, link.demand) > link.capacity * _SLACK:
            coupled = True
            if link.visit != w.head.visit:
                touch_link(w, link)
    return coupled


@inline
def _list_edges(w: World) -> int:
    """Lists each queued, bursting job's uses of tight links, job by job. Returns how many."""
    count = 0
    for i in range(w.head.queued):
        job = w.job[w.queue[i]]
        if job.phase != BURST:
            continue
        for u in range(job.first_use, job.first_use + job.uses):
            use = w.use[u]
            link = w.link[use.link]
            if link.demand > link.capacity * _SLACK:
                edge = w.edge[count]
                edge.job, edge.link, edge.bytes = use.job, use.link, use.bytes
                edge.per_flow = 1.0 / use.largest_flow
                edge.flows = use.bytes * edge.per_flow
                link.spare = link.capacity
                count += 1
    return count


@inline
def _fill(w: World, count: int) -> None:
    """Water-filling. Each round offers every open job its fair share and fixes the final ones."""
    while count:
        _make_offers(w, count)
        fixed_any = False
        for e in range(count):
            job = w.job[w.edge[e].job]
            if job.bottleneck == _NO_LINK or (
                job.bottleneck >= 0 and w.link[job.bottleneck].bound == w.link[job.bottleneck].open
            ):
                job.bottleneck = _FIXED
                fixed_any = True
        if not fixed_any:
            _break_tie(w, count)
        count = _drop_fixed(w, count)


@inline
def _break_tie(w: World, count: int) -> None:
    """Jobs with unequal flows can each wait on a link that limits the other.

    Settles those that the most crowded link limits. They also get what its other jobs cannot use.
    """
    crowded, lowest = -1, math.inf
    for e in range(count):
        link = w.link[w.edge[e].link]
        if link.bound and link.spare < lowest * link.flows:
            crowded, lowest = w.edge[e].link, link.spare / link.flows
    spare, flows = w.link[crowded].spare, 0.0
    for e in range(count):
        edge, job = w.edge[e], w.job[w.edge[e].job]
        if edge.link == crowded and job.bottleneck == crowded:
            flows += edge.flows
            job.offer, job.bottleneck = job.want, _FIXED
        elif edge.link == crowded:
            spare -= job.offer * edge.bytes
    for e in range(count):
        edge, job, link = w.edge[e], w.job[w.edge[e].job], w.link[w.edge[e].link]
        if job.bottleneck == _FIXED:
            level = spare / flows if edge.link == crowded else link.spare / link.flows
            job.offer = min(job.offer, level * edge.per_flow)


@inline
def _make_offers(w: World, count: int) -> None:
    for e in range(count):
        link, job = w.link[w.edge[e].link], w.job[w.edge[e].job]
        link.flows, link.open, link.bound = 0.0, 0, 0
        job.offer, job.bottleneck = job.want, _NO_LINK
    for e in range(count):
        link = w.link[w.edge[e].link]
        link.flows += w.edge[e].flows
        link.open += 1
    for e in range(count):
        edge = w.edge[e]
        link, job = w.link[edge.link], w.job[edge.job]
        share = link.spare / link.flows * edge.per_flow
        if share < job.offer:
            job.offer, job.bottleneck = share, edge.link
    for e in range(count):
        edge = w.edge[e]
        w.link[edge.link].bound += w.job[edge.job].bottleneck == edge.link


@inline
def _drop_fixed(w: World, count: int) -> int:
    kept = 0
    for e in range(count):
        job = w.job[w.edge[e].job]
        if job.bottleneck == _FIXED:
            w.link[w.edge[e].link].spare -= job.offer * w.edge[e].bytes
        else:
            w.edge[kept] = w.edge[e]
            kept += 1
    return kept
