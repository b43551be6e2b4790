"""One step of an episode, and its reward. Either kind sums to −jobs times the final EDP ratio."""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.scheduler_env.features import Context, observe
from tf_gym.scheduler_env.machines import decide, energy_j, run_on
from tf_gym.scheduler_env.state import Episode, copy_moment
from tf_gym.scheduling.dispatch_state import FEWEST_RACKS, JobQueue
from tf_gym.scheduling.dispatcher import next_job
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import RACK_GROUP

REWARDS = ("forecast", "accrued")
RUNNING, TERMINATED, TRUNCATED = range(3)
# An episode is truncated when it has lasted this many times as long as the twin's.
LONGEST_OVER_TWIN = 3.0
# Until a job has settings of its own, a forecast counts it with these.
_FIRST_SETTINGS = 2, FEWEST_RACKS, 0, RACK_GROUP
# About how many steps a job takes in all.
_STEPS_A_JOB = 2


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
    head, jobs = e.head, len(q.job)
    gain = _decide_and_forecast(e, Episode(scratch), action) if forecasts else 0.0
    if not forecasts:
        decide(e, *action)
    longest_s = LONGEST_OVER_TWIN * head.twin_end_s
    going = run_on(e, longest_s)
    if going and forecasts:
        # What the action changed is paid at once. Chance changes the forecast far more, and would
        # drown that, so whatever else is owed is spread over the steps that are left.
        steps_left = _STEPS_A_JOB * (jobs - q.head.arrived) + q.head.present + 1
        reward = jobs * gain + (-jobs * (head.forecast + gain) - head.paid) / steps_left
    else:
        reward = -jobs * _ratio(e, energy_j(e), q.head.job_s) - head.paid
    head.paid += reward
    if going:
        observe(q, Context(e.context), obs)
        return reward, RUNNING
    return reward, TERMINATED if q.head.now_s <= longest_s else TRUNCATED


@inline
def _decide_and_forecast(e: Episode, scratch: Episode, action: tuple[int, int, int, int]) -> float:
    """Takes an action. Returns how far it lowers the forecast, against no change of settings."""
    q = JobQueue(e.queue)
    index, before = next_job(q), _FIRST_SETTINGS
    if index < q.head.arrived:
        kept = q.job[index].settings
        before = int(kept.priority), int(kept.patience), int(kept.power), int(kept.grouping)
    if action == before:
        decide(e, *action)
        return 0.0
    copy_moment(e, scratch)
    decide(scratch, *before)
    unchanged = _forecast(scratch)
    decide(e, *action)
    copy_moment(e, scratch)
    e.head.forecast = _forecast(scratch)
    return unchanged - e.head.forecast


@inner
def _forecast(e: Episode) -> float:
    """The final ratio, if the jobs now present run on as they are and the rest cost the twin's.

    It uses up `e`. Disturbances stay as they are now.
    """
    q, w = JobQueue(e.queue), World(e.world)
    for link in w.link:
        link.flip_s = math.inf
    for j in range(w.head.jobs):
        w.job[j].flip_s = math.inf
    held_gpu_s, rest = q.head.held_gpu_s, e.twin_rest[q.head.arrived]
    run_on(e, 0.0)
    # No later job is in this run, but each GPU-second that it holds keeps some of them waiting.
    delay_s = e.head.holding_price * (q.head.held_gpu_s - held_gpu_s) * (rest.job_s > 0)
    return _ratio(e, energy_j(e) + rest.energy_j, q.head.job_s + delay_s + rest.job_s)


@inline
def _ratio(e: Episode, own_j: float, job_s: float) -> float:
    return own_j / e.head.twin_energy_j * job_s / e.head.twin_job_s
