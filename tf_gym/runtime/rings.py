"""A plan's stages as sends and receives, which any backend has and which need no new group.

Gloo's own reduce-scatter is a whole all-reduce, and would move twice the bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.distributed as dist

from tf_gym.runtime.pipeline import Stage, Turn
from tf_gym.runtime.plan import Plan, Ring
from tf_gym.runtime.stages import Laps, stages_of, wait_for

# Chunks travel in segments, so that links stay busy with one while another's step is arranged.
SEGMENTS = 2
_Move = tuple[Callable[..., object], torch.Tensor, int]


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
    # A sum starts just after its owner and ends there; a finished chunk starts at its owner.
    steps = [(add, step + add) for add in laps for step in range(rings[0].size - 1)]
    launched = _launch_steps(rings, lane, segment, steps)
    for number, (works, sums) in enumerate(launched, 1):
        if not overlap:
            wait_for(works)
        yield number / len(steps)
        wait_for(works)
        for target, inbox in sums:
            target += inbox


def _launch_steps(
    rings: Sequence[_Place],
    lane: dist.ProcessGroup,
    segment: int,
    steps: Sequence[tuple[bool, int]],
) -> Iterator[tuple[list[dist.Work], list[tuple[torch.Tensor, torch.Tensor]]]]:
    """Launches each step when it is asked for. Yields its transfers, and what to add after them."""

    def launch(moves: list[_Move]) -> list[dist.Work]:
        batch = [dist.P2POp(op, part, peer, lane, segment) for op, part, peer in moves if len(part)]
        return dist.batch_isend_irecv(batch) if batch else []

    # Gloo sends nothing until the receiver has announced itself, through the same queues as the
    # data. So there all receives go first. On NCCL a receive would hold up the sends behind it.
    is_early, prepared = dist.get_backend(lane) == "gloo", []
    for add, behind in steps:
        targets = [ring.chunk(behind + 1, segment) for ring in rings]
        inboxes = [torch.empty_like(target) for target in targets] if add else targets
        takes: list[_Move] = [
            (dist.irecv, b, r.before) for r, b in zip(rings, inboxes, strict=True)
        ]
        gives: list[_Move] = [(dist.isend, r.chunk(behind, segment), r.after) for r in rings]
        sums = list(zip(targets, inboxes, strict=True)) if add else []
        prepared.append((launch(takes), gives, sums) if is_early else ([], takes + gives, sums))
    for works, moves, sums in prepared:
        yield works + launch(moves), sums
