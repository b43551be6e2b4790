"""The report's tables, as text that is ready to show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_gym.evaluation.request import STATIC
from tf_gym.replays.advice import Option
from tf_gym.replays.assumptions import ASSUMPTIONS, Guess, is_measured
from tf_gym.replays.energy import J_PER_KWH
from tf_gym.replays.payers import payers_of
from tf_gym.replays.rules import whom
from tf_gym.replays.tariff import Tariff
from tf_gym.replays.wording import NOTHING, counted, figure, percent, span
from tf_gym.scenario.policy import Policy

MOST_TENANTS = 12


class Line(NamedTuple):
    """A row's cells, a remark under them, and whether it stands out."""

    cells: Sequence[str]
    remark: str = ""
    is_chosen: bool = False


class Table(NamedTuple):
    """The first column names the rows."""

    titles: Sequence[str]
    lines: list[Line]


def rules(policy: Policy, pausing: bool = False) -> Table:
    """A policy in words. Its order of pauses matters only under a site's cap."""
    pauses = {"first": "First", "last": "Last", "never": "Never", None: "Newest first"}
    lines, columns = [], slice(3 if pausing else 2)
    for at, rule in enumerate(policy.rules):
        jobs, limit = whom(rule, at), f"{rule.limit_w:g} W" if rule.limit_w else "As it is"
        lines.append(Line((jobs[0].upper() + jobs[1:], limit, pauses[rule.pause])[columns]))
    return Table(
        ("Jobs, by the first rule that matches", "Everyday limit", "Pause")[columns], lines
    )


def options(listed: list[Option], best: Option | None, currency: str) -> Table:
    """Each row in a year, who pays for it, and why it is not advised."""
    titles = ("Option", "kWh saved", "Its range", f"Money saved, {currency}")
    lines = []
    for option in listed:
        row, year = option.row, option.year
        slowdown = percent(row["worst_tenant_slowdown"] - 1, signed=True)
        cells = (
            *(option.name, figure(year.kwh), kwh_range(option) or "–", figure(year.money or 0.0)),
            *(figure(year.gpu_hours), percent(row["slowdown_mean"] - 1, signed=True)),
            f"{row['worst_tenant']}, {slowdown}" if row["worst_tenant"] else "–",
        )
        remarks = ["Advised." if option is best else option.objection or "It meets your terms too."]
        if option.replay is not listed[0].replay:
            remarks.append("Unlike the others’, its figures come from the record’s second half.")
        if 1 - (row["service_throughput"] or 1.0) >= NOTHING and "Services" not in remarks[0]:
            remarks.append(f"Services lose {percent(1 - row['service_throughput'])}.")
        if row["timed_out"]:
            jobs = f"{row['timed_out']:,} of the {counted(row['jobs'], 'job')} replayed"
            remarks.append(f"{jobs} would newly pass a time limit.")
        lines.append(Line(cells, " ".join(remarks).strip(), option is best))
    return Table((*titles, "GPU-hours added", "Jobs’ run time", "Tenant slowed most"), lines)


def kwh_range(option: Option) -> str:
    """The range of a year's saving, or nothing if none was worked out."""
    ends = [option.row[f"meter_kwh_saved_{end}"] for end in ("low", "high")]
    return "" if None in ends else " to ".join(figure(option.year.scale * end) for end in ends)


def feed(listed: list[Option], most: Option) -> Table:
    """What fits under the feed in each row, of which the first is `static`."""
    uncapped, lines = listed[0].row["nodes_that_fit"], []
    for option in listed:
        nodes, work = option.row["nodes_that_fit"], option.row["work_at_feed"]
        gain = "–" if work is None else percent(work - 1, signed=True)
        cells = option.name, f"{nodes:,}", f"{nodes - uncapped:+,}", gain
        lines.append(Line(cells, is_chosen=option is most))
    return Table(
        ("Option", "Nodes that fit", "More than with no change", "Change in work done"), lines
    )


def bills(listed: list[Option], tariff: Tariff, currency: str) -> Table:
    """Each row's bill for the replay's own period."""
    lines = []
    for option in listed:
        result, (outcome, _) = option.replay, option.replay.pair(option.case)
        rates, power_kw = result.rates(tariff), outcome.meter.power_kw(result.quarters)
        parts = rates.energy_cost(power_kw), rates.demand_costs(power_kw).sum()
        amounts = (*parts, option.row["bill"], option.row["money_saved"])
        money = (f"{round(amount, 2) + 0.0:,.2f}".replace("-", "−") for amount in amounts)
        lines.append(Line((option.name, f"{power_kw.max():,.1f}", *money)))
    titles = (f"{title}, {currency}" for title in ("Energy", "Demand charge", "Bill", "Saved"))
    return Table(("Option", "Highest 15 minutes, kW", *titles), lines)


def schedulers(statics: list[Option], record: str | None) -> Table:
    """Each scheduler with no control, against the first."""
    used_j = [option.replay.pair(option.case)[0].meter.above_idle_j.sum() for option in statics]
    lines = []
    for option, own_j in zip(statics, used_j, strict=True):
        row, name = option.row, option.case.scheduler
        times = (span(row[key]) for key in ("mean_wait_s", "mean_jct_s", "makespan_s"))
        name = f"{name} (what really ran)" if name == record else name
        lines.append(Line((name, *times, figure((used_j[0] - own_j) / J_PER_KWH))))
    titles = ("Scheduler", "Mean wait", "Mean time to finish", "Last job ends after")
    return Table((*titles, f"kWh saved against {statics[0].case.scheduler}"), lines)


def tenants(option: Option) -> Table:
    """The largest tenants and the one slowed most. The others share the last line."""
    payers = payers_of(option.replay.chosen, *option.replay.pair(option.case))
    order = np.argsort(-payers.gpu_s, kind="stable")
    is_worst = (payers.names == option.row["worst_tenant"])[order]
    is_shown = is_worst | (np.arange(len(order)) < MOST_TENANTS)
    groups = [(payers.names[at] or "(no tenant)", [at]) for at in order[is_shown]]
    if len(rest := order[~is_shown]):
        groups.append((f"({len(rest):,} more)", rest))
    lines = []
    for name, own in groups:
        jobs, gpu_s, needed_gpu_s, kwh, wait_s, timed_out = (by[own].sum() for by in payers[1:-1])
        longer = percent(needed_gpu_s / gpu_s - 1 if gpu_s else 0.0, signed=True)
        cells = name, f"{jobs:,}", figure(gpu_s / 3600), figure(kwh), longer, span(wait_s / jobs)
        worst = percent(payers.worst_slowdown[own].max() - 1, signed=True), f"{timed_out:,.0f}"
        lines.append(Line((*cells, *worst), "", name == option.row["worst_tenant"]))
    titles = ("Tenant", "Jobs", "GPU-hours", "Own kWh saved", "Time for its work", "Extra wait")
    return Table((*titles, "Time for its job slowed most", "Jobs past their time limit"), lines)


def assumptions(option: Option) -> Table:
    """A year's saving under each assumption that moves it and under chance, the strongest first."""
    found, scenario = [], option.replay.runner.setup.scenario
    for name, assumption in ASSUMPTIONS.items():
        tried = {
            side: option.replay.meter_kwh_saved_under(Guess(name, side), option.case)
            for side in assumption.factors
        }
        kwh = {
            side: option.year.scale * saved for side, saved in tried.items() if saved is not None
        }
        spread_kwh = np.ptp([option.year.kwh, *kwh.values()])
        if option.case.controller != STATIC and spread_kwh > NOTHING * abs(option.year.kwh):
            cells = (
                f"{figure(kwh[side])} at × {Guess(name, side).factor(scenario):g}"
                if side in kwh
                else "–"
                for side in ("low", "high")
            )
            remedy = f"To narrow it: {assumption.remedy}"
            if is_measured(name, scenario):
                remedy = "Your site’s file has its own value, so it is varied less."
            found.append((spread_kwh, Line((assumption.title, *cells), remedy)))
    chance_kwh = option.year.scale * option.replay.chance_kwh(option.case)
    if chance_kwh > NOTHING * abs(option.year.kwh):
        ends = (figure(option.year.kwh + side * chance_kwh) for side in (-1, 1))
        title = "Chance: which jobs came, and what the seed drew for them"
        remedy = "To narrow it: Replay a longer record, or give each job’s model and mean_power_w."
        found.append((2 * chance_kwh, Line((title, *ends), remedy)))
    lines = [line for _, line in sorted(found, key=lambda pair: -pair[0])]
    return Table(("Assumption", "kWh a year if lower", "kWh a year if higher"), lines)
