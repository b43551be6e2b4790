"""How a power limit slows a GPU, and what the GPU then draws."""

from tf_gym.compiled.jit import inline, inner
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.curves import Curve
from tf_gym.scenario.models import Family
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.llm_timing import LlmCosts
from tf_gym.support.records import Flag, Record


class PowerCurve(Record):
    """The shape of a `tf_gym.scenario.curves.Curve`, which explains the fields."""

    top_w: float
    crest: float
    give: float
    slope: float
    corner: float
    steep: float
    starved: float


class Profile(Record):
    """One model on one type of GPU."""

    gradient_bytes: float
    compute_s: float  # An iteration's, at the default limit.
    demand_w: float  # The draw meanwhile, unless a job brings its own.
    curve: PowerCurve
    includes_waits: Flag  # As in `Curve`.
    llm: LlmCosts  # For an LLM, this replaces the first two,
    first_stage: int  # with its stages' times, from here on in `World.stage_s`.


SHAPE: tuple[str, ...] = PowerCurve.dtype.names or ()

# The excess over which the slope gains most of `steep`.
CORNER_WIDTH = 0.2
# A demand is found to a milliwatt.
_HALVINGS = 20


@inline
def throttle(curve: PowerCurve, demand_w: float, limit_w: float) -> tuple[float, float]:
    """The factor on compute time, and the power drawn while computing.

    Both are monotone in the limit. The draw never passes the limit or the demand, and is at
    least half of the lesser.

    Args:
        curve: From Python, anything with its attributes.
        demand_w: What the job draws while computing at the default limit.
        limit_w: The limit in force.
    """
    excess = max(0.0, min(curve.crest * demand_w, curve.top_w) / limit_w - 1.0)
    past = max(0.0, excess - curve.corner)
    slowdown = 1.0 + curve.slope * excess + curve.steep * past * past / (past + CORNER_WIDTH)
    below_half = max(0.0, excess - 1.0)
    slowdown += curve.starved * below_half * below_half
    return slowdown, min(limit_w, demand_w / (1.0 + curve.give * excess))


@inline
def split_mean(mean_w: float, busy: float, wait_w: float, limit_w: float) -> tuple[float, float]:
    """The draws while computing and while waiting that make up a measured mean.

    Args:
        mean_w: No more than the limit.
        busy: The share of the time in which the GPU computes.
        wait_w: The usual draw while waiting. It rises if the limit leaves no other way.
        limit_w: The limit in force.
    """
    wait_w = min(wait_w, mean_w)
    draw_w = wait_w + (mean_w - wait_w) / busy
    if draw_w <= limit_w or busy >= 1:
        return min(draw_w, limit_w), wait_w
    return limit_w, max(wait_w, limit_w - (limit_w - mean_w) / (1.0 - busy))


@inner
def demand_behind(curve: PowerCurve, draw_w: float, limit_w: float) -> float:
    """The least demand that draws so much under a limit, which may be one that binds."""
    low_w, high_w = draw_w, max(draw_w, curve.top_w)
    if throttle(curve, low_w, limit_w)[1] >= draw_w:
        return low_w
    for _ in range(_HALVINGS):
        middle_w = 0.5 * (low_w + high_w)
        short = throttle(curve, middle_w, limit_w)[1] < draw_w
        low_w, high_w = (middle_w, high_w) if short else (low_w, middle_w)
    return high_w


def curve_of(scenario: Scenario, family: Family, gpu: str) -> Curve:
    """A family's curve on one type of GPU: the site's own, or else the catalogue's."""
    calibrated = scenario.power.curves.get(gpu, {})
    return calibrated.get(family) or calibrated.get("all") or gpus_of(scenario)[gpu].curves[family]
