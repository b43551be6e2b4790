"""Real agents and a real controller on loopback, with a stand-in GPU on each node."""

import multiprocessing
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.live import stand_in
from tf_gym.controllers.base import Controller

TF_GYM = [sys.executable, "-c", "from tf_gym.cli.main import main; main()"]
LEASE_S = 3
_ROOT = Path(__file__).parents[2]


class Restless(Controller):
    """Asks for a new grouping and a low limit at every step, so that there is much to undo."""

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        rng = state or np.random.default_rng(0)
        shape = len(obs), self.view.num_nodes
        return self.view.build_action(rng.normal(size=(*shape, 3)), rng.uniform(-1, 0, shape)), rng


def until(condition: Callable[[], Any], what: str, limit_s: float = 120) -> float:
    """Waits for something, and returns how long that took."""
    start_s = time.monotonic()
    while not condition():
        if time.monotonic() - start_s > limit_s:
            raise TimeoutError(f"Waited {limit_s:g} s for {what}.")
        time.sleep(0.02)
    return time.monotonic() - start_s


class LocalSite:
    """Racks of two nodes. A service is a node's number, or "control". `local_site` makes one."""

    def __init__(self, folder: Path, nodes: int) -> None:
        self.folder, self.services = folder, dict[int | str, subprocess.Popen]()
        stand_in.build(folder)
        self.gpus = [stand_in.new_gpus(folder / f"{n}.gpus", [f"gpu{n}"]) for n in range(nodes)]
        self.credential, self.scenario = folder / "credential", folder / "site.toml"
        self.credential.touch(0o600)
        self.credential.write_text(secrets.token_hex(32))
        self.scenario.write_text(
            f"[cluster]\npods = 1\nracks_per_pod = {(nodes + 1) // 2}\n"
            "nodes_per_rack = 2\ngpus_per_node = 1\n"
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    @property
    def limits_mw(self) -> list[int]:
        """Each node's."""
        return [int(gpus["limit_mw"][0]) for gpus in self.gpus]

    def start_agent(self, node: int, *options: object) -> None:
        """It may set limits from 200 W."""
        where = "--host", f"node{node}", "--state-dir", self.folder / str(node)
        allowed = "--apply", "--min-limit-w", 200, "--lease-s", LEASE_S
        self._start(node, "agent", "--control", self.address, *where, *allowed, *options)

    def start_control(self, *options: object) -> None:
        """It prints JSON to the log."""
        usual = "--scenario", self.scenario, "--listen", self.address, "--metrics-port", 0
        self._start("control", "control", *usual, "--json", *options)

    def log(self, service: int | str) -> str:
        """All that it has printed."""
        return (self.folder / f"{service}.log").read_text()

    def _start(self, service: int | str, *words: object) -> None:
        stand_ins = {
            "LD_LIBRARY_PATH": self.folder,
            "STAND_IN_NVML": f"{self.folder}/{service}.gpus",
        }
        environment = os.environ | {name: str(value) for name, value in stand_ins.items()}
        command = [*TF_GYM, *map(str, words), "--credential", self.credential]
        with (self.folder / f"{service}.log").open("a") as log:
            self.services[service] = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, cwd=_ROOT
            )


@contextmanager
def local_site(nodes: int) -> Iterator[LocalSite]:
    """Yields a site with nothing started, and ends whatever was."""
    with tempfile.TemporaryDirectory(prefix="tf-gym-") as folder:
        site = LocalSite(Path(folder), nodes)
        try:
            yield site
        finally:
            for service in site.services.values():
                service.terminate()
                service.send_signal(signal.SIGCONT)
            for service in site.services.values():
                service.wait()


def rank_context() -> Any:
    """Starts ranks from a server that has imported torch once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "tf_gym.runtime"])
    return context


@contextmanager
def job(site: LocalSite, train: Callable[..., None], *args: Any) -> Iterator[list]:
    """Runs `train(rank, *args)` on every node. Yields the processes, and ends any that remain."""
    ranks = [
        rank_context().Process(target=_rank, args=(site.folder, rank, len(site.gpus), train, args))
        for rank in range(len(site.gpus))
    ]
    for rank in ranks:
        rank.start()
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
        for rank in ranks:
            rank.join()


def _rank(folder: Path, rank: int, ranks: int, train: Callable[..., None], args: tuple) -> None:
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"], os.environ["TF_GYM_AGENT"] = "lo", f"{folder}/{rank}"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=ranks)
    train(rank, *args)
    dist.barrier()
