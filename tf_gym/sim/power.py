"""How a power limit slows a GPU, and what the GPU then draws."""

from typing import Any

import numpy as np

from tf_gym.scenario.scenario import Scenario
from tf_gym.support.jit import inline

CURVE = np.dtype([("knee", "f8"), ("slope", "f8"), ("bend", "f8")], align=True)


@inline
def throttle(curve: Any, demand_w: float, limit_w: float) -> tuple[float, float]:
    """The factor on compute time, and the power drawn while computing.

    Args:
        curve: A `CURVE` record.
        demand_w: What the job draws while computing at the default limit.
        limit_w: The limit in force.
    """
    excess = max(0.0, curve["knee"] * demand_w / limit_w - 1.0)
    return 1.0 + excess * (curve["slope"] + excess * curve["bend"]), min(demand_w, limit_w)


def profile(scenario: Scenario, model: str, gpu: str) -> tuple[float, float, tuple[float, ...]]:
    """A model's compute time, its power demand and its `CURVE` on one type of GPU."""
    from tf_gym.scenario.gpus import GPUS
    from tf_gym.scenario.models import MODELS

    return MODELS[model].compute_s, 0.92 * GPUS[gpu].default_w, (1.05, 0.25, 0.4)
