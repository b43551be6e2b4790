"""Booking energy, work and traffic to the totals and to the sensors' counters."""

from tf_gym.compiled.jit import inline
from tf_gym.sim.records import SimJob, Slot
from tf_gym.sim.state import World


@inline
def book_idle(w: World) -> None:
    """Books the power that no job draws."""
    head = w.head
    elapsed_s = head.now_s - head.settled_s
    head.settled_s = head.now_s
    head.gpu_energy_j += head.idle_w * elapsed_s
    head.energy_j += (head.idle_w * head.wall_factor + head.fixed_w) * elapsed_s


@inline
def book(w: World, job: SimJob, iterations: float, computed_s: float, sensed_s: float) -> None:
    """Books a job's energy and work since it was last settled.

    Args:
        w, job: The cluster and the job, whose pace and power have not changed meanwhile.
        iterations: How many it did.
        computed_s: For how much of the time it computed,
        sensed_s: and for how much its sensors saw it do so.
    """
    head = w.head
    elapsed_s = head.now_s - job.settled_s
    job.settled_s = head.now_s
    waited_s = max(0.0, elapsed_s - computed_s)
    paces, sensed_paces = computed_s / job.pace_s, sensed_s / job.pace_s
    sensed_wait_s = max(0.0, elapsed_s - sensed_s)
    energy_j = burst_j = busy_gpu_s = 0.0
    for s in range(job.first_slot, job.first_slot + job.nodes):
        slot = w.slot[s]
        gpu_j = _gpu_j(slot, paces * slot.pace_s, computed_s, waited_s)
        slot.busy_s += sensed_paces * slot.pace_s
        slot.energy_j += _gpu_j(slot, sensed_paces * slot.pace_s, sensed_s, sensed_wait_s)
        energy_j += gpu_j * slot.working
        busy_gpu_s += paces * slot.pace_s * slot.evenness * slot.working
        burst_j += waited_s * slot.burst_w * slot.working
    energy_j *= job.gpu_share
    work_gpu_s = iterations * job.ideal_s * job.gpus
    job.energy_j += energy_j
    job.work_gpu_s += work_gpu_s
    job.step_energy_j += energy_j
    job.step_work_gpu_s += work_gpu_s
    job.waited_s += waited_s
    job.busy_gpu_s += busy_gpu_s
    head.energy_j += energy_j * head.wall_factor
    head.gpu_energy_j += energy_j
    head.burst_energy_j += burst_j * job.gpu_share
    head.work_gpu_s += work_gpu_s
    head.held_gpu_s += elapsed_s * job.gpus
    head.waited_gpu_s += waited_s * job.gpus


@inline
def unbooked_j(w: World, job: SimJob, iterations: float) -> float:
    """The energy that `book` would add to a job that computed for all of so many iterations."""
    computed_s, energy_j = iterations * job.pace_s, 0.0
    waited_s = max(0.0, w.head.now_s - job.settled_s - computed_s)
    for slot in w.slot[job.first_slot : job.first_slot + job.nodes]:
        energy_j += _gpu_j(slot, iterations * slot.pace_s, computed_s, waited_s) * slot.working
    return energy_j * job.gpu_share


@inline
def book_traffic(w: World, job: SimJob) -> None:
    """Books what a job has sent on each link. Must come before it is routed anew."""
    for u in range(job.first_use, job.first_use + job.uses):
        use = w.use[u]
        use.carried_bytes += job.sent * use.bytes
        w.link[use.link].job_bytes += job.sent * use.bytes
        if len(w.node) <= use.link < len(w.node) + w.head.racks:
            w.head.cross_rack_bytes += job.sent * use.bytes
    job.sent = 0.0


@inline
def _gpu_j(slot: Slot, busy_s: float, computed_s: float, waited_s: float) -> float:
    # GPUs that are faster than the job's slowest finish early and wait for it.
    drawing_s = busy_s * slot.evenness
    computing_j = drawing_s * slot.draw_w + (computed_s - drawing_s) * slot.wait_w
    return computing_j + waited_s * slot.burst_w
