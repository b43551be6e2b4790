"""What jobs, agents and the controller tell each other on a real cluster, as JSON.

    rank ── RankReport ─▶ agent ── NodeReport ─▶ control
         ◀─ JobOrder ────       ◀─ Poll, Order ─

A reader ignores fields that it does not know, so that the three can be upgraded in turn.
"""

import os
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError, model_validator

MAX_RANKS = 65_536
MAX_ON_A_NODE = 64
MAX_BYTES = 2**22
MAX_NAME = 128
SOCKET_NAME = "jobs.sock"
UNSORTED = (
    "ranks are not numbered node by node and rack by rack, so its own all-reduce crosses the "
    "uplinks more often than it must. Sorting them gains more than regrouping does. Under Slurm, "
    "set TopologyParam=SwitchAsNodeRank or BlockAsNodeRank. Under torchrun, give each node its "
    "--node-rank in rack order."
)
_SYSTEM_FOLDER = Path("/run/tf-gym")

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Watts = Annotated[float, Field(ge=0, le=1e5)]
Choice = Annotated[int, Field(ge=0, le=2)]
Rank = Annotated[int, Field(ge=0, lt=MAX_RANKS)]
M = TypeVar("M", bound=BaseModel)


class Message(BaseModel):
    """Frozen, with finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RankReport(Message):
    """One process of an attached job."""

    version: Literal[1] = 1
    job: Name  # A random key that the job's ranks share.
    name: Name
    rank: Rank
    ranks: int = Field(ge=1, le=MAX_RANKS)
    rack: Name | None = None
    gpu: Name | None = None  # A UUID.
    gradient_bytes: float = Field(gt=0, le=1e15)
    iteration_s: Seconds = Field(gt=0)
    wait_s: Seconds
    best_iteration_s: Seconds = Field(gt=0)
    choice: Choice = 0  # The kind of group that it is in: see `commands`.
    can_regroup: bool = True  # If not, it takes only limits.
    may_use_tree: bool = True  # Whether its backend may all-reduce by NCCL's tree.
    # What a site's policy matches on.
    tenant: Name | None = None
    partition: Name | None = None
    qos: Name | None = None


class Grouping(Message):
    """For each of a job's ranks, a number that its group shares, and that group's kind."""

    groups: list[Rank]
    choices: list[Choice]

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        if len(self.groups) != len(self.choices):
            raise ValueError("groups and choices differ in length")
        return self


class JobOrder(Message):
    """The grouping that a job should use for the next `lease_s`. None is its launch ring."""

    grouping: Grouping | None
    lease_s: Seconds


class GpuReport(Message):
    """One GPU. None is a reading that it does not offer."""

    uuid: Name
    power_w: Watts | None = None  # The mean since the last report.
    limit_w: Watts | None = None  # In force, whoever set it.
    default_w: Watts | None = None
    bounds_w: tuple[Watts, Watts] | None = None  # What may be asked for, if anything.


class NodeReport(Message):
    """One node since its last report."""

    version: Literal[1] = 1
    host: Name
    token: Name  # An order quotes it, which shows how old that order is.
    sent_bytes_per_s: Annotated[float, Field(ge=0, le=1e15)] | None = None
    gpus: list[GpuReport] = Field(default=[], max_length=MAX_ON_A_NODE)
    ranks: list[RankReport] = Field(default=[], max_length=MAX_ON_A_NODE)
    refusals: int = Field(default=0, ge=0, le=2**53)


class Poll(Message):
    """Asks for a `NodeReport`."""

    kind: Literal["poll"] = "poll"


class Order(Message):
    """All that the controller wants of a node. What it leaves out returns to what was found."""

    kind: Literal["order"] = "order"
    token: Name
    limits_w: dict[Name, float] = {}  # By UUID.
    groupings: dict[Name, Grouping] = {}  # By job, for those whose rank 0 is here.


class Refusal(Message):
    """Tells an agent why it gets no polls."""

    kind: Literal["refusal"] = "refusal"
    reason: str = Field(max_length=1000)


class Request(RootModel[Annotated[Poll | Order | Refusal, Field(discriminator="kind")]]):
    """Any of the controller's messages."""


def parse(kind: type[M], data: bytes) -> M | None:
    """A message, or None for anything else."""
    try:
        return kind.model_validate_json(data)
    except ValidationError:
        return None


def agent_folder() -> Path:
    """Where an agent keeps its journal and its socket, unless told otherwise."""
    if _SYSTEM_FOLDER.is_dir() or os.geteuid() == 0:
        return _SYSTEM_FOLDER
    return platformdirs.user_runtime_path("tf-gym")
