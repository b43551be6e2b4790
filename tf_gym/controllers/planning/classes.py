"""Searching for traffic classes."""

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.controllers.planning.forecast import (
    Plan,
    keep_flows,
    list_job,
    price_listed,
    relax,
    start_list,
)
from tf_gym.controllers.planning.groupings import LEAST_GAIN_W, listed_change_w, refresh
from tf_gym.sim.control import take_class
from tf_gym.sim.records import SimJob
from tf_gym.sim.state import World
from tf_gym.tasks.site.actions import CLASS, CLASS_VALUES, NODE_ACTIONS
from tf_gym.telemetry.commands import POD_GROUP, WEIGHTS


@inner
def reweigh(w: World, job: SimJob, weight: int) -> None:
    """Gives a job a class at once."""
    job.wanted_weight = weight
    take_class(w, job)


@inner
def try_classes(w: World, p: Plan, action: np.ndarray, costs_w: np.ndarray) -> None:
    """Tries every class for each job that leads a node and uses the fabric.

    Given no `costs_w`, it keeps those that gain. Otherwise it keeps none, and writes each node's
    part of each class's cost after its groupings'.
    """
    for j in range(w.head.jobs):
        job, led = w.job[j], 0
        for s in range(job.first_slot, job.first_slot + job.nodes):
            led += w.node[w.slot[s].node].lead_slot == s
        if not (led and job.uses):
            continue
        refresh(w, p, job)
        for rank in range(p.head.lowest_class, len(WEIGHTS)):
            change_w = _try_weight(w, p, j, WEIGHTS[rank], not len(costs_w))
            for s in range(job.first_slot, job.first_slot + job.nodes):
                n = w.slot[s].node
                if w.node[n].lead_slot == s and len(costs_w):
                    costs_w[n, POD_GROUP + 1 + rank] = change_w / led
                elif w.node[n].lead_slot == s and job.weight == WEIGHTS[rank]:
                    action[n * NODE_ACTIONS + CLASS] = CLASS_VALUES[rank]


@inline
def _try_weight(w: World, p: Plan, j: int, weight: int, keep_if_better: bool) -> float:
    job = w.job[j]
    before = job.weight
    if weight == before:
        return 0.0
    reweigh(w, job, weight)
    start_list(p)
    list_job(p, j)
    change_w = listed_change_w(w, p)
    if keep_if_better and change_w < -LEAST_GAIN_W:
        relax(w, p, 3)
        price_listed(w, p)
    else:
        keep_flows(w, p, True)
        reweigh(w, job, before)
    return change_w
