"""Dominant-share fairness among tenants (Ghodsi et al., NSDI 2011): a scheduler and a figure.

Each type of GPU is a resource. A tenant's dominant share is the largest share that it holds of any.
"""

import math
from collections import deque

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.scheduling.history import History
from tf_gym.scheduling.interface import Machines, Scheduler, Setup
from tf_gym.scheduling.mixed import MixedGpus
from tf_gym.scheduling.quotas import number_tenants

MOMENTS = 256


class Drf(Scheduler):
    """The tenant with the smallest dominant share starts its oldest job. All wait behind that."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        tenant = number_tenants(setup.jobs, setup.scenario.scheduling.virtual_clusters)
        self._tenant: list[int] = tenant.tolist()
        self._free = MixedGpus(self.fabric)
        self._capacity = _capacity(self.fabric)
        self._held = np.zeros((tenant.max() + 1, len(self._capacity)))
        self._waiting: dict[int, deque[int]] = {}

    def submit(self, job: int) -> None:
        self._waiting.setdefault(self._tenant[job], deque()).append(job)

    def finish(self, job: int, pieces: np.ndarray) -> None:
        self._free.release(pieces)
        self._held[self._tenant[job]] -= _by_type(pieces, self.fabric).sum(axis=0)

    def decide(self, machines: Machines) -> float:
        while self._waiting:
            share = (self._held / self._capacity).max(axis=1).tolist()
            _, job, tenant = min((share[t], jobs[0], t) for t, jobs in self._waiting.items())
            if self.gpus[job] > self._free.free:
                break
            self._waiting[tenant].popleft()
            if not self._waiting[tenant]:
                del self._waiting[tenant]
            pieces = self._free.take(self.gpus[job])
            self._held[tenant] += _by_type(pieces, self.fabric).sum(axis=0)
            machines.start(job, pieces)
        return math.inf


def dominant_share_fairness(history: History, fabric: Fabric, stand_ins: int) -> float:
    """Jain's index of the dominant shares of competing tenants, averaged over time: 1 is even.

    A tenant competes if it has a job waiting, or holds more than one that has. Moments at which no
    job waits count as 1, since every tenant then has all that it asked for.

    Args:
        history: Every run of every job.
        fabric: The cluster.
        stand_ins: How many tenants the jobs without one are dealt to.
    """
    job, start_s, stop_s = history.timeline
    tenant = number_tenants(history.jobs, stand_ins)
    end_s = np.zeros(len(tenant))
    np.maximum.at(end_s, job, stop_s)
    moments_s = (np.arange(MOMENTS) + 0.5) / MOMENTS * end_s.max()

    def by_moment(owner: np.ndarray, span_s: tuple, amounts: np.ndarray) -> np.ndarray:
        """Each tenant's sum of the amounts in force at each moment, (moments, tenants, kinds)."""
        changes = np.zeros((MOMENTS + 1, tenant.max() + 1, amounts.shape[1]))
        for sign, time_s in zip((1, -1), span_s, strict=True):
            np.add.at(changes, (np.searchsorted(moments_s, time_s), owner), sign * amounts)
        return changes.cumsum(axis=0)[:-1]

    gpus = np.add.reduceat(_by_type(history.pieces, fabric), history.first_piece[:-1])
    share = (by_moment(tenant[job], (start_s, stop_s), gpus) / _capacity(fabric)).max(axis=2)
    present = by_moment(tenant, (history.jobs["submit_s"], end_s), np.ones((len(tenant), 1)))
    waiting = (present > by_moment(tenant[job], (start_s, stop_s), np.ones((len(job), 1))))[..., 0]
    competing = waiting | (share > np.where(waiting, share, np.inf).min(axis=1, keepdims=True))
    share *= competing
    spread = competing.sum(axis=1) * (share**2).sum(axis=1)
    index = np.divide(share.sum(axis=1) ** 2, spread, out=np.ones(MOMENTS), where=spread > 0)
    return float(index.mean())


def _capacity(fabric: Fabric) -> np.ndarray:
    return np.bincount(fabric.node_gpu_type, fabric.node_gpus)


def _by_type(pieces: np.ndarray, fabric: Fabric) -> np.ndarray:
    """Each piece's GPUs, (pieces, types)."""
    kinds = np.eye(len(fabric.gpu_types))[fabric.node_gpu_type[pieces["node"]]]
    return kinds * np.bitwise_count(pieces["mask"])[:, None]
