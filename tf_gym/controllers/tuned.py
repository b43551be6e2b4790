"""`tuned`: the best that needs no run-time control."""

from typing import Any

import numpy as np

from tf_gym.controllers.planning.budget import aim_for, plan_within
from tf_gym.controllers.planning.search import Search
from tf_gym.controllers.simulator_reader import SimulatorReader, layout
from tf_gym.sim.state import World

_CHECK_S = 120.0


class Tuned(SimulatorReader):
    """Plans with every lever for average conditions, and holds them while the same jobs run.

    When a job starts or ends, or a site's cap moves, all jobs are planned again, which is generous
    to a static policy.

    Args:
        env: The environment.
        patterns: How many patterns of other traffic a plan is averaged over: a power of two.
        sweeps: Passes of the search.
    """

    acts_only_at_launch = True

    def __init__(self, env: Any, patterns: int = 8, sweeps: int = 2) -> None:
        super().__init__(env)
        self._search = Search(self._simulation.world(0), False, patterns, self.description.entry)
        self._rollouts = self._rollouts_of(_CHECK_S, 2)
        self._sweeps = sweeps
        self._plans: dict[int, tuple[object, np.ndarray]] = {}

    def _follow(self, index: int, world: np.ndarray) -> np.ndarray:
        w = World(world)
        jobs = (w.head["seed"], w.head["cap_w"], layout(w))
        if index not in self._plans or self._plans[index][0] != jobs:
            self._plans[index] = jobs, self._plan(world)
        return self._plans[index][1]

    def _plan(self, world: np.ndarray) -> np.ndarray:
        max_slowdown = self.view.scenario.control.max_slowdown
        aim, guess = aim_for(max_slowdown), self._search.first_guess()
        if max_slowdown is None:
            return self._search.improve(world, guess, self._sweeps, aim)
        budgets = np.full(World(world).head["jobs"], aim)
        return plan_within(max_slowdown, self._search, self._rollouts, world, guess, budgets).action
