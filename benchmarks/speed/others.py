"""This checkout against an older release, and against SimGrid."""

from collections.abc import Iterator

import numpy as np

from benchmarks.simgrid import reference
from benchmarks.simgrid import speed as simgrid_speed
from benchmarks.speed.bench import ROOT, Bench, Row, call_in
from benchmarks.speed.timers import seconds_of

# The work that other parts divide by. Were it to slow down, their ratios would look better.
DENOMINATORS = {
    "A plain step, exact": ("single", {}),
    "A plain step, averaged": ("single", {"engine": "averaged"}),
    "A plain step under `hived`, averaged": (
        "single",
        {"engine": "averaged", "placement": "hived"},
    ),
    "`deepcopy`": ("copying", {"how": "deepcopy"}),
    "A step of `supercloud` under a site cap": ("capped", {"racks": 14}),
    "A nominal replay under `drf`, 1,000 tenants": ("tenants", {"count": 1000}),
}
# Two processes that run the same code differ by about this much.
NOISE = 1.05


def release(bench: Bench) -> Iterator[Row]:
    """The same work in both checkouts, each in processes of its own, taken in turn."""
    if not bench.older:
        return
    cases = dict(list(DENOMINATORS.items())[: bench.size(None, 1)])
    request = seconds_of, bench.tiny, bench.cpu, list(cases.values())
    turns = [
        [call_in(checkout, *request) for checkout in (ROOT, bench.older)]
        for _ in range(bench.size(4, 1))
    ]
    for title, ours_s, theirs_s in zip(cases, *np.min(turns, axis=0), strict=True):
        yield Row(title, ours_s, "The last release", theirs_s, NOISE)


def simgrid(bench: Bench) -> Iterator[Row]:
    """The CPU time of a simulated second, against SimGrid's two ways of playing the same jobs."""
    if reference.interpreter() is None:
        return
    episodes = bench.size(simgrid_speed.EPISODES, 1)
    rates = [simgrid_speed.rates(episodes) for _ in range(bench.size(3, 1))]
    ours, lumped = np.median(rates, axis=0)
    for how, rate in (
        ("playing every ring step", simgrid_speed.stepwise_rate(episodes)),
        ("with one flow a ring edge and no buckets", lumped),
    ):
        yield Row(f"A simulated second in SimGrid, {how}", 1 / rate, "Ours", 1 / ours)
