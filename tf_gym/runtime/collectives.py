"""A plan's stages as the backend's own collectives, whose calls do not grow with a ring.

Between groups too it is a reduce-scatter and an all-gather: for an all-reduce, NCCL might choose
its tree, which loads the uplinks differently.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import torch
import torch.distributed as dist

from tf_gym.runtime.pipeline import Stage, Turn
from tf_gym.runtime.plan import Plan, Ring
from tf_gym.runtime.stages import Laps, stages_of, wait_for

Members = tuple[int, ...]

# A bucket is padded to whole units, which this keeps to 1% of DDP's usual one.
_MOST_UNITS = 2**16
# Assumed: each group takes memory on its GPUs.
_MOST_GROUPS_A_RANK = 16
# NCCL moves 16 bytes at a time where a chunk's address allows.
_ALIGNED = 8
# PyTorch renamed both.
_SCATTER, _GATHER = (
    f"{name}_single" if hasattr(dist, f"{name}_single") else older
    for name, older in [
        ("reduce_scatter", "reduce_scatter_tensor"),
        ("all_gather", "all_gather_into_tensor"),
    ]
)


def groups_needed(plan: Plan) -> list[Members] | None:
    """The process groups that a plan needs, or None if it is too uneven to run this way."""
    groups = list(dict.fromkeys(_members(ring) for level in plan.levels for ring in level))
    most = max(Counter(rank for group in groups for rank in group).values(), default=0)
    return groups if plan.units <= _MOST_UNITS and most <= _MOST_GROUPS_A_RANK else None


def padded_length(length: int, units: int) -> int:
    """The length to give a bucket, so that each ring's chunks are equal."""
    step = units * _ALIGNED if length % units and 100 * units * _ALIGNED <= length else units
    return max(1, -(-length // step)) * step


def collective_stages(
    plan: Plan, groups: Mapping[Members, dist.ProcessGroup], overlap: bool
) -> list[Stage]:
    """This rank's stages, for buckets of `padded_length`."""
    rank = dist.get_rank()
    own = [
        [(ring, groups[_members(ring)], _members(ring).index(rank)) for ring in level]
        for level in plan.of_rank(rank).levels
    ]
    return stages_of(plan, lambda at, laps: partial(_turns, own[at], plan.units, laps, overlap))


def _members(ring: Ring) -> Members:
    # A process group sorts its ranks. Only rings between groups may be unsorted, and there it does
    # not matter which member sums which chunk.
    return tuple(sorted(ring.members))


def _turns(
    rings: Sequence[tuple[Ring, dist.ProcessGroup, int]],
    units: int,
    laps: Laps,
    overlap: bool,
    values: torch.Tensor,
) -> list[Turn]:
    unit, turns = len(values) // units, []
    for ring, group, place in rings:
        whole = values[unit * ring.start : unit * ring.stop]
        width = unit * (ring.stop - ring.start) // len(ring.members)
        turns.append(_turn(whole, whole[width * place : width * (place + 1)], group, laps, overlap))
    return turns


def _turn(
    whole: torch.Tensor,
    own: torch.Tensor,
    group: dist.ProcessGroup,
    laps: Laps,
    overlap: bool,
) -> Turn:
    for number, add in enumerate(laps, 1):
        # Both work in place, since `own` lies in `whole` where NCCL expects this rank's chunk.
        name, tensors = (_SCATTER, (own, whole)) if add else (_GATHER, (whole, own))
        works = [getattr(dist, name)(*tensors, group=group, async_op=True)]
        if not overlap:
            wait_for(works)
        yield number / len(laps)
        wait_for(works)
