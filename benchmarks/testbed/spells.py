"""The simulator's side of the closed loop: its other traffic, and its prediction under it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_gym import load_controller, load_scenario
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.scenario.catalogues import models_of
from tf_gym.sim.simulator import hand_placed

LIKENESS = Path(__file__).with_name("likeness.toml")
SCENARIO = load_scenario(LIKENESS)
# Other traffic is already flowing, and the controller at work, for this long before timing begins.
WARM_UP_S = 5
TICK_S = 0.1


class Prediction(NamedTuple):
    """A simulated run.

    Attributes:
        traffic: The share of each rack's uplink that other traffic takes, (ticks, racks).
    """

    iterations_per_s: float
    traffic: np.ndarray


def predict(controller: str, seed: int, seconds: int) -> Prediction:
    """One job on every node. A seed's traffic is the same under any controller."""
    cluster = ReplayedCluster(SCENARIO, seed)
    simulator, nodes = cluster.simulator, SCENARIO.cluster.nodes
    everywhere = "layers", dict.fromkeys(range(nodes), 1)
    simulator.start(hand_placed(everywhere, models=models_of(SCENARIO)))
    policy, state, traffic, work_gpu_s = load_controller(controller, cluster), None, [], []
    for step in range(WARM_UP_S + seconds):
        for tick in range(1, round(1 / TICK_S) + 1):
            traffic.append(simulator.world.link["strength"][nodes:-1].copy())
            simulator.advance(step + tick * TICK_S)
        work_gpu_s.append(simulator.totals["work_gpu_s"])
        action, state = policy.predict(cluster.observe(), state)
        cluster.act(action)
    iterations = (work_gpu_s[-1] - work_gpu_s[WARM_UP_S - 1]) / nodes / simulator.jobs["ideal_s"][0]
    return Prediction(iterations / seconds, np.array(traffic))
