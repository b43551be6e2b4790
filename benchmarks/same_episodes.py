"""Compares Thunderfield-v0 in any commit with the release that fixed it, bit for bit.

Processors round differently, so the tests can only compare within a tolerance. Here both versions
run on one machine, in turn, and every observation, reward, info and job must be the same.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RELEASE = "ff9dc3f"


def export(commit: str, folder: Path) -> Path:
    """Puts a commit's package in a new folder."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "tf_gym"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def ask(tree: Path, *question: str) -> Any:
    """Runs today's cases on the package in `tree`."""
    command = [sys.executable, ROOT / "tests" / "samples" / "v0.py", *question]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)}))


def main() -> None:
    """Prints each case's verdict and the ratio of step times. Exits 1 if any case differs."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.same_episodes", description=__doc__)
    parser.add_argument("commit", nargs="?", help="the working tree by default")
    parser.add_argument("--against", default=RELEASE, help="the commit to compare with")
    parser.add_argument("--timings", type=int, default=5, help="how often to time each; 0 for none")
    parser.add_argument("--only", nargs="+", default=(), help="cases to play, such as small-hived")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        old = export(args.against, Path(scratch, "old"))
        new = export(args.commit, Path(scratch, "new")) if args.commit else ROOT
        before, after = (ask(tree, "hashes", *args.only) for tree in (old, new))
        for case, digest in before.items():
            print(f"{case:24} {'same' if after[case] == digest else 'DIFFERENT'}")
        times_s = [(ask(old, "step_s"), ask(new, "step_s")) for _ in range(args.timings)]
    if times_s:
        old_s, new_s = map(min, zip(*times_s, strict=True))
        print(f"A step takes {new_s / old_s:.3f} times as long as in {args.against}.")
    sys.exit(before != after)


if __name__ == "__main__":
    main()
