"""The `disturbances` section: what happens to the cluster whatever a controller does."""

from typing import Self

from pydantic import Field, model_validator

from tf_gym.scenario.base import Settings, Share


class Spells(Settings):
    """Spells of exponential length that cover `share` of the time, each of a uniform strength."""

    share: Share
    mean_s: float = Field(ge=0.01)
    low: float = Field(ge=0, le=0.99)
    high: float = Field(ge=0, le=0.99)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}). Swap them.")
        return self


class Disturbances(Settings):
    """All assumed. Spreads are standard deviations, relative to the value."""

    # Strength: the share of an uplink that other traffic takes.
    traffic: Spells = Spells(share=0.25, mean_s=15.0, low=0.4, high=0.7)
    # Strength: the share by which a node's compute time grows.
    stragglers: Spells = Spells(share=0.03, mean_s=30.0, low=0.1, high=0.3)
    gpu_spread: float = Field(default=0.02, ge=0, le=0.25)
    compute_jitter: float = Field(default=0.01, ge=0, le=0.25)
    sensor_noise: float = Field(default=0.01, ge=0, le=0.25)
    # The mean length of an active and an idle phase together, for jobs that have them.
    phase_cycle_s: float = Field(default=120.0, ge=1)
