"""`rule`: a hand-written controller for `ThunderfieldSite-v0`, which reads only the observation."""

from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.pid import Pid
from tf_gym.tasks.site.actions import CLASS, CLASS_VALUES
from tf_gym.tasks.site.features import GUEST_LAG, LAG
from tf_gym.tasks.v0.actions import POWER
from tf_gym.tasks.v0.features import INTENSITY, JOB_SIZE


class Guard(NamedTuple):
    """Chosen on the val split. Lags are shares of what the budget allows.

    Attributes:
        worth: A job with more nodes for its time on the wire than this starts one class up.
        raise_lag: For each such lag, it goes up another.
        full_power_lag: Past this, its nodes get full power.
    """

    worth: float = 15.0
    raise_lag: float = 0.5
    full_power_lag: float = 0.8


class Rule(Pid):
    """`pid`'s groupings and limits, with classes by GPU time for each byte and a guard on lag."""

    def __init__(self, env: Any, settings: Guard | None = None) -> None:
        super().__init__(env)
        self._guard = settings or Guard()
        self._allowance = max((self.view.scenario.control.max_slowdown or 0) - 1, 1e-3)

    def _update(self, now: np.ndarray, memory: np.ndarray, action: np.ndarray) -> None:
        super()._update(now, memory, action)
        guard = self._guard
        lag, guest_lag = now[[LAG, GUEST_LAG]] / self._allowance
        is_worthy = guard.worth * now[INTENSITY] * (1 - now[JOB_SIZE]) ** 2 < 1
        rank = np.clip(1 + is_worthy + lag // guard.raise_lag * (lag > 0), 0, len(CLASS_VALUES) - 1)
        action[..., CLASS] = np.take(CLASS_VALUES, rank.astype(int))
        action[np.maximum(lag, guest_lag) > guard.full_power_lag, POWER] = 1
