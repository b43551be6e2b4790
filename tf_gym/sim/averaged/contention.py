"""Mean contention: the flows that a burst finds on each link, over all the jobs' phases.

This is Schweitzer's mean-value analysis. A job crowds a link with its flows for the share of the
time that the link would hold its burst. However many flows they have, others take no more than
their load. Flows crowd only their own class, and another class takes its weight's share for as long
as it is present. Each link keeps the sums, so a round costs one visit for each use.
The planners forecast with the same function.
"""

import math

from tf_gym.compiled.jit import inline
from tf_gym.sim.records import CLASSES, LinkCrowd, SimJob, Use, UseCrowd
from tf_gym.sim.timing import iteration_s
from tf_gym.support.records import Table
from tf_gym.telemetry.commands import WEIGHTS

# All three are fitted to long runs of the exact engine, on training episodes of 256 to 16,384 GPUs.
# Whichever link is worst at the moment sets the pace, so the others count for something.
OTHER_LINKS = 0.16
# Jobs that meet delay each other out of step, so short bursts meet less often than by chance.
_MEETING = 0.88
# Others' load comes in bursts, which hold a job back a little more than an even stream would.
BUNCHING = 1.1
# Others leave a burst at least this share of a link.
_LEAST_SPARE = 0.02


@inline
def take_turn(
    job: SimJob,
    pace_s: float,
    uses: Table[Use],
    ours: Table[UseCrowd],
    links: Table[LinkCrowd],
    classed: int,
) -> float:
    """Works out a job's mean burst from the crowds on its links, and then its own part in them.

    Args:
        job: A routed job.
        pace_s: Its compute time.
        uses: The cluster's.
        ours: What each of those adds to its link's crowd.
        links: The sums.
        classed: Whether jobs may be in different classes.
    """
    worst_s, added, most = job.burst_s, 0.0, 0.0
    for u in range(job.first_use, job.first_use + job.uses):
        use, link = uses[u], links[uses[u].link]
        if ours[u].traffic_class != job.traffic_class:
            leave(ours[u], link)
            ours[u].traffic_class = job.traffic_class
        clear_s = use.bytes * link.s_per_byte
        by_flows_s, by_load_s = delays_s(use, ours[u], link, classed)
        ours[u].burst_s = burst_s = clear_s + min(by_flows_s, by_load_s)
        extra = _fourth(burst_s) - _fourth(clear_s)
        worst_s, added, most = max(worst_s, burst_s), added + extra, max(most, extra)
    burst_s = math.sqrt(math.sqrt(_fourth(worst_s) + OTHER_LINKS * (added - most)))
    rate = 1.0 / iteration_s(pace_s, burst_s, job.fill_s, job.buckets)
    for u in range(job.first_use, job.first_use + job.uses):
        share = ours[u].burst_s * rate
        meeting = _MEETING + (1.0 - _MEETING) * share
        flows, presence = uses[u].flows * share * meeting, share * meeting
        link, load = links[uses[u].link], uses[u].bytes * rate
        link.flows[job.traffic_class] += flows - ours[u].flows
        link.presence[job.traffic_class] += presence - ours[u].presence
        link.load += load - ours[u].load
        ours[u].flows, ours[u].presence, ours[u].load = flows, presence, load
    return burst_s


@inline
def leave(ours: UseCrowd, link: LinkCrowd) -> None:
    """Takes a use out of its link's crowd."""
    link.flows[ours.traffic_class] -= ours.flows
    link.presence[ours.traffic_class] -= ours.presence
    link.load -= ours.load
    clear_use(ours)


@inline
def clear_use(ours: UseCrowd) -> None:
    """Leaves a use with no part in any crowd."""
    ours.flows = ours.presence = ours.load = 0.0


@inline
def clear_link(link: LinkCrowd, capacity: float) -> None:
    """Leaves a link with no crowd."""
    link.load, link.s_per_byte = 0.0, 1.0 / capacity
    for k in range(CLASSES):
        link.flows[k] = link.presence[k] = 0.0


@inline
def own_class_bytes(use: Use, ours: UseCrowd, link: LinkCrowd) -> float:
    """What the other flows of its class send on a link during a burst."""
    return max(0.0, link.flows[ours.traffic_class] - ours.flows) * use.largest_flow


@inline
def rivals(link: LinkCrowd, traffic_class: int) -> float:
    """What the other classes send on a link for each byte of this one."""
    weights = 0.0
    for k in range(CLASSES):
        weights += (k != traffic_class) * WEIGHTS[k] * min(1.0, link.presence[k])
    return max(0.0, weights) / WEIGHTS[traffic_class]


@inline
def delays_s(use: Use, ours: UseCrowd, link: LinkCrowd, classed: int) -> tuple[float, float]:
    """What others add to a burst on a link if they get their due shares, or all they send."""
    by_flows = own_class_bytes(use, ours, link)
    if classed:
        by_flows += (use.bytes + by_flows) * rivals(link, ours.traffic_class)
    by_load = BUNCHING * use.bytes * (1.0 / spare_share(ours, link) - 1.0)
    return by_flows * link.s_per_byte, by_load * link.s_per_byte


@inline
def spare_share(ours: UseCrowd, link: LinkCrowd) -> float:
    """The share of a link that other jobs leave."""
    return min(1.0, max(_LEAST_SPARE, 1.0 - (link.load - ours.load) * link.s_per_byte))


@inline
def _fourth(value: float) -> float:
    return (value * value) * (value * value)
