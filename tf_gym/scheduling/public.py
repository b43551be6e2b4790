"""Users' own schedulers. They see jobs and free GPUs, and none of our tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_gym.scenario.catalogues import models_of
from tf_gym.scheduling.cells import FREE, mark, new_cells
from tf_gym.scheduling.custom import FreeGpus, JobRequest, free_view, request_for, take_answer
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.placements import FEWEST_NODES, allocate
from tf_gym.support.errors import InputError

# A scheduler that polls an empty cluster this often, with no job still to arrive, would never end.
_MOST_IDLE_CALLS = 100_000


class Scheduler(ABC):
    """Decides when and where jobs run in a replay. Each run makes one, with no arguments."""

    @abstractmethod
    def decide(self, cluster: "Queue") -> float | None:
        """Starts and preempts jobs. It is called whenever some have arrived or finished.

        Returns:
            A later time at which to be called even if none has, or None.
        """


class Queue:
    """The cluster as a `Scheduler` sees it.

    Attributes:
        free: Its free GPUs, which follow each start and preemption at once.
    """

    free: FreeGpus

    def __init__(self, host: "Hosted", machines: Machines) -> None:
        self._host, self._machines, self.free = host, machines, host.free

    @property
    def now_s(self) -> float:
        """The time since the first submission."""
        return self._machines.now_s

    @property
    def waiting(self) -> list[JobRequest]:
        """The jobs without GPUs, in the order in which they arrived or were preempted."""
        return list(self._host.waiting.values())

    @property
    def running(self) -> list[JobRequest]:
        """The jobs with GPUs, in the order in which they started."""
        return list(self._host.running.values())

    def ran_s(self, job: JobRequest) -> float:
        """For how long a job has held GPUs so far."""
        index = self._host.positions[job.job_id]
        since_s = self._host.started_s[index] if index in self._host.running else self.now_s
        return float(self._host.ran_s[index] + self.now_s - since_s)

    def is_service(self, job: JobRequest) -> bool:
        """Whether the trace marks a job as a service, which cannot be preempted."""
        return bool(self._host.setup.jobs["service"][self._host.positions[job.job_id]])

    def start(self, job: JobRequest, gpus: Any = None) -> None:
        """Gives a waiting job `gpus`, as {node: GPUs}, or by default GPUs on the fewest nodes."""
        host, index = self._host, self._position(job, self._host.waiting, "start", "waiting")
        if gpus is None and job.gpus > host.cells.free[-1]:
            raise InputError(
                f"Job {job.job_id} needs {job.gpus} GPUs, and {host.cells.free[-1]} are free. "
                "Check cluster.free.gpus.sum() before starting it."
            )
        if gpus is None:
            pieces = allocate(host.cells, FEWEST_NODES, job.gpus)
        else:
            pieces = take_answer(host.cells, job, gpus)
        host.running[index], host.started_s[index] = host.waiting.pop(index), self.now_s
        self._machines.start(index, pieces)

    def preempt(self, job: JobRequest) -> None:
        """Takes a running job's GPUs. It keeps its progress, and pays to restart."""
        host, index = self._host, self._position(job, self._host.running, "preempt", "running")
        if self.is_service(job):
            raise InputError(
                f"Cannot preempt job {job.job_id}, because a service never pauses. Pass over the "
                "jobs for which cluster.is_service(job) is true."
            )
        mark(host.cells, self._machines.running[index], FREE)
        self._machines.stop(index)
        host.ran_s[index] += self.now_s - host.started_s[index]
        host.waiting[index] = host.running.pop(index)

    def _position(self, job: Any, among: dict[int, JobRequest], verb: str, state: str) -> int:
        index = self._host.positions.get(getattr(job, "job_id", -1), -1)
        if among.get(index) != job:
            name = f"job {job.job_id}" if isinstance(job, JobRequest) else f"{job!r:.60}"
            raise InputError(
                f"Cannot {verb} {name}, which is not {state}. Take it from cluster.{state}."
            )
        return index


class Hosted(BaseScheduler):
    """Runs a user's scheduler, and keeps its accounts for it."""

    def __init__(self, make: Callable[[], Scheduler], setup: Setup) -> None:
        super().__init__(setup)
        self._scheduler, self._models = make(), list(models_of(setup.scenario).items())
        if not isinstance(self._scheduler, Scheduler):
            raise InputError(f"{make!r} does not make a tf_gym.Scheduler. Subclass that.")
        self.cells = new_cells(self.fabric)
        self.free = free_view(self.cells, self.fabric)
        self.positions = {
            job_id: index for index, job_id in enumerate(setup.jobs["job_id"].tolist())
        }
        self.waiting: dict[int, JobRequest] = {}
        self.running: dict[int, JobRequest] = {}
        self.started_s, self.ran_s = np.zeros((2, len(setup.jobs)))
        self._arrived = self._idle_calls = 0

    def submit(self, job: int) -> None:
        self.waiting[job] = request_for(self.setup.jobs[job], self._models)
        self._arrived += 1

    def finish(self, job: int, pieces: np.ndarray) -> None:
        mark(self.cells, pieces, FREE)
        del self.running[job]

    def decide(self, machines: Machines) -> float:
        wake_s, name = self._scheduler.decide(Queue(self, machines)), type(self._scheduler).__name__
        wake_s = math.inf if wake_s is None else wake_s
        if not isinstance(wake_s, int | float | np.number) or not wake_s > machines.now_s:
            raise InputError(
                f"{name}.decide returned {wake_s!r:.60} at {machines.now_s:g} s. Return a later "
                "time, or None."
            )
        stalled = self.waiting and not self.running and self._arrived == len(self.gpus)
        self._idle_calls = self._idle_calls + 1 if stalled else 0
        if stalled and (wake_s == math.inf or self._idle_calls > _MOST_IDLE_CALLS):
            raise InputError(
                f"{name} leaves job {next(iter(self.waiting.values())).job_id} waiting on an empty "
                "cluster, with nothing more to come. Start it."
            )
        return float(wake_s)
