"""The shipped controllers against each other."""

import functools
import itertools

import numpy as np

from benchmarks.page import table
from benchmarks.results.playing import (
    LEARNED,
    LISTED,
    PLACEMENTS,
    Session,
    against,
    edp,
    philly_trace,
    pooled,
)
from tf_gym import analytic_edp, load_scenario
from tf_gym.controllers.oracle import Oracle
from tf_gym.controllers.tuned import Tuned
from tf_gym.evaluation.statistics import summarize

_FEW = 32
# `contended` and `llm` are on the leaderboard.
_PRESETS = ("heterogeneous", "paper", "philly", "small", "supercloud", "superpod")
_ON_PRESETS = tuple(name for name in LISTED if name != "planner")


def default(session: Session) -> str:
    """The headline table."""
    tables = session.play("default", LISTED, 256)
    first, rows = tables[PLACEMENTS[0], "static"], []
    for placement, name in itertools.product(PLACEMENTS, ("static", *LISTED)):
        row = summarize(tables[placement, name], tables[placement, "static"], first)
        ratios = (
            "1" if name == to else against(tables, placement, name, to)
            for to in ("static", "tuned")
        )
        figures = ("gpu_edp_ratio", "throughput_ratio", "worst_job_slowdown", "burst_share")
        rows.append((placement, f"`{name}`", *ratios, *(f"{row[key]:.3f}" for key in figures)))
    header = (
        *("Placement", "Controller", "EDP", "EDP against `tuned`"),
        *("GPU-only EDP", "Throughput", "Worst job's slowdown", "Burst share"),
    )
    return table(header, rows)


def presets(session: Session) -> str:
    """Every controller on other presets and on the Philly trace."""
    cases = {f"`{name}`": load_scenario(name) for name in _PRESETS}
    cases["Philly trace"] = load_scenario(trace=philly_trace())
    rows = []
    for label, scenario in cases.items():
        tables = session.play(scenario, _ON_PRESETS, _FEW)
        for placement in PLACEMENTS:
            burst = pooled(tables[placement, "static"], "waited_gpu_s", "held_gpu_s")
            ratios = (f"{edp(tables, placement, name):.3f}" for name in _ON_PRESETS)
            rows.append((label, placement, f"{burst:.2f}", *ratios))
    return table(("Scenario", "Placement", "Burst share", *(f"`{n}`" for n in _ON_PRESETS)), rows)


def hyperscale(session: Session) -> str:
    """One whole episode of 16,384 GPUs. The oracle's rollouts would take hours under Tiresias."""
    names = ("all-rack", "tuned", "dl-amcc")
    tables = session.play("hyperscale", names, 1)
    rows = [(p, *(f"{edp(tables, p, name):.3f}" for name in names)) for p in PLACEMENTS]
    return table(("Placement", *(f"`{name}`" for name in names)), rows)


def hyperscale_planner(session: Session) -> str:
    """`planner` against `tuned` on 16,384 GPUs, on the averaged engine."""
    names = ("tuned", "planner")
    scenario = load_scenario("hyperscale", {"control": {"engine": "averaged"}})
    tables = session.play(scenario, names, 4)
    rows = [
        (p, *(f"{edp(tables, p, n):.3f}" for n in names), against(tables, p, "planner", "tuned"))
        for p in PLACEMENTS
    ]
    return table(("Placement", "`tuned`", "`planner`", "`planner` against `tuned`"), rows)


def sizes(session: Session) -> str:
    """The same weights on a cluster ten times the size."""
    home = session.play("default", LEARNED, 256)
    large = session.play({"cluster": {"pods": 20}}, LEARNED, 16)
    rows = [
        (p, f"`{n}`", against(large, p, n), f"{(1 - edp(large, p, n)) / (1 - edp(home, p, n)):.0%}")
        for p in PLACEMENTS
        for n in LEARNED
    ]
    return table(
        ("Placement", "Controller", "EDP at 2,560 GPUs", "Saving there, over that at 256 GPUs"),
        rows,
    )


def paper(session: Session) -> str:
    """The β and γ that the controllers reach, and what the paper's formula makes of them."""
    names = ("tuned", *LEARNED, "oracle")
    tables = session.play("paper", names, 64, PLACEMENTS[:1])
    static = tables["tiresias", "static"]
    share = pooled(static, "waited_gpu_s", "held_gpu_s")
    ratio = load_scenario("paper").power.burst_power_ratio
    rows = [
        ("The paper's assumption", "0.15", "0.10", f"{analytic_edp(0.15, 0.1, 0.3, ratio):.3f}", "")
    ]
    for name in names:
        beta, gamma = (
            1 - pooled(tables["tiresias", name], *keys) / pooled(static, *keys)
            for keys in (("waited_gpu_s", "work_gpu_s"), ("burst_energy_j", "waited_gpu_s"))
        )
        formula = f"{analytic_edp(beta, gamma, share, ratio):.3f}"
        rows.append(
            (f"`{name}`", f"{beta:.2f}", f"{gamma:.2f}", formula, against(tables, "tiresias", name))
        )
    return table(("Source", "β", "γ", "EDP by the paper's formula", "Simulated EDP"), rows)


def budget(session: Session) -> str:
    """What a slowdown budget costs, and whether it is kept."""
    rows = []
    for max_slowdown in (None, 1.3, 1.15, 1.05):
        scenario = {"control": {"max_slowdown": max_slowdown}}
        tables = session.play(scenario, ("tuned", "oracle"), 48, PLACEMENTS[:1])
        for name in ("tuned", "oracle"):
            worst = tables["tiresias", name]["worst_job_slowdown"]
            over = f"{np.mean(worst > max_slowdown):.0%}" if max_slowdown else ""
            ratio = against(tables, "tiresias", name)
            rows.append(
                (
                    max_slowdown or "none",
                    f"`{name}`",
                    ratio,
                    f"{np.percentile(worst, 95):.3f}",
                    over,
                )
            )
    return table(
        ("Budget", "Controller", "EDP", "Worst job's slowdown", "Episodes over budget"), rows
    )


def search(session: Session) -> str:
    """Whether the oracle and `tuned` would gain from much more search."""
    controllers = {
        "oracle": "oracle",
        "oracle+": functools.partial(Oracle, sweeps=8, horizon_s=16.0, futures=12),
        "tuned": "tuned",
        "tuned+": functools.partial(Tuned, patterns=32, sweeps=6),
    }
    tables = session.play("default", controllers, 48, PLACEMENTS[:1], "val")
    changes = {
        "oracle": "8 sweeps, not 2; 12 rollouts of 16 s, not 3 of 12 s",
        "tuned": "6 sweeps, not 2; 32 patterns of traffic, not 8",
    }
    rows = [
        (
            *(f"`{name}`", change, f"{edp(tables, 'tiresias', name):.4f}"),
            *(
                f"{edp(tables, 'tiresias', name + '+'):.4f}",
                against(tables, "tiresias", name + "+", name),
            ),
        )
        for name, change in changes.items()
    ]
    return table(
        ("Controller", "Larger search", "EDP as shipped", "EDP with it", "Ratio of the two"), rows
    )


def levers(session: Session) -> str:
    """Each lever alone."""
    names = ("tuned", *LEARNED, "oracle")
    rows = []
    for lever in ("both", "power", "grouping"):
        tables = session.play({"control": {"levers": lever}}, names, _FEW, PLACEMENTS[:1])
        rows.append((lever, *(f"{edp(tables, 'tiresias', name):.3f}" for name in names)))
    return table(("Levers", *(f"`{name}`" for name in names)), rows)
