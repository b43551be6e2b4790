"""How jobs respond to a power limit: the constants that `tf_gym.sim.power.throttle` runs."""

from typing import Annotated

from pydantic import Field

from tf_gym.scenario.base import Settings, Share

MAX_CREST = 2.0
MAX_SLOPE = 50.0
MAX_CORNER = 10.0
MAX_WATTS = 10_000.0

Watts = Annotated[float, Field(ge=1, le=MAX_WATTS)]
Slope = Annotated[float, Field(ge=0, le=MAX_SLOPE)]


class Curve(Settings):
    """One kind of job on one type of GPU.

    A limit binds below the knee, the lesser of `crest * demand_w` and `top_w`. The excess is
    knee / limit - 1.

    Attributes:
        demand_w: Mean power while computing at `top_w`.
        top_w: The highest limit measured, normally the default.
        crest: The job's power peaks over its mean. A limit cuts the peaks first.
        give: How closely mean power follows the limit down: 1 is in proportion.
        slope: Extra time for each unit of excess, while the voltage falls with the clock.
        corner: The excess at which the voltage reaches its floor.
        steep: What the slope gains past the corner.
        starved: Extra time for the square of the excess over 1, that is below half the knee.
            There the chip's static power leaves little for its clock.
        includes_waits: Whether its powers are means over a job's compute and its waits, as a
            sweep measures them. A job then draws more than `demand_w` while it computes.
    """

    demand_w: Watts
    top_w: Watts
    crest: float = Field(ge=1, le=MAX_CREST)
    give: Share
    slope: Slope
    corner: float = Field(ge=0, le=MAX_CORNER)
    steep: Slope
    starved: Slope = 0.0
    includes_waits: bool = False
