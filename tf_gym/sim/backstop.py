"""The one limit for all GPUs by which a site holds its cap.

It is the highest under which the cap would hold if every job drew its most at once. It acts at once
whenever any job's power changes, so no moment passes the cap, and so no step's mean.
"""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.paces import job_pace_s, slot_limit_w, under_limit, unthrottled_pace_s
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World

# The limit is found to a tenth of a watt.
_LEVELS = 2**13
# After so many guesses, the search halves its range instead.
_SECANTS = 8
# A job's peak is at most about its GPUs' default limits. With this to spare, a cap that is far off
# need not be checked at every change, which would cost the square of the jobs.
_MOST_OVER_DEFAULT = 2.0
# Rounding, in the accounts or in an observation's 32 bits, must not take a step over the cap.
MARGIN = 1 + 2e-7


@inline
def move_backstop(w: World) -> bool:
    """Follows any change in jobs' power. If it returns True, every job must be repaced."""
    head = w.head
    due, head.repaced = head.repaced and (head.cap_w < math.inf or head.backstop < 1), False
    return bool(due and find_backstop(w))


@inner
def find_backstop(w: World) -> bool:
    """Works out the limit again. Returns whether it has moved."""
    head, fits, fails = w.head, 0, _LEVELS + 1
    level, last, last_w, tries = max(1, int(head.backstop * _LEVELS)), 0, 0.0, 0
    head.headroom_w = 0.0
    while fails - fits > 1:
        spare_w = head.cap_w - peak_w(w, level / _LEVELS)
        fits, fails = (level, fails) if spare_w >= 0 else (fits, level)
        if fits == _LEVELS:
            most = _MOST_OVER_DEFAULT * max(1.0, head.burst_power_ratio) * head.wall_factor
            head.headroom_w = spare_w / most
        # It seldom moves far: try the next level, then follow the line through the last two.
        guess, slope_w = 0.5 * (fits + fails), (last_w - spare_w) / (level - last)
        if not tries:
            guess = level
        elif tries < _SECANTS and slope_w > 0:
            guess = level + spare_w / slope_w
        last, last_w, tries = level, spare_w, tries + 1
        level = int(min(max(guess, fits + 1), fails - 1))
    moved, head.backstop = fits / _LEVELS != head.backstop, fits / _LEVELS
    return moved


@inner
def peak_w(w: World, backstop: float) -> float:
    """The most that the cluster's present jobs can make it draw, under a limit for all GPUs."""
    gpus_w = w.head.idle_w
    for j in range(w.head.jobs):
        gpus_w += _job_peak_w(w, w.job[j], backstop) * w.job[j].gpu_share
    return (w.head.fixed_w + gpus_w * w.head.wall_factor) * MARGIN


@inline
def _job_peak_w(w: World, job: SimJob, backstop: float) -> float:
    """The more of a job's draws while it computes and while it bursts."""
    slowest_s = filling_s = busy_j = waiting_w = drawing_w = 0.0
    for s in range(job.first_slot, job.first_slot + job.nodes):
        slot = w.slot[s]
        slowdown, draw_w, wait_w = under_limit(w, job, slot, slot_limit_w(w, job, slot, backstop))
        pace_s = unthrottled_pace_s(w, job, slot) * slowdown
        slowest_s, filling_s = max(slowest_s, pace_s), filling_s + slot.bubble * pace_s
        busy_j += slot.working * pace_s * slot.evenness * (draw_w - wait_w)
        waiting_w += slot.working * wait_w
        drawing_w += slot.working * draw_w
    computing_w = waiting_w + busy_j / job_pace_s(job, slowest_s, filling_s)
    return max(computing_w, w.head.burst_power_ratio * drawing_w)
