"""The order in which a bucket passes a plan's levels, however it is sent."""

from collections.abc import Callable

import torch.distributed as dist

from tf_gym.runtime.pipeline import Stage, in_one_beat
from tf_gym.runtime.plan import Plan

# A lap that is true adds, as a reduce-scatter. One that is false copies, as an all-gather.
Laps = tuple[bool, ...]
_SCATTER, _GATHER = (True,), (False,)
# The part of a beat that is left to a node's own links, which are the faster.
_NODE_SHARE = 0.25


def stages_of(plan: Plan, stage: Callable[[int, Laps], Stage]) -> list[Stage]:
    """At most three stages: into the group, between groups, and back out.

    A stage waits for the next bucket, so a node's own rings share a stage with its group's.

    Args:
        plan: That of all ranks, so that each has as many stages.
        stage: Makes this rank's part in some laps of a level's rings.
    """
    inside = [level for level in (0, 1) if plan.levels[level]]
    inwards = [stage(level, _SCATTER) for level in inside]
    outwards = [stage(level, _GATHER) for level in reversed(inside)]
    if len(inside) > 1:
        inwards = [in_one_beat(inwards[0], inwards[1], _NODE_SHARE)]
        outwards = [in_one_beat(outwards[0], outwards[1], 1 - _NODE_SHARE)]
    between = [stage(2, _SCATTER + _GATHER)] if plan.levels[2] else []
    return inwards + between + outwards


def wait_for(works: list[dist.Work]) -> None:
    """Waits for each, and forgets it."""
    while works:
        works.pop(0).wait()
