"""Moving batch share from slow nodes to fast ones, with the global batch fixed.

The three parts are SADDLE's: smoothed times, z-scores and PID. The constants are assumed.
"""

import math

from tf_gym.compiled.jit import inner
from tf_gym.sim import draws
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World

# The weight of a new time in the moving average.
SMOOTHING = 0.2
# A time this many deviations from the average is a straggler, or its end, and replaces it.
STRAGGLER_Z = 4.0
# Gains on the logarithm of a node's time. An error falls by about a third an iteration.
PROPORTIONAL, INTEGRAL, DERIVATIVE = 0.1, 0.4, 0.02


@inner
def balance_batches(w: World, job: SimJob) -> None:
    """Between iterations, moves each slot's `batch` towards equal compute times."""
    if job.stages:
        return  # An LLM's microbatches are all of one size.
    first, end = job.first_slot, job.first_slot + job.nodes
    noise = w.head.compute_jitter
    bits = draws.keyed(w.head.seed, draws.JITTER, job.job_id, job.iterations)
    speed = total = 0.0
    for s in range(first, end):
        slot = w.slot[s]
        # Times are for an even share, so that the average does not lag behind our own moves.
        timed_s = slot.pace_s / slot.batch * (1.0 + noise * draws.bell(draws.mix(bits, slot.node)))
        change_s = timed_s - slot.smoothed_s
        flagged = slot.smoothed_s == 0 or abs(change_s) > STRAGGLER_Z * noise * slot.smoothed_s
        slot.smoothed_s += change_s if flagged else SMOOTHING * change_s
        speed += slot.gpus / slot.smoothed_s
    for s in range(first, end):
        slot = w.slot[s]
        # Against the time that every node would take if the split were ideal.
        error = math.log(slot.smoothed_s * slot.batch * speed / job.gpus)
        slot.integral += INTEGRAL * error
        cut = PROPORTIONAL * error + slot.integral + DERIVATIVE * (error - slot.error)
        slot.error, slot.batch = error, math.exp(-cut)
        total += slot.batch * slot.gpus
    for s in range(first, end):
        w.slot[s].batch *= job.gpus / total
