"""The records of a simulated cluster. `state` puts them in tables.

An index of −1 means none. Watts are one GPU's unless noted.
"""

from typing import Annotated

import numpy as np

from tf_gym.support.records import Flag, Int32, Record, Table
from tf_gym.telemetry.commands import WEIGHTS
from tf_gym.telemetry.totals import JobTotals, Totals

# A job's phase. LEAD is compute before the first bucket, TAIL the pipeline's drain and any stall.
# A STEADY job runs at its average rate, without iteration events: in the exact engine, one that
# sits inside a node. A STALLED job has just been moved, a DONE one has finished its work, and a
# GONE one is about to be removed.
LEAD, BURST, TAIL, STEADY, STALLED, DONE, GONE = range(7)

# A traffic class is known by its position in `WEIGHTS`.
CLASSES = len(WEIGHTS)
ByClass = Annotated[Table[float], (np.float64, CLASSES)]


class Head(Totals):
    """The clock, the sizes of the tables, and the scenario's settings."""

    now_s: float
    settled_s: float  # When the totals were last brought up to date.
    fixed_w: float  # What all hosts and switches draw whatever the load.
    wall_factor: float  # The watts that the cluster draws for each that a GPU does.
    idle_w: float  # All GPUs that do no work.
    next_stop_s: float  # The earliest `stop_s` of any job.
    limits_due_s: float  # When the limits that were asked for take effect.
    seed: int  # Keys every draw to come.
    hardware_seed: int  # Keys the GPUs' speeds, which stay when the future is drawn again.
    visit: int  # Counts rounds of link sharing. A record that bears it was seen in this one.
    launches: int
    readings: int  # How often the sensors' counters were cleared.
    jobs: Int32  # The records in use in each table.
    slots: Int32
    uses: Int32
    timers: Int32
    queued: Int32
    finished: Flag  # Whether a job has just become `DONE`.
    classed: Flag  # Whether any job has left the usual traffic class.
    class_demand: ByClass  # Link sharing's scratch, in bytes a second.

    # The site's cap, in the whole cluster's watts. Each is infinite if there is none.
    cap_w: float  # The lowest of this step,
    standing_cap_w: float  # and that at its end.
    next_cap_w: float
    next_cap_s: float  # When that takes over,
    latest_cap_s: float  # and if drawn, the latest that this could have been.
    caps_from_s: float  # When the schedule began,
    settled_w: float  # and the mean draw until then.
    backstop: float  # The limit on all GPUs that holds the cap, over their default.
    caps: int  # Changes so far.
    repaced: Flag  # Whether `backstop` must be worked out again,
    headroom_w: float  # as it must once jobs with this much in default limits have changed.

    # The averaged engine's.
    review_s: float  # When it next takes up changes.
    next_flip_s: float  # No later than the earliest `flip_s` of any link or job.
    next_due_s: float  # The earliest `due_s`.
    sampled: Flag  # Whether `step_s` is long, so that all jobs are solved for only once in each,
    solved_tick: int  # and the step in which they last were.
    unsolved: Flag  # Whether the jobs' rates are out of date,
    cold: Flag  # and whether the crowds must be counted from nothing.
    unwatched: Flag  # Whether no cap, meter or controller reads it, so that its books may lag,
    unlinked: Flag  # and whether `relink` is overdue.

    # From the scenario, whose sections explain those of the same name.
    step_s: float
    hop_s: float  # The latency of a hop between nodes,
    nvlink_hop_s: float  # and inside one.
    bucket_bytes: float
    build_s: float
    stall_s: float
    limit_slew: float  # How far a limit may move in a step, over the default limit.
    limit_delay_s: float
    burst_power_ratio: float  # Negative if unset.
    gpu_spread: float
    compute_jitter: float
    sensor_noise: float
    phase_cycle_s: float
    sharp_bytes_per_s: float  # A GPU's link when the node's switch adds; 0 if it cannot.
    largest_w: float  # The most that the cluster can draw,
    least_w: float  # and that with every GPU at its minimum limit.
    cap_low: float  # These four are the scenario's `SiteCap`.
    cap_high: float
    cap_mean_s: float  # 0 if no caps are generated.
    notice_s: float
    lag_known: Flag
    racks: Int32
    gpu_types: Int32
    nics: Int32  # In each node.
    max_group_nodes: Int32
    power_lever: Flag  # Whether commands of each kind are followed.
    grouping_lever: Flag
    shuffle_ranks: Flag
    balance_batches: Flag
    ring_over: Int32  # A position in `RING_FORMS`.
    # The cluster's main kind of node, on which a job's ideal time is defined.
    ideal_nic_bytes_per_s: float
    ideal_nvlink_bytes_per_s: float
    ideal_node_gpus: Int32
    ideal_gpu_type: Int32


class Node(Record):
    """One machine."""

    limit_w: float  # The power limit in force,
    next_limit_w: float  # and that from `limits_due_s` on.
    default_w: float
    floor_w: float  # The lowest limit that may be asked for,
    min_w: float  # and that the GPU takes.
    idle_w: float
    wait_w: float  # The draw while waiting on communication.
    nvlink_bytes_per_s: float
    idle_gpus: float  # Those that do no work, held or not.
    held_gpus: float
    gpus: Int32
    gpu_type: Int32
    rack: Int32
    pod: Int32
    first_slot: Int32  # Starts the list that `Slot.next_on_node` continues.
    lead_slot: Int32  # As in `NodeReading`.
    guest_slot: Int32


class Link(Record):
    """The cable above each node, then each rack, then each pod.

    Every node receives as much as it sends, so one record serves both directions. A *spell* on a
    node's cable is that node straggling; on an uplink it is other traffic.
    """

    bytes_per_s: float
    capacity: float  # The bytes a second that other traffic leaves.
    load: float  # The bytes a second that jobs send.
    level: ByClass  # The bytes a second that it gives a job's largest flow; infinite if no limit.
    least_load: float  # A load outside these two unsettles it.
    most_load: float
    spell_share: float  # These four are the scenario's `Spells`.
    spell_mean_s: float
    spell_low: float
    spell_high: float
    strength: float  # Of the present spell; 0 in a calm.
    flip_s: float  # When the present spell or calm ends.
    metered_s: float  # Up to when `other_bytes` is counted.
    other_bytes: float  # Sensors' counters.
    job_bytes: float
    visit: int
    flips: int  # Spells and calms so far.
    key: int  # Keys its draws, and its node's. Normally its index.
    first_use: Int32  # Starts the list that `Use.next_on_link` continues.
    turns: Int32  # How often it was settled in round `visit`.
    full: Flag  # Whether any level is finite.
    slack: Flag  # Whether it cannot limit any job.
    in_spell: Flag


class SimJob(JobTotals):
    """One running job. Progress through a burst is a share of its gradient."""

    rate: float  # The share that it sends a second.
    fair_rate: float  # The rate that link sharing is working out for it.
    unsent: float  # Falls from 1 to 0 through a burst.
    sent: float  # Gradients sent since its traffic was last booked.
    flowed_s: float  # When those two were last brought up to date.
    compute_end_s: float  # When this iteration's compute ends.
    compute_s: float  # Its length, with jitter.
    pace_s: float  # The slowest slot's compute time, without jitter.
    due_s: float  # Its next event.
    burst_s: float  # A burst's length, with its links to itself.
    fill_s: float  # The time for the last bucket to drain through the stages.
    overlap: float  # The share of compute that is left when the burst starts.
    tail_s: float  # The length of this iteration's TAIL.
    stall_s: float  # Time owed for building a grouping.
    computed_s: float  # Compute time that is not yet booked,
    counted_s: float  # as of this moment.
    settled_s: float  # When its totals were last brought up to date.
    ideal_s: float  # An iteration alone on the fewest nodes, and its three parts.
    ideal_compute_s: float
    ideal_burst_s: float
    ideal_fill_s: float
    credited: float  # The iterations booked as work, with a part of the present one.
    progress: float  # Likewise in the averaged engine, booked or not.
    began_s: float  # When this iteration began.
    last_iteration_s: float  # Its own timers, as in `JobReading`.
    last_wait_s: float
    best_iteration_s: float
    gradient_bytes: float  # For an LLM, a stage's `collective_bytes`.
    buckets: float
    bubble: float  # An LLM's `bubble_share`.
    stalled_until_s: float
    waited_s: float  # Time spent only waiting on communication, since `started_s`.
    busy_gpu_s: float  # Its working GPUs' time at their `draw_w`, since its launch.
    busy_share: float  # The share of their time that a measured mean power takes that to be.
    stop_s: float  # When the history removes it.
    goal_gpu_s: float  # The work at which it is `DONE`.
    built_s: float  # When `building` is ready.
    active_share: float  # The share of the time in which it uses its GPUs.
    flip_s: float  # When it next rests or wakes.
    drag: float  # Set by a scheduler: a factor on its compute time,
    gpu_share: float  # its share of its GPUs' power,
    max_limit: float  # and its own limit, over the default.
    job_id: int
    launch: int  # The cluster's `launches` before it.
    visit: int
    iterations: int  # Finished ones.
    flips: int  # Rests and wakings so far.
    # Groupings, each known by a hash: the one in use, the one asked for, the one being built,
    grouping: int
    wanted: int
    building: int
    # the three that are always warm, and the last two that were built.
    ring_grouping: int
    rack_grouping: int
    pod_grouping: int
    recent_grouping: int
    older_grouping: int
    phase: Int32
    traffic_class: Int32
    weight: Int32  # That class's,
    wanted_weight: Int32  # and that of its class from its next iteration on.
    model: Int32  # Its position in the scenario's catalogue.
    stages: Int32  # Of an LLM's pipeline; 0 for any other model.
    first_slot: Int32
    nodes: Int32  # And so its slots.
    racks: Int32
    first_use: Int32
    uplinks: Int32  # How many of its uses are uplinks. They come first.
    uses: Int32
    shared_uses: Int32  # Its entries in `World.shared`, from `first_use` on.
    rerouted: Flag  # Whether its links must be reviewed before it bursts, or its rate solved for.
    bottleneck: Int32  # The link that sets its rate.
    resting: Flag
    asked: Flag  # Whether a command for its grouping or its class has yet to be taken up.
    limit_changed: Flag  # Scratch, while new limits take effect.


class Slot(Record):
    """One job's GPUs on one node. Uses count from the job's first use, and slots from its first."""

    pace_s: float  # Its compute time as things stand.
    unit_s: float  # That of its slowest GPU, undisturbed and at the default limit.
    slowdown: float  # The factor on it from the limit, over
    default_slowdown: float  # the factor that the default limit already gives.
    limit_w: float  # The limit for which `slowdown` and the draws were worked out.
    demand_w: float  # The draw while computing at the default limit,
    draw_w: float  # and at this one.
    most_wait_w: float  # The draw while waiting, where no limit holds it lower.
    wait_w: float  # The draw while waiting for a slower slot,
    burst_w: float  # and for communication.
    working: float  # How many of its GPUs the job uses.
    evenness: float  # Its GPUs' mean compute time, over the slowest's.
    bubble: float  # The share of its compute time that is spent filling the pipeline.
    slack: float  # As in `SlotReading`.
    nic_part: float  # The share of a replica's shards, and so of a ring's bytes, that it holds.
    batch: float  # Its batch, over an even share.
    smoothed_s: float  # The batch balancer's average compute time, last error and integral.
    error: float
    integral: float
    energy_j: float  # Sensors' counters, for one GPU.
    busy_s: float
    mask: int  # Which of the node's GPUs, as bits.
    job: Int32
    node: Int32
    gpus: Int32
    first_gpu: Int32  # The lowest rank that it holds.
    ring_gpus: Int32  # Its GPUs in the all-reduce that is being routed.
    profile: Int32
    includes_waits: Flag  # Whether what its curve gives is a mean over compute and waits.
    next_on_node: Int32
    nic_use: Int32
    rack_use: Int32
    pod_use: Int32
    rack_nodes: Int32  # The job's nodes in this rack,
    pod_nodes: Int32  # and in this pod.
    choice: Int32  # The kind of group that it is in,
    wanted_choice: Int32  # and that it was asked to join.
    group: Int32  # The first slot of the group that it was asked to join.
    by_rank: Int32  # A column of the job's own: its slots in ring order.
    member: Int32  # Another: its slots by group, and then in ring order.
    group_start: Int32  # For a group's first slot: where the group begins in `member`,
    group_size: Int32  # its nodes,
    ring_size: Int32  # and their GPUs.


class Use(Record):
    """One job's traffic on one link, in an iteration."""

    bytes: float
    flows: float  # `bytes` over `largest_flow`.
    per_flow: float  # One over `largest_flow`.
    largest_flow: float  # In bytes.
    ring_flow: float  # The largest flow inside a group.
    ring_bytes: float  # The part of `bytes` inside groups.
    reach_bytes_per_s: float  # The bandwidth that the job could have here alone.
    carried_bytes: float  # A sensor's counter.
    job: Int32
    link: Int32
    next_on_link: Int32


class SharedUse(Record):
    """What link sharing reads of a use whose link is not slack, packed to spare the cache."""

    bytes: float
    per_flow: float
    link: int


class LinkCrowd(Record):
    """A link as mean contention sees it."""

    flows: ByClass  # These three are the sums of its uses'.
    presence: ByClass
    load: float
    s_per_byte: float  # One over its capacity.


class UseCrowd(Record):
    """A use as mean contention sees it."""

    flows: float  # How many of its flows another job's burst finds on the link, on average.
    presence: float  # The chance that such a burst finds it there.
    load: float  # Its mean bytes a second.
    burst_s: float  # Its own burst's length, if only this link held it back.
    traffic_class: int  # That in which the link counts it.


class CapChange(Record):
    """A row of a site's schedule."""

    time_s: float
    cap_w: float


class Timer(Record):
    """An entry in the tournament of next events."""

    due_s: float
    owner: int


class Claim(Record):
    """Link sharing's scratch: a queue of jobs, and beside it the claims on one link."""

    most: float  # The rate that a job could get from its other links.
    use: Int32
    job: Int32
