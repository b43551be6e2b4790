"""What a whole scheduler is, what it can do to a cluster, and the loop that joins the two."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.caps import Caps
from tf_gym.scheduling.timeline import History, Timeline
from tf_gym.scheduling.watchdog import Watchdog

# The simulator ends a job when its work passes a goal, which must therefore be above 0.
LEAST_WORK_GPU_S = 1e-6


class Recording(NamedTuple):
    """When each job really started, and on which nodes."""

    start_s: list[float]
    nodes: list[tuple[int, ...]]


class Setup(NamedTuple):
    """What is to be scheduled. Everywhere, a job is its position in `jobs`.

    Attributes:
        scenario: The cluster and the schedulers' settings.
        jobs: A table of `JOB`s, none larger than the cluster.
        nominal: Whether jobs keep their durations wherever they run, and preemption and moves
            are free.
        recording: For the `recorded` scheduler.
        caps: The site's cap, if it has one.
        clock_s: The time of day at time 0.
    """

    scenario: Scenario
    jobs: np.ndarray
    nominal: bool = False
    recording: Recording | None = None
    caps: Caps | None = None
    clock_s: float = 0.0

    @property
    def restart_s(self) -> float:
        """How long a preempted job holds its new GPUs before it makes progress."""
        return 0.0 if self.nominal else self.scenario.scheduling.preemption_s

    @property
    def move_stall_s(self) -> float:
        """How long a moved job holds its new GPUs before it makes progress."""
        return 0.0 if self.nominal else self.scenario.scheduling.move_stall_s


class Machines(ABC):
    """The cluster as a scheduler drives it. It charges for preemption and moves, and logs runs.

    Attributes:
        now_s: The clock.
        running: Each running job's GPUs, as `PIECE`s.
        left_gpu_s: Each job's work still to do when it last stopped, at the size it asked for.
        stalled_until_s: When each job's stall ends, if its present run began with a move; else 0.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.now_s = 0.0
        self.running: dict[int, np.ndarray] = {}
        self.left_gpu_s: list[float] = (setup.jobs["gpus"] * setup.jobs["duration_s"]).tolist()
        self.stalled_until_s = [0.0] * len(setup.jobs)
        self.watchdog = Watchdog(setup.restart_s)
        self._runs: list[list] = []
        self._latest: dict[int, tuple[list, float]] = {}

    def start(self, job: int, pieces: np.ndarray, work_scale: float = 1.0) -> None:
        """Starts or resumes a job.

        Args:
            job: One that has been submitted and is not running.
            pieces: Its GPUs, in node order. There may be more or fewer than it asked for.
            work_scale: The GPU time that it needs at this size, over that at the size it asked for.
        """
        restart_gpu_s = self.setup.restart_s * _gpus_in(pieces) * (job in self._latest)
        work_gpu_s = self.left_gpu_s[job] * work_scale + restart_gpu_s
        self._begin(job, pieces, work_gpu_s, work_scale, moved=False)

    def stop(self, job: int) -> None:
        """Preempts a job. It keeps its progress, and pays for a restart when it resumes."""
        self._end(job)

    def move(self, places: Mapping[int, np.ndarray]) -> None:
        """Gives running jobs as many GPUs elsewhere, perhaps each other's. Each of them stalls."""
        undone_gpu_s = {job: self._end(job) for job in places}
        for job, pieces in places.items():
            self._begin(job, pieces, undone_gpu_s[job], self._latest[job][1], moved=True)

    def _begin(
        self, job: int, pieces: np.ndarray, work_gpu_s: float, work_scale: float, moved: bool
    ) -> None:
        self._runs.append([job, self.now_s, math.inf, pieces, moved])
        self._latest[job] = self._runs[-1], work_scale
        self.running[job] = pieces
        self.stalled_until_s[job] = self.now_s + self.setup.move_stall_s if moved else 0.0
        self._launch(job, _gpus_in(pieces), work_gpu_s)

    def _end(self, job: int) -> float:
        """Returns the work that the run leaves undone, with what is left of a restart."""
        run, work_scale = self._latest[job]
        run[2] = self.now_s
        del self.running[job]
        undone_gpu_s = max(0.0, self._halt(job))
        before_gpu_s = self.left_gpu_s[job]
        self.left_gpu_s[job] = min(before_gpu_s, undone_gpu_s / work_scale)
        self.watchdog.stopped(self.left_gpu_s[job] < before_gpu_s * (1 - 1e-12))
        return undone_gpu_s

    def steer(self, job: int, limit_share: float, choice: int, pause_rank: float) -> None:  # noqa: B027
        """Sets a job's levers, whether it is running or not. Without physics they do nothing.

        Args:
            job: Which job. The levers outlast its preemptions and moves.
            limit_share: Its power limit, over the default.
            choice: The kind of group that all its racks join.
            pause_rank: Under a site's cap, the highest pauses first.
        """

    @abstractmethod
    def adjust(self, job: int, **values: float) -> None:
        """Sets a running job's `max_limit`, `drag` or `gpu_share`, until it stops."""

    @abstractmethod
    def advance(self, until_s: float) -> list[int]:
        """Moves the clock to `until_s` at most. Returns the jobs, still running, that are done."""

    @abstractmethod
    def _launch(self, job: int, gpus: int, work_gpu_s: float) -> None:
        """Sets a job to work on `running[job]`, once any stall is over."""

    @abstractmethod
    def _halt(self, job: int) -> float:
        """Ends a run. Returns how much of the work that it was launched with is undone."""

    def history(self) -> History:
        """Every run so far."""
        job, start_s, stop_s, pieces, moved = zip(*self._runs, strict=True)
        timeline = Timeline(np.array(job), np.array(start_s), np.array(stop_s))
        # Joining bytes is many times faster than concatenating record arrays.
        joined = np.frombuffer(b"".join(piece.tobytes() for piece in pieces), pieces[0].dtype)
        first_piece, stall_s = np.cumsum([0, *map(len, pieces)]), self.setup.move_stall_s
        return History(self.setup.jobs, timeline, first_piece, joined, np.array(moved), stall_s)


def _gpus_in(pieces: np.ndarray) -> int:
    return sum(mask.bit_count() for mask in pieces["mask"].tolist())


class BaseScheduler(ABC):
    """Decides when and where jobs run. It keeps its own account of which GPUs are free.

    Attributes:
        jobs_per_gpu: The most jobs that it puts on one GPU.
        gpus: The size that each job asks for.
    """

    jobs_per_gpu = 1

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.fabric = build_fabric(setup.scenario.cluster)
        self.gpus: list[int] = setup.jobs["gpus"].tolist()

    @abstractmethod
    def submit(self, job: int) -> None:
        """Notes that a job has arrived."""

    @abstractmethod
    def finish(self, job: int, pieces: np.ndarray) -> None:
        """Notes that a job is done, and has left these GPUs."""

    @abstractmethod
    def decide(self, machines: Machines) -> float:
        """Starts, stops and adjusts jobs, after a moment's completions and arrivals.

        Returns:
            When to be asked again if no job arrives or finishes first; infinity for never.
        """

    def figures(self) -> dict[str, float]:
        """What only this scheduler can report, once every job is done."""
        return {}


def play(
    scheduler: BaseScheduler, machines: Machines, report: Callable[[float], None] | None = None
) -> History:
    """Runs every job until its work is done. `report` is told the share of jobs finished."""
    submit_s = [*scheduler.setup.jobs["submit_s"].tolist(), math.inf]
    total, arrived, finished, wake_s = len(submit_s) - 1, 0, 0, math.inf
    while finished < total:
        until_s = min(submit_s[arrived], wake_s)
        if until_s == math.inf and not machines.running:
            raise RuntimeError(f"{type(scheduler).__name__} leaves {total - finished} jobs unrun.")
        done = machines.advance(until_s)
        for job in done:
            pieces = machines.running[job]
            machines.watchdog.clear(machines.now_s)
            machines.stop(job)
            scheduler.finish(job, pieces)
            finished += 1
            if report and finished % (total // 100 + 1) == 0:
                report(finished / total)
        while submit_s[arrived] <= machines.now_s:
            machines.watchdog.clear(machines.now_s)
            scheduler.submit(arrived)
            arrived += 1
        if done or machines.now_s >= until_s:
            machines.watchdog.called(machines.now_s)
            wake_s = scheduler.decide(machines)
    return machines.history()
