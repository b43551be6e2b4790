"""DL-AMCC's data: states that the learner reaches, labelled by the oracle's search."""

from typing import NamedTuple

import numpy as np

from tf_gym.controllers.inputs import InputReader
from tf_gym.controllers.learned import Learned
from tf_gym.controllers.planning.budget import aim_for
from tf_gym.controllers.planning.forecast import TOP
from tf_gym.controllers.planning.limits import SHIFTS
from tf_gym.controllers.planning.search import Search
from tf_gym.controllers.weights import Weights
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.control import NODE_ACTIONS, POWER
from tf_gym.sim.state import POD, World
from tf_gym.training.settings import DlAmccSettings

# A job bursts in a step if it spends more than this share of it only waiting on communication.
BURST_SHARE = 0.3
# One ruinous candidate should not outweigh a whole batch.
_LARGEST_COST = 1.0


class Labels(NamedTuple):
    """One row for each occupied node in each labelled step, as float16.

    Attributes:
        inputs: (rows, inputs).
        burst: Whether its lead job burst in the next step, (rows,).
        choice: The oracle's grouping choice, (rows,).
        power: The oracle's power target, (rows,).
        choice_costs: What each choice would add to the EDP ratio, (rows, 3).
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


class Task(NamedTuple):
    """Episodes to label. With no `learner`, the search itself acts."""

    scenario: Scenario
    placement: str
    episodes: list[int]
    settings: DlAmccSettings
    learner: Weights | None


def label(task: Task) -> Labels:
    """Plays a task's episodes and labels some of their steps."""
    settings = task.settings
    env = ThunderfieldEnv(task.scenario, task.placement)
    learner = Learned(env, task.learner) if task.learner else None
    search = Search(env._world(0), True, 1)
    budget = aim_for(task.scenario.control.max_slowdown)
    reader = InputReader(env, settings.inputs)
    parts = []
    for episode in task.episodes:
        obs, _ = env.reset(options={"episode": episode})
        world, action = env._world(0), search.first_guess()
        for step in range(settings.episode_steps):
            action = learner.predict(obs)[0] if learner else action
            if step % settings.label_every:
                obs = env.step(action)[0]
                continue
            # Starting from the learner's action keeps the labels on its side of equally good plans.
            best = search.improve(world, action, 1, budget)
            action = action if learner else best
            scores = search.score(world, action, budget)
            inputs, leads = reader.rows(obs), LeadJobs(env)
            obs = env.step(action)[0]
            shares = leads.burst_shares()
            targets = best.reshape(-1, NODE_ACTIONS)
            levels = np.round((action[POWER::NODE_ACTIONS] + 1) * TOP / 2)
            part = Labels(
                inputs,
                shares > BURST_SHARE,
                targets[:, : POD + 1].argmax(1),
                targets[:, POWER],
                scores.choices.clip(-_LARGEST_COST, _LARGEST_COST),
                2 * levels / TOP - 1,
                scores.shifts.clip(-_LARGEST_COST, _LARGEST_COST),
            )
            known = ~np.isnan(shares)
            parts.append(Labels(*(column[known].astype(np.float16) for column in part)))
    return Labels.joined(parts)


class LeadJobs:
    """Each node's lead job now, so as to tell how it fares in the next step."""

    def __init__(self, env: ThunderfieldEnv) -> None:
        self._w = w = World(env._world(0))
        self._occupied = w.node["lead_slot"] >= 0
        self._index = w.slot["job"][w.node["lead_slot"]]
        self._ids, self._waited_s = w.job["job_id"][self._index], w.job["waited_s"][self._index]

    def burst_shares(self) -> np.ndarray:
        """After one step, each lead job's `burst_share` in it; NaN if none, or if jobs left."""
        w = self._w
        same = (w.job["job_id"][self._index] == self._ids) & (self._index < w.head["jobs"])
        shares = (w.job["waited_s"][self._index] - self._waited_s) / w.head["step_s"]
        return np.where(self._occupied & same, shares, np.nan)
