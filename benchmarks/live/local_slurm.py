"""A real Slurm of four nodes on one machine.

It needs root, iproute2, a C compiler, and Debian's slurmctld, slurmd and slurm-client. Slurm's
daemons listen on every address, so all of it runs in a network namespace that has only loopback.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.live.local_site import until
from benchmarks.testbed.network import CLONE_NEWNET, lack

NODES = 4
_SETTINGS = """\
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n.spool
{settings}
NodeName=node[0-3] NodeHostname={host} NodeAddr=127.0.0.1 Port=[7001-7004] {node}
PartitionName=all Nodes=ALL Default=YES
{partitions}
"""


def isolate() -> None:
    """Moves this process into its own network, or exits with the reason why it cannot."""
    if sys.argv[1:] or lack() or not shutil.which("slurmctld"):
        sys.exit(__doc__)
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        sys.exit("This machine allows no network namespace, so Slurm is not started.")
    for words in "link set lo up", "address add 127.0.0.2/32 dev lo":
        subprocess.run(["ip", *words.split()], check=True)


@contextmanager
def local_slurm(
    folder: Path, settings: str, node: str = "", partitions: str = ""
) -> Iterator[None]:
    """Runs the daemons, with more lines for slurm.conf. Call `isolate` first."""
    host = socket.gethostname().partition(".")[0]
    more = {"settings": settings, "node": node, "partitions": partitions}
    (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, host=host, **more))
    os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
    with (folder / "slurm.log").open("w") as log, ExitStack() as held:
        for words in "slurmctld -D", *(f"slurmd -D -N node{node}" for node in range(NODES)):
            daemon = held.enter_context(subprocess.Popen(words.split(), stdout=log, stderr=log))
            held.callback(daemon.terminate)
        held.callback(_end_jobs)
        yield


def _end_jobs() -> None:
    """A job would outlive the daemons."""
    subprocess.run(["scancel", "--user=root"], check=False)
    until(lambda: not subprocess.getoutput("squeue --noheader"), "the jobs to end")
