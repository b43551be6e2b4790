"""One reading of a real cluster, by node number: what is recorded, and what becomes Telemetry."""

from typing import Annotated, NamedTuple

from pydantic import Field

from tf_gym.telemetry.messages import MAX_ON_A_NODE, Choice, Message, Name, Rank, Seconds, Watts

Index = Annotated[int, Field(ge=0, lt=2**40)]
Rate = Annotated[float, Field(ge=0, le=1e15)]
Period = Annotated[float, Field(ge=1e-6, le=1e9)]


class NodeSurvey(Message):
    """A node whose agent answered. Watts are means over its GPUs; None is what it cannot read."""

    node: Index
    sent_bytes_per_s: Rate | None = None
    power_w: Watts | None = None
    limit_w: Watts | None = None
    default_w: Watts | None = None


class SlotSurvey(Message):
    """One job's ranks on one node."""

    node: Index
    gpus: int = Field(ge=1, le=MAX_ON_A_NODE)
    first_rank: Rank
    choice: Choice
    busy_share: float = Field(ge=0, le=1)
    power_w: Watts | None = None


class JobSurvey(Message):
    """A job whose every rank has reported. Its slots are in node order."""

    launch: Index  # Counts jobs as they are first seen.
    name: Name
    gradient_bytes: float = Field(ge=1, le=1e15)
    iteration_s: Period
    wait_s: Seconds
    best_iteration_s: Period
    slots: list[SlotSurvey] = Field(min_length=1)
    can_regroup: bool = True
    may_use_tree: bool = False
    tenant: Name | None = None
    partition: Name | None = None
    qos: Name | None = None


class Survey(Message):
    """The whole cluster."""

    unix_s: float
    nodes: list[NodeSurvey] = Field(default=[])
    jobs: list[JobSurvey] = Field(default=[])
    uplink_bytes_per_s: dict[Index, Rate] = Field(default={})  # Racks first, then pods.
    # For a rate that is not the last step's: how long ago its window began, and ended.
    uplink_ages_s: dict[Index, tuple[Seconds, Seconds]] = Field(default={})


class SlotTarget(NamedTuple):
    """A number that the slots of one group share, and that group's kind."""

    group: int
    choice: int


class Targets(NamedTuple):
    """What a controller wants. Whatever is left out is to be as it was found.

    Attributes:
        limits_w: By node.
        groupings: By each job's `launch`, and then by node. Empty for its launch ring.
        job_limits_w: By `launch`, where a policy sets limits. `limits_w` is then only for show.
    """

    limits_w: dict[int, float]
    groupings: dict[int, dict[int, SlotTarget]]
    job_limits_w: dict[int, float] | None = None
