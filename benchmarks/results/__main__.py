"""Regenerates the tables and plots of docs/results.md, engines.md and site.md."""

import argparse
import sys
from pathlib import Path

from benchmarks import page
from benchmarks.results import (
    bursts,
    comparisons,
    engines,
    moving,
    ordinary_rl,
    replays,
    site,
    sweeps,
)
from benchmarks.results.playing import Session

PARTS = {
    "default": comparisons.default,
    "sb3": ordinary_rl.scripts,
    "philly": ordinary_rl.philly,
    "keywords": ordinary_rl.keywords,
    "lagrangian": ordinary_rl.lagrangian,
    "presets": comparisons.presets,
    "moving": moving.moving,
    "engine-jobs": engines.job_errors,
    "engine-scores": engines.scores,
    "leaderboard": site.leaderboard,
    "hyperscale": comparisons.hyperscale,
    "sizes": comparisons.sizes,
    "paper": comparisons.paper,
    "budget": comparisons.budget,
    "search": comparisons.search,
    "levers": comparisons.levers,
    "sweeps": sweeps.sweeps,
    "bursts": bursts.bursts,
    "replay": replays.replay,
}
PAGES = dict.fromkeys(("engine-jobs", "engine-scores"), "engines.md")
PAGES["leaderboard"] = "site.md"


def main() -> None:
    """Runs the chosen parts, and saves each as soon as it is done."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--workers", type=int, default=2, help="processes")
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/results"), help="where training runs are kept"
    )
    args = parser.parse_args()
    session = Session(args.workers, args.runs)
    for part in args.only:
        print(f"Regenerating {part}", file=sys.stderr)
        block = PARTS[part](session)
        page.fill(page.DOCS / PAGES.get(part, "results.md"), {part: block})


if __name__ == "__main__":
    main()
