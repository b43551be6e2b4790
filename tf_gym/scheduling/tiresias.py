"""A reimplementation of Tiresias (Gu et al., NSDI 2019)."""

import numpy as np

from tf_gym.scheduling import las
from tf_gym.scheduling.cells import FREE, mark, new_cells
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.placements import allocate, placement_rules


class Tiresias(BaseScheduler):
    """The 2D-LAS queue, with preemption and promotion, and placement by tensor skew.

    A service leaves the queue when it starts, with its GPUs, so that nothing can preempt it.
    """

    _placement = "tiresias"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = setup.scenario.scheduling
        self._cells = new_cells(self.fabric)
        self._queue = las.new_queue(setup.jobs["gpus"], self.fabric.gpus, settings, setup.restart_s)
        self._rules = placement_rules(self._placement, setup.jobs["model"], setup.scenario).tolist()
        self._is_service = setup.jobs["service"].tolist()

    def submit(self, job: int) -> None:
        las.submit(self._queue, job)

    def finish(self, job: int, pieces: np.ndarray) -> None:
        if self._is_service[job]:
            self._queue.totals["capacity"] += self.gpus[job]
        else:
            las.finish(self._queue, job)
        mark(self._cells, pieces, FREE)

    def decide(self, machines: Machines) -> float:
        changed = self._queue.changed[: las.decide(self._queue, machines.now_s)].tolist()
        # The preempted go first, to make room.
        for job in sorted(changed, key=lambda job: job not in machines.running):
            if job in machines.running:
                self._preempt(machines, job)
            else:
                self._start(machines, job)
        return float(self._queue.timers[1])

    def _preempt(self, machines: Machines, job: int) -> None:
        mark(self._cells, machines.running[job], FREE)
        machines.stop(job)

    def _start(self, machines: Machines, job: int) -> None:
        machines.start(job, allocate(self._cells, self._rules[job], self.gpus[job]))
        if self._is_service[job]:
            las.finish(self._queue, job)
            self._queue.totals["capacity"] -= self.gpus[job]
