"""The simulated cluster under a whole scheduler, with a controller acting on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_gym.controllers.base import Controller, ask
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.ledger import Ledger
from tf_gym.replays.pauses import NEVER_PAUSES, cap_too_low, jobs_to_pause, least_draw
from tf_gym.scheduling.interface import LEAST_WORK_GPU_S, Machines, Setup
from tf_gym.sim.hosts import hosts_of
from tf_gym.telemetry.commands import LAUNCH_RING
from tf_gym.workload.runs import PIECE, runs_of

# Python sees Ctrl-C only between calls into the simulator.
LONGEST_CALL_S = 3600.0
_NO_LEVERS = 1.0, LAUNCH_RING


class SimulatedMachines(Machines):
    """Runs jobs until their simulated work is done.

    A moment's starts and stops reach the simulator together, since each visit costs as much as
    the cluster is large.

    Under `setup.caps`, the simulator's backstop lowers every limit. If that is not enough, jobs
    pause. A paused job keeps its GPUs, so its scheduler still sees it as running, but they idle,
    and it pays for a restart when it resumes.

    Args:
        setup: The jobs and the scenario.
        cluster: An empty cluster of that scenario.
        controller: Anything with `predict`, or None for no control. One that sets
            `acts_only_at_launch` is asked only until the limits have followed each start or stop.
        sample_s: How often the averaged engine looks at the disturbances, if not at every step.
        replan_s: The least time between two plans of a controller that acts only at launch.

    Attributes:
        job_energy_j: What each job's working GPUs have used in its finished runs, (jobs,).
        ledger: The conditions of each run.
        limit_w: Each job's own limit, read whenever it starts. Infinite for none.
        pause_rank: For each job. The highest pauses first, and `NEVER_PAUSES` never.
        paused: The work that each paused job has still to do in its run.
        pauses: How often each job has been paused while it worked.
        over_cap_s: For how long the cap has been passed all the same.
    """

    def __init__(
        self,
        setup: Setup,
        cluster: ReplayedCluster,
        controller: Any = None,
        sample_s: float | None = None,
        replan_s: float = 0.0,
    ) -> None:
        super().__init__(setup)
        self._cluster, self._simulator = cluster, cluster.simulator
        self._world = cluster.simulator.world
        self.job_energy_j, self._busy_gpu_s, self._working_gpu_s = np.zeros((3, len(setup.jobs)))
        self.ledger = Ledger(self._world.node["limit_w"])
        self._controller, self._state = controller, None
        self._at_launch = getattr(controller, "acts_only_at_launch", False)
        self._reads = not isinstance(controller, Controller) or controller.reads
        self._obs = np.zeros(cluster.observation_space.shape or (), np.float32)
        self._host_w = hosts_of(setup.scenario).base_w
        control = setup.scenario.control
        self._step_s = control.step_s
        if sample_s:
            self._simulator.sample_every(sample_s)
        self._settling_steps = math.ceil(1 / (control.limit_slew_per_s * control.step_s)) + 1
        self._step, self._steps_left, self._first = 0, 0.0, True
        self._replan_steps = int(replan_s / control.step_s) * self._at_launch
        self._as_run = runs_of(setup.jobs)
        self._stopping: list[int] = []
        self._starting: list[int] = []
        self._steering: set[int] = set()
        self._levers: dict[int, tuple[float, int]] = {}
        self._adjusted: dict[int, dict[str, float]] = {}
        self.limit_w = [math.inf] * len(setup.jobs)
        self.pause_rank = np.where(setup.jobs["service"], NEVER_PAUSES, 0.0).tolist()
        self.paused: dict[int, float] = {}
        self.pauses, self.over_cap_s = np.zeros(len(setup.jobs), np.int64), 0.0
        self._idling: dict[int, tuple[float, float]] = {}  # Since when, and at how many watts.
        self._least, self._added_w = least_draw(setup.scenario), dict[int, float]()
        changes = zip(setup.caps.times_s, setup.caps.caps_w, strict=True) if setup.caps else ()
        # The next change comes last.
        self._caps = [(math.inf, math.inf), *reversed([*changes])]
        self._cap_w, self._must_review_pauses = math.inf, False

    @property
    def busy_share(self) -> np.ndarray:
        """The share of its finished runs in which each job's working GPUs computed, (jobs,)."""
        return np.minimum(1.0, self._busy_gpu_s / np.maximum(self._working_gpu_s, 1e-300))

    def adjust(self, job: int, **values: float) -> None:
        self._pass_on_changes()
        self._adjusted[job] = self._adjusted.get(job, {}) | values
        if job not in self.paused:
            self._simulator.adjust(job, **values)
        self.ledger.adjust(job, self.now_s, values)

    def steer(self, job: int, limit_share: float, choice: int, pause_rank: float) -> None:
        if self.pause_rank[job] != NEVER_PAUSES:
            self.pause_rank[job], self._must_review_pauses = pause_rank, True
        if self._levers.get(job, _NO_LEVERS) != (limit_share, choice):
            self._levers[job] = limit_share, choice
            self._steering.add(job)

    def advance(self, until_s: float) -> list[int]:
        self._pass_on_changes()
        if self._steps_left and self.now_s >= self._step * self._step_s:
            self._control()
        due_s = self._step * self._step_s if self._steps_left else self.now_s + LONGEST_CALL_S
        from_s, before_j = self.now_s, self._world.head["energy_j"]
        done = self._simulator.advance(min(until_s, due_s, self._caps[-1][0]))
        self.now_s = self._simulator.now_s
        if self._cap_w < math.inf:
            elapsed_s, used_j = self.now_s - from_s, self._world.head["energy_j"] - before_j
            # The second term allows for rounding in the difference of two large totals.
            if used_j > self._cap_w * elapsed_s * (1 + 1e-9) + 1e-12 * before_j:
                self.over_cap_s += elapsed_s
        return done

    def _pass_on_changes(self) -> None:
        if self.setup.caps:
            self._hold_cap()
        starting = self._starting
        if self._stopping or starting:
            runs, first = self._as_run.take(starting), 0
            for index, job in enumerate(starting):
                runs["first_piece"][index] = first
                first += len(self.running[job])
            # Joining bytes is many times faster than concatenating record arrays.
            joined = bytearray().join(self.running[job].tobytes() for job in starting)
            self._simulator.exchange(self._stopping, runs, np.frombuffer(joined, PIECE))
            self._stopping, self._starting = [], []
        for job in starting:
            if job in self._adjusted:
                self._simulator.adjust(job, **self._adjusted[job])
            if job in self._levers or self.limit_w[job] < math.inf:
                self._steering.add(job)
        while self._steering:
            self._set_levers(self._steering.pop())

    def _set_levers(self, job: int) -> None:
        if job in self.running and job not in self.paused:
            share, choice = self._levers.get(job, _NO_LEVERS)
            default_w = self._world.node["default_w"][self.running[job]["node"]].max()
            own_share = self._adjusted.get(job, {}).get("max_limit", 1.0)
            self._simulator.steer(job, min(share, own_share, self.limit_w[job] / default_w), choice)
            share = float(self._simulator.job(job)["max_limit"])
            self.ledger.adjust(job, self.now_s, {"max_limit": share})

    def _hold_cap(self) -> None:
        """Takes up a new cap, and pauses or resumes jobs under it."""
        while self._caps[-1][0] <= self.now_s:
            self._cap_w, self._must_review_pauses = self._caps.pop()[1], True
            self._simulator.set_cap(self._cap_w)
        if not self._must_review_pauses:
            return
        self._must_review_pauses = False
        pausing = jobs_to_pause(self._added_w, self.pause_rank, self._cap_w - self._least.idle_w)
        for job in sorted(self.paused.keys() - pausing, key=lambda j: (self.pause_rank[j], j)):
            self._as_run[job]["work_gpu_s"] = max(self._end_pause(job), LEAST_WORK_GPU_S)
            self._starting.append(job)
        for job in pausing - self.paused.keys():
            self._pause(job)
        if pausing and len(pausing) == len(self.running) and len(self._caps) == 1:
            needed_w = self._added_w[min(pausing, key=lambda j: (self.pause_rank[j], j))]
            raise cap_too_low(self._cap_w, self._least.idle_w + needed_w)

    def _pause(self, job: int) -> None:
        run, pieces, has_worked = self._as_run[job], self.running[job], job not in self._starting
        self.paused[job] = self._take_out(job) + self.setup.restart_s * run["gpus"] * has_worked
        self.pauses[job] += has_worked
        idle_w = self._world.node["idle_w"][pieces["node"]] @ np.bitwise_count(pieces["mask"])
        # The GPUs that it never uses are booked apart.
        self._idling[job] = self.now_s, idle_w * (1 - run["idle_gpus"] / run["gpus"])

    def _end_pause(self, job: int) -> float:
        """Books what its GPUs drew meanwhile, and returns the work that its run has left."""
        from_s, idle_w = self._idling.pop(job)
        self.job_energy_j[job] += idle_w * (self.now_s - from_s)
        return self.paused.pop(job)

    def _control(self) -> None:
        with self._as_a_controller_sees_it():
            obs = self._cluster.observe() if self._reads else self._obs
            action, self._state = ask(self._controller, obs, self._state, self._first)
        self._cluster.act(action)
        self._step, self._steps_left, self._first = self._step + 1, self._steps_left - 1, False
        if self._world.head["limits_due_s"] < math.inf:
            self.ledger.set_limits(self.now_s, self._world.node["next_limit_w"])
        elif self._at_launch and not self._reads:
            # The limits have arrived, and it would only repeat itself.
            self._steps_left = 0

    @contextmanager
    def _as_a_controller_sees_it(self) -> Iterator[None]:
        """Leaves out the power that no job answers for, so that idle nodes cannot sway a plan."""
        head, node = self._world.head, self._world.node
        kept = head["fixed_w"], head["idle_w"], head["step_s"], head["sampled"]
        held = np.flatnonzero(node["held_gpus"])
        gpus = node["held_gpus"][held]
        unused = gpus - (node["gpus"] - node["idle_gpus"])[held]
        head["fixed_w"], head["idle_w"] = gpus @ self._host_w[held], unused @ node["idle_w"][held]
        head["step_s"], head["sampled"] = self._step_s, False
        try:
            yield
        finally:
            head["fixed_w"], head["idle_w"], head["step_s"], head["sampled"] = kept

    def _wake_controller(self) -> None:
        if self._controller is None:
            return
        if not self._steps_left:
            rested = 0 if self._first else self._step + self._replan_steps
            self._step = max(rested, math.ceil(self.now_s / self._step_s))
            if self._reads:
                # Clears the counters, which would otherwise read the whole pause as one step.
                self._pass_on_changes()
                self._cluster.observe()
        self._steps_left = self._settling_steps if self._at_launch or not self.running else math.inf

    def _launch(self, job: int, gpus: int, work_gpu_s: float) -> None:
        run = self._as_run[job]
        run["gpus"], run["pieces"] = gpus, len(self.running[job])
        run["idle_gpus"] = min(self.setup.jobs["idle_gpus"][job], gpus)
        run["work_gpu_s"] = max(work_gpu_s, LEAST_WORK_GPU_S)
        run["stalled_until_s"] = self.stalled_until_s[job]
        self._starting.append(job)
        self.ledger.begin(job, self.now_s, self.running[job])
        if self.setup.caps:
            self._added_w[job], self._must_review_pauses = (
                self._least.added_w(self.running[job]),
                True,
            )
        self._wake_controller()

    def _halt(self, job: int) -> float:
        undone_gpu_s = self._end_pause(job) if job in self.paused else self._take_out(job)
        self._adjusted.pop(job, None)
        if self._added_w.pop(job, None) is not None:
            self._must_review_pauses = True
        self.ledger.end(job, self.now_s)
        self._wake_controller()
        return undone_gpu_s

    def _take_out(self, job: int) -> float:
        """Takes a job out of the simulator, and returns the work that it leaves undone."""
        if job in self._starting:
            self._starting.remove(job)
            return float(self._as_run[job]["work_gpu_s"])
        record = self._simulator.job(job)
        self.job_energy_j[job] += record["energy_j"]
        working = record["gpus"] - self._as_run[job]["idle_gpus"]
        self._busy_gpu_s[job] += record["busy_gpu_s"]
        self._working_gpu_s[job] += working * (self.now_s - record["started_s"])
        self._stopping.append(job)
        return float(record["goal_gpu_s"] - record["work_gpu_s"])
