"""Tiresias's queue with every job on the fewest nodes, without moves and with them."""

import numpy as np

from tf_gym.scheduling import moves
from tf_gym.scheduling.holdings import Holdings, new_holdings
from tf_gym.scheduling.interface import Machines, Setup
from tf_gym.scheduling.timers import set_timer
from tf_gym.scheduling.tiresias import Tiresias
from tf_gym.workload.runs import PIECE


class WholeNodes(Tiresias):
    """Blind to racks, as Slurm is without a topology."""

    _placement = "whole-nodes"


class Compacting(WholeNodes):
    """Also moves running jobs onto fewer racks, by the rule that histories follow."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # A nominal move costs no time, but is rationed as any other.
        stall_s = setup.scenario.scheduling.move_stall_s
        self._buffer = new_holdings(self.fabric, setup.jobs["gpus"], stall_s)
        self._holdings = Holdings(self._buffer)
        self._scratch = np.empty(self.fabric.nodes, PIECE)
        self._finished: list[int] = []

    def finish(self, job: int, pieces: np.ndarray) -> None:
        super().finish(job, pieces)
        self._finished.append(job)

    def decide(self, machines: Machines) -> float:
        for job in self._finished:
            moves.stopped(self._buffer, job, machines.now_s)
        self._finished.clear()
        wake_s = super().decide(machines)
        if count := moves.decide(self._buffer, self._cells, machines.now_s, self._scratch):
            machines.move({job: self._place(job) for job in map(int, self._holdings.moved[:count])})
        return min(wake_s, float(self._holdings.timers[1]))

    def _preempt(self, machines: Machines, job: int) -> None:
        super()._preempt(machines, job)
        moves.stopped(self._buffer, job, machines.now_s)

    def _start(self, machines: Machines, job: int) -> None:
        super()._start(machines, job)
        moves.started(self._buffer, job, machines.running[job], machines.now_s)
        if self._is_service[job]:
            # It never becomes movable, since a move is a pause.
            set_timer(self._holdings.timers, job, np.inf)

    def _place(self, job: int) -> np.ndarray:
        return self._scratch[: moves.place_of(self._buffer, job, self._scratch)].copy()
