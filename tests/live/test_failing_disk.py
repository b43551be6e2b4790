"""Limits return whatever becomes of the agent's disk. The test is its controller and its job."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.live.kills import VICTIMS
from benchmarks.live.local_site import TF_GYM, until
from benchmarks.live.stand_in import FOUND_MW
from tests.live.test_agent import RANK, SECRET
from tf_gym.live import transport
from tf_gym.live.journal import Journal
from tf_gym.runtime.reporter import Reporter
from tf_gym.telemetry.messages import SOCKET_NAME, NodeReport, Order, Poll


@pytest.fixture
def disk():
    """A small file system of the test's own."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["mount", "-t", "tmpfs", "-o", "size=64k,mode=755", "tmpfs", folder]
        if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("mounting a small disk needs root on Linux")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)
        shutil.rmtree(Journal(Path(folder) / "state").spare.parent, ignore_errors=True)


def spoil(disk, fault):
    if fault == "full":
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**17))
    elif fault == "removed":
        shutil.rmtree(disk / "state")
    else:
        # The disk itself cannot be remounted while the agent has its lock open.
        subprocess.run(["mount", "--bind", "-o", "ro", disk, disk], check=True)


def limit_both_gpus(line, records):
    while (records["limit_mw"] == FOUND_MW).any():
        assert line.poll(60_000)
        peer, data = line.recv_multipart()
        token = NodeReport.model_validate_json(data).token
        transport.send(line, Order(token=token, limits_w={"a": 200, "b": 230}), peer)
        line.poll(100)
        transport.send(line, Poll(), peer)


@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("fault", ["full", "read-only", "removed"])
def test_every_limit_returns(records, disk, tmp_path, fault, victim):
    (credential := tmp_path / "credential").touch(0o600)
    credential.write_bytes(SECRET)
    command = [*TF_GYM, "agent", "--state-dir", disk / "state"]
    with ExitStack() as held:
        line = held.enter_context(transport.listen(transport.Address("127.0.0.1", 0), SECRET))
        options = ["--control", str(transport.bound_address(line)), "--credential", credential]
        options += ["--apply", "--min-limit-w", "200", "--lease-s", "2"]
        full = held.enter_context(open("/dev/full", "w"))
        agent = held.enter_context(subprocess.Popen(command + options, stdout=full, stderr=full))
        held.callback(agent.kill)
        for rank, gpu in enumerate("ab"):
            report = RANK.model_copy(update={"rank": rank, "gpu": gpu})
            held.enter_context(closing(Reporter(disk / "state" / SOCKET_NAME, lambda r=report: r)))
        limit_both_gpus(line, records)
        spoil(disk, fault)
        if fault == "read-only":
            held.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
            assert not os.access(disk / "state", os.W_OK)
        if victim == "an agent and its guard":
            for guard in psutil.Process(agent.pid).children():
                guard.kill()
        if victim != "the controller":
            agent.send_signal(signal.SIGSTOP if "SIGSTOP" in victim else signal.SIGKILL)
        if victim == "an agent and its guard":
            assert subprocess.run([*command, "--restore"], stdout=full, stderr=full).returncode == 0
        until(lambda: (records["limit_mw"] == FOUND_MW).all(), "the limits to return", 30)
        assert victim != "the controller" or agent.poll() is None
        until(lambda: not Journal(disk / "state").read(), "the journal to empty", 30)
