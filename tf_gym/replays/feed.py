"""How many nodes like a site's own fit under its feed, with every GPU drawing its limit."""

import bisect
import functools
import itertools
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.scenario.cluster import MAX_NODES, Rack
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.hosts import hosts_of, switches_w
from tf_gym.support.errors import InputError


class Fit(NamedTuple):
    """The largest cluster that never passes a feed."""

    nodes: int
    gpus: int


def check_feed(scenario: Scenario, feed_kw: float, idle_w: float) -> None:
    """Raises if no answer can be given for a feed."""
    if 1000 * feed_kw < idle_w:
        raise InputError(
            f"--feed-kw {feed_kw:,g} is below the {idle_w / 1000:,.1f} kW that this cluster draws "
            "when idle. Give the feed of the whole cluster, in kilowatts."
        )
    # Nodes are counted on a cluster that is really laid out, so there is a limit to them.
    most_w = _most_draw_w(scenario, scenario.cluster.nodes, 0.0)
    if 1000 * feed_kw / most_w * scenario.cluster.nodes > 4 * MAX_NODES:
        raise InputError(
            f"--feed-kw {feed_kw:,.0f} would hold over {4 * MAX_NODES:,} such nodes. Give "
            "kilowatts, not watts."
        )


@functools.lru_cache(maxsize=64)
def nodes_that_fit(scenario: Scenario, feed_kw: float, limit_w: float) -> Fit:
    """With each GPU at the nearest limit to `limit_w` that it accepts."""

    def passes(nodes: int) -> bool:
        return _most_draw_w(scenario, nodes, limit_w) > 1000 * feed_kw

    too_many = next(2**power for power in itertools.count() if passes(2**power))
    nodes = bisect.bisect_left(range(too_many), True, too_many // 2 + 1, key=passes) - 1
    return Fit(nodes, resized(scenario, nodes).cluster.gpus if nodes else 0)


def resized(scenario: Scenario, nodes: int) -> Scenario:
    """A site with more or fewer nodes. Its racks repeat in order, in new pods if it has several."""
    layout, racks, left = scenario.cluster.layout, list[Rack](), nodes
    pods = layout[-1].pod + 1 if layout[-1].pod > layout[0].pod else 0
    while left:
        copy, at = divmod(len(racks), len(layout))
        size, pod = min(left, layout[at].nodes), layout[at].pod + copy * pods
        racks.append(layout[at].model_copy(update={"nodes": size, "pod": pod, "hosts": ()}))
        left -= size
    cluster = scenario.cluster.model_copy(update={"racks": tuple(racks)})
    return scenario.model_copy(update={"cluster": cluster})


def _most_draw_w(scenario: Scenario, nodes: int, limit_w: float) -> float:
    site = resized(scenario, nodes)
    gpu_w = np.clip(limit_w, *(gpu_figure_by_node(site, end) for end in ("min_w", "default_w")))
    base_w, wall_factor = hosts_of(site)
    gpu_w *= wall_factor * max(1.0, site.power.burst_power_ratio or 0.0)
    return float(build_fabric(site.cluster).node_gpus @ (base_w + gpu_w)) + switches_w(site)
