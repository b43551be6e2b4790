"""Link sharing: max-min fair by flow, with each job's flows advancing together.

A bursting job has one rate. On a full link, the largest flows of the jobs that it limits get equal
bandwidth, and their smaller flows keep in proportion. A link is *tight* when its jobs together
want more than it can carry. Only tight links couple jobs, so an event re-solves just the jobs
that can be reached through them: `touch` the jobs concerned, then `reshare`.

Most of a step is spent here, on conditions that no processor can foresee. So the loops `pick`
instead of branching, and sum in local variables instead of in records.
"""

import math
from typing import Any

from tf_gym.sim.state import BURST, World
from tf_gym.sim.timers import schedule_job
from tf_gym.support.branchless import pick
from tf_gym.support.jit import inline, inner

# A job that fills a link by itself must not make it tight through rounding.
_NEARLY = 1 - 1e-9
# A job's `bottleneck` when no link limits it, and once its rate is final.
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
    w.head.queued = _enqueue(w, w.head.queued, j, True)


@inline
def touch_link(w: World, link: Any) -> None:
    """Queues every job that is bursting on a link."""
    u = link.first_use
    while u >= 0:
        if w.job[w.use[u].job].phase == BURST:
            touch(w, w.use[u].job)
        u = w.use[u].next_on_link


@inner
def reshare(w: World) -> None:
    """Gives new rates to the queued jobs and to all that tight links couple to them."""
    head = w.head
    touched = jobs = head.queued
    done = bursting = 0
    while done < jobs:
        j = w.queue[done].job
        job = w.job[j]
        # Otherwise a want changes only while the job falls behind and could still go faster.
        if (done < touched) | (
            (job.rate < job.want * _NEARLY) & (job.want * job.burst_s < _NEARLY)
        ):
            _restate_want(w, job)
        for i in range(job.first_use, job.first_use + job.contested):
            link = w.link[w.use[w.use[i].contested].link]
            if link.tight & (link.visit != head.visit):
                jobs = _follow_link(w, link, jobs)
        w.queue[bursting].job = w.queue[bursting].open_job = j
        bursting += job.phase == BURST
        done += 1
    _fill(w, bursting)
    for i in range(bursting):
        job = w.job[w.queue[i].job]
        if abs(job.offer - job.rate) > 1e-12 * job.rate:
            flow_until(job, head.now_s)
            job.rate = job.offer
            schedule_job(w, w.queue[i].job, head.now_s + job.unsent / job.rate)
    head.queued = 0
    head.visit += 1


@inline
def _enqueue(w: World, jobs: int, j: int, wanted: bool) -> int:
    job, visit = w.job[j], w.head.visit
    new = wanted & (job.visit != visit)
    job.visit = pick(new, visit, job.visit)
    w.queue[jobs].job = j
    return jobs + new


@inline
def _restate_want(w: World, job: Any) -> None:
    """Updates what a job asks of its links."""
    want = 0.0
    if job.phase == BURST:
        flow_until(job, w.head.now_s)
        # The last bucket cannot leave before compute ends, so there is no use in being faster.
        deadline_s = job.compute_end_s + job.burst_s / job.buckets - w.head.now_s
        unsent = max(job.unsent, 1e-12)
        want = unsent / max(unsent * job.burst_s, deadline_s)
    change, job.want = want - job.want, want
    for i in range(job.first_use, job.first_use + job.contested):
        use = w.use[w.use[i].contested]
        link = w.link[use.link]
        link.demand += change * use.bytes
        # A link that is no longer tight stays marked until its jobs have been found.
        link.visit = pick(link.tight != 0, link.visit, 0)
        link.tight |= is_tight(link)


@inline
def is_tight(link: Any) -> bool:
    """Whether a link's jobs want more than it can carry."""
    return link.demand * _NEARLY > link.capacity


@inline
def _follow_link(w: World, link: Any, jobs: int) -> int:
    """Queues the jobs that burst on a link, and opens it for filling."""
    count, flows = 0, 0.0
    u = link.first_use
    while u >= 0:
        use = w.use[u]
        bursting = w.job[use.job].phase == BURST
        jobs = _enqueue(w, jobs, use.job, bursting)
        count += bursting
        flows += bursting * use.flows
        u = use.next_on_link
    link.visit, link.tight = w.head.visit, is_tight(link)
    link.open, link.flows, link.spare = count, flows, link.capacity
    link.level = pick(link.tight != 0, link.capacity / flows, math.inf)
    return jobs


@inline
def _fill(w: World, jobs: int) -> None:
    """Water-filling. Each round offers every open job its fair share and fixes the final ones."""
    while jobs:
        for i in range(jobs):
            job = w.job[w.queue[i].open_job]
            _make_offer(w, job)
            w.link[max(job.bottleneck, 0)].bound = 0
        for i in range(jobs):
            bottleneck = w.job[w.queue[i].open_job].bottleneck
            w.link[max(bottleneck, 0)].bound += bottleneck >= 0
        kept, final = _set_final_aside(w, jobs)
        if not final:
            _break_tie(w, jobs)
            kept, final = _set_final_aside(w, jobs)
        jobs = kept
        if jobs:
            for i in range(final):
                _fix(w, w.job[w.queue[i].final_job])


@inline
def _make_offer(w: World, job: Any) -> None:
    offer, bottleneck = job.want, _NO_LINK
    for i in range(job.first_use, job.first_use + job.contested):
        use = w.use[w.use[i].contested]
        share = w.link[use.link].level * use.per_flow
        bottleneck = pick(share < offer, use.link, bottleneck)
        offer = min(offer, share)
    job.offer, job.bottleneck = offer, bottleneck


@inline
def _set_final_aside(w: World, jobs: int) -> tuple[int, int]:
    """An offer is final if no link limits it, or one that limits all its open jobs.

    Returns how many jobs stay open and how many are final.
    """
    kept = final = 0
    for i in range(jobs):
        j = w.queue[i].open_job
        link = w.link[max(w.job[j].bottleneck, 0)]
        is_final = (w.job[j].bottleneck == _NO_LINK) | (link.bound == link.open)
        w.queue[kept].open_job = w.queue[final].final_job = j
        kept, final = kept + (not is_final), final + is_final
    return kept, final


@inline
def _break_tie(w: World, jobs: int) -> None:
    """Jobs with unequal flows can each wait on a link that limits the other.

    Settles those that the most crowded link limits. They also get what its other jobs cannot use.
    """
    crowded, lowest = w.job[w.queue[0].open_job].bottleneck, math.inf
    for i in range(jobs):
        index = w.job[w.queue[i].open_job].bottleneck
        level = w.link[index].level
        crowded, lowest = pick(level < lowest, index, crowded), min(lowest, level)
    link = w.link[crowded]
    spare, flows = link.spare, 0.0
    u = link.first_use
    while u >= 0:
        use = w.use[u]
        job = w.job[use.job]
        is_open = (job.phase == BURST) & (job.bottleneck != _FIXED)
        flows += (is_open & (job.bottleneck == crowded)) * use.flows
        spare -= (is_open & (job.bottleneck != crowded)) * job.offer * use.bytes
        u = use.next_on_link
    link.level = spare / flows
    for i in range(jobs):
        job = w.job[w.queue[i].open_job]
        if job.bottleneck == crowded:
            _make_offer(w, job)
            job.bottleneck = _NO_LINK


@inline
def _fix(w: World, job: Any) -> None:
    """Takes a job's final traffic off its links."""
    job.bottleneck = _FIXED
    for i in range(job.first_use, job.first_use + job.contested):
        use = w.use[w.use[i].contested]
        link = w.link[use.link]
        spare, flows = link.spare - job.offer * use.bytes, link.flows - use.flows
        link.spare, link.flows, link.level = (
            spare,
            flows,
            pick(link.tight != 0, spare / flows, math.inf),
        )
        link.open -= 1
