"""A forecast of each job's iteration time and cost: the averaged engine's, for several patterns.

A short rollout is dominated by where the bursts happen to fall, and a long one is too dear to run
for hundreds of candidates. Mean contention has no such noise. A move is solved for the jobs that it
changes, and in a small cluster for their neighbours. What it does to others is read from *prices*
on the links, so its cost does not grow with the cluster.
"""

from tf_gym.compiled.jit import inline, inner
from tf_gym.compiled.tables import in_kernels
from tf_gym.sim.averaged.contention import (
    BUNCHING,
    OTHER_LINKS,
    delays_s,
    own_class_bytes,
    rivals,
    spare_share,
    take_turn,
)
from tf_gym.sim.records import CLASSES, ByClass, LinkCrowd, SimJob, Use, UseCrowd
from tf_gym.sim.state import World
from tf_gym.sim.timing import iteration_s
from tf_gym.support.records import Flag, Int32, Record, Table, Tables
from tf_gym.telemetry.commands import WEIGHTS

# Power targets tried, evenly spaced from −1 to 1.
LEVELS = 17
TOP = LEVELS - 1
# The price of passing the slowdown budget, in multiples of the value of the job's work.
_OVER_BUDGET = 20.0
# Prices come from lengthening a burst by this share, so that they see a corner that is near.
_PROBE = 0.2
# In a cluster with more uses than this, one move changes a neighbour little, and prices will do.
_FEW_USES = 256
# Fitted on val. A job that is held back sends less, which gives others some of their loss back.
_GIVEN_BACK = 0.3


class PlanHead(Record):
    """What a search is for, and the prices that it last worked out."""

    watts_per_work: float  # What a GPU's worth of work each second is worth,
    edp_watts_per_work: float  # and would be without a cap.
    cluster_w: float  # The whole cluster's forecast draw.
    visit: int  # Counts the lists. A job that bears it is on this one.
    sees_present: Flag  # Whether it plans for the present disturbances, or for average ones.
    has_classes: Flag  # Whether an action holds traffic classes,
    lowest_class: Int32  # and the first that it may choose.
    width: Int32  # How many values an action has for each node.
    patterns: Int32  # How many patterns of other traffic it averages over,
    tried: Int32  # and how many of them a move is being tried under.
    listed: Int32  # How many jobs the move being tried is solved for.


class Setting(Record):
    """The pace and power of a slot at one level, or of a whole job. Power is all its GPUs'."""

    pace_s: float
    busy_j: float  # The energy of an iteration's compute, above `wait_w`.
    wait_w: float
    burst_w: float


class JobPlan(Setting):
    """One job under the plan."""

    cost_w: float  # Its part in the EDP,
    trial_w: float  # and that under the move being tried.
    harm_j: float  # What each of its iterations costs its neighbours.
    rate: float  # Its iterations a second,
    static_rate: float  # and those with no control.
    max_slowdown: float  # Its budget.
    visit: int
    keeps_votes: Flag  # Whether the search leaves out the moves that regroup it.


class Flow(Record):
    """One job's forecast under one pattern, and the same as it was before a move."""

    burst_s: float
    kept_burst_s: float


class PricedLink(LinkCrowd):
    """One link under one pattern. Its prices are the sums of its uses'."""

    flow_price_w: ByClass
    rival_price_w: ByClass
    byte_price_j: float
    kept_flows: ByClass  # As they were before a move.
    kept_presence: ByClass
    kept_load: float


class PricedUse(UseCrowd):
    """One use under one pattern."""

    flow_price_w: float  # What one more flow of its class on the link would cost its job,
    rival_price_w: float  # and the presence of one more unit of other classes' weight,
    byte_price_j: float  # and one more byte of load.
    priced_class: int  # That in which the link counts those.
    kept_flows: float  # As they were before a move.
    kept_presence: float
    kept_load: float
    kept_burst_s: float
    kept_class: int


class NodePlan(Record):
    """One node's part of the action."""

    level: Int32  # Of power, up to `TOP`.
    trial: Int32  # The level being tried,
    best_level: Int32  # and under a cap, the best so far.
    vote: Int32  # Its grouping choice,
    kept_vote: Int32  # and that before a move.


@in_kernels
class Plan(Tables):
    """A search's state."""

    head: PlanHead
    job: Table[JobPlan]
    flow: Table[Flow]  # Each job under each pattern.
    link: Table[PricedLink]  # Under each pattern, each link,
    use: Table[PricedUse]  # and each use.
    node: Table[NodePlan]
    setting: Table[Setting]  # Each slot at each level.
    listed: Table[int]


@inline
def start_list(p: Plan) -> None:
    """Empties the list of jobs that a move affects."""
    p.head.visit += 1
    p.head.listed = 0


@inline
def list_job(p: Plan, j: int) -> None:
    """Adds a job to the list, once."""
    if p.job[j].visit != p.head.visit:
        p.job[j].visit = p.head.visit
        p.listed[p.head.listed] = j
        p.head.listed += 1


@inline
def is_small(w: World) -> bool:
    """Whether moves are solved for neighbours too."""
    return w.head.uses <= _FEW_USES


@inner
def list_neighbours(w: World, p: Plan) -> None:
    """Adds jobs that share a link with one already listed, in a small cluster."""
    for i in range(p.head.listed if is_small(w) else 0):
        job = w.job[p.listed[i]]
        for u in range(job.first_use, job.first_use + job.uses):
            other = w.link[w.use[u].link].first_use
            while other >= 0:
                list_job(p, w.use[other].job)
                other = w.use[other].next_on_link


@inline
def under(w: World, p: Plan, k: int) -> tuple[Table[PricedUse], Table[PricedLink]]:
    """The uses and the links under pattern `k`."""
    return p.use[k * w.head.uses :], p.link[k * len(w.link) :]


@inner
def relax(w: World, p: Plan, rounds: int) -> None:
    """Moves the listed jobs' forecasts towards agreement with each other."""
    for k in range(p.head.tried):
        uses, links = under(w, p, k)
        for _ in range(rounds):
            for i in range(p.head.listed):
                j = p.listed[i]
                flow = p.flow[j * p.head.patterns + k]
                flow.burst_s = take_turn(
                    w.job[j], p.job[j].pace_s, w.use, uses, links, w.head.classed
                )


@inner
def keep_flows(w: World, p: Plan, restore: bool) -> None:
    """Remembers the listed jobs' forecasts, or goes back to them."""
    for k in range(p.head.tried):
        uses, links = under(w, p, k)
        for i in range(p.head.listed):
            job, flow = w.job[p.listed[i]], p.flow[p.listed[i] * p.head.patterns + k]
            flow.burst_s = flow.kept_burst_s = flow.kept_burst_s if restore else flow.burst_s
            for u in range(job.first_use, job.first_use + job.uses):
                use, link = uses[u], links[w.use[u].link]
                if restore:
                    _restore(use, link)
                else:
                    _keep(use, link)


@inline
def _keep(use: PricedUse, link: PricedLink) -> None:
    use.kept_flows, use.kept_presence, use.kept_load = use.flows, use.presence, use.load
    use.kept_burst_s, use.kept_class, link.kept_load = use.burst_s, use.traffic_class, link.load
    for k in range(CLASSES):
        link.kept_flows[k], link.kept_presence[k] = link.flows[k], link.presence[k]


@inline
def _restore(use: PricedUse, link: PricedLink) -> None:
    use.flows, use.presence, use.load = use.kept_flows, use.kept_presence, use.kept_load
    use.burst_s, use.traffic_class, link.load = use.kept_burst_s, use.kept_class, link.kept_load
    for k in range(CLASSES):
        link.flows[k], link.presence[k] = link.kept_flows[k], link.kept_presence[k]


@inner
def unlisted_change_w(w: World, p: Plan) -> float:
    """What the change in the links' crowds since `keep_flows` costs the unlisted jobs."""
    total = 0.0
    for k in range(p.head.tried):
        uses, links = under(w, p, k)
        for i in range(p.head.listed):
            job = w.job[p.listed[i]]
            for u in range(job.first_use, job.first_use + job.uses):
                use, link = uses[u], links[w.use[u].link]
                priced = use.priced_class
                # What this use's change costs all jobs, less what the link's costs its own.
                total += link.flow_price_w[use.traffic_class] * (use.flows - use.kept_flows)
                total += link.byte_price_j * (use.load - use.kept_load)
                total -= use.flow_price_w * (link.flows[priced] - link.kept_flows[priced])
                total -= use.byte_price_j * (link.load - link.kept_load)
                if w.head.classed:
                    total += _class_change_w(use, link)
    return total


@inline
def _class_change_w(use: PricedUse, link: PricedLink) -> float:
    """The same for what classes add: a use's move to another, and each one's presence."""
    now, before = use.traffic_class, use.kept_class
    total = (link.flow_price_w[now] - link.flow_price_w[before]) * use.kept_flows
    for k in range(CLASSES):
        # A class that is always present takes no more for having more jobs.
        if link.kept_presence[k] < 1:
            ours = (k == now) * use.presence - (k == before) * use.kept_presence
            for other in range(CLASSES):
                total += (other != k) * link.rival_price_w[other] * WEIGHTS[k] * ours
            change = link.presence[k] - link.kept_presence[k]
            total -= (k != use.priced_class) * use.rival_price_w * WEIGHTS[k] * change
    return total


@inner
def listed_cost_w(w: World, p: Plan, first: int) -> float:
    """The cost of the listed jobs from position `first` on."""
    total = 0.0
    for i in range(first, p.head.listed):
        total += cost_w(w, p, p.listed[i], 0.0)
    return total


@inner
def price_listed(w: World, p: Plan) -> None:
    """Records each listed job's cost, for moves to be compared with, and its part in the prices."""
    for i in range(p.head.listed):
        j = p.listed[i]
        job, plan, rate = w.job[j], p.job[j], mean_rate(w, p, j)
        plan.rate, plan.cost_w = rate, _cost_at(w, p, j, rate)
        loss_j = (_cost_at(w, p, j, 0.98 * rate) - plan.cost_w) / (0.02 * rate * p.head.patterns)
        for k in range(p.head.patterns if job.uses else 0):
            uses, links = under(w, p, k)
            burst_s = p.flow[j * p.head.patterns + k].burst_s
            slowed = _rate(job, plan.pace_s, burst_s)
            slowed -= _rate(job, plan.pace_s, burst_s * (1.0 + _PROBE))
            watts_per_s = (1.0 - _GIVEN_BACK) * loss_j * slowed / (_PROBE * burst_s)
            for u in range(job.first_use, job.first_use + job.uses):
                near = uses[u].burst_s / burst_s
                # A link that is nearly the job's worst may well become it.
                weight = near**3 * (OTHER_LINKS + (1.0 - OTHER_LINKS) * near**6)
                _set_prices(w, w.use[u], uses[u], links[w.use[u].link], watts_per_s * weight)


@inline
def _set_prices(w: World, use: Use, ours: PricedUse, link: PricedLink, watts_per_s: float) -> None:
    """Prices whichever of the two delays holds, given what a second of delay on the link costs."""
    by_flows_s, by_load_s = delays_s(use, ours, link, w.head.classed)
    per_byte_w, spare = watts_per_s * link.s_per_byte, spare_share(ours, link)
    k, by_flows = ours.traffic_class, by_flows_s < by_load_s
    flow_price_w = per_byte_w * use.largest_flow * by_flows * (1.0 + rivals(link, k))
    class_bytes = use.bytes + own_class_bytes(use, ours, link)
    rival_price_w = per_byte_w * class_bytes * by_flows / WEIGHTS[k]
    byte_price_j = per_byte_w * BUNCHING * use.bytes * link.s_per_byte / (spare * spare)
    byte_price_j *= not by_flows
    if ours.priced_class != k:
        link.flow_price_w[ours.priced_class] -= ours.flow_price_w
        link.rival_price_w[ours.priced_class] -= ours.rival_price_w
        ours.flow_price_w, ours.rival_price_w, ours.priced_class = 0.0, 0.0, k
    link.flow_price_w[k] += flow_price_w - ours.flow_price_w
    link.rival_price_w[k] += rival_price_w - ours.rival_price_w
    link.byte_price_j += byte_price_j - ours.byte_price_j
    ours.flow_price_w, ours.rival_price_w = flow_price_w, rival_price_w
    ours.byte_price_j = byte_price_j


@inline
def mean_rate(w: World, p: Plan, j: int) -> float:
    """A job's iterations a second at its planned pace, over all patterns."""
    total = 0.0
    for k in range(p.head.patterns):
        total += _rate(w.job[j], p.job[j].pace_s, p.flow[j * p.head.patterns + k].burst_s)
    return total / p.head.patterns


@inline
def power_w(w: World, p: Plan, j: int, rate: float) -> float:
    """What a job's GPUs draw at `rate` iterations a second, with what that adds to their hosts."""
    plan = p.job[j]
    computing = plan.pace_s * rate
    gpus_w = plan.busy_j * rate + plan.wait_w * computing + plan.burst_w * (1.0 - computing)
    return gpus_w * w.job[j].gpu_share * w.head.wall_factor


@inline
def cost_w(w: World, p: Plan, j: int, harm_j: float) -> float:
    """A job's part in the cluster's EDP, to first order: its power less the worth of its work."""
    rate = mean_rate(w, p, j)
    return _cost_at(w, p, j, rate) + harm_j * rate


@inline
def _cost_at(w: World, p: Plan, j: int, rate: float) -> float:
    worth_j = p.head.watts_per_work * w.job[j].gpus * w.job[j].ideal_s
    shortfall = max(0.0, p.job[j].static_rate / p.job[j].max_slowdown - rate)
    return power_w(w, p, j, rate) + worth_j * (_OVER_BUDGET * shortfall - rate)


@inline
def _rate(job: SimJob, pace_s: float, burst_s: float) -> float:
    return 1.0 / iteration_s(pace_s, burst_s, job.fill_s, job.buckets)
