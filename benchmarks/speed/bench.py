"""What the parts share: a row of the table, and ways to time work here or in another checkout.

This module imports nothing from `tf_gym`, so that it also loads beside an older one.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parents[2]
Clock = Callable[[], float]
# Does one round of some work, and returns the seconds that a unit of it took, such as a step.
Timer = Callable[[Clock], float]

_CALL = """
import importlib, json, sys
import benchmarks
sys.path[0], module, name, args = json.loads(sys.argv[1])
print(json.dumps(getattr(importlib.import_module(module), name)(*args)))
"""


class Row(NamedTuple):
    """A measurement and what it is compared with. `at_most` is the target for their ratio."""

    title: str
    value: float
    against: str
    against_value: float
    at_most: float = math.inf
    unit: str = "s"

    @property
    def ratio(self) -> float:
        """The first value over the second."""
        return self.value / self.against_value


class Bench(NamedTuple):
    """How to measure.

    Attributes:
        tiny: Whether to do the least work that gives every row.
        cpu: Whether to count CPU time, which a busy machine changes little, and not the wall's.
        older: A checkout of an earlier release, for the rows that compare with one.
    """

    tiny: bool = False
    cpu: bool = False
    older: Path | None = None

    def size(self, full: Any, tiny: Any) -> Any:
        """The one of two values that this run calls for."""
        return tiny if self.tiny else full

    def seconds(self, *timers: Timer, rounds: int = 5) -> list[float]:
        """Each timer's median. They take turns, so that the machine's drift falls on all alike."""
        clock = time.process_time if self.cpu else time.perf_counter
        turns = [[timer(clock) for timer in timers] for _ in range(self.size(rounds, 1))]
        return np.median(turns, axis=0).tolist()


def timer_of(work: Callable[[], object], repeats: int = 1) -> Timer:
    """Times calls of `work`."""

    def timer(clock: Clock) -> float:
        began_s = clock()
        for _ in range(repeats):
            work()
        return (clock() - began_s) / repeats

    return timer


def call_in(checkout: Path, function: Callable[..., Any], *args: Any, **variables: str) -> Any:
    """Calls one of our functions in a new process, whose `tf_gym` is that of a checkout.

    Its module may use only names that the checkout has. Its arguments and result travel as JSON,
    and `variables` are added to its environment.
    """
    request = json.dumps([str(checkout), function.__module__, function.__name__, args])
    environment = os.environ | {"PYTHONPATH": str(checkout)} | variables
    command = [sys.executable, "-c", _CALL, request]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment).splitlines()[-1])


def make_command(checkout: Path, target: str, args: str) -> list[str]:
    """What runs a checkout's `make` target in this Python's environment, and installs nothing."""
    settings = f"VENV={sys.prefix}", f"ARGS={args}", f"PYTHONPATH={checkout}"
    installed = f"--old-file={sys.prefix}/installed"
    return ["make", "--silent", f"--directory={checkout}", installed, target, *settings]
