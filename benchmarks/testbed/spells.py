"""The simulator's side of the closed loop: its other traffic, and its prediction under it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from tf_gym import load_controller, load_scenario
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.simulator import Simulator, hand_placed

SHAPES = {
    "one-rank": Path(__file__).with_name("likeness.toml"),
    "two-ranks": Path(__file__).with_name("likeness_two_ranks.toml"),
}
# Other traffic is already flowing, and the controller at work, for this long before timing begins.
WARM_UP_S = 5
TICK_S = 0.1
_TICKS_A_STEP = round(1 / TICK_S)
# Each repeat takes the most typical of this many draws.
_DRAWS_A_REPEAT = 40


class Prediction(NamedTuple):
    """A simulated run.

    Attributes:
        traffic: The share of each rack's uplink that other traffic takes, (ticks, racks).
    """

    iterations_per_s: float
    traffic: np.ndarray


def scenario_of(shape: str) -> Scenario:
    """What the controller is told, and what the simulator predicts from."""
    return load_scenario(SHAPES[shape])


def predict(scenario: Scenario, controller: str, seed: int, seconds: int) -> Prediction:
    """One job on every node. A seed's traffic is the same under any controller."""
    cluster, size = ReplayedCluster(scenario, seed), scenario.cluster
    simulator = cluster.simulator
    everywhere = "layers", dict.fromkeys(range(size.nodes), size.gpus_per_node)
    simulator.start(hand_placed(everywhere, models=models_of(scenario)))
    policy, state, traffic, work_gpu_s = load_controller(controller, cluster), None, [], []
    for step in range(WARM_UP_S + seconds):
        traffic += _advance(simulator, step, _TICKS_A_STEP)
        work_gpu_s.append(simulator.totals["work_gpu_s"])
        action, state = policy.predict(cluster.observe(), state)
        cluster.act(action)
    job = simulator.jobs[0]
    iterations = (work_gpu_s[-1] - work_gpu_s[WARM_UP_S - 1]) / job["gpus"] / job["ideal_s"]
    return Prediction(iterations / seconds, np.array(traffic))


def typical_seed(scenario: Scenario, repeat: int, seconds: int) -> int:
    """Of a repeat's own seeds, the one whose traffic is most like the scenario's in the long run.

    A short run's traffic is far from the mean, and the gain follows it. Seeds are judged by their
    traffic alone: for how much of the time no uplink is busy, one is, two are, and so on.
    """
    racks, share = scenario.cluster.racks_per_pod, scenario.disturbances.traffic.share
    at_most = stats.binom.cdf(range(racks + 1), racks, share)

    def oddness(seed: int) -> float:
        simulator = Simulator(scenario, seed)
        seen = [t for step in range(WARM_UP_S + seconds) for t in _advance(simulator, step, 1)]
        busy = np.count_nonzero(seen[WARM_UP_S:], axis=1)
        return np.abs(np.bincount(busy, minlength=racks + 1).cumsum() / seconds - at_most).sum()

    return min(range(_DRAWS_A_REPEAT * repeat, _DRAWS_A_REPEAT * (repeat + 1)), key=oddness)


def _advance(simulator: Simulator, step: int, ticks: int) -> Iterator[np.ndarray]:
    """Runs one second. Yields the racks' other traffic at the start of each tick."""
    for tick in range(1, ticks + 1):
        yield simulator.world.link["strength"][len(simulator.world.node) : -1].copy()
        simulator.advance(step + tick / ticks)
