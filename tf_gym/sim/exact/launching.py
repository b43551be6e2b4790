"""Starting a job's first iteration."""

from tf_gym.compiled.jit import inner
from tf_gym.sim import draws
from tf_gym.sim.exact.accounts import share_done
from tf_gym.sim.exact.events import begin_iteration
from tf_gym.sim.launching import add_job
from tf_gym.sim.records import BURST, STEADY, SimJob
from tf_gym.sim.state import World
from tf_gym.sim.timing import iteration_s
from tf_gym.support.records import Table
from tf_gym.workload.runs import JobRun, Piece


@inner
def launch(w: World, run: JobRun, pieces: Table[Piece], random_phase: bool) -> None:
    """Appends a job, somewhere inside an iteration if `random_phase`. `reindex` follows."""
    job = add_job(w, run, pieces)
    if job.nodes > 1 and job.phase == STEADY:
        begin_iteration(w, job)
        if random_phase:
            _skip_ahead(w, job)


@inner
def _skip_ahead(w: World, job: SimJob) -> None:
    """Moves a job to a random point of an iteration that it has had to itself."""
    now_s = w.head.now_s
    length_s = iteration_s(job.compute_s, job.burst_s, 0.0, job.buckets)
    elapsed_s = length_s * draws.uniform(draws.keyed(w.head.seed, draws.PHASE, job.job_id, 0))
    job.began_s -= elapsed_s
    job.compute_end_s -= elapsed_s
    job.due_s -= elapsed_s
    if job.due_s < now_s:
        left_s = length_s - elapsed_s
        job.phase, job.unsent = BURST, left_s / (left_s + now_s - job.due_s)
    job.credited = share_done(job, now_s)
