"""A simulated cluster that a scheduler drives from outside, with a controller acting on it."""

import numpy as np

from tf_gym.envs.lag_estimate import LagEstimate
from tf_gym.envs.remote import RemoteFront
from tf_gym.envs.simulation import SimulatedView
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.simulator import Simulator


class ReplayedCluster(SimulatedView, RemoteFront):
    """What a controller's factory gets in a replay. It has no twin.

    Its arguments are `Simulator`'s, and the controller's environment id.

    Attributes:
        simulator: Start, stop and advance jobs through it.
    """

    def __init__(
        self,
        scenario: Scenario,
        seed: int = 0,
        jobs_per_gpu: int = 1,
        link_keys: np.ndarray | None = None,
        metered: bool = False,
        env: str | None = None,
    ) -> None:
        self.simulator = Simulator(scenario, seed, jobs_per_gpu, link_keys, metered)
        super().__init__(scenario, len(self.simulator.world.slot), env)
        self._lag = LagEstimate(scenario, len(self.simulator.world.slot))
        self._simulation = _Alone(self.simulator, self._lag)

    def observe(self) -> np.ndarray:
        """The observation. Counters are read as covering one `control.step_s`, and then cleared."""
        obs = self.features(self._lag.fill(self.simulator.read()))
        self.simulator.clear_counters()
        return obs

    def act(self, action: np.ndarray) -> None:
        """Carries out a controller's action."""
        self.simulator.apply(self.commands(self.simulator.read(), action))


class _Alone:
    """The `Simulation` of one cluster without a twin."""

    def __init__(self, simulator: Simulator, lag: LagEstimate) -> None:
        self._simulator, self._lag = simulator, lag

    def world(self, index: int) -> np.ndarray:
        return self._simulator.buffer

    def twin(self, index: int) -> None:
        return None

    def telemetry(self, index: int) -> np.ndarray:
        return self._lag.fill(self._simulator.read(), is_next=False)

    def is_started(self, index: int) -> bool:
        return True
