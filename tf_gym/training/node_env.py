"""Clusters as SB3 sees them in training: every node is an environment, with its own reward.

One reward for 128 action values says little about any of them, so explored actions are judged node
by node, in trials. The clusters themselves follow the policy's mean, and so reach the states that
the trained controller will. It is still judged by the environment's own reward.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from tf_gym.compiled.jit import kernel
from tf_gym.controllers.learned import as_actions
from tf_gym.controllers.planning.budget import aim_for
from tf_gym.envs.episode import Episode
from tf_gym.envs.simulation import episodes_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.state import World
from tf_gym.tasks.v0.actions import NODE_ACTIONS, POWER
from tf_gym.tasks.v0.context.inputs import InputReader
from tf_gym.training.batches import training_batch
from tf_gym.training.credit import GROUPINGS, JOB_LIMITS, NODE_LIMITS, Trials
from tf_gym.training.settings import POWER_EMPHASIS, PpoSettings

PER_CLUSTER, PER_JOB, PER_RACK, PER_NODE = range(4)
# SB3 clips actions to their space, which must not bend a mirror image.
_UNCLIPPED = 1e6


class NodeEnv(VecEnv):
    """A mix of clusters, one row a node. It never ends an episode: reset it for each rollout.

    Attributes:
        decisions: How many steps of this environment make an episode.
        env_steps: The steps simulated since the last reset, by the clusters and by their trials.
        noise_sources: For each row, the row whose exploration it shares as part of its cluster,
            of its lead job, of that job's rack, and as itself, (4, rows). In half of the trials of
            limits every row is alone, which finds the nodes that have slack or a costly guest.
        levers: Which outputs each row is to explore, (rows, 4). A cluster explores its groupings or
            its limits, because the effects of the first would drown those of the second.
        means: Where the policy leaves its mean outputs before each step, (rows, 4).
    """

    render_mode = None

    def __init__(self, settings: PpoSettings, scenario: Scenario, chosen: Any = None) -> None:
        self._settings = settings
        self._clusters = [
            training_batch(max(1, round(share * settings.envs)), varied, placement)
            for varied, placement, share in settings.mix(scenario, chosen)
        ]
        ends = np.cumsum([envs.num_envs * envs.num_nodes for envs in self._clusters]).tolist()
        self._parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self._readers = [InputReader(envs.scenario, settings.inputs) for envs in self._clusters]
        self._trials = [
            Trials(
                episodes_of(envs).engine,
                episodes_of(envs).world(0),
                settings,
                aim_for(envs.scenario.control.max_slowdown),
            )
            for envs in self._clusters
        ]
        self.decisions = settings.episode_steps // settings.hold_steps
        self.env_steps = 0
        self._kinds = np.zeros(ends[-1], np.int64)
        self.noise_sources = np.zeros((PER_NODE + 1, ends[-1]), np.int64)
        self.levers = np.zeros((ends[-1], NODE_ACTIONS), np.float32)
        self.means = np.zeros((ends[-1], NODE_ACTIONS), np.float32)
        self._infos: list[dict[str, Any]] = [{}] * ends[-1]
        self._random = np.random.default_rng()
        observations = spaces.Box(-1, 2, (settings.inputs.size,))
        actions = spaces.Box(-_UNCLIPPED, _UNCLIPPED, (NODE_ACTIONS,))
        super().__init__(ends[-1], observations, actions)

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._random = np.random.default_rng(seed)
        return [seed]

    def reset(self) -> np.ndarray:
        observations, self.env_steps = [], 0
        for envs in self._clusters:
            episodes = self._random.integers(2**61, size=envs.num_envs)
            observations.append(envs.reset(options={"episode": episodes})[0])
        return self._rows(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._explored = actions

    def step_wait(self) -> VecEnvStepReturn:
        tried = as_actions(np.stack([self._explored, 2 * self.means - self._explored]))
        taken = as_actions(self.means)
        rewards, observations = np.where(self.levers[:, POWER], POWER_EMPHASIS, 1.0), []
        for envs, trials, part in zip(self._clusters, self._trials, self._parts, strict=True):
            kinds = self._kinds[part][:: envs.num_nodes].copy()
            rewards[part] *= trials.rewards(episodes_of(envs).rows, kinds, tried[:, part])
            self.env_steps += int(2 * trials.spans[kinds].sum())
            self.env_steps += self._settings.hold_steps * envs.num_envs
            for _ in range(self._settings.hold_steps):
                obs = envs.step(taken[part].reshape(envs.num_envs, -1))[0]
            observations.append(obs)
        dones = np.zeros(self.num_envs, bool)
        return self._rows(observations), rewards, dones, self._infos

    def _rows(self, observations: list[np.ndarray]) -> np.ndarray:
        """Every node's inputs. Also renews `noise_sources` and `levers`."""
        draws = self._random.random(self.num_envs)
        for envs, part in zip(self._clusters, self._parts, strict=True):
            _find_noise_sources(episodes_of(envs).rows, part.start, self.noise_sources)
            shares = {"both": self._settings.power_share, "power": 1.0, "grouping": 0.0}
            draw, share = (
                draws[self.noise_sources[PER_CLUSTER, part]],
                shares[envs.scenario.control.levers],
            )
            limits = np.where(draw < share / 2, NODE_LIMITS, JOB_LIMITS)
            self._kinds[part] = np.where(draw < share, limits, GROUPINGS)
        power, alone = self._kinds != GROUPINGS, self._kinds == NODE_LIMITS
        self.levers[:, :POWER], self.levers[:, POWER] = ~power[:, None], power
        self.noise_sources[:, alone] = self.noise_sources[PER_NODE, alone]
        return np.concatenate(list(map(InputReader.rows, self._readers, observations)))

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
def _find_noise_sources(rows: np.ndarray, first_row: int, noise_sources: np.ndarray) -> None:
    for i in range(len(rows)):
        w = World(Episode(rows[i]).own)
        base = first_row + i * len(w.node)
        for row in range(base, base + len(w.node)):
            noise_sources[PER_CLUSTER, row] = base
            noise_sources[PER_JOB, row] = noise_sources[PER_RACK, row] = noise_sources[
                PER_NODE, row
            ] = row
        for j in range(w.head.jobs):
            job = w.job[j]
            job_source = rack_source = -1
            for s in range(job.first_slot, job.first_slot + job.nodes):
                if s > job.first_slot and w.slot[s].rack_use != w.slot[s - 1].rack_use:
                    rack_source = -1
                if w.node[w.slot[s].node].lead_slot == s:
                    row = base + w.slot[s].node
                    job_source = row if job_source < 0 else job_source
                    rack_source = row if rack_source < 0 else rack_source
                    noise_sources[PER_JOB, row], noise_sources[PER_RACK, row] = (
                        job_source,
                        rack_source,
                    )
