"""Clusters as SB3 sees them in training: every node is an environment, with its own reward.

One reward for 128 action values says little about any of them. To first order, the change in EDP
is a sum over jobs, so each node is paid the part that it can affect. The controller is still
judged by the environment's own reward.

Clusters come in pairs that play the same episode with opposite exploration, and a node is paid the
difference from its mirror image. What the jobs and disturbances would have given anyway cancels.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from tf_gym.controllers.planning.budget import aim_for
from tf_gym.controllers.reading.inputs import InputReader
from tf_gym.envs.episode import EPISODE, EPISODE_BYTES
from tf_gym.envs.vector import ThunderfieldVectorEnv
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.control import NODE_ACTIONS
from tf_gym.sim.state import World
from tf_gym.support.jit import inner, kernel
from tf_gym.training.settings import PpoSettings

# How much more a job's work is worth while it is over the slowdown budget.
_OVER_BUDGET = 2.0


class NodeEnv(VecEnv):
    """A mix of clusters, one row a node. It never ends an episode: reset it for each rollout.

    Attributes:
        env_steps: The clusters' steps in one rollout.
        teams: For each row, the row whose exploration it shares as part of its lead job, of that
            job's rack, and as itself, (3, rows).
        signs: 1 for the first of a pair and −1 for its mirror image, (rows,).
    """

    render_mode = None

    def __init__(self, settings: PpoSettings, scenario: Scenario) -> None:
        self._settings = settings
        self._aim = aim_for(scenario.control.max_slowdown)
        self._clusters = [
            ThunderfieldVectorEnv(
                2 * max(1, round(share * settings.envs / 2)), varied, placement, num_threads=1
            )
            for varied, placement, share in settings.mix(scenario)
        ]
        ends = np.cumsum([envs.num_envs * envs.num_nodes for envs in self._clusters]).tolist()
        self._parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.decisions = settings.episode_steps // settings.hold_steps
        self.env_steps = (
            self.decisions * settings.hold_steps * sum(e.num_envs for e in self._clusters)
        )
        self._readers = [InputReader(envs, settings.inputs) for envs in self._clusters]
        self.teams = np.zeros((3, ends[-1]), np.int64)
        # Each batch's second half mirrors its first.
        halves = [np.arange(part.start, part.stop).reshape(2, -1) for part in self._parts]
        self._mirrors = np.concatenate([half[::-1] for half in halves], axis=None)
        self.signs = np.sign(self._mirrors - np.arange(ends[-1])).astype(np.float32)
        self._infos: list[dict[str, Any]] = [{}] * ends[-1]
        self._random = np.random.default_rng()
        observations = spaces.Box(-1, 2, (settings.inputs.size,))
        super().__init__(ends[-1], observations, spaces.Box(-1, 1, (NODE_ACTIONS,)))

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._random = np.random.default_rng(seed)
        return [seed]

    def reset(self) -> np.ndarray:
        rows = []
        for envs, reader, part in zip(self._clusters, self._readers, self._parts, strict=True):
            episodes = np.tile(self._random.integers(2**61, size=envs.num_envs // 2), 2)
            rows.append(reader.rows(envs.reset(options={"episode": episodes})[0]))
            self._pay(envs, part, np.zeros(self.num_envs))
        return np.concatenate(rows)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, rows = np.zeros(self.num_envs), []
        for envs, reader, part in zip(self._clusters, self._readers, self._parts, strict=True):
            for _ in range(self._settings.hold_steps):
                obs = envs.step(self._actions[part].reshape(envs.num_envs, -1))[0]
                self._pay(envs, part, rewards)
            rows.append(reader.rows(obs))
        rewards = (rewards - rewards[self._mirrors]) / self._settings.hold_steps
        return np.concatenate(rows), rewards, np.zeros(self.num_envs, bool), self._infos

    def _pay(self, envs: ThunderfieldVectorEnv, part: slice, rewards: np.ndarray) -> None:
        weight = self._settings.neighbour_weight
        scratch = np.zeros((2, envs.scenario.cluster.gpus))
        _pay_nodes(envs._batch.rows, part.start, weight, self._aim, scratch, rewards, self.teams)

    def close(self) -> None:
        for envs in self._clusters:
            envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        raise NotImplementedError("A node is not an environment of its own.")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


@kernel
def _pay_nodes(
    rows: np.ndarray,
    first_row: int,
    neighbour_weight: float,
    aim: float,
    scratch: np.ndarray,
    rewards: np.ndarray,
    teams: np.ndarray,
) -> None:
    """Adds the last step's reward to each node's, and notes its teams."""
    gains, weights = scratch[0], scratch[1]
    for i in range(len(rows)):
        episode = rows[i][:EPISODE_BYTES].view(EPISODE)[0]
        own, twin = World(rows[i][episode.own_at :]), World(rows[i][episode.twin_at :])
        base = first_row + i * len(own.node)
        pair = first_row + i % (len(rows) // 2) * len(own.node)
        for n in range(len(own.node)):
            teams[0, base + n] = teams[1, base + n] = teams[2, base + n] = pair + n
        _job_gains(episode, own, twin, aim, gains)
        for j in range(own.head.jobs):
            job = own.job[j]
            reward = _affected_gain(own, j, neighbour_weight, gains, weights)
            job_team = rack_team = -1
            for s in range(job.first_slot, job.first_slot + job.nodes):
                n = own.slot[s].node
                if s > job.first_slot and own.slot[s].rack_use != own.slot[s - 1].rack_use:
                    rack_team = -1
                if own.node[n].lead_slot == s:
                    job_team = pair + n if job_team < 0 else job_team
                    rack_team = pair + n if rack_team < 0 else rack_team
                    teams[0, base + n], teams[1, base + n] = job_team, rack_team
                    # Every node of a job gets the job's reward, so large jobs are scaled down.
                    rewards[base + n] += reward * len(own.node) / math.sqrt(job.nodes)


@inner
def _job_gains(episode: Any, own: World, twin: World, aim: float, gains: np.ndarray) -> None:
    """Each job's part of the step's fall in the EDP ratio: 2 ΔW/W − ΔE/E."""
    per_work = 2.0 * episode.step / max(episode.baseline_work_gpu_s, 1e-9)
    per_joule = episode.step / max(episode.baseline_energy_j, 1e-9)
    for j in range(own.head.jobs):
        ours, theirs = own.job[j], twin.job[j]
        worth = per_work * (1.0 + _OVER_BUDGET * (theirs.work_gpu_s > aim * ours.work_gpu_s))
        gains[j] = worth * (ours.step_work_gpu_s - theirs.step_work_gpu_s)
        gains[j] -= per_joule * (ours.step_energy_j - theirs.step_energy_j)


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
