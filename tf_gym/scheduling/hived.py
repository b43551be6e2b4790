"""A reimplementation of HiveD (Zhao et al., OSDI 2020), with cells bound to hardware for good."""

import heapq
import math
from collections import defaultdict

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.scheduling.cells import FREE, HELD, cells_on, mark
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.placements import BUDDY, allocate
from tf_gym.scheduling.quotas import divide


class _Buddies:
    """A buddy allocator over some of the nodes. If `strict`, it never scatters a job."""

    def __init__(self, fabric: Fabric, nodes: np.ndarray, strict: bool) -> None:
        self.cells, self._empty = cells_on(fabric, nodes), cells_on(fabric, nodes)
        self._strict = strict
        self._fewest_nodes: dict[int, int] = {}
        # The sizes that found no place, while the cells have had this many changes.
        self._refused, self._changes = set[int](), 0

    def take(self, gpus: int) -> np.ndarray | None:
        """Takes cells for a job, unless it would span more nodes than if all were free."""
        if gpus > self.cells.free[-1]:
            return None
        if self.cells.changes[0] != self._changes:
            self._refused.clear()
        if gpus in self._refused:
            return None
        if gpus not in self._fewest_nodes:
            ideal = allocate(self._empty, BUDDY, gpus)
            mark(self._empty, ideal, FREE)
            self._fewest_nodes[gpus] = len(ideal)
        pieces = allocate(self.cells, BUDDY, gpus)
        if self._strict and len(pieces) > self._fewest_nodes[gpus]:
            mark(self.cells, pieces, FREE)
            self._refused.add(gpus)
            self._changes = self.cells.changes[0]
            return None
        return pieces


class Hived(BaseScheduler):
    """Each virtual cluster serves its own jobs in order, and those that must wait borrow idle GPUs.

    A guaranteed job's place depends only on its own virtual cluster's guaranteed jobs, and it
    preempts any borrower there. That is what makes sharing safe.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        quotas = divide(setup.jobs, self.fabric, setup.scenario.scheduling.virtual_clusters)
        self._owner = quotas.job_owner.tolist()
        self._physical = _Buddies(self.fabric, quotas.node_owner >= 0, not setup.nominal)
        self._virtual = [
            _Buddies(self.fabric, quotas.node_owner == owner, not setup.nominal)
            for owner in range(max(self._owner) + 1)
        ]
        self._waiting: set[int] = set()
        # Heaps of jobs, oldest first. A job that has started stays in them until it comes up.
        self._by_owner: list[list[int]] = [[] for _ in self._virtual]
        self._by_size: dict[int, list[int]] = defaultdict(list)
        self._guaranteed: set[int] = set()
        # The virtual clusters whose queue or cells have changed since they last started nothing.
        self._unserved: set[int] = set()
        self._borrowed: dict[int, dict[int, int]] = defaultdict(dict)  # node, then job: mask

    def submit(self, job: int) -> None:
        self._waiting.add(job)
        self._unserved.add(self._owner[job])
        heapq.heappush(self._by_owner[self._owner[job]], job)
        # A service never borrows, since a borrower can be preempted.
        if not self.setup.jobs["service"][job]:
            heapq.heappush(self._by_size[self.gpus[job]], job)

    def finish(self, job: int, pieces: np.ndarray) -> None:
        mark(self._physical.cells, pieces, FREE)
        if job in self._guaranteed:
            self._guaranteed.remove(job)
            self._unserved.add(self._owner[job])
            mark(self._virtual[self._owner[job]].cells, pieces, FREE)
        else:
            for node in pieces["node"].tolist():
                del self._borrowed[node][job]

    def decide(self, machines: Machines) -> float:
        # A preempted borrower may fit its own virtual cluster, even one that was already served.
        while self._unserved:
            for owner in range(len(self._virtual)):
                if owner in self._unserved and not self._serve(machines, owner):
                    self._unserved.remove(owner)
        self._lend(machines)
        return math.inf

    def _serve(self, machines: Machines, owner: int) -> bool:
        """Starts a virtual cluster's oldest waiting job, if its cells hold it."""
        job = self._oldest(self._by_owner[owner])
        pieces = None if job is None else self._virtual[owner].take(self.gpus[job])
        if job is None or pieces is None:
            return False
        for node, mask in pieces.tolist():
            for borrower in [other for other, held in self._borrowed[node].items() if held & mask]:
                self.finish(borrower, machines.running[borrower])
                machines.stop(borrower)
                self.submit(borrower)
        mark(self._physical.cells, pieces, HELD)
        self._guaranteed.add(job)
        self._waiting.remove(job)
        machines.start(job, pieces)
        return True

    def _lend(self, machines: Machines) -> None:
        """Starts waiting jobs on idle cells, oldest first, passing over sizes that do not fit."""
        sizes = [size for size in self._by_size if size <= self._physical.cells.free[-1]]
        while heads := [
            job for size in sizes if (job := self._oldest(self._by_size[size])) is not None
        ]:
            job = min(heads)
            pieces = self._physical.take(self.gpus[job])
            if pieces is None:
                sizes.remove(self.gpus[job])
                continue
            for node, mask in pieces.tolist():
                self._borrowed[node][job] = mask
            self._waiting.remove(job)
            self._unserved.add(self._owner[job])
            machines.start(job, pieces)

    def _oldest(self, heap: list[int]) -> int | None:
        while heap and heap[0] not in self._waiting:
            heapq.heappop(heap)
        return heap[0] if heap else None
