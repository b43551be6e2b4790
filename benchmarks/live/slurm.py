"""Runs docs/examples/live/job.sbatch on a real local Slurm, under a real controller."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import page
from benchmarks.live.local_site import TF_GYM, local_site, until
from benchmarks.live.local_slurm import NODES, isolate, local_slurm

_TOPOLOGY = """\
SwitchName=leaf0 Nodes=node[0,2]
SwitchName=leaf1 Nodes=node[1,3]
SwitchName=spine Switches=leaf[0-1]
"""
# The nodes share one machine, so each task is told where its own agent is.
_TASK_PROLOG = '#!/bin/sh\necho "export TF_GYM_AGENT={folder}/${{SLURMD_NODENAME#node}}"\n'


def _run() -> str:
    with local_site(NODES) as site:
        folder = site.folder
        (folder / "topology.conf").write_text(_TOPOLOGY)
        (folder / "task-prolog").touch(0o755)
        (folder / "task-prolog").write_text(_TASK_PROLOG.format(folder=folder))
        shutil.copytree(page.DOCS / "examples" / "live", folder, dirs_exist_ok=True)
        os.chdir(folder)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        site.scenario.unlink()
        imported = "import", "topology", "topology.conf", "--into", site.scenario
        subprocess.run([*TF_GYM, *imported], check=True, stdout=subprocess.DEVNULL)
        with local_slurm(folder, f"TopologyPlugin=topology/tree\nTaskProlog={folder}/task-prolog"):
            site.start_control("--controller", "all-rack", "--apply")
            for node in range(NODES):
                site.start_agent(node)
            until(lambda: '"agents": 4' in site.log("control"), "the agents")
            submit = "sbatch --wait --quiet --output=out --export=ALL,MASTER_ADDR=127.0.0.1"
            subprocess.run([*submit.split(), "job.sbatch"], check=False, timeout=300)
        return (folder / "out").read_text()


def main() -> None:
    """Prints the job's output, and fails unless it was grouped by Slurm's racks."""
    isolate()
    print(output := _run())
    if "racks ['leaf0', 'leaf1', 'leaf0', 'leaf1'], groups [[0, 2], [1, 3]]" not in output:
        sys.exit("The job was not grouped by its racks.")


if __name__ == "__main__":
    main()
