"""Shows whether the CPU limits the closed loop's testbed, by holding all of it to one core.

Needs Linux, root, iproute2 and about 4 minutes. The job is grouped by rack, with no other traffic:
that is its fastest pace, and takes the most CPU time.
"""

import argparse
import os
import signal

import numpy as np

from benchmarks import page
from benchmarks.testbed.live_run import Measured, bed
from benchmarks.testbed.network import lack
from benchmarks.testbed.spells import SHAPES, TICK_S, WARM_UP_S, scenario_of


def run_on(cores: set[int], shape: str, seconds: int) -> Measured:
    """A run in which every process of the testbed is held to these cores."""
    ticks, racks = round((WARM_UP_S + seconds) / TICK_S), scenario_of(shape).cluster.racks_per_pod
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        with bed(shape) as testbed:
            return testbed.run("all-rack", np.zeros((ticks, racks)))
    finally:
        os.sched_setaffinity(0, allowed)


def main() -> None:
    """Measures, and prints a table."""
    parser = argparse.ArgumentParser("python -m benchmarks.testbed.cores", description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="timed in each run: 1 to 120")
    parser.add_argument("--write", action="store_true", help="also update docs/live.md")
    args = parser.parse_args()
    if not 1 <= args.seconds <= 120:
        parser.error("--seconds is from 1 to 120")
    if lacking := lack():
        parser.error(lacking)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cores, rows = os.sched_getaffinity(0), []
    for shape in SHAPES:
        free, held = (run_on(some, shape, args.seconds) for some in (cores, {max(cores)}))
        paces = free.iterations_per_s, held.iterations_per_s
        change = f"{paces[1] / paces[0] - 1:+.1%}"
        rows.append([f"`{shape}`", f"{free.cores:.2f}", *(f"{p:.3f}" for p in paces), change])
    header = "Shape", "Busy cores", f"Iterations a second on {len(cores)} cores", "On one", "Change"
    print(text := page.table(header, rows))
    if args.write:
        page.fill(page.DOCS / "live.md", {"cores": text})


if __name__ == "__main__":
    main()
