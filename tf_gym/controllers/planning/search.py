"""The search: coordinate descent over votes and limits, on a copy of the simulator."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.controllers.planning.capping import follow_backstop, improve_limits_under_cap
from tf_gym.controllers.planning.classes import reweigh, try_classes
from tf_gym.controllers.planning.forecast import (
    LEVELS,
    TOP,
    JobPlan,
    Plan,
    list_job,
    mean_rate,
    power_w,
    price_listed,
    relax,
    start_list,
)
from tf_gym.controllers.planning.groupings import cast_vote, improve_votes, regroup, score_votes
from tf_gym.controllers.planning.limits import (
    SHIFTS,
    improve_limits,
    score_shifts,
    tabulate,
    total_up,
)
from tf_gym.controllers.planning.sandbox import Sandbox, fill, sandbox_for
from tf_gym.sim import draws
from tf_gym.sim.averaged.contention import clear_link, clear_use
from tf_gym.sim.records import CLASSES
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.tasks.site.actions import voted_weight
from tf_gym.tasks.v0.actions import NODE_ACTIONS, POWER, likeliest_fit
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP, USUAL_WEIGHT, WEIGHTS
from tf_gym.telemetry.readings import Telemetry

if TYPE_CHECKING:
    from tf_gym.ids.entry import Entry

_NO_SCORES = np.zeros((0, 0))


class Scores(NamedTuple):
    """What each node's alternatives would add to the EDP ratio, if every node's added as much.

    Attributes:
        choices: For each grouping choice, and then any traffic class, (nodes, 3 or 7).
        shifts: For each of `SHIFTS` of its power level, (nodes, len(SHIFTS)).
    """

    choices: np.ndarray
    shifts: np.ndarray


class Search:
    """Finds actions for clusters of one scenario.

    Args:
        world: Any such cluster's buffer.
        sees_present: Whether to plan for the other traffic and stragglers of the moment, or for
            average conditions.
        patterns: How many patterns of other traffic make up average conditions. Only a power
            of two gives every link its due share.
        entry: That of the id whose actions it finds. None is for `Thunderfield-v0`'s.
        lowest_class: The first traffic class that it may choose, if the id has that lever.
    """

    def __init__(
        self,
        world: np.ndarray,
        sees_present: bool,
        patterns: int,
        entry: "Entry | None" = None,
        lowest_class: int = 0,
    ) -> None:
        self.width = width = entry.task.NODE_ACTIONS if entry and entry.task else NODE_ACTIONS
        self._has_classes = entry is not None and "traffic_class" in entry.levers
        self._box = sandbox_for(world)
        w = World(world)
        self._nodes, jobs = len(w.node), len(w.job)
        self._plan = Plan.allocate(
            job=jobs,
            flow=jobs * patterns,
            link=len(w.link) * patterns,
            use=len(w.use) * patterns,
            node=self._nodes,
            setting=len(w.slot) * LEVELS,
            listed=jobs,
        )
        head = Plan(self._plan).head
        head["sees_present"], head["patterns"], head["width"] = sees_present, patterns, width
        head["has_classes"], head["lowest_class"] = self._has_classes, lowest_class

    def first_guess(self) -> np.ndarray:
        """One micro-cluster a rack, at full power."""
        guess = np.zeros((self._nodes, self.width), np.float32)
        guess[:, :POWER] = -1
        guess[:, RACK_GROUP] = guess[:, POWER] = 1
        return guess.ravel()

    def improve(
        self,
        world: np.ndarray,
        action: np.ndarray,
        sweeps: int,
        budget: float | np.ndarray,
        keeping_votes: np.ndarray | None = None,
    ) -> np.ndarray:
        """A better action than `action`, after `sweeps` passes over every move.

        Args:
            world: The cluster.
            action: Where to start. It is rounded to one choice and one level a node.
            sweeps: How many passes.
            budget: The forecast slowdown not to pass, for all jobs or for each.
            keeping_votes: The jobs for which no other grouping is tried, (jobs,).
        """
        action = action.copy()
        self._set_budget(budget)
        keeps = Plan(self._plan).job["keeps_votes"]
        keeps[:] = False
        if keeping_votes is not None:
            keeps[: len(keeping_votes)] = keeping_votes
        _search(world, self._box, self._plan, action, sweeps, _NO_SCORES, _NO_SCORES)
        return action

    def score(self, world: np.ndarray, action: np.ndarray, budget: float | np.ndarray) -> Scores:
        """Scores the alternatives to an action."""
        choices = POD_GROUP + 1 + len(WEIGHTS) * self._has_classes
        scores = Scores(np.zeros((self._nodes, choices)), np.zeros((self._nodes, len(SHIFTS))))
        self._set_budget(budget)
        _search(world, self._box, self._plan, action.copy(), 0, *scores)
        return scores

    def forecasts(self, jobs: int) -> Table[JobPlan]:
        """Each job under the action that was last found: a view, valid until the next search."""
        return Plan(self._plan).job[:jobs]

    def _set_budget(self, budget: float | np.ndarray) -> None:
        jobs = len(budget) if isinstance(budget, np.ndarray) else None
        Plan(self._plan).job["max_slowdown"][:jobs] = budget


@kernel
def _search(
    world: np.ndarray,
    sandbox: np.ndarray,
    plan: np.ndarray,
    action: np.ndarray,
    sweeps: int,
    choice_scores: np.ndarray,
    shift_scores: np.ndarray,
) -> None:
    box, p = Sandbox(sandbox), Plan(plan)
    w = fill(box, World(world))
    _expect_traffic(w, p)
    tabulate(w, p)
    _start_from(box, p, action)
    has_classes = w.head.grouping_lever and p.head.has_classes
    for _ in range(sweeps):
        if has_classes:
            try_classes(w, p, action, choice_scores)
        if w.head.grouping_lever:
            improve_votes(box, p, action)
        if w.head.power_lever and w.head.cap_w < math.inf:
            improve_limits_under_cap(w, p)
        elif w.head.power_lever:
            improve_limits(w, p)
        _converge(w, p, 3)
    for n in range(len(w.node)):
        action[n * p.head.width + POWER] = 2.0 * p.node[n].level / TOP - 1.0
    if len(choice_scores):
        _score(box, p, action, choice_scores, shift_scores)


@inner
def _score(
    box: Sandbox, p: Plan, action: np.ndarray, choice_scores: np.ndarray, shift_scores: np.ndarray
) -> None:
    w = World(box.world)
    if w.head.grouping_lever:
        score_votes(box, p, action, choice_scores)
        if p.head.has_classes:
            try_classes(w, p, action, choice_scores)
    if w.head.power_lever:
        score_shifts(w, p, shift_scores)
    # A cap lowers the price of work, and so of everything else, against the EDP.
    scale = len(w.node) / p.head.cluster_w * p.head.edp_watts_per_work / p.head.watts_per_work
    for n in range(len(w.node)):
        for column in range(choice_scores.shape[1]):
            choice_scores[n, column] *= scale
        for column in range(shift_scores.shape[1]):
            shift_scores[n, column] *= scale


@inner
def _expect_traffic(w: World, p: Plan) -> None:
    p.head.tried = patterns = p.head.patterns
    for index in range(len(w.link)):
        link = w.link[index]
        # Each link gets its due share of busy patterns, in an order of its own.
        bits = draws.mix(0, link.key)
        stride, offset = bits & 0xFF | 1, bits >> 8 & 0xFF
        for k in range(patterns):
            position = (k * stride + offset) % patterns
            busy = min(1.0, max(0.0, link.spell_share * patterns - position))
            # The busy patterns take their strengths evenly from the range.
            part = min(1.0, (position + 0.5 * busy) / max(link.spell_share * patterns, 1e-9))
            usual = busy * (link.spell_low + part * (link.spell_high - link.spell_low))
            taken = (link.strength if p.head.sees_present else usual) * (index >= len(w.node))
            crowd = p.link[k * len(w.link) + index]
            clear_link(crowd, link.bytes_per_s * (1.0 - taken))
            crowd.byte_price_j = 0.0
            for c in range(CLASSES):
                crowd.flow_price_w[c] = crowd.rival_price_w[c] = 0.0
        if not p.head.sees_present:
            link.strength = 0.0


@inner
def _start_from(box: Sandbox, p: Plan, action: np.ndarray) -> None:
    """Forecasts no control, which the slowdown budget refers to, and then `action`."""
    w = World(box.world)
    for n in range(len(w.node)):
        node, logits = p.node[n], action[n * p.head.width :]
        node.kept_vote = likeliest_fit(
            logits[LAUNCH_RING], logits[RACK_GROUP], logits[POD_GROUP], True, True
        )
        node.level = round((logits[POWER] + 1.0) * TOP / 2) if w.head.power_lever else TOP
        node.trial = TOP
        cast_vote(p, action, n, LAUNCH_RING)
    for j in range(w.head.jobs):
        p.job[j].static_rate = 0.0
    for u in range(w.head.uses * p.head.patterns):
        use = p.use[u]
        clear_use(use)
        use.flow_price_w = use.rival_price_w = use.byte_price_j = 0.0
    for stage in range(2):
        for j in range(w.head.jobs):
            voted = stage and w.head.grouping_lever and p.head.has_classes
            weight = voted_weight(Telemetry(box.telemetry), j, action) if voted else USUAL_WEIGHT
            reweigh(w, w.job[j], weight)
            regroup(box, j, action)
            total_up(w, p, j)
        _converge(w, p, 6)
        if stage == 0:
            for j in range(w.head.jobs):
                p.job[j].static_rate = mean_rate(w, p, j)
            for n in range(len(w.node)):
                p.node[n].trial = p.node[n].level
                cast_vote(p, action, n, p.node[n].kept_vote * w.head.grouping_lever)


@inner
def _converge(w: World, p: Plan, rounds: int) -> None:
    """Forecasts every job, and prices work as EDP does: at twice the energy that it now takes.

    Under a cap that binds, energy is fixed, and work is worth what the backstop pays for it.
    """
    start_list(p)
    for j in range(w.head.jobs):
        list_job(p, j)
    relax(w, p, rounds)
    marginal = math.inf
    if w.head.cap_w < math.inf:
        marginal = follow_backstop(w, p)
        relax(w, p, 2)
    cluster_w, work = w.head.fixed_w + w.head.idle_w * w.head.wall_factor, 1e-12
    for j in range(w.head.jobs):
        rate = mean_rate(w, p, j)
        cluster_w += power_w(w, p, j, rate)
        work += rate * w.job[j].gpus * w.job[j].ideal_s
    p.head.cluster_w, p.head.edp_watts_per_work = cluster_w, 2.0 * cluster_w / work
    p.head.watts_per_work = max(1e-3, min(p.head.edp_watts_per_work, marginal))
    price_listed(w, p)
