"""Partitions of a job's ranks, into groups or into nodes."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

Partition = tuple[tuple[int, ...], ...]


def parse_partition(
    groups: Iterable[Iterable[int]], world_size: int, kind: str = "group"
) -> Partition:
    """Sorts `groups`, so that two spellings of one partition compare equal.

    Raises:
        ValueError: Unless every rank below `world_size` is in exactly one group.
    """
    remedy = f"Put each rank from 0 to {world_size - 1} in exactly one {kind}."
    try:
        partition = tuple(sorted(tuple(sorted(map(operator.index, group))) for group in groups))
    except TypeError:
        raise ValueError(
            f"{kind}s must be lists of whole ranks, like [[0, 1], [2]], not {groups!r}. {remedy}"
        ) from None
    counts = Counter(rank for group in partition for rank in group)
    faults = {
        "omits": [rank for rank in range(world_size) if rank not in counts],
        "repeats": sorted(rank for rank, count in counts.items() if count > 1),
        "names unknown": sorted(rank for rank in counts if not 0 <= rank < world_size),
    }
    found = [f"{fault} ranks {ranks}" for fault, ranks in faults.items() if ranks]
    if () in partition:
        found.append(f"has an empty {kind}")
    if found:
        raise ValueError(f"The partition {' and '.join(found)}. {remedy}")
    return partition


def by_label(labels: Sequence[Hashable]) -> Partition:
    """The ranks that share each label, given one label for each rank."""
    groups: dict[Hashable, list[int]] = {}
    for rank, label in enumerate(labels):
        groups.setdefault(label, []).append(rank)
    return tuple(map(tuple, groups.values()))
