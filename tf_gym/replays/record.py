"""Replaying a record, whose run times already include the contention that its jobs met.

So `static` runs each job for its recorded time, and the work done in it becomes that job's work in
every other row.
"""

import heapq
import math
from typing import Any

import numpy as np

from tf_gym.replays.site_machines import SiteMachines

# Work that differs by this share is the same.
_ROUNDING = 1e-9
# The least wait between two looks at a late job, in iterations.
_LEAST_WAIT = 0.02


class RecordedMachines(SiteMachines):
    """Ends a job at its recorded time if its work is done by then, and otherwise when it is.

    Args:
        work_gpu_s: Each job's work, (jobs,). None measures it.
        *args: As for `SiteMachines`. The jobs' durations are the recorded ones.

    Attributes:
        work_gpu_s: The same, given or measured.
    """

    def __init__(self, work_gpu_s: np.ndarray | None, *args: Any) -> None:
        super().__init__(*args)
        self._measuring = work_gpu_s is None
        jobs = len(self.setup.jobs)
        self.work_gpu_s = np.full(jobs, math.inf) if work_gpu_s is None else work_gpu_s
        self._looks: list[tuple[float, int]] = [(math.inf, -1)]

    def advance(self, until_s: float) -> list[int]:
        done = super().advance(min(until_s, self._looks[0][0]))
        while self._looks[0][0] <= self.now_s:
            job = heapq.heappop(self._looks)[1]
            is_working = job in self.running and job not in self.paused and job not in done
            if is_working and self._is_done(job):
                done.append(job)
        return done

    def _is_done(self, job: int) -> bool:
        # A job that was paused is late, and ends when the simulator says so.
        if self.pauses[job]:
            return False
        record = self._simulator.job(job)
        if self._measuring:
            self.work_gpu_s[job] = record["work_gpu_s"]
        left_gpu_s = self.work_gpu_s[job] - record["work_gpu_s"]
        if left_gpu_s <= _ROUNDING * self.work_gpu_s[job]:
            return True
        # The exact engine would finish the iteration, which the record did not.
        exact = self.setup.scenario.control.engine == "exact"
        if exact and record["nodes"] > 1 and record["work_gpu_s"] > 0:
            wait_s = (self.now_s - record["started_s"]) * left_gpu_s / record["work_gpu_s"]
            wait_s = max(wait_s, _LEAST_WAIT * record["ideal_s"])
            heapq.heappush(self._looks, (self.now_s + float(wait_s), job))
        return False

    def _launch(self, job: int, gpus: int, work_gpu_s: float) -> None:
        # With a little more to do, a job that nothing slows ends here, just as it did in `static`.
        super()._launch(job, gpus, self.work_gpu_s[job] * (1 + _ROUNDING))
        submission = self.setup.jobs[job]
        if not submission["service"]:
            heapq.heappush(self._looks, (self.now_s + float(submission["duration_s"]), job))
