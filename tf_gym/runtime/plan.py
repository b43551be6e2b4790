"""Who reduces which part of a bucket with whom, at three levels: node, group and job.

At each level a ring's members reduce-scatter a range, after which member i of m owns its i-th part
of m. The next level works on those parts. Then the levels all-gather, in the opposite order.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tf_gym.runtime.partition import Partition


class Ring(NamedTuple):
    """Ranks in the order of sending, and the range of the plan's units that they share."""

    members: tuple[int, ...]
    start: int
    stop: int


class Plan(NamedTuple):
    """Rings inside nodes, inside groups and between groups.

    Attributes:
        units: Into how many equal parts a bucket is cut, so that every ring's parts are whole.
        levels: Each level's rings of two or more. A rank's rings at one level have one size.
    """

    units: int
    levels: tuple[list[Ring], ...]

    def of_rank(self, rank: int) -> "Plan":
        """Only the rings that a rank is in."""
        own = ([ring for ring in level if rank in ring.members] for level in self.levels)
        return self._replace(levels=tuple(own))


def make_plan(partition: Partition, nodes: Partition, replicas: Partition) -> Plan:
    """The plan by which each set of `replicas` averages among itself."""
    node_of, set_of = ({r: i for i, part in enumerate(p) for r in part} for p in (nodes, replicas))
    # By set of replicas, each group's nodes' ranks. A group may hold only some of a node's.
    sets: list[list[list[list[int]]]] = [[] for _ in replicas]
    for group in partition:
        held: dict[int, dict[int, list[int]]] = {}
        for rank in group:
            held.setdefault(set_of[rank], {}).setdefault(node_of[rank], []).append(rank)
        for number, by_node in held.items():
            sets[number].append(list(by_node.values()))
    units = (
        math.lcm(*(len(node) for groups in sets for group in groups for node in group))
        * math.lcm(*(len(group) for groups in sets for group in groups))
        * math.lcm(*map(len, sets))
    )
    levels: tuple[list[Ring], ...] = [], [], []
    for groups in sets:
        for level, ring in _rings(groups, units):
            if len(ring.members) > 1:
                levels[level].append(ring)
    return Plan(units, levels)


def _rings(groups: list[list[list[int]]], units: int) -> Iterator[tuple[int, Ring]]:
    nodes = [Ring(tuple(node), 0, units) for group in groups for node in group]
    yield from ((0, node) for node in nodes)
    # A rail is a range that has one owner on every node. So each rank's NIC carries its part.
    for rail in _pieces(nodes):
        owners = iter(rail.members)
        inside = [
            rail._replace(members=tuple(sorted(next(owners) for _ in group))) for group in groups
        ]
        yield from ((1, ring) for ring in inside)
        yield from ((2, piece) for piece in _pieces(inside))


def _pieces(rings: Sequence[Ring]) -> Iterable[Ring]:
    """Cuts the rings' common range wherever an owner changes, and joins each piece's owners."""
    _, start, stop = rings[0]
    sizes, length = {len(ring.members) for ring in rings}, stop - start
    cuts = sorted({length * part // size for size in sizes for part in range(size + 1)})
    for low, high in pairwise(cuts):
        owners = tuple(ring.members[low * len(ring.members) // length] for ring in rings)
        yield Ring(owners, start + low, start + high)
