"""One job to a GPU, or two by measured or predicted use, after Yeung et al. (HotCloud 2020)."""

import math
from collections import deque
from itertools import islice, takewhile

import numpy as np

from tf_gym.companions.gpu_use import MEASURED_GPUS, load_sharing, stand_ins
from tf_gym.scenario.catalogues import gpus_of, models_of
from tf_gym.scheduling.interface import BaseScheduler, Machines, Setup
from tf_gym.scheduling.mixed import MixedGpus
from tf_gym.support.errors import InputError

# All assumed. Two jobs share if their uses add up to no more than this: a gain of a quarter.
MOST_USE = 1.6
# How long a job must run alone before its use is known.
PROFILE_S = 120.0
# How many of the first waiting jobs may look for a partner.
LOOKAHEAD = 16


class Slot(BaseScheduler):
    """Starts jobs in order, each on the fastest GPUs that are free, and shares none."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.nominal and self.jobs_per_gpu > 1:
            raise InputError("--nominal would let jobs share a GPU for nothing. Leave it out.")
        self._free = MixedGpus(self.fabric, gpus_of(setup.scenario))
        self._waiting: deque[int] = deque()
        self._sharing = load_sharing()
        self._like = stand_ins(
            setup.jobs, setup.scenario.scheduling.sharing_mix, models_of(setup.scenario)
        )
        # Newer GPUs are taken to share as the newest measured one does.
        gpus = gpus_of(setup.scenario)
        measured = [gpus[name] for name in MEASURED_GPUS]
        kinds = [
            measured.index(gpus[g]) if gpus[g] in measured else -1 for g in self.fabric.gpu_types
        ]
        self._node_kind = np.array(kinds)[self.fabric.node_gpu_type]
        # When each running single-GPU job without a partner started.
        self._alone: dict[int, float] = {}
        self._partner: dict[int, int] = {}
        self._left_behind: list[int] = []
        self._used_gpus: dict[int, float] = {}
        self._use_now = self._used_gpu_s = self._counted_s = 0.0

    def submit(self, job: int) -> None:
        self._waiting.append(job)

    def finish(self, job: int, pieces: np.ndarray) -> None:
        del self._used_gpus[job]
        self._alone.pop(job, None)
        if job in self._partner:
            partner = self._partner.pop(job)
            del self._partner[partner]
            self._left_behind.append(partner)
        else:
            self._free.release(pieces)

    def decide(self, machines: Machines) -> float:
        self._used_gpu_s += self._use_now * (machines.now_s - self._counted_s)
        self._counted_s = machines.now_s
        for job in self._left_behind:
            if job in machines.running:
                machines.adjust(job, drag=1.0, gpu_share=1.0)
                self._note_alone(machines, job, -math.inf)
        self._left_behind.clear()
        self._start_in_order(machines)
        wake_s = self._share(machines)
        self._use_now = sum(self._used_gpus.values())
        return wake_s

    def figures(self) -> dict[str, float]:
        """The mean measured use of all GPUs, until the last job ended."""
        return {"gpu_utilisation": self._used_gpu_s / (self.fabric.gpus * self._counted_s)}

    def _share(self, machines: Machines) -> float:
        """Pairs jobs up, if this scheduler does. Returns when to be asked again."""
        return math.inf

    def _start_in_order(self, machines: Machines) -> None:
        while self._waiting and self.gpus[self._waiting[0]] <= self._free.free:
            job = self._waiting.popleft()
            machines.start(job, self._free.take(self.gpus[job]))
            self._note_alone(machines, job, machines.now_s)

    def _note_alone(self, machines: Machines, job: int, since_s: float) -> None:
        working = self.gpus[job] - self.setup.jobs["idle_gpus"][job]
        self._used_gpus[job] = float(working * min(1.0, self._use(machines, job)))
        if self.gpus[job] == 1:
            self._alone[job] = since_s

    def _kind(self, machines: Machines, job: int) -> int:
        return int(self._node_kind[machines.running[job]["node"][0]])

    def _use(self, machines: Machines, job: int) -> float:
        use = self._sharing.measured_use[self._kind(machines, job), self._like[job]]
        return float(use * self.setup.jobs["active_share"][job])

    def _best_host(
        self, job: int, hosts: list[int], kinds: np.ndarray, use: np.ndarray
    ) -> int | None:
        """The host with the least `use` together with the job, if that is low enough."""
        guest, like = self._like[job], self._like[hosts]
        together = use[kinds, guest] + use[kinds, like]
        # Of the measured slowdown, a scheduler may know only whether the two fit in memory.
        together[np.isnan(self._sharing.slowdown[kinds, guest, like])] = math.inf
        return hosts[together.argmin()] if hosts and together.min() <= MOST_USE else None

    def _join(self, machines: Machines, guest: int, host: int) -> None:
        machines.start(guest, machines.running[host])
        slowdown = self._sharing.slowdown[self._kind(machines, host)]
        use = min(1.0, self._use(machines, guest) + self._use(machines, host))
        for job, other in ((guest, host), (host, guest)):
            drag = float(slowdown[self._like[job], self._like[other]])
            machines.adjust(job, drag=drag, gpu_share=0.5)
            self._partner[job], self._used_gpus[job] = other, use / 2
            self._alone.pop(job, None)


class Reactive(Slot):
    """Measures each job alone first. While others wait, it moves light jobs onto one GPU."""

    jobs_per_gpu = 2

    def _share(self, machines: Machines) -> float:
        known: dict[int, list[int]] = {}
        for job, since_s in list(self._alone.items()):
            if self._waiting and since_s + PROFILE_S <= machines.now_s:
                pieces = machines.running[job]
                # A job's use is known only on the type of GPU that it was measured on.
                hosts = known.setdefault(self.fabric.node_gpu_type[pieces["node"][0]], [])
                kinds = np.full(len(hosts), self._kind(machines, job))
                host = self._best_host(job, hosts, kinds, self._sharing.measured_use)
                # The job that joins another restarts, which a service must not.
                if host is None or self.setup.jobs["service"][job]:
                    hosts.append(job)
                    continue
                hosts.remove(host)
                machines.stop(job)
                self._free.release(pieces)
                self._join(machines, job, host)
                self._start_in_order(machines)
        known_s = (since_s + PROFILE_S for since_s in self._alone.values() if self._waiting)
        return min((time_s for time_s in known_s if time_s > machines.now_s), default=math.inf)


class Predictive(Slot):
    """When no GPU is free, starts a job beside the one that it is predicted to disturb least."""

    jobs_per_gpu = 2

    def _share(self, machines: Machines) -> float:
        # No job passes a larger one, which would then never find enough GPUs free.
        single = takewhile(lambda job: self.gpus[job] == 1, self._waiting)
        for job in list(islice(single, LOOKAHEAD)):
            hosts = list(self._alone)
            kinds = np.array([self._kind(machines, host) for host in hosts], int)
            host = self._best_host(job, hosts, kinds, self._sharing.predicted_use)
            if host is not None:
                self._waiting.remove(job)
                self._join(machines, job, host)
        return math.inf
