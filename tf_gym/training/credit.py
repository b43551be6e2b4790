"""What a node's exploration was worth, from two trials on copies of its cluster.

One trial takes the explored action, and the other its mirror image about the policy's mean. They
start from the same state and meet the same disturbances, so what would have happened anyway
cancels. To first order the difference in EDP is a sum over jobs, 2 ΔW/W − ΔE/E, and each node is
paid the part that it can affect.
"""

import math

import numpy as np

from tf_gym.controllers.planning.rollout import branch, hold
from tf_gym.envs.episode import EPISODE, EPISODE_BYTES
from tf_gym.sim.state import World
from tf_gym.support.jit import inner, kernel
from tf_gym.training.settings import PpoSettings

# How much more a job's work is worth while it is over the slowdown budget.
_OVER_BUDGET = 2.0


class Trials:
    """Tries actions on copies of clusters like `world`, whose jobs should not slow past `aim`."""

    def __init__(self, world: np.ndarray, settings: PpoSettings, aim: float) -> None:
        w = World(world)
        spans = (settings.settling_steps, settings.scored_steps)
        self._settings = (spans, settings.neighbour_weight, aim)
        self._scratch = (world.copy(), np.zeros(len(w.job)), np.zeros(len(w.job)))
        self._nodes = len(w.node)

    def rewards(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Each node's gain from the first of two actions over the second, (envs * nodes,).

        Args:
            rows: The episodes, which are left as they are.
            actions: float32 (2, envs * nodes, 4).
        """
        rewards = np.zeros((len(rows), self._nodes))
        _pay(
            rows, actions.reshape(2, len(rows), -1).copy(), *self._settings, *self._scratch, rewards
        )
        return rewards.ravel()


@kernel
def _pay(
    rows: np.ndarray,
    actions: np.ndarray,
    spans: tuple[int, int],
    neighbour_weight: float,
    aim: float,
    copy: np.ndarray,
    gains: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
) -> None:
    tried = World(copy)
    for i in range(len(rows)):
        episode = rows[i][:EPISODE_BYTES].view(EPISODE)[0]
        own, twin = World(rows[i][episode.own_at :]), World(rows[i][episode.twin_at :])
        per_work = per_joule = 0.0
        for side in range(2):
            branch(own, tried, episode.step)
            for steps in spans:
                hold(tried, actions[side, i], steps * own.head.step_s, steps)
            if side == 0:
                per_work = 2.0 / max(tried.head.work_gpu_s, 1e-9)
                per_joule = 1.0 / max(tried.head.energy_j, 1e-9)
            for j in range(own.head.jobs):
                over = twin.job[j].work_gpu_s > aim * own.job[j].work_gpu_s
                gain = per_work * (1.0 + _OVER_BUDGET * over) * tried.job[j].step_work_gpu_s
                gain -= per_joule * tried.job[j].step_energy_j
                gains[j] = gains[j] - gain if side else gain
        for j in range(own.head.jobs):
            job = own.job[j]
            # Every node of a job gets the job's reward, so large jobs are scaled down.
            scale = len(own.node) / math.sqrt(job.nodes)
            reward = scale * _affected_gain(own, j, neighbour_weight, gains, weights)
            for s in range(job.first_slot, job.first_slot + job.nodes):
                if own.node[own.slot[s].node].lead_slot == s:
                    rewards[i, own.slot[s].node] = reward


@inner
def _affected_gain(
    w: World, j: int, neighbour_weight: float, gains: np.ndarray, weights: np.ndarray
) -> float:
    """The gains of the jobs on job `j`'s nodes and, weighted, of those on its uplinks."""
    job = w.job[j]
    for other in range(w.head.jobs):
        weights[other] = 0.0
    for u in range(job.first_use, job.first_use + job.uplinks):
        use = w.link[w.use[u].link].first_use
        while use >= 0:
            weights[w.use[use].job] = neighbour_weight
            use = w.use[use].next_on_link
    for s in range(job.first_slot, job.first_slot + job.nodes):
        here = w.node[w.slot[s].node].first_slot
        while here >= 0:
            weights[w.slot[here].job] = 1.0
            here = w.slot[here].next_on_node
    total = 0.0
    for other in range(w.head.jobs):
        total += weights[other] * gains[other]
    return total
