"""The other jobs that a node's action reaches: rivals on its uplinks, and guests on its GPUs.

A node reports only its lead job, but it votes and sets the limit for its guests too. A team knows
how many of its job's nodes it lacks in each rack and pod, so those are spread evenly over the nodes
that could be hosting them. Sums are kept for each place, which keeps the cost linear.
"""

from typing import Any

import numpy as np

from tf_gym.controllers.reading.teams import job_nodes, run_end
from tf_gym.envs import observation as at
from tf_gym.support.jit import inline, inner

# A node is in one place at each tier.
NODE, RACK, POD, CLUSTER = range(4)
TRAITS = 13
# What a node is told, each as a sum of jobs' traits. The last four are means: over its team's
# nodes in this rack, and over its whole team.
BLOCKS = 7
RACK_RIVALS, POD_RIVALS, GUESTS, RACK_GUESTS, TEAM_RACK_RIVALS, TEAM_POD_RIVALS, TEAM_GUESTS = (
    range(BLOCKS)
)
# What is kept for each place. `_HOSTS` uses only its first value.
SUMS = 4
_OWN, _USERS, _STRAYS, _HOSTS = range(SUMS)


def place_numbers(node_rack: np.ndarray, node_pod: np.ndarray) -> np.ndarray:
    """Each node's place at each tier, (4, nodes). No two places share a number."""
    tiers = np.stack([np.arange(len(node_rack)), node_rack, node_pod, 0 * node_pod])
    counts = tiers.max(axis=1) + 1
    return tiers + (np.cumsum(counts) - counts)[:, None]


@inner
def count_node(
    node: np.ndarray, own: Any, team: Any, places: np.ndarray, n: int, sums: np.ndarray
) -> None:
    """Notes the traits of node `n`'s lead job, and whether another job could be its guest."""
    intensity, worth = np.float64(node[at.INTENSITY]), np.float64(team.worth)
    leaves_rack, leaves_pod = node[at.RACK_SHARE] < 1, node[at.POD_SHARE] < 1
    traits = (
        1.0,
        worth,
        intensity,
        np.float64(own.wait),
        worth * own.wait,
        worth * intensity * leaves_rack,
        worth * intensity * leaves_pod,
        intensity * leaves_pod,
        intensity * node[at.IN_RACK] * leaves_rack,
        intensity * node[at.IN_RACK] * leaves_rack * own.rack_nodes,
        intensity * node[at.IN_POD] * leaves_rack,
        1.0 - node[at.LIMIT],
        1.0 - node[at.TOP_LIMIT],
    )
    for k in range(TRAITS):
        sums[n, _OWN, k] = traits[k]
    # A job on several nodes would lead any node whose other jobs are on one.
    if node[at.JOB_SIZE] > 0 and own.other_gpus > 0.01:
        for tier in range(CLUSTER + 1):
            sums[places[tier, n], _HOSTS, 0] += 1


@inner
def count_team(
    nodes: np.ndarray, team: np.ndarray, places: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Adds a team's job to the users of its uplinks, and to the likely guests of other nodes."""
    if not nodes[team[0], at.JOB_SIZE] > 0:
        return
    for tier in range(RACK, CLUSTER + 1):
        first = 0
        while first < len(team):
            here = team[first : run_end(team, first, places[tier])]
            first += len(here)
            _spread_strays(nodes, here, places, tier, sums)
            if _job_share(nodes[here[0]], tier) < 1:
                # A job is no rival of its own, so its nodes start with its traits taken off.
                rivals = out[here[0], RACK_RIVALS + tier - RACK]
                _add_mean(rivals, sums, here, _OWN, -1.0)
                _add(sums[places[tier, here[0]], _USERS], rivals, -1.0)
                for n in here[1:]:
                    _add(out[n, RACK_RIVALS + tier - RACK], rivals, 1.0)


@inner
def tell_team(
    nodes: np.ndarray, team: np.ndarray, places: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Completes the blocks of a team's nodes, (nodes, BLOCKS, TRAITS), once all are counted."""
    whole = out[team[0]]
    for n in team:
        for tier in range(RACK, CLUSTER):
            rivals = out[n, RACK_RIVALS + tier - RACK]
            _add(rivals, sums[places[tier, n], _USERS], 1.0)
            if _job_share(nodes[n], tier) < 1:
                _add(whole[TEAM_RACK_RIVALS + tier - RACK], rivals, 1.0 / len(team))
        if sums[n, _HOSTS, 0]:
            for tier in range(CLUSTER + 1):
                _add(out[n, GUESTS], sums[places[tier, n], _STRAYS], 1.0)
            _add(whole[TEAM_GUESTS], out[n, GUESTS], 1.0 / len(team))
    for n in team[1:]:
        for block in range(TEAM_RACK_RIVALS, BLOCKS):
            _add(out[n, block], whole[block], 1.0)
    first = 0
    while first < len(team):
        here = team[first : run_end(team, first, places[RACK])]
        first += len(here)
        _add_mean(out[here[0], RACK_GUESTS], out, here, GUESTS, 1.0)
        for n in here[1:]:
            _add(out[n, RACK_GUESTS], out[here[0], RACK_GUESTS], 1.0)


@inner
def _spread_strays(
    nodes: np.ndarray, here: np.ndarray, places: np.ndarray, tier: int, sums: np.ndarray
) -> None:
    """Spreads a job's nodes in one place over the parts of that place in which it leads none."""
    size, place, parts = job_nodes(nodes[here[0]]), places[tier, here[0]], places[tier - 1]
    strays, hosts = size * _job_share(nodes[here[0]], tier), sums[place, _HOSTS, 0]
    for i in range(len(here)):
        if i == 0 or parts[here[i]] != parts[here[i - 1]]:
            strays -= size * _job_share(nodes[here[i]], tier - 1)
            hosts -= sums[parts[here[i]], _HOSTS, 0]
    if strays < 0.5 or hosts < 0.5:
        return
    chance = min(1.0, strays / hosts)
    _add_mean(sums[place, _STRAYS], sums, here, _OWN, chance)
    for i in range(len(here)):
        if i == 0 or parts[here[i]] != parts[here[i - 1]]:
            _add_mean(sums[parts[here[i]], _STRAYS], sums, here, _OWN, -chance)


@inline
def _job_share(node: np.ndarray, tier: int) -> float:
    """The share of the lead job's nodes that are in this node's place. 1 on an empty node."""
    if tier == CLUSTER or not node[at.JOB_SIZE] > 0:
        return 1.0
    if tier == NODE:
        return 1.0 / job_nodes(node)
    return np.float64(node[at.RACK_SHARE if tier == RACK else at.POD_SHARE])


@inline
def _add(total: np.ndarray, traits: np.ndarray, weight: float) -> None:
    for k in range(TRAITS):
        total[k] += np.float32(weight) * traits[k]


@inline
def _add_mean(
    total: np.ndarray, table: np.ndarray, members: np.ndarray, column: int, weight: float
) -> None:
    for n in members:
        _add(total, table[n, column], weight / len(members))
