"""Taking up changes from outside: jobs that come or go, new conditions, and another future."""

from tf_gym.compiled.jit import inner
from tf_gym.sim.disturbances import flip_rests, redraw
from tf_gym.sim.exact.pacing import hold_cap, repace
from tf_gym.sim.exact.sharing import NO_LINK, reshare, touch, watch
from tf_gym.sim.exact.slack_links import review_all
from tf_gym.sim.exact.timers import rebuild_timers
from tf_gym.sim.indexing import relink
from tf_gym.sim.paces import steady_due_s
from tf_gym.sim.records import BURST, DONE, STEADY
from tf_gym.sim.state import World


@inner
def reindex(w: World) -> None:
    """Drops jobs that are `GONE` and rebuilds all that is derived. The caller settles first."""
    relink(w)
    for link in w.link:
        link.load = 0.0
        watch(link)
    for j in range(w.head.jobs):
        job = w.job[j]
        job.fair_rate, job.bottleneck = 0.0, NO_LINK
        if job.phase == STEADY:
            job.due_s = steady_due_s(job, w.head.now_s)
        elif job.phase == BURST:
            touch(w, j)
    review_all(w)
    rebuild_timers(w)
    hold_cap(w)
    reshare(w)


@inner
def refresh(w: World) -> None:
    """Takes up a change that was made to jobs' records from outside."""
    for j in range(w.head.jobs):
        if w.job[j].phase != DONE:
            repace(w, j)
    hold_cap(w)
    reshare(w)


@inner
def retune(w: World, j: int) -> None:
    """Takes up a change to one job's record."""
    repace(w, j)
    hold_cap(w)
    reshare(w)


@inner
def reseed(w: World, seed: int) -> None:
    """Draws the disturbances to come again, and leaves the present as it is."""
    for j in range(w.head.jobs):
        # A multi-node job changes phase only between iterations, and so not when its twin does.
        if w.job[j].flip_s <= w.head.now_s:
            flip_rests(w, w.job[j], w.head.now_s)
            repace(w, j)
    redraw(w, seed)
    reindex(w)
