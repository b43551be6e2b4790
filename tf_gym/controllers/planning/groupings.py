"""Searching for groupings. Nodes vote, so a move for one job can regroup those beside it."""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.controllers.planning.forecast import (
    Plan,
    is_small,
    keep_flows,
    list_job,
    list_neighbours,
    listed_cost_w,
    price_listed,
    relax,
    start_list,
    unlisted_change_w,
)
from tf_gym.controllers.planning.sandbox import Sandbox
from tf_gym.sim.collectives import route
from tf_gym.sim.control import ask_grouping
from tf_gym.sim.groupings import is_warm
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World
from tf_gym.tasks.v0.actions import decode_grouping
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP, Commands
from tf_gym.telemetry.readings import Telemetry

# How long a grouping is expected to last, over which a cold one must repay its stall.
_LIFETIME_S = 6.0
# A move must gain this much, so that rounding never changes a plan.
LEAST_GAIN_W = 1.0
# A job that is scattered over more uplinks gains too little from regrouping under the others.
_MOST_UPLINKS = 8
# Most moves are bad. In a large cluster, one goes no further if it loses so many GPUs' worth of
# work under the first few patterns.
_FIRST_PATTERNS, _DOUBT_GPUS = 2, 0.4


@inline
def cast_vote(p: Plan, action: np.ndarray, n: int, vote: int) -> None:
    """Sets node `n`'s logits."""
    p.node[n].vote = vote
    for choice in range(POD_GROUP + 1):
        action[n * p.head.width + choice] = 1.0 if choice == vote else -1.0


@inner
def regroup(box: Sandbox, j: int, action: np.ndarray) -> bool:
    """Gives a job at once the grouping that its nodes vote for. Returns whether it is new."""
    w, commands = World(box.world), Commands(box.commands)
    job = w.job[j]
    if job.racks == 1:
        return False
    decode_grouping(Telemetry(box.telemetry), j, action, len(action) // len(w.node), commands)
    ask_grouping(w, job, commands, commands.job[j])
    if job.wanted == job.grouping:
        return False
    job.grouping = job.wanted
    route(w, job)
    return True


@inner
def improve_votes(box: Sandbox, p: Plan, action: np.ndarray) -> None:
    """For each job, tries each choice for the whole job, for a pod's part and for a rack's.

    It also tries one rack alone, with all the job's others together.
    """
    w = World(box.world)
    for j in range(w.head.jobs):
        job = w.job[j]
        if p.job[j].keeps_votes:
            continue
        end = job.first_slot + job.nodes
        if job.racks > 1:
            refresh(w, p, job)
        for scope in range(3 if job.racks > 1 else 0):
            first = job.first_slot
            while first < end:
                slot = w.slot[first]
                count = (job.nodes, slot.pod_nodes, slot.rack_nodes)[scope]
                use = slot.pod_use if scope == 1 else slot.rack_use
                if scope == 0 or _is_among_worst(w, p, job, use):
                    is_new = scope == 0 or count < (job.nodes, job.nodes, slot.pod_nodes)[scope]
                    for vote in (RACK_GROUP, POD_GROUP, LAUNCH_RING):
                        _try_both_ways(box, p, action, first, count * is_new, vote, -1)
                    if scope == 2 and job.racks > 2:
                        _try_both_ways(box, p, action, job.first_slot, job.nodes, LAUNCH_RING, use)
                first += count


@inner
def refresh(w: World, p: Plan, job: SimJob) -> None:
    """Solves again for the jobs on a job's nodes, whose links other moves have changed."""
    start_list(p)
    for s in range(job.first_slot, job.first_slot + job.nodes):
        here = w.node[w.slot[s].node].first_slot
        while here >= 0:
            list_job(p, w.slot[here].job)
            here = w.slot[here].next_on_node
    list_neighbours(w, p)
    relax(w, p, 1)
    price_listed(w, p)


@inline
def _is_among_worst(w: World, p: Plan, job: SimJob, use: int) -> bool:
    """Whether an uplink is one of the few that hold a job back most, under the first pattern."""
    worse = 0
    for u in range(job.first_use, job.first_use + job.uplinks):
        worse += p.use[u].burst_s > p.use[job.first_use + max(use, 0)].burst_s
    return use >= 0 and worse < _MOST_UPLINKS


@inline
def _try_both_ways(
    box: Sandbox, p: Plan, action: np.ndarray, first: int, count: int, vote: int, alone: int
) -> None:
    for overrule in range(2):
        _try_vote(box, p, action, first, count, vote, alone, overrule == 1, True)


@inner
def score_votes(box: Sandbox, p: Plan, action: np.ndarray, costs_w: np.ndarray) -> None:
    """For each node, its part of the cost of each choice.

    That is the cheaper of two moves: by its lead job's nodes in its rack, and by all of them. A
    choice that pays only if the whole job makes it must not be judged by one rack's.
    """
    w = World(box.world)
    for whole_job in range(2):
        first = 0
        while first < w.head.slots:
            count = w.job[w.slot[first].job].nodes if whole_job else w.slot[first].rack_nodes
            led = 0
            for s in range(first, first + count):
                led += w.node[w.slot[s].node].lead_slot == s
            for vote in range(POD_GROUP + 1 if led else 0):
                change_w = _try_vote(box, p, action, first, count, vote, -1, False, False)
                for s in range(first, first + count):
                    if w.node[w.slot[s].node].lead_slot == s:
                        n = w.slot[s].node
                        in_rack_w = costs_w[n, vote] if whole_job else math.inf
                        costs_w[n, vote] = min(in_rack_w, change_w / led)
            first += count


@inner
def _try_vote(
    box: Sandbox,
    p: Plan,
    action: np.ndarray,
    first: int,
    count: int,
    vote: int,
    alone: int,
    overrule: bool,
    keep_if_better: bool,
) -> float:
    """The change in cost if `count` slots' nodes vote `vote`, which is then kept or undone.

    Those under the job's rack uplink `alone`, unless it is −1, vote for their rack. Nodes that
    another job leads take part only if `overrule`.
    """
    w = World(box.world)
    overruled = changed = False
    for s in range(first, first + count):
        n = w.slot[s].node
        wanted = RACK_GROUP if 0 <= alone == w.slot[s].rack_use else vote
        led, differs = w.node[n].lead_slot == s, p.node[n].vote != wanted
        p.node[n].kept_vote = p.node[n].vote
        if differs and (led or overrule):
            cast_vote(p, action, n, wanted)
            overruled, changed = overruled or not led, True
    if not changed:
        return 0.0
    start_list(p)
    # Without a node to overrule, this is the move that was just tried.
    for s in range(first, first + count if overruled == overrule else first):
        n = w.slot[s].node
        here = w.node[n].first_slot if p.node[n].vote != p.node[n].kept_vote else -1
        while here >= 0:
            j = w.slot[here].job
            if p.job[j].visit != p.head.visit and regroup(box, j, action):
                list_job(p, j)
            here = w.slot[here].next_on_node
    regrouped = p.head.listed
    change_w = 0.0
    if regrouped and not is_small(w) and p.head.patterns > _FIRST_PATTERNS:
        p.head.tried = _FIRST_PATTERNS
        change_w = _regrouping_cost_w(w, p)
        keep_flows(w, p, True)
        doubt_w = _DOUBT_GPUS * p.head.watts_per_work * _FIRST_PATTERNS / p.head.patterns
        p.head.tried, p.head.listed = p.head.patterns, regrouped * (change_w < doubt_w)
    if p.head.listed:
        change_w = _regrouping_cost_w(w, p)
    if keep_if_better and change_w < -LEAST_GAIN_W:
        relax(w, p, 3)
        price_listed(w, p)
        return change_w
    keep_flows(w, p, True)
    for s in range(first, first + count):
        cast_vote(p, action, w.slot[s].node, p.node[w.slot[s].node].kept_vote)
    for i in range(regrouped):
        regroup(box, p.listed[i], action)
    return change_w


@inline
def _regrouping_cost_w(w: World, p: Plan) -> float:
    """The change in cost now that the listed jobs have been routed anew."""
    stall_w = 0.0
    for i in range(p.head.listed):
        job = w.job[p.listed[i]]
        if p.head.sees_present and not is_warm(job, job.grouping):
            worth_w = (
                p.head.watts_per_work * job.gpus * job.ideal_s * p.job[p.listed[i]].static_rate
            )
            stall_w += worth_w * w.head.stall_s / _LIFETIME_S
    return stall_w + listed_change_w(w, p)


@inner
def listed_change_w(w: World, p: Plan) -> float:
    """The change in cost now that the listed jobs' traffic has changed. `keep_flows` undoes it."""
    list_neighbours(w, p)
    keep_flows(w, p, False)
    before_w = 0.0
    for i in range(p.head.listed):
        before_w += p.job[p.listed[i]].cost_w
    # Without its neighbours, a job has nothing to answer in a second round.
    relax(w, p, 1 + is_small(w))
    return listed_cost_w(w, p, 0) - before_w + unlisted_change_w(w, p)
