"""What hosts and switches draw. docs/catalogues.md gives each constant's source.

A host that follows load draws more for each watt that its GPUs do: its supplies and regulators
lose a share of it, and under air cooling its fans must carry it away.
"""

from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import BYTES_PER_GBIT, build_fabric
from tf_gym.scenario.catalogues import gpus_of, rated_gpus_of
from tf_gym.scenario.scenario import Scenario

# benchmarks/validation/hosts.py derives these three, and a test holds them to it.
HOST_W_PER_GPU_W = {"air": 0.275, "liquid": 0.117}
# An idle host's watts for each GPU, and what each watt of that GPU's rating adds to them.
IDLE_HOST_W, IDLE_HOST_W_PER_RATED_W = 60.3, 0.167
# Assumed: a switch's port with its optics, for each Gb/s, and a whole 40-port InfiniBand switch.
PORT_W_PER_GBPS, SWITCH_W = 0.09, 250.0


class Hosts(NamedTuple):
    """A GPU that draws P watts takes `base_w` + `wall_factor` × P from the wall, with its host.

    Attributes:
        base_w: For one GPU of each node, (nodes,).
    """

    base_w: np.ndarray
    wall_factor: float


def hosts_of(scenario: Scenario) -> Hosts:
    """The hosts' power. A scenario's own figure is for a host whose GPUs are at their limit."""
    fabric, power = build_fabric(scenario.cluster), scenario.power
    gpus = [gpus_of(scenario)[name] for name in fabric.gpu_types]
    given_w = np.array([_given_w(scenario, name) for name in fabric.gpu_types], float)
    if power.hosts == "constant":
        host_w = np.where(np.isnan(given_w), [gpu.host_w for gpu in gpus], given_w)
        return Hosts(host_w[fabric.node_gpu_type], 1.0)
    rated_w = np.array([rated_gpus_of(scenario)[name].default_w for name in fabric.gpu_types])
    idle_w, limit_w = np.array([(gpu.idle_w, gpu.default_w) for gpu in gpus]).T
    slope = HOST_W_PER_GPU_W[power.hosts]
    usual_w = IDLE_HOST_W + IDLE_HOST_W_PER_RATED_W * rated_w + slope * (limit_w - idle_w)
    busy_w = np.where(np.isnan(given_w), usual_w, given_w)
    # A given figure scales the whole line. One slope serves all GPUs, and leaves no base below 0.
    slope *= (busy_w / usual_w).min()
    return Hosts((busy_w - slope * limit_w)[fabric.node_gpu_type], 1.0 + float(slope))


def switches_w(scenario: Scenario) -> float:
    """All switches and their optics, whatever the traffic."""
    fabric, power = build_fabric(scenario.cluster), scenario.power
    if power.switch_w is not None or power.hosts == "constant":
        return fabric.switches * (SWITCH_W if power.switch_w is None else power.switch_w)
    nics, racks, pods = np.split(
        fabric.cable_bytes_per_s / BYTES_PER_GBIT, [fabric.nodes, fabric.nodes + fabric.racks]
    )
    # A very large uplink stands for one that never blocks, which needs only what lies below it.
    racks = np.minimum(racks, np.bincount(fabric.node_rack, nics))
    rack_pod = fabric.node_pod[np.unique(fabric.node_rack, return_index=True)[1]]
    pods = np.minimum(pods, np.bincount(rack_pod, racks))
    # An uplink has a switch's port at both ends, and a lone rack or pod needs none.
    uplinks = racks.sum() * (fabric.racks > 1) + pods.sum() * (fabric.pods > 1)
    return float(PORT_W_PER_GBPS * (nics.sum() * (fabric.nodes > 1) + 2 * uplinks))


def _given_w(scenario: Scenario, gpu: str) -> float | None:
    own, everywhere_w = scenario.gpus.get(gpu), scenario.power.host_w_per_gpu
    return own.host_w if own and everywhere_w is None else everywhere_w
