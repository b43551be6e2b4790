"""All-reduce times at sizes and GPU counts that the fit did not see.

The logs do not name the algorithm that ran, so each form is inferred from the rates:

- With 1, 2 and 4 GPUs a node, each GPU gets the same bus bandwidth, as under a ring over GPUs.
- One H100 node reaches 482 GB/s, more than NVLink's line rate of 450, so its switch adds. On 4 GPUs
  the two forms are within 2% of each other. Each of those two logs predicts the other through the
  assumed efficiency of NVLink SHARP, which is NCCL's figure for this same GPU.
- Ten nodes of 8 peak at 345 GB/s at 1 GiB and then fall to about 320, which no form explains.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import page
from tf_gym.calibration.network import fit_network
from tf_gym.importers.nccl import Timing, read_logs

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
    """The table, after drawing the plot."""
    runs = logs(data)
    sizes = {name: sizes_left_out(run) for name, run in runs.items()}
    counts = counts_left_out(runs)
    plain = counts_left_out(runs, ring_over="nodes", nvlink_sharp=False)
    across = [name for name in counts if runs[name][0].nodes > 1]
    inside = [name for name in counts if name not in across]
    groups = {
        "Sizes": list(sizes.values()),
        "GPU counts, inside a node": [counts[name] for name in inside],
        "The same, without NVLink SHARP": [plain[name] for name in inside],
        "GPU counts, across nodes": [counts[name] for name in across],
        "The same, with a ring over nodes": [plain[name] for name in across],
        "Ten whole nodes, with a ring over GPUs": [counts[f"H100 10×{NODE_GPUS}"]],
    }
    rows = [
        (name, *page.spread(np.concatenate(group)).split(", ")) for name, group in groups.items()
    ]
    _plot(runs, counts)
    return {"allreduce": page.table(("Left out", "Median error", "90th percentile"), rows)}


def _scored(run: list[Timing]) -> list[Timing]:
    return [timing for timing in run if timing.size_bytes >= SCORED_BYTES]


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
