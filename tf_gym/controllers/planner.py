"""`planner`: the oracle's search, on what a real cluster can report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_gym.controllers.base import Controller, batch_size
from tf_gym.controllers.planning.budget import aim_for, budgets_of
from tf_gym.controllers.planning.estimates import Estimates, add_work
from tf_gym.controllers.planning.reconstruction import Reconstruction
from tf_gym.controllers.planning.search import Search
from tf_gym.envs.remote import RemoteFront
from tf_gym.envs.view import pick
from tf_gym.support.errors import InputError
from tf_gym.tasks.graph import as_telemetry
from tf_gym.telemetry.commands import USUAL_WEIGHT, WEIGHTS
from tf_gym.telemetry.readings import Telemetry

# The share of a slowdown budget's allowance to plan with, chosen on val. Lag is only estimated.
_TRUSTED = 0.8
# Mean contention misses how badly a lowered class can starve, so classes are only ever raised.
_LOWEST_CLASS = WEIGHTS.index(USUAL_WEIGHT)


@dataclass
class _Cluster:
    """What the planner remembers of one cluster."""

    estimates: np.ndarray
    action: np.ndarray


class Planner(Controller):
    """Estimates each job from its timers and power, and improves its last plan at every step.

    It reads only Telemetry: that behind the observation, or a graph observation itself. Its memory
    is the `state` that `predict` returns, so pass that back.
    """

    needs_default = ("actions",)
    _is_steady, _patterns = False, 1

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._refuse_mixed("settings", set(self.description.scenarios))
        self._scenario = self.description.scenario
        self._tools: tuple[Reconstruction, Search] | None = None

    def _decide(self, obs: Any, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        count = batch_size(obs)
        if isinstance(obs, Mapping):
            readings: Any = [as_telemetry(pick(obs, i)) for i in range(count)]
        elif len(readings := self.view.last_telemetry()) != count:
            raise InputError(
                f"The planner reads the Telemetry of its own {len(readings)} environments, and "
                f"was given {count} observations. Load it with the environment that it is to run "
                'on, or use observations="graph".'
            )
        starts = np.broadcast_to(False if episode_start is None else episode_start, count)
        clusters = [
            self._new_cluster(reading) if state is None or starts[i] else state[i]
            for i, reading in enumerate(readings)
        ]
        for cluster, reading in zip(clusters, readings, strict=True):
            cluster.action = self._plan(cluster, reading)
        return np.array([cluster.action for cluster in clusters]), clusters

    def _tools_for(self, telemetry: np.ndarray) -> tuple[Reconstruction, Search]:
        """Made at the first reading, which tells whether jobs may share GPUs."""
        if self._tools is None:
            seen = Reconstruction(self._scenario, len(Telemetry(telemetry).slot))
            entry = self.description.entry
            self._tools = (
                seen,
                Search(seen.world, not self._is_steady, self._patterns, entry, _LOWEST_CLASS),
            )
        return self._tools

    def _new_cluster(self, telemetry: np.ndarray) -> _Cluster:
        seen, search = self._tools_for(telemetry)
        # An episode's score counts the whole cluster. Elsewhere, idle nodes must not sway a plan.
        estimates = seen.new_memory(self._is_steady, not isinstance(self.view, RemoteFront))
        return _Cluster(estimates, search.first_guess())

    def _plan(self, cluster: _Cluster, telemetry: np.ndarray) -> np.ndarray:
        seen, search = self._tools_for(telemetry)
        world, e = seen.follow(cluster.estimates, telemetry), Estimates(cluster.estimates)
        control, jobs = self._scenario.control, e.job[: e.head["jobs"]]
        budgets = budgets_of(jobs, control.max_slowdown, _TRUSTED)
        action = search.improve(world, cluster.action, 1, budgets)
        told, held_s = Telemetry(telemetry).job[: len(jobs)], control.step_s * self.description.hold
        add_work(jobs, told, search.forecasts(len(jobs)), held_s)
        return action


class LaunchPlanner(Planner):
    """For a long replay: asked only as jobs come and go, so it plans for average conditions."""

    acts_only_at_launch = True
    _is_steady, _patterns = True, 4

    def _plan(self, cluster: _Cluster, telemetry: np.ndarray) -> np.ndarray:
        seen, search = self._tools_for(telemetry)
        # It does not see the time between its plans, and so knows no lag.
        aim = aim_for(self._scenario.control.max_slowdown)
        return search.improve(seen.follow(cluster.estimates, telemetry), cluster.action, 1, aim)
