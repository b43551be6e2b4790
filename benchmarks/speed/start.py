"""What a new process costs: compiling, loading and memory."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import psutil

from benchmarks.speed.bench import ROOT, Bench, Row, call_in, make_command
from benchmarks.speed.timers import ID, sized
from tf_gym.envs.simulation import episodes_of

# Listing processes for their CPU time is itself costly, so that is done less often.
_POLL_S, _CPU_POLL_S = 0.05, 0.5


def make_compare(bench: Bench, checkout: Path, cache: str) -> tuple[float, float]:
    """The seconds until `make compare` has saved its first row, and until it ends."""
    # A tiny run takes the kernels that are there.
    environment = os.environ | bench.size({"NUMBA_CACHE_DIR": cache}, {})
    few = bench.size("", "--episodes 1 --workers 1 --controllers static --placements hived")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as said:
        command = make_command(checkout, "compare", f"--logdir {folder} {few}")
        began_s, first_s, cpu_s = time.perf_counter(), 0.0, dict[int, float]()
        with subprocess.Popen(command, stdout=said, stderr=said, env=environment) as make:
            while make.returncode is None:
                time.sleep(_CPU_POLL_S if bench.cpu else _POLL_S)
                cpu_s |= _cpu_s_by_process(make.pid) if bench.cpu else {}
                make.poll()
                spent_s = sum(cpu_s.values()) if bench.cpu else time.perf_counter() - began_s
                first_s = first_s or spent_s * Path(folder, "table.csv").exists()
        if make.returncode:
            said.seek(0)
            raise RuntimeError(f"make compare failed in {checkout}: {said.read()}")
    return first_s, spent_s


def _cpu_s_by_process(parent: int) -> dict[int, float]:
    spent_s = {}
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            spent_s[child.pid] = sum(child.cpu_times()[:2])
    return spent_s


def first_run(bench: Bench) -> Iterator[Row]:
    """`make compare` with nothing compiled, against a second run and against an older release."""
    titles = "A first `make compare`, to its first row", "A first `make compare`, to its end"
    with tempfile.TemporaryDirectory() as cache:
        cold_s = make_compare(bench, ROOT, cache)
        warm_s = cold_s if bench.tiny else make_compare(bench, ROOT, cache)
    for title, ours_s, later_s in zip(titles, cold_s, warm_s, strict=True):
        yield Row(title, ours_s, "A later one", later_s)
    if bench.older:
        with tempfile.TemporaryDirectory() as cache:
            first_s, whole_s = make_compare(bench, bench.older, cache)
        yield Row(titles[0], cold_s[0], "The last release", first_s, 0.6)
        yield Row(titles[1], cold_s[1], "The last release", whole_s)


def first_step(gpus: int) -> tuple[float, float, int, int]:
    """This process's wall and CPU seconds at its first step, its bytes, and the environment's."""
    env, process = gym.make(ID, scenario=sized(gpus)), psutil.Process()
    env.reset(seed=0)
    env.step(env.action_space.sample())
    times_s = time.time() - process.create_time(), time.process_time()
    return *times_s, process.memory_info().rss, episodes_of(env).rows.nbytes


def processes(bench: Bench) -> Iterator[Row]:
    """The time from Python's start to a first step, and the memory taken by then."""
    sizes = bench.size((256, 2_560, 16_384), (256,))
    with tempfile.TemporaryDirectory() as cache:
        variables = bench.size({"NUMBA_CACHE_DIR": cache}, {})
        runs = [
            call_in(ROOT, first_step, gpus, **variables)
            for gpus in bench.size((256, *sizes), sizes)
        ]
    cold, warm = runs[0], runs[-len(sizes) :]
    yield Row(
        "A first step, with nothing compiled", cold[bench.cpu], "A later run", warm[0][bench.cpu]
    )
    for gpus, (*_, whole, state) in zip(sizes, warm, strict=True):
        title = f"An environment's state at {gpus:,} GPUs"
        yield Row(title, state / 1e6, "The whole process", whole / 1e6, unit="MB")
