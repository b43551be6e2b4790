"""`rule`: a short scheduling policy, whose constants were tuned on `train`."""

from typing import Any, NamedTuple

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.controllers.base import Controller
from tf_gym.scheduler_env.actions import Action
from tf_gym.scheduler_env.features import OBSERVATION
from tf_gym.telemetry.commands import POD_GROUP, RACK_GROUP


class Constants(NamedTuple):
    """From `python -m benchmarks.scheduler.tune`. Each weighs a feature or is a threshold."""

    length_by_size: float = 0.71
    length_by_ran: float = -0.01
    priority_1: float = 1.33
    priority_2: float = 2.15
    priority_3: float = 2.79
    harm_by_length: float = -0.16
    harm_by_racks: float = 0.16
    patience_1: float = 1.73
    patience_2: float = -0.84
    power_base: float = 2.32
    power_by_size: float = 2.07
    power_by_saving: float = -1.05
    power_by_slowdown: float = 0.18
    power_by_queue: float = -1.2
    power_by_cap: float = 0.69
    rack_groups: float = -1.58


@inner
def choose(obs: np.ndarray, k: Constants) -> Action:
    """The settings for the job that an observation describes."""
    o = obs.view(OBSERVATION)[0]
    # Short and small jobs go first.
    length = o.limit_left + k.length_by_size * o.gpus + k.length_by_ran * o.ran
    priority = (length > k.priority_1) + (length > k.priority_2) + (length > k.priority_3)
    # A job waits for a compact place if it sends much, for long.
    harm = o.uplink_time + k.harm_by_length * o.limit_left + k.harm_by_racks * o.needs_racks
    patience = (harm > k.patience_1) + (harm > k.patience_2)
    # A large job holds much of the energy and little of the waiting, so it is worth slowing.
    queue = o.wanted_0 + o.wanted_1 + o.wanted_2 + o.wanted_3
    level = k.power_base + k.power_by_size * o.relative_size + k.power_by_queue * queue
    level += k.power_by_saving * o.limit_saving + k.power_by_slowdown * o.limit_slowdown
    level += k.power_by_cap * o.cap_pressure
    grouping = RACK_GROUP if o.uplink_time > k.rack_groups else POD_GROUP
    return priority, patience, int(min(max(level, 0.0), 3.0)), grouping


@kernel
def _choose_each(obs: np.ndarray, k: Constants, actions: np.ndarray) -> None:
    for index in range(len(obs)):
        row = actions[index]
        row[0], row[1], row[2], row[3] = choose(obs[index], k)


class Rule(Controller):
    """Serves short, small jobs first, packs those that send much, and slows large ones."""

    def __init__(self, env: Any, constants: Constants = Constants()) -> None:  # noqa: B008
        super().__init__(env)
        self.constants = constants

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        actions = np.empty((len(obs), 4), np.int64)
        _choose_each(np.array(obs), self.constants, actions)
        return actions, state
