"""Regenerates the tables and plots of docs/results.md, engines.md and leaderboard.md."""

import argparse
import sys
from pathlib import Path

from benchmarks import page
from benchmarks.results import (
    bursts,
    comparisons,
    engines,
    leaderboards,
    moving,
    ordinary_rl,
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
    "leaderboard-v0": leaderboards.control,
    "leaderboard-site": leaderboards.site,
    "leaderboard-scheduler": leaderboards.scheduler,
    "hyperscale": comparisons.hyperscale,
    "hyperscale-planner": comparisons.hyperscale_planner,
    "sizes": comparisons.sizes,
    "paper": comparisons.paper,
    "budget": comparisons.budget,
    "search": comparisons.search,
    "levers": comparisons.levers,
    "sweeps": sweeps.sweeps,
    "bursts": bursts.bursts,
}


def page_of(part: str) -> Path:
    """The page that holds a part's table."""
    pages = {"engine": "engines.md", "leaderboard": "leaderboard.md"}
    return page.DOCS / pages.get(part.split("-", maxsplit=1)[0], "results.md")


def main() -> None:
    """Runs the chosen parts, and saves each as soon as it is done."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--workers", type=int, default=2, help="processes")
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/results"), help="where training runs are kept"
    )
    parser.add_argument(
        "--share", type=float, default=1.0, help="of the episodes, for a trial that only prints"
    )
    args = parser.parse_args()
    session = Session(args.workers, args.runs, args.share)
    for part in args.only:
        print(f"Regenerating {part}", file=sys.stderr)
        block = PARTS[part](session)
        print(block, flush=True)
        if args.share == 1:
            page.fill(page_of(part), {part: block})


if __name__ == "__main__":
    main()
