"""The Gymnasium environment."""

import copy
import functools
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from tf_gym.envs import arguments
from tf_gym.envs.front import Front
from tf_gym.ids.description import Description
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.scheduler_env import rewards
from tf_gym.scheduler_env.actions import checked_action, new_spaces
from tf_gym.scheduler_env.entry import ENTRY
from tf_gym.scheduler_env.episodes import Drawn, Episodes
from tf_gym.scheduler_env.features import FEATURES, observe_next
from tf_gym.scheduler_env.forking import redraw
from tf_gym.scheduler_env.machines import energy_so_far_j
from tf_gym.scheduler_env.scoring import Schedule, ratios, run_scheduler, sums_of
from tf_gym.scheduler_env.snapshots import ScheduledJob, Snapshot, jobs_of, snapshot_of
from tf_gym.scheduler_env.state import Episode, new_episode, set_twin
from tf_gym.support.errors import unknown
from tf_gym.workload.episodes import in_days


class SchedulerEnv(Front, gym.Env[np.ndarray, np.ndarray]):
    """Scheduling a GPU cluster's queue: `ThunderfieldScheduler-v0`.

    A step is one job, when it is submitted and then every two hours while it remains. The agent
    gives it a priority, a patience, a power level and a grouping, and a fixed dispatcher does the
    rest. An episode is three days of arrivals, and terminates when every job has finished. Its
    rewards sum to minus its jobs times its energy-delay product over that of the `hived` scheduler.
    docs/scheduler.md is the reference.

    Args:
        scenario: A preset's name, a TOML path, a nested dict of overrides on `queue`, or a
            `Scenario`. By default, `queue`.
        trace: A job trace to use instead of generated jobs.
        split: Where the episodes come from: `train`, `val` or `test`.
        render_mode: `rgb_array`, `ansi` or None.
        reward: `forecast`, the default, pays each change in a forecast of the final ratio.
            `accrued` pays energy and waiting as they are spent.

    Attributes:
        features: The name of each value of an observation.
        scenario: The settings in force.
    """

    metadata = {"render_modes": arguments.RENDER_MODES, "render_fps": 8}  # noqa: RUF012
    features = FEATURES

    def __init__(
        self,
        scenario: ScenarioLike | None = None,
        trace: str | os.PathLike[str] | None = None,
        split: str = "train",
        render_mode: str | None = None,
        *,
        reward: str | None = None,
    ) -> None:
        self.render_mode = arguments.checked_render_mode(render_mode)
        keywords = ENTRY.keywords_with({"reward": reward})
        if keywords.reward not in rewards.REWARDS:
            raise unknown("reward", reward, rewards.REWARDS)
        given = ENTRY.load_scenario(scenario, trace)
        self.scenario = in_days(given)
        self._episodes = Episodes(self.scenario, split)
        self.observation_space, self.action_space = spaces = new_spaces()
        self.description = Description(ENTRY.id, keywords, (given,), None, split, *spaces)
        self._forecasts = keywords.reward == "forecast"
        self._now: _UnderWay | None = None
        self._status = rewards.TERMINATED
        self._snapshots: list[Snapshot] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Starts an episode. `options={"episode": n}` picks the split's nth, whatever the seed."""
        chosen = arguments.checked_options(options, "episode").get("episode")
        chosen = arguments.checked_number(chosen, "episode option")
        super().reset(seed=seed)
        number = arguments.pick_episode(self.np_random, chosen)
        drawn = self._episodes.draw(number)
        twin = run_scheduler(drawn) if chosen is None else twin_of(self._episodes, number)
        self._begin(number, drawn, new_episode(drawn.setup, drawn.seed), twin)
        self.resets, self._status, self._snapshots = self.resets + 1, rewards.RUNNING, []
        obs, e = np.empty(len(FEATURES), np.float32), Episode(self._under_way().buffer)
        observe_next(e.queue, e.context, obs)
        self._keep_snapshot()
        return obs, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        """Decides about one job. An action outside the space raises, and changes nothing."""
        now = self._now
        if now is None or self._status != rewards.RUNNING:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        obs = np.zeros(len(FEATURES), np.float32)
        action, forecasts = checked_action(action), self._forecasts and self.needs_rewards
        reward, status = rewards.play(now.buffer, now.scratch, action, forecasts, obs)
        self._status = status
        self._keep_snapshot()
        if status == rewards.RUNNING:
            return obs, reward, False, False, {}
        ours = self._sums()
        info = ratios(ours, sums_of(now.drawn.setup.jobs, now.twin.energy_j.sum(), now.twin.end_s))
        info |= {
            "episode_edp_ratio": info["energy_ratio"] * info["jct_ratio"],
            "jobs": ours["jobs"],
        }
        return obs, reward, status == rewards.TERMINATED, status == rewards.TRUNCATED, info

    def fork(self, seed: int | None = None) -> Self:
        """A copy with the same present and another future.

        Later jobs, the durations of present ones, the disturbances and unannounced cuts are drawn
        again, and the twin runs the new jobs. Forks of one moment agree if their seeds do. A
        `deepcopy` would know the real future.
        """
        seed = arguments.checked_number(seed, "seed", math.inf)
        if self._status != rewards.RUNNING:
            raise gym.error.ResetNeeded("There is no episode to fork. Call reset() first.")
        drawn, buffer, rng = self.another_future(seed)
        fork = copy.copy(self)
        fork.observation_space, fork.action_space = copy.deepcopy(
            (self.observation_space, self.action_space)
        )
        fork._begin(self._under_way().number, drawn, buffer, run_scheduler(drawn))
        rewards.pay_from_here(self._under_way().buffer, buffer, self._forecasts)
        fork._snapshots, fork.np_random = self._snapshots.copy(), rng
        return fork

    def another_future(self, seed: int | None) -> tuple[Drawn, np.ndarray, np.random.Generator]:
        """What a fork holds, without its twin. This is not part of the stable interface."""
        now, self.peeked = self._under_way(), True
        return redraw(self._episodes, now.drawn, now.buffer, seed)

    def jobs(self) -> list[ScheduledJob]:
        """Every job that has been given its settings so far, in order of submission."""
        now = self._under_way()
        return jobs_of(now.drawn.setup, now.buffer)

    def outcome(self) -> dict[str, float] | None:
        """The sums of the episode that has just ended. None until then."""
        if self._now is None or self._status == rewards.RUNNING:
            return None
        return {"episode": self._now.number, "history": self._now.drawn.history} | self._sums()

    @property
    def skipped(self) -> Mapping[str, int]:
        """A trace's jobs that no episode holds, counted by reason."""
        return self._episodes.period.skipped if self._episodes.period else {}

    def render(self) -> Any:
        """Draws the queue and the racks so far, as `render_mode` says."""
        if self.render_mode is None:
            return None
        from tf_gym.scheduler_env.picture import render

        return render(self._under_way().drawn.setup, self._snapshots, self.render_mode)

    def snapshot(self) -> Snapshot:
        """The queue and the racks now, for drawing. This is not part of the stable interface."""
        return snapshot_of(self._under_way().buffer)

    def _begin(self, number: int, drawn: Drawn, buffer: np.ndarray, twin: Schedule) -> None:
        set_twin(buffer, drawn.setup.jobs, twin.energy_j, twin.end_s)
        scratch = buffer.copy() if self._forecasts else buffer
        self._now = _UnderWay(number, drawn, twin, buffer, scratch)

    def _under_way(self) -> "_UnderWay":
        if self._now is None:
            raise gym.error.ResetNeeded("There is no episode yet. Call reset() first.")
        return self._now

    def _keep_snapshot(self) -> None:
        if self.render_mode:
            self._snapshots.append(self.snapshot())

    def _sums(self) -> dict[str, float]:
        now = self._under_way()
        end_s = Episode(now.buffer).account["end_s"]
        return sums_of(now.drawn.setup.jobs, energy_so_far_j(now.buffer), end_s)


class _UnderWay(NamedTuple):
    number: int
    drawn: Drawn
    twin: Schedule
    buffer: np.ndarray
    scratch: np.ndarray


@functools.lru_cache(maxsize=1024)
def twin_of(episodes: Episodes, number: int) -> Schedule:
    """An episode's twin. Every row of a comparison needs the same ones."""
    return run_scheduler(episodes.draw(number))
