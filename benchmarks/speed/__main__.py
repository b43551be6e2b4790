"""Measures the tables of docs/performance.md, and says which targets are met.

python -m benchmarks.speed [--only PART ...] [--older CHECKOUT] [--write]

A part is a function that takes a `Bench` and yields `Row`s. It fills the block `speed-PART` of the
page as soon as it ends. Rows that need an older checkout, SimGrid or the Philly trace are left out
without them.
"""

import argparse
import math
import os
import platform
import sys
import time
from pathlib import Path

from benchmarks import page
from benchmarks.speed import commands, growth, learning, others, start, steps
from benchmarks.speed.bench import Bench, Row

PAGE = page.DOCS / "performance.md"
PARTS = {
    "interfaces": steps.interfaces,
    "features": steps.features,
    "scale": steps.scale,
    "forks": steps.forks,
    "decisions": steps.decisions,
    "commands": commands.commands,
    "training": learning.training,
    "scoring": learning.scoring,
    "recipe": learning.recipe,
    "growth": growth.growth,
    "first-run": start.first_run,
    "processes": start.processes,
    "release": others.release,
    "simgrid": others.simgrid,
}
HEADER = ("What is measured", "Result", "Compared with", "Its result", "Ratio")


def cells(row: Row) -> tuple[str, ...]:
    """A row as the page shows it."""
    values = (_with_unit(value, row.unit) for value in (row.value, row.against_value))
    return row.title, next(values), row.against, next(values), _rounded(row.ratio)


def verdict(row: Row) -> str:
    """Whether a row meets its target, if it has one."""
    if row.at_most == math.inf:
        return ""
    return f"at most {row.at_most:g}: {'met' if row.ratio <= row.at_most else 'MISSED'}"


def machine() -> str:
    """What the figures are measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    model = next(models, platform.machine())
    return f"{os.cpu_count()} CPUs ({model}), with Python {platform.python_version()}"


def _with_unit(value: float, unit: str) -> str:
    prefix, scale = ("", 1) if value >= 1 else ("m", 1e3) if value >= 1e-3 else ("µ", 1e6)
    return f"{_rounded(value * scale)} {prefix}s" if unit == "s" else f"{_rounded(value)} {unit}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def main(arguments: list[str] | None = None) -> None:
    """Prints each part's table with its targets. The page gets the table without them."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--older", type=Path, help="a checkout of the last release")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--write", action="store_true", help="update docs/performance.md")
    choice.add_argument("--tiny", action="store_true", help="only check that every part runs")
    args = parser.parse_args(arguments)
    if args.older and not (args.older / "tf_gym").is_dir():
        parser.error(f"{args.older} holds no tf_gym folder. Make one with git worktree add.")
    bench = Bench(args.tiny, args.cpu, args.older and args.older.resolve())
    note = f"Measured in {'CPU' if args.cpu else 'wall-clock'} time on {machine()}."
    for part in args.only:
        rows = []
        for row in PARTS[part](bench):
            rows.append(row)
            print(f"{time.strftime('%X')} {row.title}: {_rounded(row.ratio)}", file=sys.stderr)
        if not rows:
            print(f"{part}: not measured\n", flush=True)
            continue
        judged = page.table((*HEADER, "Target"), [(*cells(row), verdict(row)) for row in rows])
        print(f"{part}\n\n{judged}\n", flush=True)
        if args.write:
            page.fill(PAGE, {f"speed-{part}": f"{page.table(HEADER, map(cells, rows))}\n\n{note}"})
    print(note)


if __name__ == "__main__":
    main()
