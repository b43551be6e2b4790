"""The simulated cluster under a whole scheduler, with a controller acting on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_gym.controllers.base import Controller, ask
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.ledger import Ledger, host_w_by_node
from tf_gym.scheduling.interface import Machines, Setup
from tf_gym.workload.runs import PIECE, RUN

# Python sees Ctrl-C only between calls into the simulator.
LONGEST_CALL_S = 3600.0
# The simulator ends a job when its work passes a goal, which must therefore be above 0.
LEAST_WORK_GPU_S = 1e-6


class SimulatedMachines(Machines):
    """Runs jobs until their simulated work is done.

    A moment's starts and stops reach the simulator together, since each visit costs as much as
    the cluster is large.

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
        self.job_energy_j = np.zeros(len(setup.jobs))
        self.ledger = Ledger(self._world.node["limit_w"])
        self._controller, self._state = controller, None
        self._at_launch = getattr(controller, "acts_only_at_launch", False)
        self._reads = not isinstance(controller, Controller) or controller.reads
        self._obs = np.zeros(cluster.observation_space.shape or (), np.float32)
        self._host_w = host_w_by_node(setup.scenario)
        control = setup.scenario.control
        self._step_s = control.step_s
        if sample_s:
            # Spells that begin and end between two looks only cost time. Longer ones cover the same
            # share of it, and one look still says little about the next.
            self._world.head["step_s"], spell_s = sample_s, self._world.link["spell_mean_s"]
            np.maximum(spell_s, sample_s / 2, out=spell_s)
            self._world.head["sampled"] = True
        self._settling_steps = math.ceil(1 / (control.limit_slew_per_s * control.step_s)) + 1
        self._step, self._steps_left, self._first = 0, 0.0, True
        self._replan_steps = int(replan_s / control.step_s) * self._at_launch
        # Each job as a run, but for what is known only when it starts.
        self._as_run = np.zeros(len(setup.jobs), RUN)
        for name in ("model", "gpus", "demand_w", "active_share", "idle_gpus"):
            self._as_run[name] = setup.jobs[name]
        self._as_run["job_id"], self._as_run["stop_s"] = np.arange(len(setup.jobs)), math.inf
        self._stopping: list[int] = []
        self._starting: list[int] = []

    def adjust(self, job: int, **values: float) -> None:
        self._pass_on_changes()
        self._simulator.adjust(job, **values)
        self.ledger.adjust(job, self.now_s, values)

    def advance(self, until_s: float) -> list[int]:
        self._pass_on_changes()
        if self._steps_left and self.now_s >= self._step * self._step_s:
            self._control()
        due_s = self._step * self._step_s if self._steps_left else self.now_s + LONGEST_CALL_S
        done = self._simulator.advance(min(until_s, due_s))
        self.now_s = self._simulator.now_s
        return done

    def _pass_on_changes(self) -> None:
        if self._stopping or self._starting:
            runs, first = self._as_run.take(self._starting), 0
            for index, job in enumerate(self._starting):
                runs["first_piece"][index] = first
                first += len(self.running[job])
            # Joining bytes is many times faster than concatenating record arrays.
            joined = bytearray().join(self.running[job].tobytes() for job in self._starting)
            self._simulator.exchange(self._stopping, runs, np.frombuffer(joined, PIECE))
            self._stopping, self._starting = [], []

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
        self._wake_controller()

    def _halt(self, job: int) -> float:
        if job in self._starting:
            self._starting.remove(job)
            undone_gpu_s = self._as_run[job]["work_gpu_s"]
        else:
            record = self._simulator.job(job)
            self.job_energy_j[job] += record["energy_j"]
            undone_gpu_s = record["goal_gpu_s"] - record["work_gpu_s"]
            self._stopping.append(job)
        self.ledger.end(job, self.now_s)
        self._wake_controller()
        return float(undone_gpu_s)
