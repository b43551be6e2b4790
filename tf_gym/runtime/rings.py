"""The three stages of the hierarchical all-reduce, as rings of sends and receives.

A backend's own collectives would not do: they choose their own routes, and gloo's reduce-scatter
is a whole all-reduce, which moves twice the bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest

import torch
import torch.distributed as dist

from tf_gym.runtime.partition import Partition, pieces, split_points

# Chunks travel in segments, so that links stay busy with one while another's step is arranged.
_SEGMENTS = 2


class _Ring:
    """This rank's place in a ring whose member i owns the i-th chunk of `values`."""

    def __init__(self, members: Sequence[int], values: torch.Tensor) -> None:
        self.size = len(members)
        self.place = members.index(dist.get_rank())
        self.before = members[self.place - 1]
        self.after = members[(self.place + 1) % self.size]
        bounds = split_points(len(values), self.size)
        self._chunks = [values[start:stop] for start, stop in pairwise(bounds)]

    def chunk(self, behind: int, segment: int) -> torch.Tensor:
        """Returns a segment of the chunk owned by the member `behind` places before this rank."""
        return self._chunks[(self.place - behind) % self.size].tensor_split(_SEGMENTS)[segment]


def _turn(
    rings: Sequence[_Ring], lane: dist.ProcessGroup, segment: int, add: bool
) -> Iterator[None]:
    """Passes one segment of every chunk round `rings`, yielding while each step is in flight."""
    for step in range(rings[0].size - 1):
        # A sum starts just after its owner and ends there; a finished chunk starts at its owner.
        behind = step + 1 if add else step
        targets = [ring.chunk(behind + 1, segment) for ring in rings]
        inboxes = [torch.empty_like(target) for target in targets] if add else targets
        # Receives go first. Gloo announces them on the connection that carries the data, and an
        # announcement stuck behind a send would make a ring of two take turns.
        takes = [(dist.irecv, box, ring.before) for ring, box in zip(rings, inboxes, strict=True)]
        gives = [(dist.isend, ring.chunk(behind, segment), ring.after) for ring in rings]
        moves: list[tuple[Callable[..., object], torch.Tensor, int]] = [*takes, *gives]
        batch = [dist.P2POp(op, part, peer, lane, segment) for op, part, peer in moves if len(part)]
        works = dist.batch_isend_irecv(batch) if batch else []
        yield
        for work in works:
            work.wait()
        if add:
            for target, inbox in zip(targets, inboxes, strict=True):
                target += inbox


def _circulate(rings: Sequence[_Ring], lane: dist.ProcessGroup, *, add: bool) -> None:
    """Turns rings of one size together: a reduce-scatter if `add`, or else an all-gather."""
    if rings:
        for _ in zip_longest(*(_turn(rings, lane, segment, add) for segment in range(_SEGMENTS))):
            pass


def _own_ring(values: torch.Tensor, partition: Partition) -> _Ring:
    rank = dist.get_rank()
    return _Ring(next(group for group in partition if rank in group), values)


def reduce_scatter(values: torch.Tensor, partition: Partition, lane: dist.ProcessGroup) -> None:
    """Leaves member i of m with its group's sum over the range [i/m, (i+1)/m) of `values`."""
    _circulate([_own_ring(values, partition)], lane, add=True)


def exchange(values: torch.Tensor, partition: Partition, lane: dist.ProcessGroup) -> None:
    """All-reduces each piece that this rank owns with its owners in the other groups."""
    rank = dist.get_rank()
    rings = [
        _Ring(piece.owners, values[piece.start : piece.stop])
        for piece in pieces(partition, len(values))
        if rank in piece.owners
    ]
    _circulate(rings, lane, add=True)
    _circulate(rings, lane, add=False)


def all_gather(values: torch.Tensor, partition: Partition, lane: dist.ProcessGroup) -> None:
    """Hands every member's range to the rest of its group."""
    _circulate([_own_ring(values, partition)], lane, add=False)


STAGES = (reduce_scatter, exchange, all_gather)
