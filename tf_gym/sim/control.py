"""Following Commands: limits slew and act after a delay, and cold groupings must be built."""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim.groupings import NONE, ask_for, partition
from tf_gym.sim.records import CLASSES, SimJob
from tf_gym.sim.state import World
from tf_gym.telemetry.commands import WEIGHTS, Commands, JobCommand


@inner
def follow(w: World, commands: Commands) -> None:
    """Notes what is asked, with the levers that the scenario allows. An engine carries it out."""
    if w.head.power_lever:
        _ask_limits(w, commands)
    j = 0
    for c in range(commands.head.jobs if w.head.grouping_lever else 0):
        asked = commands.job[c]
        # Both tables are in order of launch.
        while j < w.head.jobs and w.job[j].launch < asked.launch:
            j += 1
        if j < w.head.jobs and w.job[j].launch == asked.launch:
            job = w.job[j]
            if asked.racks:
                ask_grouping(w, job, commands, asked)
            if asked.weight and asked.weight != job.wanted_weight and job.nodes > 1:
                job.wanted_weight, job.asked = asked.weight, True


@inline
def ask_grouping(w: World, job: SimJob, commands: Commands, asked: JobCommand) -> None:
    """Gives a job its racks' choices. It takes them up between iterations, once they are warm."""
    slots = w.slot[job.first_slot : job.first_slot + job.nodes]
    first, changed = 0, False
    for c in range(asked.first_choice, asked.first_choice + asked.racks):
        end = first + slots[first].rack_nodes
        for s in range(first, end):
            changed |= slots[s].wanted_choice != commands.choice[c]
            slots[s].wanted_choice = commands.choice[c]
        first = end
    ask_for(w, job, partition(slots) if changed else job.wanted)
    job.asked |= changed or job.building != NONE


@inline
def take_class(w: World, job: SimJob) -> bool:
    """Between iterations, moves a job to the class that it was given. Returns if that is new."""
    if job.weight == job.wanted_weight:
        return False
    job.weight, job.rerouted, w.head.classed = job.wanted_weight, True, True
    for traffic_class in range(CLASSES):
        if WEIGHTS[traffic_class] == job.weight:
            job.traffic_class = traffic_class
    return True


@inline
def _ask_limits(w: World, commands: Commands) -> None:
    changed = False
    for n in range(len(w.node)):
        node = w.node[n]
        # A limit asked for a step ago has acted by now, so this is the limit in force.
        before_w = node.next_limit_w
        reach_w = w.head.limit_slew * node.default_w
        wanted_w = min(max(commands.limit_w[n], node.floor_w), node.default_w)
        node.next_limit_w = min(max(wanted_w, before_w - reach_w), before_w + reach_w)
        changed |= node.next_limit_w != before_w
    if changed:
        w.head.limits_due_s = min(w.head.limits_due_s, w.head.now_s + w.head.limit_delay_s)


@inline
def take_limits(w: World) -> None:
    """Puts the limits that were asked for in force, and marks the jobs that this concerns."""
    w.head.limits_due_s = math.inf
    for j in range(w.head.jobs):
        job = w.job[j]
        job.limit_changed = False
        for s in range(job.first_slot, job.first_slot + job.nodes):
            node = w.node[w.slot[s].node]
            job.limit_changed |= node.next_limit_w != node.limit_w
    for node in w.node:
        node.limit_w = node.next_limit_w
