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
import psutil
import torch
import torch._dynamo  # DDP loads it, which takes each forked rank seconds.
import torch.distributed as dist

from benchmarks.testbed.cases import Case, CaseJob
from benchmarks.testbed.measure import DATAGRAM_BYTES, HEADER_BYTES, PORT, host_process, run_hosts
from benchmarks.testbed.network import Network, fabric, interface
from benchmarks.testbed.spells import SHAPES, TICK_S, WARM_UP_S, scenario_of
from tf_gym.live.demo_job import new_model, training
from tf_gym.runtime import attach
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.models import BACKWARD_SHARE
from tf_gym.scenario.scenario import Scenario

# As in the likenesses, and about how long the ranks really compute.
_LAYERS, _WIDTH, _BUCKET_CAP_MIB, _REAL_COMPUTE_S = 8, 362, 0.5, 0.02
_TF_GYM = "from tf_gym.cli.main import main; main()"
_FORK = multiprocessing.get_context("fork")


class Measured(NamedTuple):
    """A real run: its pace while timed, rank 0's every loss, and the cores that it used."""

    iterations_per_s: float
    losses: list[float]
    cores: float


class Bed:
    """The fabric, with an agent on each node. `bed` makes one and removes it."""

    def __init__(self, shape: str, network: Network, folder: Path, held: ExitStack) -> None:
        self._likeness, self._scenario = SHAPES[shape], scenario_of(shape)
        self._network, self._folder, self._case = network, folder, _case(self._scenario)
        (job,), nic_mbps = self._case.jobs, self._case.nic_mbps
        rails = self._rails = self._scenario.cluster.gpus_per_node
        self._nodes = [network.add_host(f"rack{r}", nic_mbps / rails, rails) for r in job.racks]
        self._other_ends = [
            [network.add_host(bridge, nic_mbps) for bridge in (f"rack{rack}", "core")]
            for rack in range(len(job.nodes_by_rack))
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
            options += [
                "--control",
                self._address,
                *(f"--nic={interface(r)}" for r in range(rails)),
            ]
            held.enter_context(self._service(namespace, "agent", *options))

    def run(self, controller: str, traffic: np.ndarray) -> Measured:
        """A new job under a new controller, for as long as `traffic` lasts."""
        options = ["--scenario", self._likeness, "--controller", controller, "--apply", "--json"]
        options += ["--listen", self._address, "--uplinks", self._counters, "--metrics-port", "0"]
        began_s, last = _FORK.RawValue(c_double), _FORK.RawValue(c_int)
        with self._service(self._network.switches, "control", *options) as control:
            if not any(json.loads(line)["agents"] == len(self._nodes) for line in control.stdout):
                raise self._failure()
            send = partial(_send, self._case.uplink_mbps, began_s)
            sources = [
                host_process(host, partial(send, self._network.addresses[peer], shares))
                for ends, shares in zip(self._other_ends, traffic.T, strict=True)
                for host, peer in (ends, ends[::-1])
            ]
            seconds = len(traffic) * TICK_S
            train = partial(_train_attached, self._scenario, seconds, began_s, last)
            start_s, start_cpu_s = time.monotonic(), _cpu_s()
            ends_s, losses = self._train(train, sources)
            cores = (_cpu_s() - start_cpu_s) / (time.monotonic() - start_s)
            if control.poll() is not None:
                raise self._failure()
        done = np.interp([WARM_UP_S, seconds], np.array(ends_s) - began_s.value, range(len(ends_s)))
        return Measured(np.diff(done)[0] / (seconds - WARM_UP_S), losses, cores)

    def plain_losses(self, iterations: int) -> list[float]:
        """Rank 0's, with DDP as it comes."""
        return self._train(partial(_train_plainly, iterations), [])[1]

    def _train(self, train: partial, others: list) -> list[list[float]]:
        with tempfile.TemporaryDirectory() as scratch:
            run = partial(_rank, self._scenario, train, self._folder, Path(scratch))
            ranks = [
                host_process(self._nodes[rank // self._rails], partial(run, rank))
                for rank in range(self._rails * len(self._nodes))
            ]
            run_hosts(ranks, others, self._case.setting)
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
def bed(shape: str) -> Iterator[Bed]:
    """Yields a testbed that is ready to run."""
    with ExitStack() as held:
        network = held.enter_context(fabric(_case(scenario_of(shape))))
        yield Bed(shape, network, Path(held.enter_context(tempfile.TemporaryDirectory())), held)


def _cpu_s() -> float:
    """That of this process and its children, and of the kernel's forwarding for anyone."""
    own = psutil.Process()
    times = (process.cpu_times() for process in (own, *own.children(recursive=True)))
    spent_s = sum(t.user + t.system + t.children_user + t.children_system for t in times)
    return spent_s + psutil.cpu_times().softirq


def _case(scenario: Scenario) -> Case:
    cluster = scenario.cluster
    job = CaseJob((cluster.nodes_per_rack,) * cluster.racks_per_pod)
    return Case("closed loop", (job,), 1e3 * cluster.nic_gbps, 1e3 * cluster.rack_uplink_gbps)


def _rank(scenario: Scenario, train: partial, agents: Path, scratch: Path, rank: int) -> None:
    cluster = scenario.cluster
    node, rail = divmod(rank, cluster.gpus_per_node)
    os.environ |= {"GLOO_SOCKET_IFNAME": interface(rail), "TF_GYM_AGENT": f"{agents}/{node}"}
    torch.set_num_threads(1)
    store, ranks = (scratch / "store").as_uri(), cluster.nodes * cluster.gpus_per_node
    dist.init_process_group("gloo", store, rank=rank, world_size=ranks)
    outcome = train(new_model(_LAYERS, _WIDTH, _BUCKET_CAP_MIB))
    if rank == 0:
        (scratch / "outcome").write_text(json.dumps(outcome))
    dist.barrier()


def _train_plainly(iterations: int, model: torch.nn.Module) -> tuple[list[float], list[float]]:
    return [], list(islice(training(model, _WIDTH), iterations))


def _train_attached(
    scenario: Scenario, seconds: float, began_s: c_double, last: c_int, model: torch.nn.Module
) -> tuple[list[float], list[float]]:
    node = dist.get_rank() // scenario.cluster.gpus_per_node
    _lengthen(model.module, models_of(scenario)["layers"].compute_s - _REAL_COMPUTE_S)
    attachment, ends_s, losses = attach(model, name="layers", node=str(node)), [], []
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


def _lengthen(layers: torch.nn.Module, compute_s: float) -> None:
    """Has each layer sleep in both passes, as a GPU's host would, for so long in all."""

    def sleep(_layer: torch.nn.Module, _inputs: object, output: torch.Tensor) -> None:
        time.sleep((1 - BACKWARD_SHARE) * compute_s / _LAYERS)
        output.register_hook(lambda _: time.sleep(BACKWARD_SHARE * compute_s / _LAYERS))

    for layer in layers.children() if compute_s > 0 else ():
        layer.register_forward_hook(sleep)


def _send(uplink_mbps: float, began_s: c_double, address: str, shares: np.ndarray) -> None:
    """Sends UDP at each tick's share of an uplink, from when the job has begun."""
    datagram_s = (DATAGRAM_BYTES + HEADER_BYTES) * 8 / (uplink_mbps * 1e6)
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
