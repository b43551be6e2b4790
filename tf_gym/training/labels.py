"""DL-AMCC's data: states that the learner reaches, labelled by the oracle's search."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.learned import Learned
from tf_gym.controllers.planning.budget import aim_for, budgets_from_lag
from tf_gym.controllers.planning.forecast import TOP
from tf_gym.controllers.planning.limits import SHIFTS
from tf_gym.controllers.planning.search import Scores, Search
from tf_gym.controllers.weights import Weights
from tf_gym.envs.batch import Batch
from tf_gym.envs.simulation import episodes_of
from tf_gym.ids.registry import make_batch
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.state import World
from tf_gym.tasks.v0.actions import POWER
from tf_gym.tasks.v0.context.inputs import InputReader
from tf_gym.telemetry.commands import POD_GROUP
from tf_gym.training.settings import TOO_SHORT, DlAmccSettings

# A job bursts in a step if it spends more than this share of it only waiting on communication.
BURST_SHARE = 0.3
# One ruinous candidate should not outweigh a whole batch.
_LARGEST_COST = 1.0
_LONGEST_PAST_S = 220.0


class Labels(NamedTuple):
    """One row for each occupied node in each labelled step, as float16.

    Attributes:
        inputs: (rows, inputs).
        burst: Whether its lead job burst in the next step, (rows,).
        choice: The oracle's grouping choice, (rows,).
        power: The oracle's power target, (rows,).
        choice_costs: What each choice, and any class, would add to the EDP ratio, (rows, 3 or 7).
        acted_power: The power target that `power_costs` are shifts of, (rows,).
        power_costs: What each shift would add to the EDP ratio, (rows, len(SHIFTS)).
    """

    inputs: np.ndarray
    burst: np.ndarray
    choice: np.ndarray
    power: np.ndarray
    choice_costs: np.ndarray
    acted_power: np.ndarray
    power_costs: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Labels]") -> "Labels":
        """The parts' rows, in order."""
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


POWER_SHIFTS = tuple(2 * shift / TOP for shift in SHIFTS)


class Lesson(NamedTuple):
    """Episodes to label. With no `learner`, the search itself acts."""

    scenario: Scenario
    placement: Any
    episodes: list[int]
    settings: DlAmccSettings
    learner: Weights | None
    env: str | None = None


def label(task: Lesson) -> Labels:
    """Plays a task's episodes side by side, and labels some of their steps."""
    count = len(task.episodes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", TOO_SHORT)
        envs = make_batch(
            task.env, count, scenario=task.scenario, placement=task.placement, num_threads=1
        )
    obs, _ = envs.reset(options={"episode": task.episodes})
    worlds = [episodes_of(envs).world(index) for index in range(count)]
    learner = Learned(envs, task.learner) if task.learner else None
    search = Search(worlds[0], True, 1, envs.description.entry)
    sees_lag = "lag" in envs.node_features
    if sees_lag:
        for index, episode in enumerate(task.episodes):
            _invent_past(episodes_of(envs), index, np.random.default_rng(episode))
    reader = InputReader(envs.scenario, task.settings.inputs, len(envs.node_features))
    actions = np.tile(search.first_guess(), (count, 1))
    parts = []
    for step in range(task.scenario.control.episode_steps):
        actions = learner.predict(obs)[0] if learner else actions
        if step % task.settings.label_every:
            obs = envs.step(actions)[0]
            continue
        # Starting from the learner's action keeps the labels on its side of equally good plans.
        budgets = [_budget(episodes_of(envs), index, sees_lag) for index in range(count)]
        best = np.array(
            [search.improve(w, actions[i], 1, budgets[i]) for i, w in enumerate(worlds)]
        )
        actions = actions if learner else best
        scores = [search.score(w, actions[i], budgets[i]) for i, w in enumerate(worlds)]
        inputs, leads = reader.rows(obs), [LeadJobs(world) for world in worlds]
        obs = envs.step(actions)[0]
        shares = np.concatenate([lead.burst_shares() for lead in leads])
        parts.append(_rows(inputs, shares, best, actions, scores))
    return Labels.joined(parts)


def _budget(batch: Batch, index: int, sees_lag: bool) -> float | np.ndarray:
    max_slowdown = batch.source(index).scenario.control.max_slowdown
    return (
        budgets_from_lag(batch.telemetry(index), max_slowdown)
        if sees_lag
        else aim_for(max_slowdown)
    )


def _invent_past(batch: Batch, index: int, rng: np.random.Generator) -> None:
    """Gives most episodes' jobs an age and a lag, which short episodes would never reach."""
    own, twin = World(batch.world(index)), World(batch.twin(index))
    jobs, allowance = own.head["jobs"], (batch.source(index).scenario.control.max_slowdown or 1) - 1
    work_gpu_s = own.job["gpus"][:jobs] * max(0.0, rng.uniform(-0.25, 1)) ** 2 * _LONGEST_PAST_S
    own.job["work_gpu_s"][:jobs] = work_gpu_s
    twin.job["work_gpu_s"][:jobs] = work_gpu_s * (1 + allowance * rng.normal(0.2, 0.45, jobs))


def _rows(
    inputs: np.ndarray,
    burst_shares: np.ndarray,
    best: np.ndarray,
    actions: np.ndarray,
    scores: list[Scores],
) -> Labels:
    """One step's labels, for the nodes whose burst share is known."""
    targets = best.reshape(len(inputs), -1)
    levels = np.round((actions.reshape(len(inputs), -1)[:, POWER] + 1) * TOP / 2)
    choice_costs, power_costs = (
        np.concatenate(costs).clip(-_LARGEST_COST, _LARGEST_COST)
        for costs in zip(*scores, strict=True)
    )
    labels = Labels(
        inputs,
        burst_shares > BURST_SHARE,
        targets[:, : POD_GROUP + 1].argmax(1),
        targets[:, POWER],
        choice_costs,
        2 * levels / TOP - 1,
        power_costs,
    )
    known = ~np.isnan(burst_shares)
    return Labels(*(column[known].astype(np.float16) for column in labels))


class LeadJobs:
    """Each node's lead job now, so as to tell how it fares in the next step."""

    def __init__(self, world: np.ndarray) -> None:
        self._w = w = World(world)
        self._occupied = w.node["lead_slot"] >= 0
        self._index = w.slot["job"][w.node["lead_slot"]]
        self._ids, self._waited_s = w.job["job_id"][self._index], w.job["waited_s"][self._index]

    def burst_shares(self) -> np.ndarray:
        """After one step, each lead job's `burst_share` in it; NaN if none, or if jobs left."""
        w = self._w
        same = (w.job["job_id"][self._index] == self._ids) & (self._index < w.head["jobs"])
        shares = (w.job["waited_s"][self._index] - self._waited_s) / w.head["step_s"]
        return np.where(self._occupied & same, shares, np.nan)
