"""`oracle`: a search that knows the simulator's hidden present, but not its future draws."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf_gym.controllers.planner import Planner, layout
from tf_gym.controllers.planning.budget import aim_for, plan_within
from tf_gym.controllers.planning.rollout import Rollouts
from tf_gym.controllers.planning.search import Search
from tf_gym.sim.state import World

# A job's slowdown takes longer rollouts to judge than the cluster's EDP does.
_CHECK_S = 24.0
# A budget that was tightened for earlier conditions eases by this factor at each new plan.
_EASING = 1.02
# Each plan lasts a few seconds and a job's slowdown is their mean, so one plan may show more.
_LEEWAY = 1.5


@dataclass
class _Memory:
    """One episode's plan, and what it was made for."""

    seed: int
    action: np.ndarray
    now_s: float = 0.0
    conditions: object = None
    budgets: dict[int, float] = field(default_factory=dict)


class Oracle(Planner):
    """Plans again whenever a disturbance or a job comes or goes.

    The forecast proposes an action, and rollouts on copies of the simulator decide whether it
    beats the one in force. It is a yardstick, not a proven optimum.

    Args:
        env: The environment.
        sweeps: Passes of the search for each proposal.
        horizon_s: The length of a rollout.
        futures: Rollouts for each action.
    """

    def __init__(
        self, env: Any, sweeps: int = 2, horizon_s: float = 12.0, futures: int = 3
    ) -> None:
        super().__init__(env)
        self._search = Search(self.view._world(0), True, 1)
        self._rollouts = Rollouts(self.view._world(0), horizon_s, futures)
        self._checks = Rollouts(self.view._world(0), _CHECK_S, futures)
        self._sweeps = sweeps
        budget = self.view.scenario.control.max_slowdown
        self._max_slowdown = None if budget is None else 1.0 + _LEEWAY * (budget - 1.0)
        self._aim = aim_for(budget)
        self._memories: dict[int, _Memory] = {}

    def _follow(self, index: int, world: np.ndarray) -> np.ndarray:
        w = World(world)
        memory = self._memories.get(index)
        if memory is None or memory.seed != w.head["seed"] or memory.now_s > w.head["now_s"]:
            first = self._search.improve(world, self._search.first_guess(), 1, self._aim)
            memory = self._memories[index] = _Memory(w.head["seed"], first)
        memory.now_s = w.head["now_s"]
        job_ids = w.job["job_id"][: w.head["jobs"]].tolist()
        conditions = (w.link["flips"].sum(), layout(w))
        if conditions != memory.conditions:
            memory.conditions = conditions
            if self._max_slowdown is None:
                self._replan(world, memory)
            else:
                self._replan_within(self._max_slowdown, world, memory, job_ids)
        return memory.action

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
        earlier = [memory.budgets.get(job_id, self._aim) for job_id in job_ids]
        budgets = np.minimum(self._aim, _EASING * np.array(earlier))
        memory.action = plan_within(
            max_slowdown, self._search, self._checks, world, memory.action, budgets
        )
        memory.budgets = dict(zip(job_ids, budgets.tolist(), strict=True))
