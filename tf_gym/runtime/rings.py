"""A plan's stages as sends and receives, which any backend has and which need no new group.

Gloo's own reduce-scatter is a whole all-reduce, and would move twice the bytes.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.distributed as dist

from tf_gym.runtime.pipeline import Stage, Turn
from tf_gym.runtime.plan import Plan, Ring
from tf_gym.runtime.stages import Laps, stages_of, wait_for

# Chunks travel in segments, so that links stay busy with one while another's step is arranged.
SEGMENTS = 2


class _Place:
    """This rank's place in a ring, with the ring's part of a bucket."""

    def __init__(self, ring: Ring, units: int, values: torch.Tensor) -> None:
        self.size, self._own = len(ring.members), ring.members.index(dist.get_rank())
        self.before = ring.members[self._own - 1]
        self.after = ring.members[(self._own + 1) % self.size]
        self._ring, self._units, self._values = ring, units, values

    def chunk(self, behind: int, segment: int) -> torch.Tensor:
        """Returns a segment of the chunk owned by the member `behind` places before this rank."""
        width = (self._ring.stop - self._ring.start) // self.size
        first = self._ring.start + width * ((self._own - behind) % self.size)
        start, stop = (len(self._values) * unit // self._units for unit in (first, first + width))
        low, high = (start + (stop - start) * s // SEGMENTS for s in (segment, segment + 1))
        return self._values[low:high]


def ring_stages(plan: Plan, lanes: Sequence[dist.ProcessGroup], overlap: bool) -> list[Stage]:
    """This rank's stages. Each lane is a process group of all ranks, and they may be the same."""
    own = plan.of_rank(dist.get_rank())

    def stage(level: int, laps: Laps) -> Stage:
        # Stages that could meet on a connection have different lanes.
        lane = lanes[(1 if len(laps) > 1 else 0 if laps[0] else 2) % len(lanes)]
        return partial(_turns, own.levels[level], plan.units, lane, laps, overlap)

    return stages_of(plan, stage)


def _turns(
    rings: Sequence[Ring],
    units: int,
    lane: dist.ProcessGroup,
    laps: Laps,
    overlap: bool,
    values: torch.Tensor,
) -> list[Turn]:
    """Rings of one size turn together, segment by segment."""
    places = [_Place(ring, units, values) for ring in rings]
    return [_turn(places, lane, segment, laps, overlap) for segment in range(SEGMENTS) if rings]


def _turn(
    rings: Sequence[_Place],
    lane: dist.ProcessGroup,
    segment: int,
    laps: Laps,
    overlap: bool,
) -> Turn:
    """Passes one segment of every chunk round `rings`, yielding while each step is in flight."""
    steps = [(add, step) for add in laps for step in range(rings[0].size - 1)]
    for number, (add, step) in enumerate(steps, 1):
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
        if not overlap:
            wait_for(works)
        yield number / len(steps)
        wait_for(works)
        if add:
            for target, inbox in zip(targets, inboxes, strict=True):
                target += inbox
