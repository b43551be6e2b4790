"""The simulator behind a front, for planners, trainers and pictures.

A controller that reads it could not run on a real cluster.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np

from tf_gym.envs.view import ClusterView
from tf_gym.scenario.catalogues import models_of
from tf_gym.sim.state import World
from tf_gym.support.errors import InputError
from tf_gym.support.records import Record

if TYPE_CHECKING:
    from tf_gym.envs.batch import Batch


class Simulation(Protocol):
    """The simulated clusters behind a front. Buffers are live: copy before changing one."""

    def world(self, index: int) -> np.ndarray:
        """The buffer of an environment's controlled cluster, for `World`."""

    def twin(self, index: int) -> np.ndarray | None:
        """Its twin's, if it has one."""

    def telemetry(self, index: int) -> np.ndarray:
        """Its last Telemetry."""

    def is_started(self, index: int) -> bool:
        """Whether that cluster can be run."""


class RunningJob(NamedTuple):
    """Energy is its GPUs'; energy and work count from the episode's start.

    The last two are its twin's, and NaN where there is no twin.
    """

    job_id: int
    model: str
    gpus: int
    nodes: tuple[int, ...]
    energy_j: float
    work_gpu_s: float
    baseline_energy_j: float = math.nan
    baseline_work_gpu_s: float = math.nan


class SimulatedView(ClusterView):
    """A front over the simulator."""

    _simulation: Simulation
    peeked: bool

    def gpu_owners(self, index: int = 0) -> np.ndarray:
        """Each GPU's job id, or −1, (nodes, GPUs a node). `index` picks from a batch."""
        w = World(simulation_of(self).world(index))
        gpus = np.arange(w.node["gpus"].max())
        owners = np.full((self.num_nodes, len(gpus)), -1)
        slots = w.slot[: w.head["slots"]]
        held, gpu = np.nonzero(slots["mask"][:, None] >> gpus & 1)
        owners[slots["node"][held], gpu] = w.job["job_id"][slots["job"][held]]
        return owners

    def jobs(self, index: int = 0) -> list[RunningJob]:
        """The running jobs. `index` picks from a batch."""
        w, twin = World(simulation_of(self).world(index)), self._simulation.twin(index)
        scenarios = self.description.scenarios
        names = list(models_of(scenarios[index % len(scenarios)]))
        twins = None if twin is None else World(twin).job
        return [
            RunningJob(
                int(job["job_id"]),
                names[job["model"]],
                int(job["gpus"]),
                tuple(w.slot["node"][job["first_slot"] :][: job["nodes"]].tolist()),
                *_spent(job),
                *(() if twins is None else _spent(twins[j])),
            )
            for j, job in enumerate(w.job[: w.head["jobs"]])
        ]


def _spent(job: Record) -> tuple[float, ...]:
    return float(job["energy_j"]), float(job["work_gpu_s"])


def simulation_of(view: ClusterView) -> Simulation:
    """The clusters behind a front."""
    if not isinstance(view, SimulatedView):
        raise InputError(
            "This controller reads the simulator's state, and there is none here. Load it with an "
            "environment from gym.make, gym.make_vec or tf_gym.make_sb3_vec_env. On a real "
            "cluster, choose another."
        )
    view.peeked = True
    return view._simulation


def episodes_of(env: Any) -> "Batch":
    """The same for a front that plays episodes, with their rows, sums and Telemetry."""
    return cast("Batch", simulation_of(env.unwrapped))
