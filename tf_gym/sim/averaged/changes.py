"""Changes from outside. Each is noted, and left to the next review."""

import math

from tf_gym.compiled.jit import inner
from tf_gym.sim import draws
from tf_gym.sim.averaged.contention import clear_use, leave
from tf_gym.sim.averaged.progress import hold_cap, repace, set_rate
from tf_gym.sim.control import follow
from tf_gym.sim.disturbances import redraw
from tf_gym.sim.indexing import relink
from tf_gym.sim.launching import add_job
from tf_gym.sim.records import GONE
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import Commands
from tf_gym.workload.runs import JobRun, Piece


@inner
def launch(w: World, run: JobRun, pieces: Table[Piece], random_phase: bool) -> None:
    """Appends a job, somewhere inside an iteration if `random_phase`. `reindex` follows."""
    job = add_job(w, run, pieces)
    phase = draws.uniform(draws.keyed(w.head.seed, draws.PHASE, job.job_id, 0))
    job.progress = job.credited = phase * random_phase
    set_rate(w, job, 1.0 / job.last_iteration_s)
    for u in range(job.first_use, job.first_use + job.uses):
        clear_use(w.use_crowd[u])
        w.head.unsolved = True


@inner
def reindex(w: World) -> None:
    """Drops jobs that are `GONE`. The caller settles first."""
    relink(w)
    w.head.cold, w.head.review_s, w.head.next_flip_s = True, w.head.now_s, w.head.now_s


@inner
def exchange(w: World) -> None:
    """As `reindex`, but the next solution starts from the last one."""
    head = w.head
    for j in range(head.jobs):
        job = w.job[j]
        if job.phase == GONE and job.settled_s < math.inf:
            for u in range(job.first_use, job.first_use + job.uses):
                leave(w.use_crowd[u], w.link_crowd[w.use[u].link])
                head.unsolved = True
            # Until the tables are packed, nothing is due from it or booked to it.
            job.settled_s = job.due_s = job.flip_s = math.inf
        head.next_flip_s = min(head.next_flip_s, job.flip_s)
    head.review_s, head.unlinked = head.now_s, True
    if not head.unwatched:
        relink(w)
        head.next_flip_s = head.now_s


@inner
def refresh(w: World) -> None:
    """Takes up a change that was made to jobs' records from outside."""
    for j in range(w.head.jobs):
        repace(w, w.job[j])
    hold_cap(w)
    w.head.review_s = w.head.now_s


@inner
def retune(w: World, j: int) -> None:
    """Takes up a change to one job's record."""
    repace(w, w.job[j])
    w.head.review_s = w.head.now_s


@inner
def reseed(w: World, seed: int) -> None:
    """Draws the disturbances to come again, and leaves the present as it is."""
    redraw(w, seed)
    for j in range(w.head.jobs):
        set_rate(w, w.job[j], w.job[j].rate)
    w.head.review_s = w.head.next_flip_s = w.head.now_s


@inner
def apply(w: World, commands: Commands) -> None:
    """Sets about what is asked."""
    follow(w, commands)
    # A review for nothing would set a cluster apart from its twin, where steps end between ticks.
    asked = w.head.limits_due_s < math.inf
    for j in range(w.head.jobs):
        asked |= bool(w.job[j].asked)
    if asked:
        w.head.review_s = w.head.now_s
