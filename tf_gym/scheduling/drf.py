"""Dominant Resource Fairness (Ghodsi et al., NSDI 2011), with each type of GPU as a resource."""

import heapq
import math
from collections import defaultdict, deque

import numpy as np

from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scheduling.fairness import capacity_by_type, gpus_by_type
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.mixed import MixedGpus
from tf_gym.scheduling.quotas import number_tenants


class Drf(BaseScheduler):
    """The tenant with the smallest dominant share starts its oldest job. All wait behind that."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        tenant = number_tenants(setup.jobs, setup.scenario.scheduling.virtual_clusters)
        self._tenant: list[int] = tenant.tolist()
        self._free = MixedGpus(self.fabric, gpus_of(setup.scenario))
        self._capacity = capacity_by_type(self.fabric)
        self._held = np.zeros((tenant.max() + 1, len(self._capacity)))
        self._waiting: dict[int, deque[int]] = defaultdict(deque)
        # Each tenant with a waiting job, by `_turn`. An entry that is out of date is passed over.
        self._turns: list[tuple[float, int, int]] = []

    def submit(self, job: int) -> None:
        self._waiting[self._tenant[job]].append(job)
        if len(self._waiting[self._tenant[job]]) == 1:
            self._enlist(self._tenant[job])

    def finish(self, job: int, pieces: np.ndarray) -> None:
        self._free.release(pieces)
        self._held[self._tenant[job]] -= gpus_by_type(pieces, self.fabric).sum(axis=0)
        self._enlist(self._tenant[job])

    def decide(self, machines: Machines) -> float:
        while self._turns:
            _, job, tenant = self._turns[0]
            if self._turns[0] != self._turn(tenant):
                heapq.heappop(self._turns)
                continue
            if self.gpus[job] > self._free.free:
                break
            self._waiting[tenant].popleft()
            pieces = self._free.take(self.gpus[job])
            self._held[tenant] += gpus_by_type(pieces, self.fabric).sum(axis=0)
            machines.start(job, pieces)
            self._enlist(tenant)
        return math.inf

    def _turn(self, tenant: int) -> tuple[float, int, int] | None:
        """A tenant's dominant share and its oldest waiting job, or None if it has none."""
        if not (jobs := self._waiting[tenant]):
            return None
        return float((self._held[tenant] / self._capacity).max()), jobs[0], tenant

    def _enlist(self, tenant: int) -> None:
        if turn := self._turn(tenant):
            heapq.heappush(self._turns, turn)
