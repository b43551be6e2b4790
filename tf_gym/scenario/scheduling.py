"""The `scheduling` section: queues, quotas and the cost of preemption and moves."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tf_gym.scenario.base import Settings, Share


class Scheduling(Settings):
    """Settings of the queues and placements. docs/scheduling.md explains each key."""

    # The defaults of Tiresias's own simulator.
    queue_thresholds_gpu_s: tuple[Annotated[float, Field(ge=1)], ...] = Field(
        default=(3250.0, 7200.0), max_length=16
    )
    # A demoted job returns to the top queue once it has waited this many times its run time.
    promote_ratio: float | None = Field(default=None, ge=0.01)
    # Tiresias packs a model whose largest tensor is over this share of its size.
    skew_limit: Share = 0.5
    # HiveD divides the cluster into at most this many.
    virtual_clusters: int = Field(default=4, ge=1, le=1024)
    # Assumed: how long a preempted job holds its new GPUs before it makes progress again.
    preemption_s: float = Field(default=30.0, ge=0, le=86_400)
    # Assumed: how long a job that `compacting` moves holds its new GPUs before it works again.
    move_stall_s: float = Field(default=60.0, ge=0, le=86_400)
    # If set, a whole schedule on the averaged engine looks at the disturbances this often.
    sample_s: float | None = Field(default=None, ge=1, le=3600)
    # PowerFlow's cap on the power of all GPUs, over the sum of their default limits.
    power_budget_share: float = Field(default=0.6, gt=0, le=1)
    # Which of Gavel's jobs a job shares a GPU like: the nearest to its model, or any of them.
    sharing_mix: Literal["nearest", "gavel"] = "nearest"

    @field_validator("queue_thresholds_gpu_s")
    @classmethod
    def _ascending(cls, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        if list(thresholds) != sorted(set(thresholds)):
            raise ValueError("each threshold must be above the one before. Sort them.")
        return thresholds
