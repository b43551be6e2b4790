"""Kills commands at random moments, and checks that nothing that was saved is lost.

After each kill, whatever is on disk must open whole, and the command must start again or resume,
and end as an unbroken run does. With --interrupt, it sends Ctrl-C instead, and reports the slowest
stop.
"""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import tf_gym
from tf_gym.controllers.weights import load_weights

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
CONFIG = "steps = 40000\nround_steps = 3000\nenvs = 16\nval_episodes = 2\n[[variations]]\n"
SITE = '# Mine.\n[control]\nlevers = "power"\n'


class Case(NamedTuple):
    """A command, and what it leaves.

    Attributes:
        result: The file that an unbroken run ends with, as a pattern.
        check: Raises if what a kill left is not whole. Returns any options for running again.
    """

    command: str
    result: str
    check: Callable[[Path, bytes], str]


def check_train(folder: Path, whole: bytes) -> str:
    if (folder / "run/controller.json").exists():
        load_weights(folder / "run")
    return "--resume" if (folder / "run/run.json").exists() else ""


def check_compare(folder: Path, whole: bytes) -> str:
    if (table := folder / "log/table.csv").exists():
        assert set(table.read_bytes().splitlines()) <= set(whole.splitlines())
        episodes = (
            pd.read_csv(folder / "log/episodes.csv").groupby(["placement", "controller"]).size()
        )
        assert all(
            episodes[row.placement, row.controller] == 32 for row in pd.read_csv(table).itertuples()
        )
    return ""


def check_replay(folder: Path, whole: bytes) -> str:
    if (out := folder / "jobs.csv").exists():
        assert set(out.read_bytes().splitlines()) <= set(whole.splitlines())
        out.unlink()
    return ""


def check_import(folder: Path, whole: bytes) -> str:
    assert tf_gym.load_scenario(folder / "site.toml").control.levers == "power"
    assert (folder / "site.toml").read_bytes() in (SITE.encode(), whole)
    return ""


CASES = {
    "train": Case(
        "train ppo --scenario small --config config.toml --out run",
        "run/weights.safetensors",
        check_train,
    ),
    "compare": Case(
        "compare --scenario small --controllers static,pid,tuned --episodes 32 --logdir log",
        "log/**/table.csv",
        check_compare,
    ),
    "replay": Case(
        "replay --scenario small --jobs 40 --no-guesses --jobs-out jobs.csv",
        "jobs.csv",
        check_replay,
    ),
    "import": Case("import topology topology.conf --into site.toml", "site.toml", check_import),
}


def start(command: str, folder: Path) -> subprocess.Popen:
    """Starts a command that heeds Ctrl-C, even if this process does not."""
    return subprocess.Popen(
        [sys.executable, "-m", "tf_gym", *command.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def fresh(scratch: str) -> Path:
    """A folder with the commands' inputs."""
    folder = Path(shutil.copytree(EXAMPLES, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))
    (folder / "config.toml").write_text(CONFIG)
    (folder / "site.toml").write_text(SITE)
    return folder


def finish(case: Case, folder: Path, options: str = "") -> bytes:
    """Runs a command to its end. Returns its result."""
    assert start(f"{case.command} {options}", folder).wait() == 0, (
        f"{case.command} {options} failed"
    )
    return max(folder.glob(case.result), key=lambda path: path.stat().st_mtime).read_bytes()


def main() -> None:
    """Takes the commands in turn."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=52)
    parser.add_argument("--interrupt", action="store_true")
    args, draws = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            finish(case, fresh(scratch))  # Compiles.
            start_s = time.monotonic()
            whole, length_s = finish(case, fresh(scratch)), time.monotonic() - start_s
            stops_s = []
            while len(stops_s) < args.kills / len(CASES):
                folder = fresh(scratch)
                process = start(case.command, folder)
                # The first part of a run only imports.
                time.sleep(length_s * draws.uniform(0.3, 1))
                if process.poll() is not None:
                    continue
                start_s = time.monotonic()
                process.send_signal(signal.SIGINT if args.interrupt else signal.SIGKILL)
                process.wait()
                stops_s.append(time.monotonic() - start_s)
                assert finish(case, folder, case.check(folder, whole)) == whole
            print(
                f"{name}: {len(stops_s)} stops lost nothing. The slowest took {max(stops_s):.1f} "
                "s.",
                flush=True,
            )


if __name__ == "__main__":
    main()
