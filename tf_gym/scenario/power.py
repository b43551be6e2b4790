"""The `power` section: what draws power, where the catalogue is not enough."""

from typing import Literal

from pydantic import Field

from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import GpuName
from tf_gym.scenario.curves import Curve
from tf_gym.scenario.models import Family


class Power(Settings):
    """Power drawn whatever the load and by GPUs that wait, and a site's own curves."""

    # Unset: the GPU's own figure from the catalogue.
    host_w_per_gpu: float | None = Field(default=None, ge=0, le=10_000)
    switch_w: float = Field(default=250.0, ge=0, le=100_000)
    # If set, a GPU that waits on communication draws this multiple of its compute power.
    burst_power_ratio: float | None = Field(default=None, ge=0, le=10)
    # Written by `tf-gym calibrate power`. They replace the catalogue's, by GPU and model family.
    curves: dict[GpuName, dict[Family | Literal["all"], Curve]] = Field(default_factory=dict)
