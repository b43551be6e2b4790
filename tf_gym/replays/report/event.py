"""What happens while a site's cap binds, which a whole record's figures would dilute."""

from typing import NamedTuple

import numpy as np

from tf_gym.replays.advice import Option
from tf_gym.replays.meter import QUARTER_S
from tf_gym.replays.plans import POLICY
from tf_gym.scheduling.caps import Caps


class Binding(NamedTuple):
    """The quarters of an hour in which `static` passes the cap.

    Attributes:
        starts_s: When each begins, (quarters,).
        cut_share: How far the draw falls in them.
        service_loss: The share of their throughput that services lose in them, if any run then.
    """

    starts_s: np.ndarray
    cut_share: float
    service_loss: float | None

    @property
    def span_s(self) -> float:
        """Their length together."""
        return QUARTER_S * len(self.starts_s)


def binding_of(event: Option, caps: Caps) -> Binding | None:
    """That of the row `site-cap`. None if no quarter's mean passes the cap."""
    result, (outcome, static) = event.replay, event.replay.pair(event.case)
    before_kw, after_kw = (one.meter.power_kw(result.quarters) for one in (static, outcome))
    edges_s = result.calendar.first_s + QUARTER_S * np.arange(result.quarters + 1)
    middle = np.searchsorted(caps.times_s, edges_s[:-1] + QUARTER_S / 2, side="right")
    if not (binds := 1000 * before_kw > np.append(np.inf, caps.caps_w)[middle]).any():
        return None
    bound_s = np.append(0, np.cumsum(QUARTER_S * binds))
    inside_s = np.interp(static.end_s, edges_s, bound_s) - np.interp(
        static.start_s, edges_s, bound_s
    )
    # The row also has a policy's limits, which are no part of the event.
    usual = result.outcomes.get(event.case._replace(controller=POLICY), static)
    due_gpu_s = usual.served_gpu_s @ (inside_s / np.maximum(static.end_s - static.start_s, 1e-9))
    lost_gpu_s = (usual.served_gpu_s - outcome.served_gpu_s).sum()
    loss = float(np.clip(lost_gpu_s / due_gpu_s, 0, 1)) if due_gpu_s else None
    return Binding(edges_s[:-1][binds], 1 - after_kw[binds].sum() / before_kw[binds].sum(), loss)
