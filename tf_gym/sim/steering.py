"""A scheduler's own levers on one job: its power limit and its grouping."""

import functools
from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.sim.engine import Engine
from tf_gym.sim.groupings import ask_for, want_everywhere
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World


@inner
def set_levers(w: World, job: SimJob, limit_share: float, choice: int) -> None:
    """Notes a job's limit, over its GPUs' default, and the kind of group for all its racks.

    The limit is raised to what its GPUs accept. The engine's `retune` follows.
    """
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    job.max_limit = limit_share
    for slot in slots:
        job.max_limit = max(job.max_limit, w.node[slot.node].min_w / w.node[slot.node].default_w)
    if w.head.grouping_lever and job.racks > 1:
        ask_for(w, job, want_everywhere(w, slots, choice))
        job.asked = True


@functools.cache
def steerer(engine: Engine) -> Callable[[np.ndarray, int, float, int], None]:
    """Sets the levers of the job at a position in a cluster's buffer, from Python."""

    def steer(buffer: np.ndarray, j: int, limit_share: float, choice: int) -> None:
        w = World(buffer)
        set_levers(w, w.job[j], limit_share, choice)
        engine.retune(w, j)

    return kernel(steer, engine)
