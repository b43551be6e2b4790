"""`oracle`: a search that knows the simulator's hidden present, but not its future draws."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf_gym.controllers.planning.budget import aim_for, is_accepted, plan_within
from tf_gym.controllers.planning.search import Search
from tf_gym.controllers.simulator_reader import SimulatorReader, layout
from tf_gym.sim.state import World

# A job's slowdown takes longer rollouts to judge than the cluster's EDP does.
_CHECK_S = 24.0
# The share of the allowance to plan for, chosen on val. It replans, so it keeps little back.
_AIMED = 0.85
# A budget that was tightened for earlier conditions eases by this factor at each new plan.
_EASING = 1.02
# Each plan lasts a few seconds and a job's slowdown is their mean, so one plan may show this many
# times the allowance, as long as the job has so far used no more than a share of it.
_LEEWAY, _USED = 2.0, 0.5


@dataclass
class _Account:
    """A job's budget in the forecast, and how much its plans have slowed it in rollouts."""

    budget: float
    slowdown: float = 1.0
    ran_s: float = 0.0
    lost_s: float = 0.0

    def bound(self, max_slowdown: float) -> float:
        """The slowdown that a plan must keep the job within, from now on."""
        allowance = max_slowdown - 1.0
        in_credit = self.lost_s <= _USED * allowance * self.ran_s
        return 1.0 + allowance * (_LEEWAY if in_credit else 1.0)


@dataclass
class _Memory:
    """One episode's plan, and what it was made for."""

    seed: int
    action: np.ndarray
    now_s: float = 0.0
    conditions: object = None
    accounts: dict[int, _Account] = field(default_factory=dict)


class Oracle(SimulatorReader):
    """Plans again whenever a disturbance or a job comes or goes.

    The forecast proposes an action, and rollouts on copies of the simulator decide whether it
    beats the one in force. It is a yardstick, not a proven optimum.

    Args:
        env: The environment.
        sweeps: Passes of the search for each proposal, if there is no slowdown budget.
        horizon_s: The length of a rollout, likewise.
        futures: Rollouts for each action.
    """

    def __init__(
        self, env: Any, sweeps: int = 2, horizon_s: float = 12.0, futures: int = 3
    ) -> None:
        super().__init__(env)
        self._search = Search(self._simulation.world(0), True, 1)
        self._rollouts = self._rollouts_of(horizon_s, futures)
        self._checks = self._rollouts_of(_CHECK_S, futures)
        self._sweeps = sweeps
        self._max_slowdown = self.view.scenario.control.max_slowdown
        self._aim = aim_for(self._max_slowdown, _AIMED)
        self._memories: dict[int, _Memory] = {}

    def _follow(self, index: int, world: np.ndarray) -> np.ndarray:
        w = World(world)
        memory = self._memories.get(index)
        if memory is None or memory.seed != w.head["seed"] or memory.now_s > w.head["now_s"]:
            first = self._search.improve(world, self._search.first_guess(), 1, self._aim)
            memory = self._memories[index] = _Memory(w.head["seed"], first)
        elapsed_s, memory.now_s = w.head["now_s"] - memory.now_s, w.head["now_s"]
        for account in memory.accounts.values():
            account.ran_s += elapsed_s
            account.lost_s += elapsed_s * (account.slowdown - 1.0)
        job_ids = w.job["job_id"][: w.head["jobs"]].tolist()
        conditions = (w.link["flips"].sum(), layout(w))
        if conditions != memory.conditions or self._is_overdrawn(memory):
            memory.conditions = conditions
            if self._max_slowdown is None:
                self._replan(world, memory)
            else:
                self._replan_within(self._max_slowdown, world, memory, job_ids)
        return memory.action

    def _is_overdrawn(self, memory: _Memory) -> bool:
        """Whether the plan in force rests on leeway that some job has used up."""
        if self._max_slowdown is None:
            return False
        accounts = memory.accounts.values()
        slowdowns = np.array([account.slowdown for account in accounts])
        bounds = np.array([account.bound(self._max_slowdown) for account in accounts])
        return not is_accepted(slowdowns, bounds)

    def _replan(self, world: np.ndarray, memory: _Memory) -> None:
        proposal = self._search.improve(world, memory.action, self._sweeps, self._aim)
        if np.array_equal(proposal, memory.action):
            return
        new, old = (self._rollouts.try_action(world, a) for a in (proposal, memory.action))
        if new.log_edp <= old.log_edp:
            memory.action = proposal
        else:
            # This may be a bad moment in the jobs' phases rather than a bad plan: ask again.
            memory.conditions = None

    def _replan_within(
        self, max_slowdown: float, world: np.ndarray, memory: _Memory, job_ids: list[int]
    ) -> None:
        accounts = [memory.accounts.get(job_id) or _Account(self._aim) for job_id in job_ids]
        budgets = np.minimum(self._aim, [_EASING * account.budget for account in accounts])
        bounds = np.array([account.bound(max_slowdown) for account in accounts])
        memory.action, slowdowns = plan_within(
            bounds, self._search, self._checks, world, memory.action, budgets
        )
        for account, budget, slowdown in zip(accounts, budgets, slowdowns, strict=True):
            account.budget, account.slowdown = budget, slowdown
        memory.accounts = dict(zip(job_ids, accounts, strict=True))
