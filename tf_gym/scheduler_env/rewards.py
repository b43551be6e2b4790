"""One step of an episode, and its reward. Either kind sums to −jobs times the final EDP ratio."""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.scheduler_env.features import Context, observe
from tf_gym.scheduler_env.machines import decide, energy_j, run_on, work_left_gpu_s
from tf_gym.scheduler_env.state import Episode, copy_moment
from tf_gym.scheduling.dispatch_state import JobQueue
from tf_gym.sim import averaged
from tf_gym.sim.records import GONE
from tf_gym.sim.state import World

REWARDS = ("forecast", "accrued")
RUNNING, TERMINATED, TRUNCATED = range(3)
# An episode is truncated when it has lasted this many times as long as the twin's.
LONGEST_OVER_TWIN = 3.0
# About how many steps a job takes in all.
_STEPS_A_JOB = 2
_CROWD = 256
# In place of an action, asks for the ratio whose changes are paid, and takes no step.
_NO_ACTION = (-1, -1, -1, -1)


@kernel
def play(
    episode: np.ndarray,
    scratch: np.ndarray,
    action: tuple[int, int, int, int],
    forecasts: bool,
    obs: np.ndarray,
) -> tuple[float, int]:
    """Takes an action, and runs to the next decision. Returns the reward and the episode's status.

    Args:
        episode: Its buffer.
        scratch: A copy of that, from any moment.
        action: The next job's settings.
        forecasts: Whether the reward is the forecast's, and not the accrued one.
        obs: Takes the next observation, unless the episode ends.
    """
    e, q = Episode(episode), JobQueue(Episode(episode).queue)
    head, jobs, before = e.head, len(q.job), e.head.forecast
    if action != _NO_ACTION:
        decide(e, *action)
    head.unforecast += 1
    # A forecast's cost grows with the square of the jobs present, so in a crowd it is made rarely.
    if forecasts and (head.unforecast > (q.head.present // _CROWD) ** 2 or action == _NO_ACTION):
        head.unforecast = 0
        copy_moment(e, Episode(scratch))
        head.forecast = _forecast(Episode(scratch))
    if action == _NO_ACTION:
        return head.forecast if forecasts else _ratio(e, energy_j(e), q.head.job_s), RUNNING
    longest_s = LONGEST_OVER_TWIN * head.twin_end_s
    going = run_on(e, longest_s)
    if going and forecasts:
        # The first forecast is 1, and its cost is spread evenly, so that no step stands out.
        steps_left = _STEPS_A_JOB * (jobs - q.head.arrived) + q.head.present + 1
        reward = jobs * (before - head.forecast) + (-jobs * before - head.paid) / steps_left
    else:
        reward = -jobs * _ratio(e, energy_j(e), q.head.job_s) - head.paid
    head.paid += reward
    if going:
        observe(q, Context(e.context), obs)
        return reward, RUNNING
    return reward, TERMINATED if q.head.now_s <= longest_s else TRUNCATED


def pay_from_here(original: np.ndarray, fork: np.ndarray, forecasts: bool) -> None:
    """Has a fork pay only for changes from its present on, and not for its other future."""
    old, new = Episode(original), Episode(fork)
    owed = -len(old.account) * old.head["forecast"] - old.head["paid"] if forecasts else 0.0
    ratio = play(fork, fork.copy(), _NO_ACTION, forecasts, np.empty(0, np.float32))[0]
    new.head["paid"] = -len(new.account) * ratio - owed


@inner
def _forecast(e: Episode) -> float:
    """The final ratio, if the jobs now present run on as they are. It uses up `e`."""
    q = JobQueue(e.queue)
    _hold_at_means(World(e.world))
    now_gpu_s, left_gpu_s = q.head.held_gpu_s, work_left_gpu_s(e)
    run_on(e, 0.0)
    rest = e.to_come[q.head.arrived]
    # No later job is in this run, but each GPU-second held beyond the ideal keeps some waiting.
    # Left out, that makes slowing a large job look cheaper than it is.
    excess_gpu_s = q.head.held_gpu_s - now_gpu_s - left_gpu_s
    delay_s = e.head.delay_per_gpu * excess_gpu_s * (rest.job_s > 0)
    return _ratio(e, energy_j(e) + rest.energy_j, q.head.job_s + delay_s + rest.job_s)


@inline
def _hold_at_means(w: World) -> None:
    """Holds each disturbance at its mean, since its present state says little about hours ahead."""
    for index in range(len(w.link)):
        link = w.link[index]
        link.strength = link.spell_share * (link.spell_low + link.spell_high) / 2
        link.capacity = link.bytes_per_s * (1.0 - link.strength * (index >= len(w.node)))
        link.flip_s, w.link_crowd[index].s_per_byte = math.inf, 1.0 / link.capacity
    for j in range(w.head.jobs):
        w.job[j].flip_s = math.inf
        if w.job[j].phase != GONE:
            averaged.retune(w, j)


@inline
def _ratio(e: Episode, own_j: float, job_s: float) -> float:
    return own_j / e.head.twin_energy_j * job_s / e.head.twin_job_s
