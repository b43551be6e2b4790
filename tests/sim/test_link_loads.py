"""What each grouping sends where."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise
from math import lcm

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim.helpers import GB, POD, RACK, RING, loads_gb, paper_scenario, regroup, running
from tf_gym.cluster.fabric import build_fabric


@pytest.mark.parametrize(
    ("choices", "uplinks"),
    [
        ([RING] * 8, [1.75] * 4),
        ([RACK] * 8, [1.5] * 4),
        # The other six send 10/6 round their ring, and 2/6 of a gradient to the first rack.
        ([RACK] * 2 + [RING] * 6, [1.0, 2.0, 2.0, 2.0]),
    ],
    ids=["launch ring", "all-rack", "one rack split off"],
)
def test_eight_nodes_in_four_racks(choices, uplinks):
    sim = regroup(running([[2, 2, 2, 2]], range(8)), choices)
    assert loads_gb(sim)[8:12] == pytest.approx(uplinks)


def test_unequal_groups():
    # Groups of 1, 2 and 3 send 0, 1 and 4/3 a member inside, and 4/3 a group to the next.
    sim = regroup(running([[1, 2, 3]], range(6)), [RACK] * 6)
    nics = [4 / 3] + [1 + 2 / 3] * 2 + [4 / 3 + 4 / 9] * 3
    assert loads_gb(sim) == pytest.approx(nics + [4 / 3] * 3 + [0])


def test_pod_groups_relieve_pod_uplinks_and_load_rack_uplinks():
    sim = running([[2, 2], [2, 2]], range(8))
    assert loads_gb(sim)[8:] == pytest.approx([1.75] * 6)
    assert loads_gb(regroup(sim, [POD] * 8))[8:] == pytest.approx([1.5 + 0.5] * 4 + [1.0] * 2)


def test_cross_rack_bytes_count_each_rack_left():
    sim = running([[2, 2, 2, 2]], range(8))
    sim.advance(2 * (1 + 1.75) + 0.5)
    assert sim.totals["cross_rack_bytes"] == pytest.approx(2 * 4 * 1.75 * GB)


def test_shuffled_ranks_leave_racks_more_often_until_racks_group():
    # A random ring leaves a rack of 4 out of 16 nodes 4 × 12 / 15 = 3.2 times on average.
    shuffled = {"rank_order": "shuffled"}
    sims = [running([[4] * 4], range(16), seed=seed, workload=shuffled) for seed in range(60)]
    exits = sum(loads_gb(sim)[16:20].mean() for sim in sims) / len(sims) / (30 / 16)
    assert exits == pytest.approx(3.2, abs=0.15)
    assert loads_gb(regroup(sims[0], [RACK] * 16))[16:20] == pytest.approx([1.5] * 4)


def all_reduce(groups):
    """Plays the collective piece by piece. Returns each node's sums, and who sent what."""
    pieces = lcm(*map(len, groups)) * len(groups)
    held = {(node, p): [node] for group in groups for node in group for p in range(pieces)}
    sent = Counter()

    def pass_on(path, piece, add):
        for sender, receiver in pairwise(path):
            held[receiver, piece] = held[sender, piece] + (held[receiver, piece] if add else [])
            sent[sender, receiver] += Fraction(1, pieces)

    def round_from(ring, first):
        return ring[first:] + ring[:first]

    for p in range(pieces):
        ranks = [p * len(group) // pieces for group in groups]
        owners = [group[rank] for group, rank in zip(groups, ranks, strict=True)]
        for group, rank in zip(groups, ranks, strict=True):
            pass_on(round_from(group, rank + 1), p, add=True)
        pass_on(round_from(owners, p % len(groups) + 1), p, add=True)
        pass_on(round_from(owners, p % len(groups)), p, add=False)
        for group, rank in zip(groups, ranks, strict=True):
            pass_on(round_from(group, rank), p, add=False)
    return held, sent


@settings(max_examples=60)
@given(st.data())
def test_every_grouping_carries_what_it_takes_to_reduce_every_byte(data):
    racks = st.lists(st.integers(1, 3), min_size=1, max_size=3)
    pods = data.draw(st.lists(racks, min_size=2, max_size=3))
    fabric = build_fabric(paper_scenario(pods).cluster)
    nodes = sorted(data.draw(st.sets(st.integers(0, fabric.nodes - 1), min_size=2)))
    by_rack = [data.draw(st.sampled_from([RING, RACK, POD])) for _ in range(fabric.racks)]
    groups = {}
    for node in nodes:
        rack, pod = fabric.node_rack[node], fabric.node_pod[node]
        groups.setdefault(["ring", ("rack", rack), ("pod", pod)][by_rack[rack]], []).append(node)

    held, sent = all_reduce(list(groups.values()))
    assert all(sorted(summed) == nodes for summed in held.values())

    carried = Counter()
    for (sender, receiver), size in sent.items():
        for hop in pairwise(nx.shortest_path(fabric.graph, ("node", sender), ("node", receiver))):
            carried[hop] += size
    # The simulator keeps one figure for both directions of a cable.
    assert all(size == carried[hop[::-1]] for hop, size in carried.items())
    above = dict(nx.bfs_predecessors(fabric.graph, ("core", 0)))
    cables = [v for tier in ("node", "rack", "pod") for v in sorted(above) if v[0] == tier]
    sim = regroup(running(pods, nodes), [by_rack[rack] for rack in fabric.node_rack])
    assert loads_gb(sim) == pytest.approx([float(carried[v, above[v]]) for v in cables])
