"""The machines as an operator sees them: behind a meter, with services that keep their hours."""

import heapq
import math
from typing import Any

import numpy as np

from tf_gym.replays.machines import SimulatedMachines
from tf_gym.replays.meter import QUARTER_S, Reading, reading_of


class SiteMachines(SimulatedMachines):
    """Ends a service when it has held its GPUs for its duration, whatever work it has done.

    Args:
        first_quarter_s: When the meter's first quarter of an hour began, at or before time 0.
        *args: As for `SimulatedMachines`.

    Attributes:
        served_gpu_s: The work that each service has done in its finished runs, (jobs,).
    """

    def __init__(self, first_quarter_s: float, *args: Any) -> None:
        super().__init__(*args)
        jobs = self.setup.jobs
        self.served_gpu_s = np.zeros(len(jobs))
        services = np.flatnonzero(jobs["service"])
        self._left_s = dict(zip(services.tolist(), jobs["duration_s"][services], strict=True))
        self._due_s: dict[int, float] = {}
        # Holds the ends of preempted runs too, until they come up.
        self._ends: list[tuple[float, int]] = [(math.inf, -1)]
        self._first_quarter_s, self._read_s, self._used_j = first_quarter_s, [0.0], [0.0]
        self._lowest_share = 1.0

    @property
    def lowest_limit_w(self) -> float | None:
        """The lowest to which the site's cap has taken any GPU. None if it has lowered none."""
        if self._lowest_share == 1:
            return None
        node = self._world.node
        return float(np.maximum(self._lowest_share * node["default_w"], node["min_w"]).min())

    def advance(self, until_s: float) -> list[int]:
        quarter_end_s = self._first_quarter_s + QUARTER_S * len(self._read_s)
        done = super().advance(min(until_s, quarter_end_s, self._ends[0][0]))
        if self.setup.caps:
            self._lowest_share = min(self._lowest_share, float(self._world.head["backstop"]))
        if self.now_s >= quarter_end_s:
            self._read_s.append(self.now_s)
            self._used_j.append(float(self._world.head["energy_j"]))
        while self._ends[0][0] <= self.now_s:
            due_s, job = heapq.heappop(self._ends)
            if self._due_s.get(job) == due_s and job not in done:
                done.append(job)
        return done

    def reading(self, idle_w: float) -> Reading:
        """The meter's, once every job is done."""
        times_s = np.append(self._read_s, self.now_s)
        used_j = np.append(self._used_j, self._world.head["energy_j"])
        return reading_of(times_s, used_j, idle_w, self._first_quarter_s)

    def _launch(self, job: int, gpus: int, work_gpu_s: float) -> None:
        if job in self._left_s:
            self._due_s[job], work_gpu_s = self.now_s + float(self._left_s[job]), math.inf
            heapq.heappush(self._ends, (self._due_s[job], job))
        super()._launch(job, gpus, work_gpu_s)

    def _halt(self, job: int) -> float:
        if job not in self._left_s:
            return super()._halt(job)
        if job not in self._starting:
            self.served_gpu_s[job] += self._simulator.job(job)["work_gpu_s"]
        super()._halt(job)
        self._left_s[job] = max(0.0, self._due_s.pop(job) - self.now_s)
        return float(self._left_s[job] * self.setup.jobs["gpus"][job])
