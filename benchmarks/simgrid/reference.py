"""SimGrid's answers, each from a process of its own."""

import functools
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.simgrid.cases import Case, Tree

MISSING = "SimGrid's Python bindings are missing: install Debian's python3-simgrid"


@functools.cache
def interpreter() -> str | None:
    """A Python that can import SimGrid: this one, or else the system's."""
    for python in (sys.executable, "/usr/bin/python3"):
        probe = [python, "-c", "from simgrid import Engine"]
        if Path(python).exists() and not subprocess.run(probe, capture_output=True).returncode:
            return python
    return None


def play(request: dict[str, Any]) -> dict[str, Any]:
    """Hands `request` to the player and returns its answer."""
    python = interpreter()
    if python is None:
        raise RuntimeError(f"{MISSING}.")
    command = [python, str(Path(__file__).with_name("player.py"))]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"SimGrid failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def flow_rates(fabric: Tree, pairs: list[tuple[int, int]]) -> list[float]:
    """The max-min fair rate, in bytes a second, of the slower of each pair's two flows."""
    flows = [flow for pair in pairs for flow in (pair, pair[::-1])]
    rates = play({"fabric": asdict(fabric), "flows": flows, "span_s": 100.0})["bytes_per_s"]
    return list(map(min, rates[::2], rates[1::2]))


def iteration_times(case: Case) -> list[float]:
    """Each job's mean iteration time in seconds, with every ring step of every bucket played."""
    kept = ([end for end in ends if end > case.warm_s] for ends in play(asdict(case))["ends_s"])
    return [(ends[-1] - ends[0]) / (len(ends) - 1) for ends in kept]
