"""One cluster, driven from Python: start and stop jobs, apply Commands, and let time pass."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim import sensors
from tf_gym.sim.build import empty_world
from tf_gym.sim.driver import (
    ADVANCE,
    ADVANCE_METERED,
    APPLY,
    CATCH_UP,
    CHANGE,
    EXCHANGE,
    RESTART,
    driver,
)
from tf_gym.sim.engines import engine_of
from tf_gym.sim.meter import PowerChart, chart_of, new_meter
from tf_gym.sim.records import DONE, GONE
from tf_gym.sim.state import World
from tf_gym.sim.steering import steerer
from tf_gym.telemetry.readings import Telemetry
from tf_gym.telemetry.totals import TOTALS
from tf_gym.workload.runs import PIECE, RUN, Window

_NO_RUNS, _NO_PIECES, _NO_BYTES = np.zeros(0, RUN), np.zeros(0, PIECE), np.zeros(0, np.uint8)
# The scenario; the buffers of the world, its Telemetry and its meter; and whether that is read.
_State = tuple[Scenario, np.ndarray, np.ndarray, np.ndarray, bool]


class Simulator:
    """A cluster with no twin and no schedule of its own. Its totals are always up to date.

    Args:
        scenario: The cluster, its disturbances, its costs of control and its engine.
        seed: Keys the disturbances.
        jobs_per_gpu: The most jobs that may share a GPU.
        link_keys: What keys each link's and node's draws, in place of its index, (links,).
        metered: Whether to follow its power, for `power_chart`.

    Attributes:
        buffer: All its state.
        world: Views of `buffer`.
    """

    def __init__(
        self,
        scenario: Scenario,
        seed: int = 0,
        jobs_per_gpu: int = 1,
        link_keys: np.ndarray | None = None,
        metered: bool = False,
    ) -> None:
        buffer = empty_world(scenario, jobs_per_gpu).copy()
        telemetry = sensors.blank_messages(buffer)["telemetry"]
        self.__setstate__(
            (scenario, buffer, telemetry, new_meter(scenario.control.step_s), metered)
        )
        if link_keys is not None:
            self.world.link["key"] = link_keys
        self._run(RESTART, seed=seed)

    def __getstate__(self) -> _State:
        # A copy of the views would no longer look into the copy of the buffer.
        return self._scenario, self.buffer, self._telemetry, self._meter, self._metered

    def __setstate__(self, state: _State) -> None:
        self._scenario, self.buffer, self._telemetry, self._meter, self._metered = state
        self.world: World = World(self.buffer)
        self._ids, self._phases = self.world.job["job_id"], self.world.job["phase"]
        self._drive = driver(engine_of(self._scenario))

    @property
    def now_s(self) -> float:
        """The clock."""
        return float(self.world.head["now_s"])

    @property
    def jobs(self) -> np.ndarray:
        """The running jobs' `SimJob` records, in order of start: a view, valid until one stops."""
        return np.asarray(self.world.job[: self.world.head["jobs"]])

    @property
    def totals(self) -> dict[str, float]:
        """The cluster's energy, work and traffic since time 0."""
        return {name: float(self.world.head[name]) for name in TOTALS}

    def start(self, window: Window, random_phase: bool = False) -> None:
        """Starts all of a window's runs now, whatever their `start_s` and `stop_s`."""
        if self.world.head["slots"] + window.runs["pieces"].sum() > len(self.world.slot):
            raise ValueError("The jobs do not fit the cluster.")
        self._run(CHANGE, window.runs, window.pieces, random_phase=random_phase)

    def stop(self, job_id: int) -> np.void:
        """Removes a job. Returns a copy of its record, with its `energy_j` and `work_gpu_s`."""
        job = self.job(job_id)
        record = job.copy()
        job["phase"] = GONE
        self._run(CHANGE)
        return record

    def exchange(self, stopping: Sequence[int], runs: np.ndarray, pieces: np.ndarray) -> None:
        """Removes some jobs and starts a window's runs, for little more than the cost of one."""
        for job_id in stopping:
            self._phases[self._index(job_id)] = GONE
        if self.world.head["slots"] + len(pieces) > len(self.world.slot):
            self._run(EXCHANGE)
            self._run(CATCH_UP)
            if self.world.head["slots"] + len(pieces) > len(self.world.slot):
                raise ValueError("The jobs do not fit the cluster.")
        self._run(EXCHANGE, runs, pieces)

    def job(self, job_id: int) -> np.void:
        """A running job's record: a view, valid until one stops."""
        index = self._index(job_id)
        if self._phases[index] != DONE and self.world.head["unwatched"]:
            self._run(CATCH_UP)
            index = self._index(job_id)
        return self.jobs[index]

    def set_limits(self, limits_w: np.ndarray) -> None:
        """Puts each node's limit in force at once, whatever the floor, slew and delay."""
        self.world.node["limit_w"] = self.world.node["next_limit_w"] = limits_w
        self._run(CHANGE)

    def adjust(self, job_id: int, **values: float) -> None:
        """Changes the conditions of a running job.

        Args:
            job_id: Which job.
            **values: Any of `max_limit`, its own power limit over the default; `drag`, a factor
                on its compute time; and `gpu_share`, its share of its GPUs' power.
        """
        job = self.job(job_id)
        for name, value in values.items():
            job[name] = value
        self._run(CHANGE)

    def steer(self, job_id: int, limit_share: float, choice: int) -> None:
        """Gives a running job its own limit, over the default, and one kind of group throughout."""
        steerer(engine_of(self._scenario))(self.buffer, self._index(job_id), limit_share, choice)

    def sample_every(self, sample_s: float) -> None:
        """Has the averaged engine look at the disturbances this often, and not at every step."""
        # Spells that begin and end between two looks only cost time. Longer ones cover the same
        # share of it, and one look still says little about the next.
        self.world.head["step_s"], self.world.head["sampled"] = sample_s, True
        spell_s = self.world.link["spell_mean_s"]
        np.maximum(spell_s, sample_s / 2, out=spell_s)

    def stop_watching(self) -> None:
        """Saves time where there is no cap, meter or controller. Only `job` stays up to date."""
        self.world.head["unwatched"] = True

    def set_cap(self, cap_w: float) -> None:
        """Puts a cap on the whole cluster, which the backstop holds as far as limits can."""
        self.world.head["cap_w"], self.world.head["repaced"] = cap_w, True
        self._run(EXCHANGE)

    def read(self) -> np.ndarray:
        """Its Telemetry since the counters were last cleared. The next call reuses the buffer."""
        read_sensors(self.buffer, self._telemetry)
        return self._telemetry

    def clear_counters(self) -> None:
        """Starts the sensors' next interval."""
        _clear_counters(self.buffer)

    def apply(self, commands: np.ndarray) -> None:
        """Sets about what a buffer of Commands asks."""
        self._run(APPLY, commands=commands)

    def advance(self, until_s: float) -> list[int]:
        """Runs until `until_s` or until a job's work is done. Returns those jobs, to be stopped."""
        self._run(ADVANCE_METERED if self._metered else ADVANCE, until_s=until_s)
        return self.finished()

    def finished(self) -> list[int]:
        """The ids of the jobs whose work is done."""
        count = self.world.head["jobs"]
        return list(self._ids[:count][self._phases[:count] == DONE].tolist())

    def power_chart(self) -> PowerChart:
        """A metered cluster's power since time 0."""
        return chart_of(self._meter, self.now_s)

    def _index(self, job_id: int) -> int:
        # An unwatched cluster may still hold the record of a job's earlier run.
        return int((self._ids[: self.world.head["jobs"]] == job_id).nonzero()[0][-1])

    def _run(
        self,
        operation: int,
        runs: np.ndarray = _NO_RUNS,
        pieces: np.ndarray = _NO_PIECES,
        commands: np.ndarray = _NO_BYTES,
        until_s: float = 0.0,
        seed: int = 0,
        random_phase: bool = False,
    ) -> None:
        buffers = self.buffer, self._meter, runs, pieces, commands
        self._drive(operation, *buffers, float(until_s), seed, random_phase)


def hand_placed(
    *jobs: tuple[str, Mapping[int, int]],
    work_gpu_s: float = math.inf,
    models: Iterable[str] = MODELS,
) -> Window:
    """A window from (model, {node: GPUs}) pairs. Jobs are numbered, and fill nodes, in order."""
    runs = np.zeros(len(jobs), RUN)
    pieces: list[tuple[int, int]] = []
    taken: dict[int, int] = {}
    for index, (model, gpus) in enumerate(jobs):
        run = runs[index]
        run["job_id"], run["model"] = index, list(models).index(model)
        run["gpus"], run["first_piece"], run["pieces"] = sum(gpus.values()), len(pieces), len(gpus)
        for node, count in sorted(gpus.items()):
            pieces.append((node, (2**count - 1) << taken.get(node, 0)))
            taken[node] = taken.get(node, 0) + count
    runs["stop_s"], runs["work_gpu_s"] = math.inf, work_gpu_s
    runs["demand_w"], runs["active_share"] = math.nan, 1.0
    return Window(runs, np.array(pieces, PIECE))


@kernel
def read_sensors(buffer: np.ndarray, telemetry: np.ndarray) -> None:
    """Writes a cluster's whole Telemetry."""
    sensors.read_layout(World(buffer), Telemetry(telemetry))
    sensors.read_counters(World(buffer), Telemetry(telemetry))


@kernel
def _clear_counters(buffer: np.ndarray) -> None:
    sensors.clear_counters(World(buffer))
