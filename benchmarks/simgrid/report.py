"""Runs both checks against SimGrid, which takes about five minutes of one core.

`python -m benchmarks.validation --only simgrid` writes the section and its plot.

Rates: each fabric has uneven racks, its own rate on every cable, and 2 to 60 two-node jobs. Their
flows are all alike, so both solvers have the same problem.

Iteration times: each case has 3 to 8 jobs of 2 to 12 nodes, which may share nodes, on 2 pods of 2
to 4 racks. Gradients are 0.1 to 3 GB. SimGrid plays about 15 iterations of the slowest job. A case
runs with all jobs flat, all grouped by rack, only the widest grouped by rack, and each grouped by
pod or with one rack split off. Winners are compared job by job, between two runs that group that
job differently.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from rich.console import Console
from rich.progress import track

from benchmarks import page
from benchmarks.simgrid.cases import random_jobs
from benchmarks.simgrid.compare import Runner, Timing, contests, rate_error, time_jobs

RATE_SEEDS = range(200)
# The sharing rule was developed on the seeds below these.
JOB_SEEDS = range(20, 40)
SHORT_BUCKETS = 4


def _plot(kinds: dict[str, list[Timing]], pairs: Sequence[Runner]) -> None:
    figure = Figure(figsize=(9, 4.3), layout="constrained")
    times, ratios = figure.subplots(1, 2)
    for (kind, timings), color in zip(kinds.items(), ("#555555", "#0072B2"), strict=True):
        points = [t.simgrid_s for t in timings], [t.ours_s for t in timings]
        times.loglog(*points, ".", color=color, alpha=0.6, label=kind)
    for label, marker, color, chosen in (
        ("within 5% in SimGrid", ".", "0.7", [p for p in pairs if not p.clear]),
        ("same winner", ".", "#009E73", [p for p in pairs if p.clear and p.agreed]),
        ("other winner", "x", "#D55E00", [p for p in pairs if p.clear and not p.agreed]),
    ):
        points = [p.simgrid for p in chosen], [p.ours for p in chosen]
        ratios.loglog(*points, marker, color=color, label=label)
    ratios.axhline(1, color="0.3", lw=0.8, ls=":")
    ratios.axvline(1, color="0.3", lw=0.8, ls=":")
    for axes, title, ticks in (
        (times, "Mean iteration time (s)", (0.03, 0.1, 0.3, 1, 3)),
        (ratios, "Time with more groups over fewer", (0.6, 0.8, 1, 1.2, 1.5)),
    ):
        limits = (*axes.get_xlim(), *axes.get_ylim())
        ends = min(limits), max(limits)
        axes.plot(ends, ends, color="0.6", lw=0.8, zorder=1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ticks, map(str, ticks))
            axis.set_minor_formatter(NullFormatter())
        axes.set(xlim=ends, ylim=ends, xlabel="SimGrid", ylabel="Thunderfield", title=title)
        axes.legend(frameon=False)
    page.save(figure, "simgrid")


def _error_figures(name: str, timings: Sequence[Timing]) -> dict[str, float]:
    median, p90 = np.percentile([timing.error for timing in timings], [50, 90])
    return {f"{name}_median": median, f"{name}_p90": p90}


def section() -> str:
    """Runs both checks, draws their plot, and returns a Markdown section.

    Raises:
        RuntimeError: If SimGrid is missing.
    """
    console = Console(stderr=True)
    worst_rate = max(map(rate_error, track(RATE_SEEDS, "SimGrid: rates", console=console)))
    seeds = track(JOB_SEEDS, "SimGrid: iterations", console=console)
    by_job = [timings for seed in seeds for timings in time_jobs(random_jobs(seed))]
    timings = [timing for ways in by_job for timing in ways]
    pairs = [pair for ways in by_job for pair in contests(ways)]
    kinds = {
        "flat": [t for t in timings if len(t.job.groups) == 1],
        "grouped": [t for t in timings if len(t.job.groups) > 1],
    }
    _plot(kinds, pairs)
    clear = [pair for pair in pairs if pair.clear]
    missed = [pair for pair in clear if not pair.agreed]
    return (
        Path(__file__)
        .with_name("section.md")
        .read_text(encoding="utf-8")
        .format(
            rate_cases=len(RATE_SEEDS),
            rate_error=worst_rate,
            cases=len(JOB_SEEDS),
            worst=max(timing.error for timing in timings),
            agreed=len(clear) - len(missed),
            clear=len(clear),
            widest_miss=f"{max(pair.gap for pair in missed):.0%}" if missed else "none",
            flattering=sum(pair.ours < 1 for pair in missed),
            short_buckets=SHORT_BUCKETS,
            **_error_figures("flat", kinds["flat"]),
            **_error_figures("grouped", kinds["grouped"]),
            **_error_figures("short", [t for t in timings if t.job.buckets <= SHORT_BUCKETS]),
            **_error_figures("long", [t for t in timings if t.job.buckets > SHORT_BUCKETS]),
        )
    )
