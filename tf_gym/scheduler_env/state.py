"""All of an episode's state in one byte buffer, so that a copy or a pickle continues exactly."""

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.jit import inner
from tf_gym.compiled.tables import copy_items, copy_record, in_kernels
from tf_gym.replays.pauses import least_draw
from tf_gym.scheduler_env.context import new_context
from tf_gym.scheduler_env.features import Context
from tf_gym.scheduler_env.scoring import sample_s
from tf_gym.scheduling.dispatch_state import JobQueue, copy_present, new_queue
from tf_gym.scheduling.interface import Setup
from tf_gym.sim.hosts import hosts_of
from tf_gym.sim.simulator import Simulator
from tf_gym.sim.state import World, copy_world
from tf_gym.support.records import Byte, Flag, Int32, Record, Table, Tables
from tf_gym.workload.runs import JobRun, runs_of

# Where a job is. A STARTING one reaches the simulator before any more time passes.
NO_GPUS, STARTING, WORKING, PAUSED = range(4)


class EpisodeHead(Record):
    """The totals, and what is still to be passed on to the simulator."""

    energy_j: float  # The jobs' own, but for the GPUs of those that are now working.
    holding_w: float  # What jobs answer for besides those GPUs: their hosts, and idle GPUs.
    caps: int  # The cap's changes so far.
    starts: int  # The length of `starting`.
    changed: Flag  # Whether the simulator's jobs or cap have changed at this moment.
    # The twin's energy, summed completion times and last completion.
    twin_energy_j: float
    twin_job_s: float
    twin_end_s: float
    delay_per_gpu: float  # Its jobs' time beyond the ideal, for each GPU-second of work.
    paid: float  # The rewards so far.
    forecast: float  # The latest, of the final ratio,
    unforecast: int  # and the steps since it was made.
    # From the scenario.
    restart_s: float
    move_stall_s: float


class Account(Record):
    """A job as the machines see it."""

    left_gpu_s: float  # Its work still to do when it last stopped.
    end_s: float
    holding_w: float  # Its part of the head's,
    paused_w: float  # and what a pause adds to that.
    added_w: float  # The most that it adds to the cluster's draw under the lowest limits.
    start: Int32  # Its latest position in `starting`.
    state: Int32
    runs: Int32
    must_steer: Flag


class ToCome(Record):
    """What a forecast counts for a job and all later ones, before they have come."""

    energy_j: float
    job_s: float


@in_kernels
class Episode(Tables):
    """`Episode(buffer)`."""

    head: EpisodeHead
    world: Table[Byte]
    queue: Table[Byte]
    context: Table[Byte]
    account: Table[Account]
    run: Table[JobRun]  # Each job's present or next run.
    starting: Table[Int32]
    to_come: Table[ToCome]  # For each job, and then zeros.
    host_w: Table[float]  # For one GPU of each node,
    busy_w: Table[float]  # and as in `LeastDraw`.


def new_episode(setup: Setup, seed: int) -> np.ndarray:
    """The buffer of an episode at time 0. `seed` keys its disturbances, and `set_twin` follows."""
    simulator = Simulator(setup.scenario, seed)
    simulator.sample_every(sample_s(setup))
    if not setup.caps:
        simulator.stop_watching()
    scenario, jobs = setup.scenario, setup.jobs
    buffer = Episode.allocate(
        world=simulator.buffer,
        queue=new_queue(build_fabric(scenario.cluster), jobs),
        context=new_context(setup),
        account=len(jobs),
        run=runs_of(jobs),
        starting=2 * len(jobs),
        to_come=len(jobs) + 1,
        host_w=hosts_of(scenario).base_w,
        busy_w=least_draw(scenario).busy_w,
    )
    e = Episode(buffer)
    e.head["restart_s"], e.head["move_stall_s"] = setup.restart_s, setup.move_stall_s
    e.head["forecast"] = 1.0
    e.account["left_gpu_s"][:] = jobs["gpus"] * jobs["duration_s"]
    e.account["end_s"][:] = np.nan
    e.run["first_piece"][:] = JobQueue(e.queue).job["first_piece"]
    return buffer


def set_twin(buffer: np.ndarray, jobs: np.ndarray, energy_j: np.ndarray, end_s: np.ndarray) -> None:
    """Tells an episode what each of its jobs used in the twin, and when it ended there."""
    e, jct_s, ideal_s = Episode(buffer), end_s - jobs["submit_s"], jobs["duration_s"]
    e.head["twin_energy_j"], e.head["twin_job_s"] = energy_j.sum(), jct_s.sum()
    e.head["twin_end_s"] = end_s.max()
    overhead_s = max(0.0, (jct_s - ideal_s).sum())
    e.head["delay_per_gpu"] = overhead_s / (jobs["gpus"] @ ideal_s)
    # A job to come counts at its ideal cost with the twin's mean overhead. Its own cost in the
    # twin would bring the twin's luck into the reward when it arrives.
    ideal_j = ideal_s * jobs["gpus"] * Context(e.context).profile["ideal_w"]
    expected = {"energy_j": ideal_j * energy_j.sum() / ideal_j.sum()}
    expected["job_s"] = ideal_s + (jct_s - ideal_s).mean()
    for name, values in expected.items():
        e.to_come[name][:-1] = np.cumsum(values[::-1])[::-1]


@inner
def copy_moment(source: Episode, target: Episode) -> None:
    """Copies all that the present jobs need to run on, between buffers of the same episode."""
    q = JobQueue(source.queue)
    copy_record(source.head, target.head)
    copy_world(World(source.world), World(target.world))
    copy_present(q, JobQueue(target.queue))
    copy_items(source.starting, target.starting, source.head.starts)
    for index in q.present[: q.head.present]:
        copy_record(source.account[index], target.account[index])
        copy_record(source.run[index], target.run[index])
