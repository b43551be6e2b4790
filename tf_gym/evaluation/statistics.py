"""Ratios of pooled sums, with paired intervals.

A table is what `play_episodes` returns, (episodes,), or one such for each training seed,
(seeds, episodes).
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_gym.ids.entry import Entry
from tf_gym.ids.registry import entry_of

RESAMPLES = 4000
# With fewer histories than this, an interval leans on their spread being roughly normal.
FEW_HISTORIES = 10
# Keeps a ratio of no work to no work at 1.
_TINY = 1e-12


class Estimate(NamedTuple):
    """A ratio and its 95% interval, which is NaN if all episodes come from one history."""

    value: float
    low: float
    high: float


def paired_edp(
    ours: np.ndarray, theirs: np.ndarray, edp: Mapping[str, float] | None = None
) -> Estimate:
    """One table's energy-delay product over another's, on the same episodes.

    Episodes of one history are not independent, so the bootstrap draws whole histories, the same
    for both tables. The spread between training seeds is added as a Student's t, because
    resampling three or five seeds would make the interval far too narrow.

    Args:
        ours: The controller's table.
        theirs: The baseline's.
        edp: The exponent of each sum in the product; by default, `Thunderfield-v0`'s.
    """
    edp = edp or entry_of(None).edp
    ours, theirs = np.atleast_2d(ours, theirs)
    if not np.array_equal(ours["episode"][0], theirs["episode"][0]):
        raise ValueError("A paired ratio needs both tables to hold the same episodes, in order.")
    if np.array_equal(ours, theirs):
        return Estimate(1.0, 1.0, 1.0)
    _, history = np.unique(ours["history"][0], return_inverse=True)
    histories = int(history.max()) + 1
    # Each is (seeds, factors, histories).
    sides = [
        np.array([[np.bincount(history, run[key]) for key in edp] for run in t])
        for t in (ours, theirs)
    ]

    def log_edp(sums: np.ndarray) -> np.ndarray:
        return np.array(list(edp.values())) @ np.log(sums + _TINY)

    def log_ratio(weights: np.ndarray) -> np.ndarray:
        top, bottom = (log_edp(side.mean(0) @ weights) for side in sides)
        return top - bottom

    centre = float(log_ratio(np.ones(histories)))
    if histories == 1:
        return Estimate(math.exp(centre), math.nan, math.nan)
    random = np.random.default_rng(0)
    weights = random.multinomial(histories, np.full(histories, 1 / histories), RESAMPLES).T
    # A plain bootstrap of few histories is too narrow. This turns its normal into Student's t.
    widening = np.sqrt(histories / random.chisquare(histories - 1, RESAMPLES))
    errors = (log_ratio(weights) - centre) * widening
    for side in sides:
        if (seeds := len(side)) > 1:
            deviation = log_edp(side.sum(-1).T).std(ddof=1)
            errors += deviation / math.sqrt(seeds) * random.standard_t(seeds - 1, RESAMPLES)
    low, high = np.exp(centre + np.percentile(errors, [2.5, 97.5]))
    return Estimate(math.exp(centre), float(low), float(high))


def summarize(
    ours: np.ndarray, baseline: np.ndarray, first: np.ndarray, entry: Entry | None = None
) -> dict[str, Any]:
    """A row of a comparison.

    Args:
        ours: The controller's table.
        baseline: The baseline controller's, under the same placement.
        first: That of the id's own baseline, under the first placement.
        entry: The id's; by default, `Thunderfield-v0`'s.
    """
    entry = entry or entry_of(None)
    edp, *interval = paired_edp(ours, baseline, entry.edp)
    row = {"edp_ratio": edp, "edp_ci95": interval}
    if entry.placements:
        edp, *interval = paired_edp(ours, first, entry.edp)
        row |= {"edp_vs_first": edp, "edp_vs_first_ci95": interval}
    return row | entry.pool(ours, baseline)
