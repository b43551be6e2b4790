"""The `power` section: what draws power, where the catalogue is not enough."""

import os
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import GpuName
from tf_gym.scenario.curves import Curve, Watts
from tf_gym.scenario.feed import Feed
from tf_gym.scenario.models import Family


class SiteCap(Settings):
    """A moving limit on the whole cluster's draw. docs/site.md explains each key."""

    # A CSV of time_s and cap_w. If set, the next three are unused.
    schedule: str | None = None
    low: float = Field(default=0.75, gt=0, le=10)
    high: float = Field(default=0.95, gt=0, le=10)
    mean_s: float = Field(default=120.0, ge=1, le=1e9)
    notice_s: float = Field(default=30.0, ge=0, le=1e9)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, values: Any) -> Any:
        return {"schedule": os.fspath(values)} if isinstance(values, str | os.PathLike) else values

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        return self


class Power(Settings):
    """The power of hosts, switches and GPUs that wait, and a site's own curves."""

    # Air- and liquid-cooled hosts follow their GPUs' load. `tf_gym.sim.hosts` has the model.
    hosts: Literal["constant", "air", "liquid"] = "constant"
    # With the GPUs at their limit. Unset: the usual figure for the GPU.
    host_w_per_gpu: float | None = Field(default=None, ge=0, le=10_000)
    # Unset: 250 W beside constant hosts, and otherwise by the bandwidth installed.
    switch_w: float | None = Field(default=None, ge=0, le=100_000)
    # If set, a GPU that waits on communication draws this multiple of its compute power.
    burst_power_ratio: float | None = Field(default=None, ge=0, le=10)
    site_cap: SiteCap | None = None
    feed: Feed | None = None
    # Written by `tf-gym import telemetry`, by GPU: the limit in force, and the lowest accepted.
    limit_w: dict[GpuName, Watts] = Field(default_factory=dict)
    min_limit_w: dict[GpuName, Watts] = Field(default_factory=dict)
    # Written by `tf-gym calibrate power`. They replace the catalogue's, by GPU and model family.
    curves: dict[GpuName, dict[Family | Literal["all"], Curve]] = Field(default_factory=dict)
