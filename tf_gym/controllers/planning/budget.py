"""Keeping every job within a slowdown budget."""

import math
from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.planning.rollout import Rollouts
from tf_gym.controllers.planning.search import Search
from tf_gym.support.records import Table
from tf_gym.tasks.v0.actions import POWER
from tf_gym.telemetry.readings import Telemetry

# The shares of the allowance that a plan aims for, and that a rollout may show. Episodes vary
# about a plan, so the rest is kept back.
_AIMED, _ACCEPTED = 0.4, 0.7
_MOST_TIGHTENINGS = 8
# Where lag is known: the share of the allowance to hold a job at, the time in which it may spend or
# must repay the difference, and the most and the least that one plan allows, in allowances.
_HELD, _REPAY_S, _MOST, _LEAST = 0.6, 20.0, 1.5, -1.0


def aim_for(max_slowdown: float | None, share: float = _AIMED) -> float:
    """The slowdown to plan for, which takes this share of the allowance."""
    return math.inf if max_slowdown is None else 1.0 + share * (max_slowdown - 1.0)


def budgets_from_lag(telemetry: np.ndarray, max_slowdown: float | None) -> np.ndarray:
    """`budgets_of` the jobs in a reading."""
    t = Telemetry(telemetry)
    return budgets_of(t.job[: t.head["jobs"]], max_slowdown)


def budgets_of(jobs: Table[Any], max_slowdown: float | None, share: float = 1.0) -> np.ndarray:
    """The slowdown that each job can take from now on, given how far it is behind, (jobs,).

    Args:
        jobs: Records with `work_s` and `baseline_work_s`.
        max_slowdown: The budget.
        share: How much of its allowance to plan with.
    """
    if max_slowdown is None:
        return np.full(len(jobs), math.inf)
    allowance = share * (max_slowdown - 1.0)
    lag_s = jobs["baseline_work_s"] - jobs["work_s"]
    credit_s = _HELD * allowance * jobs["work_s"] - lag_s
    rate = _HELD * allowance + credit_s / _REPAY_S
    return 1.0 + rate.clip(max(_LEAST * allowance, -0.5), _MOST * allowance)


def is_accepted(slowdowns: np.ndarray, max_slowdown: float | np.ndarray) -> bool:
    """Whether rollouts that show these slowdowns leave enough of the allowance in hand."""
    return bool((slowdowns <= 1.0 + _ACCEPTED * (max_slowdown - 1.0)).all())


class Checked(NamedTuple):
    """An action, and each job's slowdown under it in rollouts, (jobs,)."""

    action: np.ndarray
    slowdowns: np.ndarray


def plan_within(
    max_slowdown: float | np.ndarray,
    search: Search,
    rollouts: Rollouts,
    world: np.ndarray,
    action: np.ndarray,
    budgets: np.ndarray,
) -> Checked:
    """Improves `action` until rollouts agree that it keeps the budget, or else gives no control.

    `max_slowdown` is for all jobs or for each. The forecast can be far out for one job, so each
    job has its own budget in the forecast.
    `budgets`, (jobs,), is tightened in place for those that the rollouts find too slow.
    """
    no_control = np.zeros_like(action)
    no_control[POWER :: search.width] = 1
    static = rollouts.try_action(world, no_control).work_gpu_s
    for _ in range(_MOST_TIGHTENINGS):
        action = search.improve(world, action, 2, budgets)
        slowdowns = static / rollouts.try_action(world, action).work_gpu_s
        if is_accepted(slowdowns, max_slowdown):
            return Checked(action, slowdowns)
        budgets *= np.minimum(1.0, (1.0 + _AIMED * (max_slowdown - 1.0)) / slowdowns)
    return Checked(no_control, np.ones_like(static))
