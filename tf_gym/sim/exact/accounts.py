"""What a job has done since it was last settled, from where it stands in its iteration."""

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.accounts import book, book_idle, book_traffic
from tf_gym.sim.exact.sharing import flow_until
from tf_gym.sim.records import BURST, LEAD, STEADY, TAIL, SimJob
from tf_gym.sim.state import World


@inner
def settle_all(w: World) -> None:
    """Brings every total up to the present."""
    head = w.head
    for j in range(head.jobs):
        settle(w, w.job[j])
        book_traffic(w, w.job[j])
    book_idle(w)


@inline
def count_compute(job: SimJob, now_s: float) -> None:
    """Adds the time for which a multi-node job has computed since this was last called."""
    job.computed_s += max(0.0, min(now_s, job.compute_end_s) - job.counted_s)
    job.counted_s = now_s


@inline
def settle(w: World, job: SimJob) -> None:
    """Books a job's energy and work. Must come before any change to its pace or power."""
    head = w.head
    if job.phase == STEADY:
        iterations = (head.now_s - job.settled_s) / job.last_iteration_s
        computed_s = iterations * job.pace_s
    else:
        count_compute(job, head.now_s)
        computed_s, job.computed_s = job.computed_s, 0.0
        done = job.iterations + share_done(job, head.now_s)
        iterations, job.credited = done - job.credited, done
    book(w, job, iterations, computed_s, computed_s)


@inline
def share_done(job: SimJob, now_s: float) -> float:
    """How much of this iteration is done: the fall in the time it would still take, ideally."""
    compute = max(0.0, job.compute_end_s - now_s) / job.compute_s
    unsent = fill = 1.0
    if job.phase == BURST:
        flow_until(job, now_s)
        unsent = job.unsent
    elif job.phase == TAIL:
        unsent, fill = 0.0, min(1.0, (job.due_s - now_s) / max(job.tail_s, 1e-12))
    elif job.phase != LEAD:
        return 0.0
    left_s = max(
        max(0.0, compute - job.overlap) * job.ideal_compute_s + unsent * job.ideal_burst_s,
        compute * job.ideal_compute_s + min(unsent, 1.0 / job.buckets) * job.ideal_burst_s,
    )
    return 1.0 - (left_s + fill * job.ideal_fill_s) / job.ideal_s
