"""The next event of every link's spell, of the power limits and of every job, in one heap."""

from typing import Any

from tf_gym.sim.state import World
from tf_gym.support.jit import inline, inner


@inner
def set_timer(timer: Any, count: int, owner: int, due_s: float) -> None:
    """Moves an owner's timer, in a heap of `count`."""
    at = timer[owner].place
    while at > 0 and timer[(at - 1) >> 1].due_s > due_s:
        at = _pull(timer, (at - 1) >> 1, at)
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += child + 1 < count and timer[child + 1].due_s < timer[child].due_s
        if timer[child].due_s >= due_s:
            break
        at = _pull(timer, child, at)
    timer[at].due_s = due_s
    timer[at].owner = owner
    timer[owner].place = at


@inline
def _pull(timer: Any, source: int, target: int) -> int:
    timer[target].due_s = timer[source].due_s
    timer[target].owner = timer[source].owner
    timer[timer[source].owner].place = target
    return source


@inline
def schedule_job(w: World, j: int, due_s: float) -> None:
    """Sets job `j`'s next event. Owners are the links, then the limits, then the jobs."""
    w.job[j].due_s = due_s
    set_timer(w.timer, w.head.timers, len(w.link) + 1 + j, due_s)


@inner
def rebuild_timers(w: World) -> None:
    """Refills the heap, after jobs have come or gone."""
    links = len(w.link)
    w.head.timers = links + 1 + w.head.jobs
    for owner in range(w.head.timers):
        if owner < links:
            due_s = w.link[owner].flip_s
        elif owner == links:
            due_s = w.head.limits_due_s
        else:
            due_s = w.job[owner - links - 1].due_s
        w.timer[owner].place = owner
        set_timer(w.timer, owner + 1, owner, due_s)
