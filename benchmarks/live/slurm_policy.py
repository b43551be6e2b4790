"""Applies a policy from the example week to new jobs, on a real local Slurm with stand-in GPUs."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import page
from benchmarks.live import stand_in
from benchmarks.live.local_site import TF_GYM, until
from benchmarks.live.local_slurm import NODES, isolate, local_slurm
from tf_gym.scenario.policy import load_policy

_FROM_THE_WEEK = (
    "import topology topology.conf --nodes gpu[01-08] --into site.toml "
    "--set cluster.gpus_per_node=4",
    "import trace jobs.txt --service partition=serve --into site.toml",
    "replay --scenario site.toml --schedulers recorded --controllers static "
    "--policy-out policy.toml",
)
_NAMES = [f"node{node}" for node in range(NODES)]
# A label, the partition unless it is the rule's, options, tasks, and each task's GPUs.
_JOBS = (
    ("Two nodes", None, "--nodes=2 --gres=gpu:2", 1, 4),
    ("An array", None, "--array=1-3 --gres=gpu:1", 3, 1),
    ("A service", "serve", "--gres=gpu:1", 1, 1),
)
_SETTINGS = """\
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PrologFlags=Alloc
Prolog={folder}/prolog
Epilog={folder}/epilog"""
# The nodes share one machine, so each has its own GPUs' file and its own journal.
_SCRIPT = """\
#!/bin/sh
export LD_LIBRARY_PATH={folder} STAND_IN_NVML={folder}/$SLURMD_NODENAME.gpus PYTHONPATH={root}
exec {command} --state-dir {folder}/$SLURMD_NODENAME.state >> {folder}/{name}.log 2>&1
"""


def _slurm(command: str) -> str:
    return subprocess.run(shlex.split(command), check=True, capture_output=True, text=True).stdout


def _script(folder: Path, name: str, options: str = "") -> None:
    command, root = f"{shlex.join(TF_GYM)} {name} {options}", Path(__file__).parents[2]
    (folder / name).touch(0o755)
    (folder / name).write_text(_SCRIPT.format(folder=folder, root=root, command=command, name=name))


def _check(gpus: list[np.ndarray], label: str, options: str, tasks: int, limits_w: list) -> None:
    """Submits a job, and exits unless it runs under these limits and leaves none behind."""

    def lowered_w() -> list[float]:
        limits_mw = np.concatenate([node["limit_mw"] for node in gpus])
        return sorted((limits_mw[limits_mw != stand_in.FOUND_MW] / 1e3).tolist())

    _slurm(f"sbatch --output=/dev/null {options} --wrap 'touch ran-$SLURM_JOB_ID; sleep 600'")
    until(lambda: len(list(Path().glob("ran-*"))) == tasks, "the job to start")
    until(lambda: len(lowered_w()) >= len(limits_w), "its other nodes' prologs", 30)
    during_w = lowered_w()
    _slurm("scancel --user=root")
    until(lambda: not _slurm("squeue --noheader"), "the epilogs")
    states = set(_slurm("sinfo --noheader --format=%T").split())
    print(f"{label}: lowered to {during_w} W, and afterwards to {lowered_w()}. Nodes: {states}.")
    is_unasked = "squeue did not" in Path("prolog.log").read_text()
    if during_w != sorted(limits_w) or lowered_w() or states != {"idle"} or is_unasked:
        sys.exit(f"Expected {limits_w}.\n{Path('prolog.log').read_text()}")
    for path in Path().glob("ran-*"):
        path.unlink()


def _choose_policy(folder: Path) -> None:
    shutil.copytree(page.DOCS / "examples", folder, dirs_exist_ok=True)
    for words in _FROM_THE_WEEK:
        subprocess.run([*TF_GYM, *words.split()], check=True, capture_output=True)


def _check_other_files(folder: Path, gpus: list[np.ndarray], options: str) -> None:
    Path("policy.toml").write_text("[[rules]\n")
    _check(gpus, "A broken policy", options, 1, [])
    Path("policy.toml").unlink()
    _check(gpus, "A missing policy", options, 1, [])
    # A plan names its jobs beforehand, and a held job shows which id comes next.
    job = int(_slurm("sbatch --parsable --hold --wrap true")) + 1
    lines = [f"1,recorded,power-only,{job}_{t},{n},{200 + t}" for t in (1, 2) for n in _NAMES]
    header = "format_version,scheduler,controller,job_id,host,limit_w"
    Path("plan.csv").write_text("\n".join([header, *lines]))
    _script(folder, "prolog", f"--plan {folder}/plan.csv")
    _check(gpus, "A plan for an array", f"{options} --array=1-2", 2, [201, 202])


def _run(folder: Path) -> None:
    _choose_policy(folder)
    print(Path("policy.toml").read_text())
    policy = load_policy("policy.toml")
    rule = next(rule for rule in policy.rules if rule.limit_w)
    tenant, partition = (rule.tenant or ("new",))[0], (rule.partition or ("batch",))[0]
    stand_in.build(folder)
    gpus = [stand_in.new_gpus(folder / f"{n}.gpus", [f"{n}-a", f"{n}-b"]) for n in _NAMES]
    # Slurm names a job's GPUs to its prolog only if they are devices, and any will do.
    for minor, device in enumerate(["/dev/null", "/dev/zero"]):
        (folder / f"nvidia{minor}").symlink_to(device)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/nvidia[0-1]\n")
    _script(folder, "prolog", f"--policy {folder}/policy.toml")
    _script(folder, "epilog")
    partitions = "\n".join(f"PartitionName={name} Nodes=ALL" for name in (partition, "serve"))
    with local_slurm(folder, _SETTINGS.format(folder=folder), "CPUs=2 Gres=gpu:2", partitions):
        until(lambda: "idle" in subprocess.getoutput("sinfo --noheader --format=%T"), "the nodes")
        for label, other, options, tasks, size in _JOBS:
            where = other or partition
            limit_w = policy.rule_for(tenant, where, "", size).limit_w
            expected_w = [limit_w] * (tasks * size) if limit_w else []
            _check(gpus, label, f"-A {tenant} -p {where} {options}", tasks, expected_w)
        _check_other_files(folder, gpus, f"-A {tenant} -p {partition} --gres=gpu:1")


def main() -> None:
    """Prints each job's limits, and fails unless they are the policy's and are restored."""
    isolate()
    with tempfile.TemporaryDirectory(prefix="tf-gym-") as folder:
        os.chdir(folder)
        try:
            _run(Path(folder))
        except TimeoutError as error:
            sys.exit(
                "\n".join(
                    [*(log.read_text()[-1500:] for log in Path().glob("[eps]*.log")), str(error)]
                )
            )


if __name__ == "__main__":
    main()
