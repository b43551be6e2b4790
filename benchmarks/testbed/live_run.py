"""One run of the closed loop: real ranks, agents and a controller, on the shaped network."""

import json
import multiprocessing
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_double, c_int
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch._dynamo  # DDP loads it, which takes each forked rank seconds.
import torch.distributed as dist

from benchmarks.testbed.cases import Case, Job
from benchmarks.testbed.measure import DATAGRAM_BYTES, HEADER_BYTES, PORT, host_process, run_hosts
from benchmarks.testbed.network import INTERFACE, Network, fabric
from benchmarks.testbed.spells import LIKENESS, SCENARIO, TICK_S, WARM_UP_S
from tf_gym.live.demo_job import new_model, training
from tf_gym.runtime import attach

_CLUSTER = SCENARIO.cluster
_JOB = Job((_CLUSTER.nodes_per_rack,) * _CLUSTER.racks_per_pod)
_CASE = Case("closed loop", (_JOB,), 1e3 * _CLUSTER.nic_gbps, 1e3 * _CLUSTER.rack_uplink_gbps)
# As in the likeness.
_LAYERS, _WIDTH = 8, 362
_TF_GYM = "from tf_gym.cli.main import main; main()"
_FORK = multiprocessing.get_context("fork")


class Measured(NamedTuple):
    """A real run: its pace while timed, and rank 0's loss at every iteration."""

    iterations_per_s: float
    losses: list[float]


class Bed:
    """The fabric, with an agent on each node. `bed` makes one and removes it."""

    def __init__(self, network: Network, folder: Path, held: ExitStack) -> None:
        self._network, self._folder = network, folder
        self._nodes = [network.add_host(f"rack{rack}", _CASE.nic_mbps) for rack in _JOB.racks]
        self._other_ends = [
            [network.add_host(bridge, _CASE.nic_mbps) for bridge in (f"rack{rack}", "core")]
            for rack in range(len(_JOB.nodes_by_rack))
        ]
        self._address = f"{network.address_switches()}:7461"
        self._credential, self._counters = folder / "credential", folder / "uplinks.toml"
        self._credential.touch(0o600)
        self._credential.write_text(secrets.token_hex(32))
        self._counters.write_text(
            "".join(
                f'[[counters]]\nuplink = "rack{rack}"\n'
                f'source = "/sys/class/net/up{rack}/statistics/tx_bytes"\n'
                for rack in range(len(self._other_ends))
            )
        )
        for node, namespace in enumerate(self._nodes):
            options = ["--host", f"node{node}", "--state-dir", folder / str(node)]
            options += ["--nic", INTERFACE, "--control", self._address]
            held.enter_context(self._service(namespace, "agent", *options))

    def run(self, controller: str, traffic: np.ndarray) -> Measured:
        """A new job under a new controller, for as long as `traffic` lasts."""
        options = ["--scenario", LIKENESS, "--controller", controller, "--apply", "--json"]
        options += ["--listen", self._address, "--uplinks", self._counters, "--metrics-port", "0"]
        began_s, last = _FORK.RawValue(c_double), _FORK.RawValue(c_int)
        with self._service(self._network.switches, "control", *options) as control:
            if not any(json.loads(line)["agents"] == len(self._nodes) for line in control.stdout):
                raise self._failure()
            sources = [
                host_process(host, partial(_send, self._network.addresses[peer], shares, began_s))
                for ends, shares in zip(self._other_ends, traffic.T, strict=True)
                for host, peer in (ends, ends[::-1])
            ]
            seconds = len(traffic) * TICK_S
            ends_s, losses = self._train(partial(_train_attached, seconds, began_s, last), sources)
            if control.poll() is not None:
                raise self._failure()
        done = np.interp([WARM_UP_S, seconds], np.array(ends_s) - began_s.value, range(len(ends_s)))
        return Measured(np.diff(done)[0] / (seconds - WARM_UP_S), losses)

    def plain_losses(self, iterations: int) -> list[float]:
        """Rank 0's, with DDP as it comes."""
        return self._train(partial(_train_plainly, iterations), [])[1]

    def _train(self, train: partial, others: list) -> list[list[float]]:
        with tempfile.TemporaryDirectory() as scratch:
            ranks = [
                host_process(node, partial(_rank, train, rank, self._folder, Path(scratch)))
                for rank, node in enumerate(self._nodes)
            ]
            run_hosts(ranks, others, _CASE.setting)
            return json.loads((Path(scratch) / "outcome").read_text())

    def _failure(self) -> OSError:
        return OSError(f"The controller failed: {(self._folder / 'control.log').read_text()}")

    @contextmanager
    def _service(self, namespace: str, name: str, *options: object) -> Iterator[subprocess.Popen]:
        command = ["nice", "-n", "-10", "ip", "netns", "exec", namespace, sys.executable]
        command += ["-c", _TF_GYM, name, "--credential", self._credential, *options]
        with (
            (self._folder / f"{name}.log").open("a") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()
                process.communicate()


@contextmanager
def bed() -> Iterator[Bed]:
    """Yields a testbed that is ready to run."""
    with fabric(_CASE) as network, tempfile.TemporaryDirectory() as folder, ExitStack() as held:
        yield Bed(network, Path(folder), held)


def _rank(train: partial, rank: int, agents: Path, scratch: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"], os.environ["TF_GYM_AGENT"] = INTERFACE, f"{agents}/{rank}"
    torch.set_num_threads(1)
    store = (scratch / "store").as_uri()
    dist.init_process_group("gloo", store, rank=rank, world_size=_CLUSTER.nodes)
    outcome = train(new_model(_LAYERS, _WIDTH, _CLUSTER.bucket_mib))
    if rank == 0:
        (scratch / "outcome").write_text(json.dumps(outcome))
    dist.barrier()


def _train_plainly(iterations: int, model: torch.nn.Module) -> tuple[list[float], list[float]]:
    return [], list(islice(training(model, _WIDTH), iterations))


def _train_attached(
    seconds: float, began_s: c_double, last: c_int, model: torch.nn.Module
) -> tuple[list[float], list[float]]:
    attachment, ends_s, losses = attach(model, name="layers", node=str(dist.get_rank())), [], []
    first = dist.get_rank() == 0
    for iteration, loss in enumerate(training(model, _WIDTH), 1):
        ends_s.append(time.monotonic())
        losses.append(loss)
        if iteration == last.value:
            break
        # DDP lays out its buckets anew in the second iteration.
        if first and iteration == 2:
            began_s.value = ends_s[-1]
        # No rank can end an iteration before rank 0 starts it, so all stop after the same one.
        if first and began_s.value and ends_s[-1] > began_s.value + seconds:
            last.value = iteration + 1
    attachment.close()
    return ends_s, losses


def _send(address: str, shares: np.ndarray, began_s: c_double) -> None:
    """Sends UDP at each tick's share of an uplink, from when the job has begun."""
    datagram_s = (DATAGRAM_BYTES + HEADER_BYTES) * 8 / (_CASE.uplink_mbps * 1e6)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind(("", PORT))  # The peer's datagrams end here, unread.
        due_s = time.monotonic()
        while True:
            tick = int((due_s - began_s.value) / TICK_S)
            share = shares[tick] if began_s.value and 0 <= tick < len(shares) else 0
            if share:
                sender.sendto(bytes(DATAGRAM_BYTES), (address, PORT))
            due_s += datagram_s / share if share else TICK_S / 4
            time.sleep(max(0.0, due_s - time.monotonic()))
