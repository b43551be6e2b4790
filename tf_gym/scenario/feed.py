"""The `power.feed` table: a site's supply, and the cuts that its grid asks for."""

from typing import Self

from pydantic import Field, model_validator

from tf_gym.scenario.base import Settings, Share


class Feed(Settings):
    """A cap that whole schedules must hold. docs/scheduling.md explains each key.

    All are assumed. The cuts follow a Californian programme, which gives 30 minutes' notice for up
    to 6 hours, and trials that shed 25 to 40%.
    """

    share: float = Field(default=0.75, gt=0, le=10)
    cut_chance: Share = 0.5
    cut_low: Share = 0.2
    cut_high: Share = 0.4
    cut_shortest_s: float = Field(default=7200.0, ge=1, le=43_200)
    cut_longest_s: float = Field(default=21_600.0, ge=1, le=43_200)
    notice_s: float = Field(default=1800.0, ge=0, le=1e9)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for low, high in ("cut_low", "cut_high"), ("cut_shortest_s", "cut_longest_s"):
            if getattr(self, low) > getattr(self, high):
                raise ValueError(f"{low} is above {high}. Swap them.")
        return self
