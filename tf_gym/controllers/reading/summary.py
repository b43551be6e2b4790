"""A summary of each node's recent past, and of its team.

Whether a rack should split off depends on the job's other racks, and racks that see different
things disagree. So every node of a team is given the same summary of them all.
"""

import math
from typing import Any

import numpy as np

from tf_gym.controllers.reading.teams import job_nodes
from tf_gym.envs import observation as at
from tf_gym.support.jit import inline, inner

_LEAST_SPARE = 0.1
# The share of a node that a job is taken to hold where another job leads.
_GUEST_SHARE = 0.25


def _floats(names: str) -> np.dtype:
    return np.dtype([(name, "f4") for name in names.split()])


# The first line is averaged over the stack, because one step mostly shows where the bursts fell.
# A `part` is the node's share of its job's nodes in the rack or pod. `hot` marks the team's rack
# and pod under most pressure, `ease` is how much less this node's are under, and the `setter` is
# the team's slowest node.
NODE = _floats("""
    rack_load pod_load volume wait compute_time power compute
    rack_part pod_part rack_pressure pod_pressure rack_nodes rack_traffic busy_power other_gpus
    in_hot_rack in_hot_pod rack_ease pod_ease limit_over_setter""")
# The first two lines are means over the team.
TEAM = _floats("""
    alone_in_rack rack_pressure pod_pressure in_rack in_pod
    lead_share limit compute_time rack_other
    most_beside most_pod_share most_rack_other most_pod_other
    hot_rack_pressure next_rack_pressure hot_pod_pressure hot_rack_part hot_pod_part pod_over_rack
    per_rack led_share setter_limit crosses_pods worth log_nodes log_intensity""")


@inner
def describe_node(node: np.ndarray, out: Any) -> None:
    """Fills what a node's own readings, (stack * F,), say."""
    out.rack_load, out.pod_load = _mean(node, at.RACK_JOBS), _mean(node, at.POD_JOBS)
    out.volume, out.wait = _mean(node, at.VOLUME), _mean(node, at.WAIT)
    out.compute_time = _mean(node, at.COMPUTE_TIME)
    out.power, out.compute = _mean(node, at.POWER), _mean(node, at.COMPUTE)
    in_rack = node[at.RACK_SHARE] * job_nodes(node)
    out.rack_part = 1.0 / max(1.0, in_rack)
    out.pod_part = 1.0 / max(1.0, node[at.POD_SHARE] * job_nodes(node))
    out.rack_pressure = _pressure(node[at.RACK_OTHER], out.rack_load) * (node[at.RACK_SHARE] < 1)
    out.pod_pressure = _pressure(node[at.POD_OTHER], out.pod_load) * (node[at.POD_SHARE] < 1)
    out.rack_nodes = min(2.0, in_rack / 4)
    out.rack_traffic = min(3.0, out.volume * node[at.CROSS_RACK] * in_rack)
    # The power that its GPUs draw while they compute shows how hard a limit will bite.
    out.busy_power = min(2.0, out.power / max(0.1, out.compute))
    out.other_gpus = node[at.OCCUPIED] - node[at.LEAD_SHARE]


@inner
def describe_team(
    nodes: np.ndarray, team: np.ndarray, racks: np.ndarray, pods: np.ndarray, own: Any, teams: Any
) -> None:
    """Gives each of a team's nodes the summary in `teams`, and relates it to that in `own`."""
    out, share = teams[team[0]], 1.0 / len(team)
    hot_rack = hot_pod = setter = team[0]
    parts = 0.0
    for n in team:
        node = nodes[n]
        hot_rack = n if own[n].rack_pressure > own[hot_rack].rack_pressure else hot_rack
        hot_pod = n if own[n].pod_pressure > own[hot_pod].pod_pressure else hot_pod
        setter = n if node[at.COMPUTE_TIME] > nodes[setter, at.COMPUTE_TIME] else setter
        parts += share * own[n].rack_part
        _pool(node, own[n], share, out)
    for n in team:
        if racks[n] != racks[hot_rack]:
            out.next_rack_pressure = max(out.next_rack_pressure, own[n].rack_pressure)
    size, intensity = job_nodes(nodes[setter]), nodes[setter, at.INTENSITY]
    out.hot_rack_pressure, out.hot_rack_part = own[hot_rack].rack_pressure, own[hot_rack].rack_part
    out.hot_pod_pressure, out.hot_pod_part = own[hot_pod].pod_pressure, own[hot_pod].pod_part
    out.pod_over_rack = out.hot_pod_pressure - out.hot_rack_pressure
    out.per_rack, out.led_share = 1.0 / max(1.0, parts * size), min(1.0, len(team) / size)
    out.setter_limit, out.crosses_pods = nodes[setter, at.LIMIT], nodes[setter, at.POD_SHARE] < 1
    # A job's work is worth its GPUs. The root keeps the largest jobs within a network's range.
    held = out.lead_share * len(team) + _GUEST_SHARE * max(0.0, size - len(team))
    out.worth, out.log_nodes = min(3.0, math.sqrt(held) / 2), min(2.0, math.log(size) / 2)
    out.log_intensity = math.log(max(0.02, intensity / (1.05 - intensity))) / 2
    for n in team:
        teams[n] = out
        own[n].in_hot_rack = racks[n] == racks[hot_rack]
        own[n].in_hot_pod = pods[n] == pods[hot_pod]
        own[n].rack_ease = out.hot_rack_pressure - own[n].rack_pressure
        own[n].pod_ease = out.hot_pod_pressure - own[n].pod_pressure
        own[n].limit_over_setter = nodes[n, at.LIMIT] - out.setter_limit


@inline
def _pool(node: np.ndarray, own: Any, share: float, out: Any) -> None:
    out.alone_in_rack += share * (own.rack_part > 0.75)
    out.rack_pressure += share * own.rack_pressure
    out.pod_pressure += share * own.pod_pressure
    out.in_rack += share * node[at.IN_RACK]
    out.in_pod += share * node[at.IN_POD]
    out.lead_share += share * node[at.LEAD_SHARE]
    out.limit += share * node[at.LIMIT]
    out.compute_time += share * node[at.COMPUTE_TIME]
    out.rack_other += share * node[at.RACK_OTHER]
    out.most_beside = max(out.most_beside, 1.0 - own.rack_part)
    out.most_pod_share = max(out.most_pod_share, node[at.POD_SHARE])
    out.most_rack_other = max(out.most_rack_other, node[at.RACK_OTHER] * (node[at.RACK_SHARE] < 1))
    out.most_pod_other = max(out.most_pod_other, node[at.POD_OTHER] * (node[at.POD_SHARE] < 1))


@inline
def _mean(node: np.ndarray, feature: int) -> float:
    stack, total = len(node) // at.F, 0.0
    for age in range(stack):
        total += node[age * at.F + feature]
    return total / stack


@inline
def _pressure(other_load: float, job_load: float) -> float:
    """The log of how much slower a link is than when clear, if jobs yield half their load."""
    return -math.log(max(_LEAST_SPARE, 1.0 - other_load - 0.5 * job_load))
