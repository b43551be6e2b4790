"""Which jobs must pause, when even the lowest power limits cannot hold a site's cap."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.caps import Caps, feed_caps
from tf_gym.scheduling.interface import Setup
from tf_gym.sim.build import empty_world
from tf_gym.sim.state import World
from tf_gym.support.errors import InputError

NEVER_PAUSES = -math.inf
_CUT_SPANS = 5


class LeastDraw(NamedTuple):
    """What a cluster draws at the wall under its lowest limits.

    Attributes:
        idle_w: With no job.
        largest_w: With every GPU busy at its default limit.
        busy_w: The most that each working GPU of a node adds to that, (nodes,).
    """

    idle_w: float
    largest_w: float
    busy_w: np.ndarray

    def added_w(self, pieces: np.ndarray) -> float:
        """The most that a job on these GPUs adds."""
        return float(np.bitwise_count(pieces["mask"]) @ self.busy_w[pieces["node"]])


def least_draw(scenario: Scenario) -> LeastDraw:
    """A scenario's."""
    w = World(empty_world(scenario))
    head, node = w.head, w.node
    wall_factor = head["wall_factor"]
    busy_w = node["min_w"] * max(1.0, head["burst_power_ratio"]) - node["idle_w"]
    idle_w = head["fixed_w"] + wall_factor * (node["gpus"] @ node["idle_w"])
    return LeastDraw(float(idle_w), float(head["largest_w"]), wall_factor * busy_w)


def feed_caps_for(setup: Setup, seed: int) -> Caps | None:
    """The caps that the scenario's feed, if it has one, puts on some jobs."""
    if not (feed := setup.scenario.power.feed):
        return None
    if setup.nominal:
        raise InputError(
            "--nominal keeps every job's duration, so it cannot hold the scenario's power.feed. "
            "Leave out one of them."
        )
    # Long after the last job could have ended, the cuts stop, so that every schedule can.
    until_s = _CUT_SPANS * (setup.jobs["submit_s"] + setup.jobs["duration_s"]).max()
    return feed_caps(feed, least_draw(setup.scenario).largest_w, setup.clock_s, until_s, seed)


def jobs_to_pause(added_w: Mapping[int, float], ranks: list[float], room_w: float) -> set[int]:
    """Pauses the highest rank, and within it the newest job, until the others fit.

    Args:
        added_w: What each job that holds GPUs adds to the idle draw.
        ranks: Every job's. One of `NEVER_PAUSES` runs whatever the cap.
        room_w: The cap, less the idle draw.
    """
    if room_w == math.inf:
        return set()
    paused, total_w = set(), 0.0
    for job in sorted(added_w, key=lambda job: (ranks[job], job)):
        total_w += added_w[job]
        if total_w > room_w and ranks[job] != NEVER_PAUSES:
            paused.add(job)
    return paused


def cap_too_low(cap_w: float, needed_w: float) -> InputError:
    """Builds the error for a last cap under which a job would stay paused for ever."""
    return InputError(
        f"The site's cap ends at {cap_w / 1e3:,.1f} kW, but with one job alone at its lowest limit "
        f"the cluster draws up to {needed_w / 1e3:,.1f} kW, so that job would never end. Raise the "
        "last cap."
    )
