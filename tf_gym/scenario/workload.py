"""The `workload` section: which jobs arrive."""

from typing import Literal

from pydantic import Field

from tf_gym.scenario.base import Settings


class Workload(Settings):
    """A generated workload, or a trace."""

    trace: str | None = None
    load: float = Field(default=0.85, gt=0, le=2)
    # Multiplies every model's gradient size.
    communication_scale: float = Field(default=1.0, ge=1e-3, le=100)
    rank_order: Literal["topology", "shuffled"] = "topology"
