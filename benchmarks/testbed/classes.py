"""Compares both engines with the stored measurements of traffic classes. Needs no root.

`python -m benchmarks.testbed.classes [FILE]` prints the table.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

from benchmarks import page
from benchmarks.testbed.report import link_efficiency
from benchmarks.testbed.simulate import simulate
from benchmarks.testbed.store import STORED_CLASSES, Measurement, Measurements

ENGINES = ("exact", "averaged")


def errors(measured: Measurement, efficiency: float, engine: str) -> list[float]:
    """An engine's relative error in each job's all-reduce time."""
    pairs = zip(simulate(measured.case, efficiency, engine), measured.times_s, strict=True)
    return [simulated_s / fmean(times_s) - 1 for simulated_s, times_s in pairs]


def section(path: Path = STORED_CLASSES) -> str:
    """Simulates the cases stored at `path`, and returns their Markdown."""
    stored = Measurements.model_validate_json(path.read_bytes())
    efficiency = link_efficiency(stored)
    rows = [
        (
            m.case.setting.capitalize(),
            ":".join(str(job.weight) for job in m.case.jobs),
            ", ".join(f"{fmean(times_s):.2f}" for times_s in m.times_s),
            *(", ".join(f"{e:+z.0%}" for e in errors(m, efficiency, name)) for name in ENGINES),
        )
        for m in stored.cases
    ]
    noise = [stdev(times_s) / fmean(times_s) for m in stored.cases for times_s in m.times_s]
    header = ("Jobs", "Weights", "All-reduce, s", *(f"`{name}`" for name in ENGINES))
    return (
        f"{page.table(header, rows)}\n\nEach time is the mean of several rounds, on a machine that "
        f"was not idle. A job's rounds have a standard deviation of {page.median(noise):.1%} in "
        f"the median, and of {max(noise):.1%} at most."
    )


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=STORED_CLASSES)
    print(section(parser.parse_args().file))


if __name__ == "__main__":
    main()
