"""What Slurm tells a prolog about its job, and which GPUs its numbers stand for."""

import os
import re
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tf_gym.importers.hostlist import expand
from tf_gym.importers.slurm_gpus import parse_gpus
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_text

# A prolog has no PATH.
_COMMANDS = "/usr/bin:/usr/local/bin:/opt/slurm/bin"
_WAIT_S = 10
# None of these is free text, as a job's name is, so a user cannot forge one with another.
_FIELDS = (
    *("JobID", "JobArrayID", "HetJobID", "HetJobOffset", "NumNodes", "tres-alloc"),
    *("Account", "UserName", "Partition", "QOS"),
)


class SlurmJob(NamedTuple):
    """A job that is starting. Empty text is what is not known.

    Attributes:
        names: Its raw id, and the id that sacct prints if that differs, as 500_1 or 500+0.
        gpus: How many the whole job has.
    """

    names: tuple[str, ...]
    tenant: str
    partition: str
    qos: str
    gpus: int


def node_name() -> str:
    """This node's, in Slurm."""
    return os.getenv("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def starting_job(log: Callable[[str], None]) -> SlurmJob:
    """From squeue, since older releases leave most of it out of a prolog's environment."""
    job_id, told = os.environ["SLURM_JOB_ID"], {}
    try:
        told = _ask_squeue(job_id)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log(f"squeue did not describe job {job_id}, so only its environment counts: {error}")

    def fact(field: str, name: str) -> str:
        return told.get(field) or os.getenv(f"SLURM_JOB_{name}", "")

    names = [job_id, told.get("JobArrayID", "")]
    if all(array := [os.getenv(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]):
        names.append("_".join(array))
    if told.get("HetJobOffset", "").isdecimal():
        names.append(f"{told['HetJobID']}+{told['HetJobOffset']}")
    if not (nodes := fact("NumNodes", "NUM_NODES")).isdecimal():
        nodes = "1"
    return SlurmJob(
        tuple(dict.fromkeys(filter(None, names))),
        fact("Account", "ACCOUNT") or fact("UserName", "USER"),
        fact("Partition", "PARTITION"),
        fact("QOS", "QOS"),
        # Slurm counts a job's GPUs only if AccountingStorageTRES lists them.
        int(parse_gpus(told.get("tres-alloc", "")).number) or len(_gpu_numbers()) * int(nodes),
    )


def job_gpus(minors: Mapping[str, int]) -> list[str]:
    """The UUIDs of the job's GPUs on this node.

    Slurm numbers the devices that gres.conf lists. It sorts them by their files, or as NVML does
    if it knows their links. The two orders differ on many servers.

    Args:
        minors: The N of each GPU's /dev/nvidiaN, in NVML's order.
    """
    if not (numbers := _gpu_numbers()):
        return []
    listed, by_links = _configured()
    by_number = {minor: uuid for uuid, minor in minors.items()}
    if listed or by_links:
        order = [m for m in by_number if m in listed or not listed] if by_links else sorted(listed)
        by_number = {n: by_number[minor] for n, minor in enumerate(order) if minor in by_number}
    if unknown := [number for number in numbers if number not in by_number]:
        raise InputError(f"Slurm's GPU {unknown[0]} is no whole GPU that NVML shows on this node.")
    return [by_number[number] for number in numbers]


def _gpu_numbers() -> list[int]:
    return [int(number) for number in os.getenv("SLURM_JOB_GPUS", "").split(",") if number]


def _configured() -> tuple[set[int], bool]:
    """The device files' numbers that gres.conf gives this node, and whether links order them."""
    path = Path(os.getenv("SLURM_CONF", "/etc/slurm/slurm.conf")).with_name("gres.conf")
    minors, detected, has_links = set[int](), {}, False
    for line in read_text(path, 2**24).splitlines() if path.exists() else ():
        pairs = (word.partition("=") for word in line.partition("#")[0].split())
        keys = {key.lower(): value for key, _, value in pairs}
        if "nodename" in keys and node_name() not in expand(keys["nodename"]):
            continue
        if "autodetect" in keys:
            detected["nodename" in keys] = keys["autodetect"].lower()
        if keys.get("name", "").lower() == "gpu" and "file" in keys:
            has_links |= "links" in keys
            ends = (re.search(r"\d+$", file) for file in expand(keys["file"]))
            minors |= {int(end[0]) for end in ends if end}
    # A node's own line overrules the one for all nodes.
    return minors, has_links or detected.get(True, detected.get(False)) == "nvml"


def _ask_squeue(job_id: str) -> dict[str, str]:
    squeue = shutil.which("squeue", path=f"{os.getenv('PATH', '')}:{_COMMANDS}".strip(":"))
    command = [squeue or "squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}"]
    command.append(f"--Format={','.join(f'{field}:|' for field in _FIELDS)}")
    done = subprocess.run(command, capture_output=True, text=True, timeout=_WAIT_S, check=False)
    # An array's own id lists all its tasks.
    for line in done.stdout.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if cells[0] == job_id:
            told = zip(_FIELDS, cells, strict=False)
            return {field: cell for field, cell in told if cell not in ("(null)", "N/A")}
    raise ValueError(done.stderr.strip() or "it lists no such job")
