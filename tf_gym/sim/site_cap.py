"""The site's schedule of caps: read from a table, or drawn as the episode goes."""

import math

from tf_gym.compiled.jit import inline, inner
from tf_gym.sim import draws
from tf_gym.sim.backstop import MARGIN
from tf_gym.sim.state import World

_SAME_MOMENT_S = 1e-7
# What a draw of a change is for.
_LEVEL, _TIME = range(2)


@inline
def clear_caps(w: World) -> None:
    """Leaves the cluster uncapped."""
    head = w.head
    head.cap_w = head.standing_cap_w = math.inf
    head.next_cap_w = head.next_cap_s = math.inf
    head.backstop, head.caps = 1.0, 0


@inner
def begin_caps(w: World) -> None:
    """Starts the schedule now. The cluster's totals must cover all its time so far."""
    head = w.head
    head.caps_from_s, head.settled_w = head.now_s, head.energy_j / head.now_s
    _plan_next(w, head.now_s)


@inner
def enter_step(w: World) -> bool:
    """Takes the lowest cap of the coming step. If it returns True, the engine must `refresh`."""
    head, before_w = w.head, w.head.cap_w
    while head.next_cap_s <= head.now_s + _SAME_MOMENT_S:
        _take_next(w)
    head.cap_w = head.standing_cap_w
    while head.next_cap_s < head.now_s + head.step_s - _SAME_MOMENT_S:
        _take_next(w)
        head.cap_w = min(head.cap_w, head.standing_cap_w)
    changed = head.cap_w != before_w
    # An empty cluster has no job to repace, and may still draw more than the cap.
    head.repaced |= changed
    return changed


@inner
def redraw_cap(w: World) -> None:
    """Draws the next change again from a new seed, unless it has been announced."""
    if w.head.cap_mean_s and w.head.caps and not is_announced(w):
        # The coming step's cap has been taken already.
        _draw_next(w, w.head.now_s + max(w.head.notice_s, w.head.step_s))


@inline
def is_announced(w: World) -> bool:
    """Whether the next change is within its notice."""
    return w.head.next_cap_s - w.head.now_s <= w.head.notice_s + _SAME_MOMENT_S


@inline
def _take_next(w: World) -> None:
    w.head.standing_cap_w, w.head.caps = w.head.next_cap_w, w.head.caps + 1
    _plan_next(w, w.head.next_cap_s)


@inner
def _plan_next(w: World, last_s: float) -> None:
    """Sets the change after the `caps` so far, of which the last came at `last_s`."""
    head = w.head
    if head.caps < len(w.cap_change):
        change = w.cap_change[head.caps]
        head.next_cap_s, head.next_cap_w = head.caps_from_s + change.time_s, change.cap_w
    elif head.cap_mean_s:
        # Caps last from a half to one and a half times the mean. The first is already under way.
        head.latest_cap_s = last_s + head.cap_mean_s * (0.0, 1.0, 1.5)[min(head.caps, 2)]
        _draw_next(w, last_s + head.notice_s * (head.caps > 0))
    else:
        head.next_cap_s = math.inf


@inner
def _draw_next(w: World, earliest_s: float) -> None:
    head = w.head
    earliest_s = max(earliest_s, head.latest_cap_s - head.cap_mean_s)
    when = draws.uniform(draws.keyed(head.seed, draws.CAP, _TIME, head.caps))
    level = draws.uniform(draws.keyed(head.seed, draws.CAP, _LEVEL, head.caps))
    head.next_cap_s = earliest_s + when * max(0.0, head.latest_cap_s - earliest_s)
    cap_w = head.settled_w * (head.cap_low + level * (head.cap_high - head.cap_low))
    # Whatever jobs arrive under it, the backstop must be able to hold it.
    head.next_cap_w = max(cap_w, head.least_w * MARGIN**2)
