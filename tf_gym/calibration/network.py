"""Fits the simulator's bandwidths and latencies to measured all-reduces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from tf_gym.cluster.fabric import BYTES_PER_GBIT
from tf_gym.importers.nccl import Timing
from tf_gym.scenario.cluster import MAX_GPUS_PER_NODE
from tf_gym.sim.timing import bucket_count, flat_allreduce_s, nic_share
from tf_gym.support.errors import InputError

# NCCL pipelines one call through a buffer of this size.
CHUNK_BYTES = 4 * 2**20
# NCCL changes protocol for messages much smaller than a gradient bucket, so they are left out.
SMALL_BYTES = 8 * 2**20
# A measurement missed by more than this share counts less.
_OUTLIER = 0.02


@dataclass(frozen=True)
class NetworkFit:
    """The `cluster` settings of the same names. A link that no log measured is infinitely fast.

    Attributes:
        nics_per_node: None unless logs with different numbers of GPUs a node reveal it.
        smallest_bytes: The smallest message fitted.
        gpus_inside: The most GPUs in a run on one node, if there was such a run.
        gpus_across: The most GPUs a node in a run on several.
    """

    gpus_per_node: int
    smallest_bytes: int
    gpus_inside: int | None = None
    gpus_across: int | None = None
    nics_per_node: int | None = None
    nic_gbps: float = math.inf
    hop_latency_s: float = 0.0
    nvlink_gbps: float = math.inf
    nvlink_latency_s: float = 0.0

    def predict_s(self, nodes: int, gpus_per_node: int, size_bytes: float) -> float:
        """The time of one call. Its chunks follow each other closely, so latency counts once."""
        share = nic_share(gpus_per_node, self.gpus_per_node, self.nics_per_node or 1)
        nic, nvlink = self.nic_gbps * BYTES_PER_GBIT * share, self.nvlink_gbps * BYTES_PER_GBIT
        shape = (nodes, gpus_per_node, nic, nvlink)
        chunks = bucket_count(size_bytes, CHUNK_BYTES)
        transfer = flat_allreduce_s(size_bytes / chunks, chunks, *shape, 0.0, 0.0)
        latency = flat_allreduce_s(0.0, 1, *shape, self.hop_latency_s, self.nvlink_latency_s)
        return sum(transfer) + sum(latency)

    def default_gpus(self, nodes: int) -> int:
        """The GPUs a node of the widest runs that resemble one on `nodes` nodes."""
        return (self.gpus_inside if nodes == 1 else self.gpus_across) or self.gpus_per_node

    def require_measured(self, nodes: int, gpus_per_node: int) -> None:
        """Raises if the logs say nothing about the links that an all-reduce would wait for."""
        if nodes == 1 and gpus_per_node > 1 and not self.gpus_inside:
            raise InputError("No log measures the links inside a node. Add a run on one node.")
        if nodes > 1 and not self.gpus_across:
            raise InputError("No log measures the links between nodes. Add a run on two or more.")
        if nodes > 1 and gpus_per_node != self.gpus_across and not self.nics_per_node:
            raise InputError(
                f"Every log across nodes uses {self.gpus_across} GPUs a node, so the NICs that "
                f"{gpus_per_node} would reach are unknown. Add a run with another number."
            )

    def errors(self, timings: Sequence[Timing]) -> np.ndarray:
        """Each prediction over its measurement, less one."""
        return np.array([self.predict_s(*timing[:3]) / timing.time_s - 1 for timing in timings])

    def settings(self) -> dict[str, float]:
        """What was measured, as keys of the `cluster` section."""
        values: dict[str, float] = {}
        if math.isfinite(self.nic_gbps):
            values |= {"nic_gbps": self.nic_gbps, "hop_latency_s": self.hop_latency_s}
        if self.nics_per_node:
            values["nics_per_node"] = self.nics_per_node
        if math.isfinite(self.nvlink_gbps):
            values |= {"nvlink_gbps": self.nvlink_gbps, "nvlink_latency_s": self.nvlink_latency_s}
        return values


def fit_network(timings: Sequence[Timing], gpus_per_node: int | None = None) -> NetworkFit:
    """Fits NVLink to the widest runs inside a node, then the NICs to the runs across nodes.

    Args:
        timings: From one kind of node.
        gpus_per_node: How many a node has. By default, the most that a run used.
    """
    most = max(timing.gpus_per_node for timing in timings)
    node_gpus = gpus_per_node or most
    if most > MAX_GPUS_PER_NODE:
        raise InputError(
            f"A log has {most} GPUs on one host, over the limit of {MAX_GPUS_PER_NODE}. "
            "Rerun with a different host name for each node."
        )
    if most > node_gpus:
        raise InputError(f"A log has {most} GPUs a node, not {node_gpus}. Raise --gpus-per-node.")
    # NVSwitch gives wider runs more bandwidth. The widest are closest to a job that fills a node.
    widest = max((t.gpus_per_node for t in timings if t.nodes == 1), default=0)
    inside = _large([t for t in timings if t[:2] == (1, widest)], "inside a node")
    across = _large([timing for timing in timings if timing.nodes > 1], "across nodes")
    fit = NetworkFit(
        node_gpus,
        smallest_bytes=min(timing.size_bytes for timing in inside + across),
        gpus_inside=widest or None,
        gpus_across=max((timing.gpus_per_node for timing in across), default=None),
    )
    if inside:
        fit = _fit_link(fit, inside, "nvlink_gbps", "nvlink_latency_s")
    if across:
        varied = len({timing.gpus_per_node for timing in across}) > 1
        # Of counts that fit equally well, one NIC for each GPU is the likeliest, then the fewest.
        divisors = [n for n in (node_gpus, *range(1, node_gpus)) if node_gpus % n == 0]
        tries = (
            _fit_link(replace(fit, nics_per_node=count), across, "nic_gbps", "hop_latency_s")
            for count in (divisors if varied else [None])
        )
        fit = min(tries, key=lambda found: np.abs(found.errors(across)).mean().round(3))
    return fit


def _large(timings: list[Timing], where: str) -> list[Timing]:
    """The bucket-sized and larger messages, and at least the three largest sizes."""
    sizes = sorted({timing.size_bytes for timing in timings})[-3:]
    if not sizes:
        return []
    if len(sizes) == 1 or sizes[-1] < CHUNK_BYTES / 4:
        raise InputError(
            f"The runs {where} cannot tell bandwidth from latency: that takes two sizes or more, "
            "up to at least 1 MiB. Run all_reduce_perf -b 8M -e 4G -f 2."
        )
    return [timing for timing in timings if timing.size_bytes >= min(SMALL_BYTES, sizes[0])]


def _fit_link(fit: NetworkFit, timings: list[Timing], bandwidth: str, latency: str) -> NetworkFit:
    """Fits the two named fields, searching in log Gb/s and microseconds."""

    def with_link(gbps: float, hop_s: float) -> NetworkFit:
        return replace(fit, **{bandwidth: gbps, latency: hop_s})  # type: ignore[arg-type]

    def misses(x: np.ndarray) -> np.ndarray:
        return np.log1p(with_link(math.exp(x[0]), x[1] * 1e-6).errors(timings))

    # Starting slow keeps this link the bottleneck, where the search can feel its bandwidth.
    slow = math.log(min(t.size_bytes / t.time_s for t in timings) / BYTES_PER_GBIT)
    bounds = ([slow - 1, 0], [slow + 20, np.inf])
    x = least_squares(misses, [slow, 1.0], bounds=bounds, loss="soft_l1", f_scale=_OUTLIER).x
    return with_link(float(f"{math.exp(x[0]):.5g}"), round(float(x[1]) * 1e-6, 9))
