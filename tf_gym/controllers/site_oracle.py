"""`oracle` on `ThunderfieldSite-v0`: the search, with each job's budget set by its lag so far."""

from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.planning.budget import budgets_from_lag
from tf_gym.controllers.planning.search import Search
from tf_gym.controllers.simulator_reader import SimulatorReader, layout
from tf_gym.sim.state import World

# A plan stands until some job's budget has moved this far.
_DRIFT = 0.015


class _Plan(NamedTuple):
    """An action, and what it was made for."""

    episode: object
    now_s: float
    conditions: object
    budgets: np.ndarray
    action: np.ndarray


class SiteOracle(SimulatorReader):
    """Plans again whenever a disturbance, a job, the cap or a job's budget changes.

    It sees the simulator's hidden present, but not its future. It is no proven optimum.

    Args:
        env: The environment.
        sweeps: Passes of the search for each plan.
    """

    def __init__(self, env: Any, sweeps: int = 2) -> None:
        super().__init__(env)
        self._search = Search(self._simulation.world(0), True, 1, self.description.entry)
        self._sweeps = sweeps
        self._plans: dict[int, _Plan] = {}

    def _follow(self, index: int, world: np.ndarray) -> np.ndarray:
        w, last = World(world), self._plans.get(index)
        episode, now_s = w.head["seed"], w.head["now_s"]
        if last and (last.episode != episode or last.now_s > now_s):
            last = None
        conditions = w.link["flips"].sum(), w.head["cap_w"], layout(w)
        max_slowdown = self.view.scenario.control.max_slowdown
        budgets = budgets_from_lag(self._simulation.telemetry(index), max_slowdown)
        if last and last.conditions == conditions and np.allclose(budgets, last.budgets, 0, _DRIFT):
            self._plans[index] = last._replace(now_s=now_s)
            return last.action
        start = last.action if last else self._search.first_guess()
        action = self._search.improve(world, start, self._sweeps, budgets)
        self._plans[index] = _Plan(episode, now_s, conditions, budgets, action)
        return action
