"""Time and memory of `tf-gym import trace --into`, on made-up logs of growing length.

Targets: a million rows in under 30 s and 1 GB, growing linearly. Each import runs in a fresh
process, and its time is CPU time, so that other work on the machine hardly counts.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

MAX_S_A_MILLION = 30
MAX_GB_A_MILLION = 1
MAX_GROWTH = 1.3
START_EPOCH_S = 1_735_689_600


def jobs(count: int) -> Iterator[tuple[int, int, int, int]]:
    """Each job's id, submit time, GPUs and run time. All ran, which is the costliest case."""
    rng = np.random.default_rng(0)
    submit_s = START_EPOCH_S + rng.integers(0, 30_000_000, count)
    gpus, duration_s = 2 ** rng.integers(0, 6, count), rng.integers(1, 90_000, count)
    return zip(range(10**7, 10**7 + count), submit_s, gpus, duration_s, strict=True)


def trace_csv(count: int) -> Iterator[str]:
    """Lines of our own format."""
    yield "job_id,submit_s,gpus,duration_s,model,tenant\n"
    for job, submit_s, gpus, duration_s in jobs(count):
        yield f"{job},{submit_s},{gpus},{duration_s},resnet50,team{job % 40}\n"


def sacct(count: int) -> Iterator[str]:
    """Lines of the recommended sacct command."""
    yield "JobID|Account|User|Submit|Start|End|ElapsedRaw|AllocTRES|NodeList|State\n"
    for job, submit_s, gpus, duration_s in jobs(count):
        times = "|".join(str(np.datetime64(int(submit_s + s), "s")) for s in (0, 9, 9 + duration_s))
        tres = f"billing=64,cpu={job % 64},gres/gpu:a100={gpus},gres/gpu={gpus},mem=256G,node=4"
        hosts = f"gpu[{job % 900:03}-{job % 900 + 3:03}]"
        yield f"{job}|team{job % 40}|u{job % 500}|{times}|{duration_s}|{tres}|{hosts}|COMPLETED\n"


def measure(path: Path, count: int) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of one import."""
    command = [sys.executable, "-c", "from tf_gym.cli.main import main; main()", "import", "trace"]
    command += [str(path), "--into", str(path.with_suffix(".toml")), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        imported = json.load(process.stdout)["jobs"]
        usage = os.wait4(process.pid, 0)[2]
    if imported != count:
        sys.exit(f"{imported:,} of {count:,} jobs were imported.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak_bytes / 1e9


def main() -> None:
    """Prints a row a format, and exits 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    print(f"| Format | CPU time, {rows:,} rows | Peak memory | Time a row, over a quarter's |")
    print("|---|---|---|---|")
    met = True
    for name, lines in {"trace CSV": trace_csv, "sacct": sacct}.items():
        results = []
        for count in (rows // 4, rows):
            with TemporaryDirectory() as folder:
                path = Path(folder, "jobs.txt")
                with path.open("w") as file:
                    file.writelines(lines(count))
                results.append(measure(path, count))
        (quarter_s, _), (time_s, peak_gb) = results
        growth, millions = time_s / (4 * quarter_s), max(1, rows / 1e6)
        print(f"| {name} | {time_s:.1f} s | {peak_gb:.2f} GB | {growth:.2f} |", flush=True)
        met &= time_s < MAX_S_A_MILLION * millions and peak_gb < MAX_GB_A_MILLION * millions
        met &= growth < MAX_GROWTH
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
