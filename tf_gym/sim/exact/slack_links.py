"""Which links can limit a job, so that link sharing may ignore the others.

A node's link is *slack* if it carries all its jobs at their top speeds, or if another node's link
carries the same traffic and perhaps more. Uplinks never are, because their capacity varies.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.exact.sharing import touch_link, watch
from tf_gym.sim.indexing import set_level
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World


@inner
def review_all(w: World) -> None:
    """Reviews every link, after jobs have come or gone."""
    for index in range(len(w.node)):
        w.link[index].slack = _is_slack(w, index)
    for j in range(w.head.jobs):
        _list_shared(w, w.job[j])
        w.job[j].rerouted = False


@inner
def review(w: World, job: SimJob) -> None:
    """Reviews the links of a job that was routed anew, before it bursts."""
    job.rerouted = False
    for ours in range(job.first_use + job.uplinks, job.first_use + job.uses):
        link = w.link[w.use[ours].link]
        if link.slack == _is_slack(w, w.use[ours].link):
            continue
        link.slack, link.load = not link.slack, 0.0
        set_level(link, math.inf)
        watch(link)
        u = link.first_use
        while u >= 0:
            user = w.job[w.use[u].job]
            link.load += user.fair_rate * w.use[u].bytes
            _list_shared(w, user)
            u = w.use[u].next_on_link
        touch_link(w, link)
    _list_shared(w, job)


@inner
def _list_shared(w: World, job: SimJob) -> None:
    count = 0
    for u in range(job.first_use, job.first_use + job.uses):
        use, shared = w.use[u], w.shared[job.first_use + count]
        shared.link, shared.bytes, shared.per_flow = use.link, use.bytes, use.per_flow
        count += not w.link[use.link].slack
    job.shared_uses = count


@inner
def _is_slack(w: World, index: int) -> bool:
    link = w.link[index]
    most = 0.0
    u = link.first_use
    while u >= 0:
        most += w.use[u].bytes / w.job[w.use[u].job].burst_s
        u = w.use[u].next_on_link
    if most <= link.capacity * (1 + 1e-12):
        return True
    # A link that covers this one carries each of its jobs, so any one of them will lead there.
    job = w.job[w.use[link.first_use].job]
    for u in range(job.first_use + job.uplinks, job.first_use + job.uses):
        if _covers(w, w.use[u].link, index):
            return True
    return False


@inline
def _covers(w: World, cover: int, index: int) -> bool:
    """Whether `cover` has all the traffic of `index`. Of two alike, the first covers the second."""
    u, v = w.link[index].first_use, w.link[cover].first_use
    more = False
    # A link lists its uses from the last job to the first.
    while u >= 0 and v >= 0:
        ours, theirs = w.use[u], w.use[v]
        if theirs.job > ours.job:
            more = True
        elif (theirs.job, theirs.bytes, theirs.flows) == (ours.job, ours.bytes, ours.flows):
            u = ours.next_on_link
        else:
            return False
        v = theirs.next_on_link
    alike = w.link[cover].capacity == w.link[index].capacity
    return u < 0 and alike and (more or v >= 0 or cover < index)
