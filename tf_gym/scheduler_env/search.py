"""`search`: tries actions on forks of the episode, and continues each with `rule`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.ids.description import unwrapped
from tf_gym.scheduler_env.actions import SIZES, Action
from tf_gym.scheduler_env.features import FEATURES, Context, observe
from tf_gym.scheduler_env.machines import decide, energy_j, run_on
from tf_gym.scheduler_env.rule import Constants, Rule, choose
from tf_gym.scheduler_env.state import Episode
from tf_gym.scheduling.dispatch_state import JobQueue
from tf_gym.support.errors import InputError

# Each action is tried on this many futures, in which jobs arrive for so long.
_FUTURES, _HORIZON_S = 8, 6 * 3600.0
# Rollouts are noisy, so it leaves the rule only for a gain of so many standard errors.
_CONFIDENCE = 2.0
# In place of an action, leaves the first decision to the rule too.
AS_RULE = (-1, -1, -1, -1)
_NEEDS_NODES = FEATURES.index("needs_nodes")


@kernel
def roll_out(
    episode: np.ndarray, action: Action, k: Constants, until_s: float, obs: np.ndarray
) -> tuple[float, float]:
    """Takes an action, follows the rule until a time, and then lets the jobs present finish.

    Returns:
        The jobs' own energy, and their summed completion times, since the episode began.
    """
    e = Episode(episode)
    q = JobQueue(e.queue)
    if action != AS_RULE:
        decide(e, *action)
    while run_on(e, until_s):
        observe(q, Context(e.context), obs)
        decide(e, *choose(obs, k))
    return energy_j(e), q.head.job_s


class Search(Rule):
    """For each job of several nodes, tries every change of one lever from what `rule` would do."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._front = unwrapped(env)
        if not hasattr(self._front, "another_future"):
            raise InputError(
                "search forks its environment, so it needs a single one, and cannot serve a batch "
                "or a replay. Use rule or ppo there."
            )

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        actions, state = super()._decide(obs, state, episode_start)
        if obs[0, _NEEDS_NODES]:
            tried = list(_near(tuple(actions[0].tolist())))
            costs = np.array([self._costs(tried, seed) for seed in range(_FUTURES)])
            changes = costs - costs[:, :1]
            errors = changes.std(axis=0, ddof=1) / np.sqrt(_FUTURES)
            actions[0] = tried[np.argmin(changes.mean(axis=0) + _CONFIDENCE * errors)]
        return actions, state

    def _costs(self, actions: list[Any], seed: int) -> np.ndarray:
        """The logarithm of the EDP that each action leads to in one future, (actions,)."""
        buffer, obs = self._front.another_future(seed)[1], np.empty(len(FEATURES), np.float32)
        until_s = JobQueue(Episode(buffer).queue).head["now_s"] + _HORIZON_S
        ends = [roll_out(buffer.copy(), one, self.constants, until_s, obs) for one in actions]
        return np.log(ends).sum(axis=1)


def _near(action: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """An action, and then those that differ from it in one lever."""
    yield action
    for lever, size in enumerate(SIZES):
        for value in set(range(size)) - {action[lever]}:
            yield (*action[:lever], value, *action[lever + 1 :])
