"""What `tuned` and `oracle` share: they read the simulator, not the observation."""

from typing import Any

import gymnasium as gym
import numpy as np

from tf_gym.controllers.base import Controller
from tf_gym.controllers.planning.rollout import Rollouts
from tf_gym.envs.simulation import simulation_of
from tf_gym.sim.engines import engine_of
from tf_gym.sim.state import World
from tf_gym.support.errors import InputError


class SimulatorReader(Controller):
    """A controller that plans for each cluster of the environment that it was loaded with."""

    reads, needs_default = False, ("actions",)

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._refuse_mixed("settings", set(self.description.scenarios))
        self._simulation = simulation_of(self.view)
        self._engine = engine_of(self.view.scenario)

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        clusters = getattr(self.view, "num_envs", 1)
        if len(obs) != clusters:
            raise InputError(
                f"This controller reads its own environment's state, so it needs one observation "
                f"for each of that environment's {clusters} clusters, not {len(obs)}. Load it "
                "with the environment that it is to run on."
            )
        if not self._simulation.is_started(0):
            raise gym.error.ResetNeeded(
                "This controller reads its own environment's state, and that has none yet. Call "
                "reset() on the environment that it was loaded with."
            )
        return np.array(
            [self._follow(i, self._simulation.world(i)) for i in range(clusters)]
        ), state

    def _rollouts_of(self, horizon_s: float, futures: int) -> Rollouts:
        world = self._simulation.world(0)
        return Rollouts(self.description.task, self._engine, world, horizon_s, futures)

    def _follow(self, index: int, world: np.ndarray) -> np.ndarray:
        """The action for one cluster, planned again if the last one is out of date."""
        raise NotImplementedError


def layout(w: World) -> tuple[bytes, ...]:
    """Which jobs run, and where. A scheduler may move or resize a job and keep its id."""
    slots = w.slot[: w.head["slots"]]
    job_ids = w.job["job_id"][: w.head["jobs"]]
    return job_ids.tobytes(), slots["node"].tobytes(), slots["gpus"].tobytes()
