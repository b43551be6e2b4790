"""Regenerates the tables and plots of docs/validation.md and docs/catalogues.md."""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.validation import allreduce, listing, page, paper, power, steps

MEASURED = {"power": power, "allreduce": allreduce, "steps": steps, "catalogues": listing}
# Each of these writes a whole section.
REFERENCES = ("simgrid", "testbed")
PARTS = (*MEASURED, "paper", *REFERENCES)


def blocks(part: str, data: Path) -> dict[str, str]:
    """One part's Markdown, by the name of the block that holds it."""
    if part in MEASURED:
        return MEASURED[part].blocks(data)
    if part in REFERENCES:
        return {part: import_module(f"benchmarks.{part}.report").section()}
    return paper.blocks()


def main() -> None:
    """Runs the chosen parts, and saves each as soon as it is done."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parts, data = parser.parse_args().only, Path(os.getenv("TF_GYM_DATA", ""))
    if MEASURED.keys() & set(parts) and not (data / "power").is_dir():
        parser.error("set TF_GYM_DATA to the folder of measurements: see docs/validation.md")
    for part in parts:
        print(f"Regenerating {part}", file=sys.stderr)
        name = "catalogues.md" if part == "catalogues" else "validation.md"
        page.fill(page.DOCS / name, blocks(part, data))


if __name__ == "__main__":
    main()
