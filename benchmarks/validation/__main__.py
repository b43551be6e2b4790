"""Regenerates the tables and plots of validation.md, catalogues.md and llms.md in docs."""

import argparse
import sys
from importlib import import_module

from benchmarks import page
from benchmarks.data import data_folder
from benchmarks.validation import (
    a100_limits,
    allreduce,
    caps,
    hosts,
    listing,
    llm_steps,
    paper,
    power,
    rings,
    stage_limits,
    steps,
)

MEASURED = {"power": power, "allreduce": allreduce, "steps": steps, "catalogues": listing}
MEASURED |= {"caps": caps, "llm_steps": llm_steps, "stage_limits": stage_limits}
MEASURED |= {"hosts": hosts, "a100_limits": a100_limits}
# The parts that are not in validation.md.
PAGES = {"catalogues": "catalogues.md", "llm_steps": "llms.md", "stage_limits": "llms.md"}
# Each of these writes a whole section.
REFERENCES = ("simgrid", "testbed")
PARTS = (*MEASURED, "rings", "paper", *REFERENCES, "testbed_classes")


def blocks(part: str) -> dict[str, str]:
    """One part's Markdown, by the name of the block that holds it."""
    if part in MEASURED:
        return MEASURED[part].blocks(data_folder())
    if part in REFERENCES:
        return {part: import_module(f"benchmarks.{part}.report").section()}
    if part == "testbed_classes":
        return {part: import_module("benchmarks.testbed.classes").section()}
    return rings.blocks() if part == "rings" else paper.blocks()


def main() -> None:
    """Runs the chosen parts, and saves each as soon as it is done."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    for part in parser.parse_args().only:
        print(f"Regenerating {part}", file=sys.stderr)
        page.fill(page.DOCS / PAGES.get(part, "validation.md"), blocks(part))


if __name__ == "__main__":
    main()
