"""`tuned`: the best that needs no run-time control."""

from typing import Any

import numpy as np

from tf_gym.controllers.base import Controller
from tf_gym.controllers.planning.rollout import Rollouts, aim_for
from tf_gym.controllers.planning.search import Search
from tf_gym.sim.state import World

_CHECK_S = 120.0
_MOST_TIGHTENINGS = 8


class Tuned(Controller):
    """Plans groupings and limits for average conditions, and holds them while the same jobs run.

    When a job starts or ends, all jobs are planned again, which is generous to a static policy.

    Args:
        env: The environment.
        weathers: How many patterns of other traffic a plan is averaged over.
        sweeps: Passes of the search.
    """

    acts_only_at_launch = True

    def __init__(self, env: Any, weathers: int = 8, sweeps: int = 2) -> None:
        super().__init__(env)
        self._search = Search(self.view._world(0), False, weathers)
        self._rollouts = Rollouts(self.view._world(0), _CHECK_S, 2)
        self._sweeps = sweeps
        self._plans: dict[int, tuple[object, np.ndarray]] = {}

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        for index in range(len(obs)):
            world = self.view._world(index)
            w = World(world)
            jobs = (w.head["seed"], w.job["job_id"][: w.head["jobs"]].tobytes())
            if index not in self._plans or self._plans[index][0] != jobs:
                self._plans[index] = jobs, self._plan(world)
        return np.array([self._plans[index][1] for index in range(len(obs))]), state

    def _plan(self, world: np.ndarray) -> np.ndarray:
        max_slowdown = self.view.scenario.control.max_slowdown
        aim = aim_for(max_slowdown)
        action = self._search.improve(world, self._search.first_guess(), self._sweeps, aim)
        if max_slowdown is None:
            return action
        # The forecast can be far out for one job, so the simulator checks the budget.
        no_control = self.view.noop_action()
        static = self._rollouts.try_action(world, no_control).work_gpu_s
        budgets = np.full(len(static), aim)
        for _ in range(_MOST_TIGHTENINGS):
            slowdowns = static / self._rollouts.try_action(world, action).work_gpu_s
            if (slowdowns <= (aim + max_slowdown) / 2).all():
                return action
            budgets *= np.minimum(1.0, aim / slowdowns)
            action = self._search.improve(world, action, self._sweeps, budgets)
        return no_control
