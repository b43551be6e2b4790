"""The `power` section: what draws power besides computing GPUs."""

from pydantic import Field

from tf_gym.scenario.base import Settings


class Power(Settings):
    """Power drawn whatever the load, and by GPUs that wait."""

    # Unset: the GPU's own figure from the catalogue.
    host_w_per_gpu: float | None = Field(default=None, ge=0, le=10_000)
    switch_w: float = Field(default=250.0, ge=0, le=100_000)
    # If set, a GPU that waits on communication draws this multiple of its compute power.
    burst_power_ratio: float | None = Field(default=None, ge=0, le=10)
