"""Partitions of a job's ranks, and who owns which part of a bucket under one."""

import operator
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

Partition = tuple[tuple[int, ...], ...]


class Piece(NamedTuple):
    """A run of a bucket's elements, and its owner in each group."""

    start: int
    stop: int
    owners: tuple[int, ...]


def parse_partition(groups: Iterable[Iterable[int]], world_size: int) -> Partition:
    """Sorts `groups`, so that two spellings of one partition compare equal.

    Raises:
        ValueError: Unless every rank below `world_size` is in exactly one group.
    """
    remedy = f"Put each rank from 0 to {world_size - 1} in exactly one group."
    try:
        partition = tuple(sorted(tuple(sorted(map(operator.index, group))) for group in groups))
    except TypeError:
        raise ValueError(
            f"groups must be lists of whole ranks, like [[0, 1], [2]], not {groups!r}. {remedy}"
        ) from None
    counts = Counter(rank for group in partition for rank in group)
    faults = {
        "omits": [rank for rank in range(world_size) if rank not in counts],
        "repeats": sorted(rank for rank, count in counts.items() if count > 1),
        "names unknown": sorted(rank for rank in counts if not 0 <= rank < world_size),
    }
    found = [f"{fault} ranks {ranks}" for fault, ranks in faults.items() if ranks]
    if () in partition:
        found.append("has an empty group")
    if found:
        raise ValueError(f"The partition {' and '.join(found)}. {remedy}")
    return partition


def split_points(length: int, parts: int) -> list[int]:
    """Returns the `parts + 1` bounds that give part i the range [i/parts, (i+1)/parts)."""
    return [length * part // parts for part in range(parts + 1)]


def pieces(partition: Partition, length: int) -> list[Piece]:
    """Cuts `length` elements wherever any group's owner changes."""
    cuts = sorted({cut for group in partition for cut in split_points(length, len(group))})
    return [
        # The last member whose range starts at or before `start`: earlier ones may be empty.
        Piece(start, stop, tuple(g[((start + 1) * len(g) - 1) // length] for g in partition))
        for start, stop in pairwise(cuts)
    ]
