"""Moving batch share from slow nodes to fast ones, with the global batch fixed."""

from typing import Any

from tf_gym.sim.state import World
from tf_gym.support.jit import inner


@inner
def balance_batches(w: World, job: Any) -> None:
    """Between iterations, moves each slot's `batch` towards equal compute times."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    total = 0.0
    for slot in slots:
        slot.batch *= (job.pace_s / slot.pace_s) ** 0.5
        total += slot.batch * slot.gpus
    for slot in slots:
        slot.batch *= job.gpus / total
