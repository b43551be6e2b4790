"""All-reduce times at sizes and GPU counts that the fit did not see."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import page
from tf_gym.calibration.network import fit_network
from tf_gym.importers.nccl import Timing, read_logs

TARGET = 0.05
SCORED_BYTES = 128 * 2**20
NODE_GPUS = 8


def logs(data: Path) -> dict[str, list[Timing]]:
    """Each public log, named by its GPU, its nodes and its GPUs a node."""
    paths = [data / "nccl/a100/nccl_allreduce.log", *(data / "nccl/h100").glob("*.log")]
    found = sorted((path.parent.name.upper(), read_logs([path])) for path in paths)
    return {f"{gpu} {run[0].nodes}×{run[0].gpus_per_node}": run for gpu, run in found}


def sizes_left_out(run: list[Timing]) -> np.ndarray:
    """Errors at every other size, fitted to the rest, and then the other way round."""
    halves = ((run[0::2], run[1::2]), (run[1::2], run[0::2]))
    return np.concatenate([fit_network(seen).errors(_scored(rest)) for seen, rest in halves])


def counts_left_out(runs: dict[str, list[Timing]], **form) -> dict[str, np.ndarray]:
    """Errors on each H100 log, fitted to the five others, which also choose any form not given."""
    h100 = {name: run for name, run in runs.items() if name.startswith("H100")}
    return {
        name: fit_network(
            [timing for other in h100 if other != name for timing in h100[other]], NODE_GPUS, **form
        ).errors(_scored(run))
        for name, run in h100.items()
    }


def blocks(data: Path) -> dict[str, str]:
    """The tables, after drawing the plot."""
    runs = logs(data)
    sizes = {name: sizes_left_out(run) for name, run in runs.items()}
    counts = counts_left_out(runs)
    plain = counts_left_out(runs, ring_over="nodes", nvlink_sharp=False)
    across = [name for name in counts if runs[name][0].nodes > 1]
    inside = [name for name in counts if name not in across]
    groups = {
        "Sizes": list(sizes.values()),
        "GPU counts, across nodes": [counts[name] for name in across],
        "GPU counts, inside a node": [counts[name] for name in inside],
        "Across nodes, held to a ring over nodes": [plain[name] for name in across],
        "Inside a node, without NVLink SHARP": [plain[name] for name in inside],
    }
    pooled = {name: np.concatenate(group) for name, group in groups.items()}
    summary = [(k, len(e), *page.spread(e), page.verdict(TARGET, e)) for k, e in pooled.items()]
    left_out = dict.fromkeys(runs, ("n/a", "n/a"))
    left_out |= {name: (page.spread(e)[0], f"{max(e, key=abs):+.1%}") for name, e in counts.items()}
    each = [
        (name, f"{_bus_gb_per_s(run[-1]):.0f}", *page.spread(sizes[name]), *left_out[name])
        for name, run in runs.items()
    ]
    _plot(runs, counts)
    header = ("Nodes × GPUs", "Bus GB/s", "Sizes left out, median", "90th", "Log left out, median")
    return {
        "allreduce": page.table(("Left out", "Points", "Median", "90th", "Target"), summary),
        "allreduce-logs": page.table((*header, "Worst"), each),
    }


def _scored(run: list[Timing]) -> list[Timing]:
    return [timing for timing in run if timing.size_bytes >= SCORED_BYTES]


def _bus_gb_per_s(timing: Timing) -> float:
    ranks = timing.nodes * timing.gpus_per_node
    return 2 * (ranks - 1) / ranks * timing.size_bytes / timing.time_s / 1e9


def _plot(runs: dict[str, list[Timing]], counts: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    own, others = figure.subplots(1, 2, sharey=True)
    for index, (name, run) in enumerate(runs.items()):
        mib = [timing.size_bytes / 2**20 for timing in _scored(run)]
        rate = np.array([timing.size_bytes / timing.time_s / 1e9 for timing in _scored(run)])
        panels = [(own, fit_network(run[::2]).errors(_scored(run)))]
        panels += [(others, counts[name])] if name in counts else []
        for panel, errors in panels:
            panel.loglog(mib, rate, "o", c=f"C{index}", ms=4, label=name if panel is own else None)
            panel.loglog(mib, rate / (1 + errors), c=f"C{index}", lw=1)
            panel.set_xlabel("Message size (MiB)")
    own.set(title="Fitted to every other size", ylabel="Size over time (GB/s)")
    own.set_yticks([25, 50, 100, 200, 300], labels=["25", "50", "100", "200", "300"])
    own.tick_params(axis="y", which="minor", labelleft=False)
    others.set_title("Fitted to the other logs")
    figure.legend(loc="outside right center", frameon=False)
    page.save(figure, "validation-allreduce")
