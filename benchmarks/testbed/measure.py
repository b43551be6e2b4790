"""Runs one case: a process for each rank and each source of other traffic."""

import multiprocessing
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.testbed.cases import Case
from benchmarks.testbed.network import Network, enter, fabric, interface
from benchmarks.testbed.store import Measurement
from tf_gym.runtime import MicroClusterState

_LIMIT_S = 180
_MAX_ROUNDS = 1000
PORT = 5001
DATAGRAM_BYTES = 8000
HEADER_BYTES = 42  # Ethernet, IP and UDP, which the token bucket counts.
# Forking saves importing torch once for each rank.
_FORK = multiprocessing.get_context("fork")


class _Log:
    """When each job's all-reduces ended, in memory that all processes share."""

    def __init__(self, jobs: int, repeats: int) -> None:
        self._repeats = repeats
        self._ends_s = [_FORK.RawArray("d", _MAX_ROUNDS) for _ in range(jobs)]
        self.last_round = _FORK.RawArray("i", [_MAX_ROUNDS - 1] * jobs)

    def record(self, job: int, round_: int) -> None:
        """Notes the end of a round, and makes the next the last if all jobs have enough."""
        self._ends_s[job][round_] = time.monotonic()
        if all(len(times) >= self._repeats for times in self.times_s()):
            self.last_round[job] = min(self.last_round[job], round_ + 1)

    def times_s(self) -> list[list[float]]:
        """Returns each job's rounds that ran after all had warmed up and before any stopped."""
        start = max(ends[0] or float("inf") for ends in self._ends_s)
        stop = min(
            ends[last] or float("inf")
            for ends, last in zip(self._ends_s, self.last_round, strict=True)
        )
        return [
            [round(b - a, 4) for a, b in pairwise(ends[:]) if start <= a < b <= stop]
            for ends in self._ends_s
        ]


def _rank(case: Case, index: int, rank: int, folder: Path, log: _Log) -> None:
    job = case.jobs[index]
    size = len(job.racks)
    os.environ["GLOO_SOCKET_IFNAME"] = interface()
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / str(index)).as_uri(), rank=rank, world_size=size)
    state = MicroClusterState(job.groups, nodes=[[rank] for rank in range(size)])
    gradient = torch.full((case.gradient_bytes // 4,), float(rank))
    for round_ in range(_MAX_ROUNDS):
        for future in [
            dist.all_reduce(bucket.div_(size), async_op=True)
            if job.grouping == "gloo"
            else state.average(bucket, more=number < case.buckets)
            for number, bucket in enumerate(gradient.chunk(case.buckets), 1)
        ]:
            future.wait()
        if rank == 0:
            log.record(index, round_)
        # No rank can end a round before rank 0 starts it, so all stop after the same one.
        if round_ == log.last_round[index]:
            break
    dist.barrier()
    if not torch.allclose(gradient, torch.tensor((size - 1) / 2), rtol=1e-3):
        raise RuntimeError("The all-reduce gave the wrong mean.")


def _other_traffic(address: str, mbps: float) -> None:
    """Sends UDP at a steady rate, which does not yield to the jobs."""
    period_s = (DATAGRAM_BYTES + HEADER_BYTES) * 8 / (mbps * 1e6)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind(("", PORT))  # The peer's datagrams end here, unread.
        due_s = time.monotonic()
        while True:
            sender.sendto(bytes(DATAGRAM_BYTES), (address, PORT))
            due_s += period_s
            time.sleep(max(0.0, due_s - time.monotonic()))


def _host(namespace: str, work: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its children.
    signal.alarm(_LIMIT_S)  # Ends this one even if the parent was killed.
    os.nice(-10)  # Other work on the machine must not pass for network delay.
    enter(namespace)
    work()


def host_process(namespace: str, work: Callable[[], None]) -> multiprocessing.process.BaseProcess:
    """A process that will do `work` on a host."""
    return _FORK.Process(target=_host, args=(namespace, work))


def _sources(case: Case, network: Network) -> list[multiprocessing.process.BaseProcess]:
    if not case.other_traffic:
        return []
    ends = [network.add_host(bridge, case.nic_mbps) for bridge in ("rack0", "core")]
    mbps = case.other_traffic * case.uplink_mbps
    return [
        host_process(host, partial(_other_traffic, network.addresses[peer], mbps))
        for host, peer in (ends, ends[::-1])
    ]


def _children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_hosts(ranks: list, sources: list, setting: str) -> None:
    """Starts processes, and ends them all when the ranks are done or any has failed."""
    processes = sources + ranks
    try:
        for process in processes:
            process.start()
        while any(rank.is_alive() for rank in ranks):
            wait([process.sentinel for process in processes if process.is_alive()], 1)
            if any(process.exitcode for process in processes):
                break
        if any(process.exitcode for process in processes):
            raise OSError(f"A host in '{setting}' failed, or ran over {_LIMIT_S} s.")
    finally:
        # All are killed before any is awaited, or the rest would report their lost peers.
        alive = [process for process in processes if process.is_alive()]
        for process in alive:
            process.kill()
        for process in alive:
            process.join()


def measure(case: Case, repeats: int) -> Measurement:
    """Times at least `repeats` all-reduces of every job in `case`, after one to warm up."""
    log = _Log(len(case.jobs), repeats)
    with fabric(case) as network, tempfile.TemporaryDirectory() as folder:
        ranks = [
            host_process(
                network.add_host(f"rack{rack}", case.nic_mbps),
                partial(_rank, case, index, rank, Path(folder), log),
            )
            for index, job in enumerate(case.jobs)
            for rank, rack in enumerate(job.racks)
        ]
        sources = _sources(case, network)
        start_s, start_cpu_s = time.monotonic(), _children_cpu_s()
        run_hosts(ranks, sources, case.setting)
        cores = (_children_cpu_s() - start_cpu_s) / (time.monotonic() - start_s)
    return Measurement(case, log.times_s(), round(cores, 3))
