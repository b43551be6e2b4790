"""What a schedule cost, the twin's schedule, and the ratios between the two."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.energy import simulated_energy
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.scheduler_env.episodes import Drawn
from tf_gym.scheduling.hived import Hived
from tf_gym.scheduling.interface import BaseScheduler, Setup, play

# For a scenario that does not set `scheduling.sample_s`.
SAMPLE_S = 300.0
# Each ratio, and the sum of an outcome that it compares.
RATIOS = {
    "energy_ratio": "energy_j",
    "jct_ratio": "jct_s",
    "weighted_jct_ratio": "weighted_jct_gpu_s",
    "p95_jct_ratio": "p95_jct_s",
}


class Schedule(NamedTuple):
    """Each job's own energy and the time at which it ended, (jobs,)."""

    energy_j: np.ndarray
    end_s: np.ndarray


def run_scheduler(drawn: Drawn, make: Callable[[Setup], BaseScheduler] = Hived) -> Schedule:
    """Replays an episode under a whole scheduler with no control, by default the twin's."""
    setup, scheduler = drawn.setup, make(drawn.setup)
    cluster = ReplayedCluster(setup.scenario, drawn.seed, scheduler.jobs_per_gpu)
    if not setup.caps:
        cluster.simulator.stop_watching()
    machines = SimulatedMachines(setup, cluster, sample_s=sample_s(setup))
    history = play(scheduler, machines)
    end_s = np.zeros(len(setup.jobs))
    np.maximum.at(end_s, history.timeline.job, history.timeline.stop_s)
    return Schedule(simulated_energy(history, machines, cluster.simulator).own_j(), end_s)


def sample_s(setup: Setup) -> float:
    """How often an episode looks at the disturbances."""
    return setup.scenario.scheduling.sample_s or SAMPLE_S


def sums_of(jobs: np.ndarray, energy_j: float, end_s: np.ndarray) -> dict[str, float]:
    """An outcome's figures, for a table of `JOB`s that ended at these times."""
    jct_s = end_s - jobs["submit_s"]
    return {
        "jobs": len(jobs),
        "energy_j": float(energy_j),
        "jct_s": float(jct_s.sum()),
        "weighted_jct_gpu_s": float(jobs["gpus"] @ jct_s),
        "p95_jct_s": float(np.quantile(jct_s, 0.95)),
        "makespan_s": float(end_s.max()),
    }


def ratios(ours: Mapping[str, Any] | np.ndarray, theirs: Any) -> dict[str, float]:
    """Compares outcomes: one with one, or tables of the same episodes, which it pools."""
    return {
        ratio: float(np.mean(ours[name]) / np.mean(theirs[name])) for ratio, name in RATIOS.items()
    }


def pool(ours: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """A row's columns in `compare`, besides the EDP."""
    return ratios(ours, baseline) | {"mean_jct_s": float(ours["jct_s"].sum() / ours["jobs"].sum())}
