"""Regenerates the tables of docs/scheduler-results.md."""

import argparse
from pathlib import Path

from benchmarks import page
from benchmarks.scheduler import speed, tables

PARTS = {
    "presets": tables.presets,
    "levers": tables.levers,
    "learning": tables.learning,
    "philly": tables.philly,
    "larger": tables.larger,
    "search": tables.search,
    "engines": tables.engines,
    "speed": lambda scoring: speed.table(scoring.count(8), {"workload": {"days": scoring.days}}),
}


def main() -> None:
    """Runs the chosen parts, and saves each as soon as it is done."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scheduler", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--runs", type=Path, default=Path("runs/scheduler"), help="for training")
    parser.add_argument("--split", default="test", help="only test's tables are saved")
    parser.add_argument("--share", type=float, default=1.0, help="of the episodes, for a trial")
    parser.add_argument("--days", type=float, default=tables.Scoring.days, help="likewise")
    args = parser.parse_args()
    for part in args.only:
        block = PARTS[part](tables.Scoring(args.runs, args.split, args.share, args.days))
        print(block, flush=True)
        if (args.split, args.share, args.days) == ("test", 1, tables.Scoring.days):
            page.fill(page.DOCS / "scheduler-results.md", {part: block})


if __name__ == "__main__":
    main()
