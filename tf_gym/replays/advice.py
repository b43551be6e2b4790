"""What to do: of the rows that a site can apply today, the one that saves most within its terms."""

import math
from typing import Any, NamedTuple

import numpy as np

from tf_gym.evaluation.request import STATIC
from tf_gym.replays.energy import J_PER_KWH
from tf_gym.replays.meter import QUARTER_S
from tf_gym.replays.outcomes import Outcome
from tf_gym.replays.plans import POLICY, SITE_CAP, Case
from tf_gym.replays.policy_search import spared, sparing_own, sparing_services
from tf_gym.replays.results import Replay
from tf_gym.replays.runs import clipped_cap_w
from tf_gym.replays.tariff import Tariff
from tf_gym.replays.wording import NOTHING, counted, figure, percent, span

YEAR_S = 365 * 86_400.0
# Assumed: a record that is this much longer than its log's own period began before the export's.
_EARLY_SHARE = 0.1
_NEARLY_ALL = 0.99
# Slurm gives a prolog no PATH or folder to rely on, and drains the node if it fails.
_PROLOG_STEP = (
    "On every node, install tf_gym in /opt/tf-gym and copy the file to /etc/tf-gym/policy.toml. "
    "Add “/opt/tf-gym/bin/tf-gym prolog --policy /etc/tf-gym/policy.toml || true” to Slurm’s "
    "Prolog script, and “/opt/tf-gym/bin/tf-gym epilog || true” to its Epilog."
)


class Year(NamedTuple):
    """A row's figures, if a whole year were like the record.

    Attributes:
        scale: A year over the record.
        kwh, money, carbon_kg: Saved at the meter. The last two are None without a price or carbon.
        gpu_hours: Added.
        meter_share: `kwh`, over what the meter shows with no control.
        capacity_share: `gpu_hours`, over all that the cluster has.
        busy_share: The share of the cluster's GPU time that jobs hold with no control.
    """

    scale: float
    kwh: float
    money: float | None
    carbon_kg: float | None
    gpu_hours: float
    meter_share: float
    capacity_share: float
    busy_share: float


class Option(NamedTuple):
    """One row, as something that the site might do.

    Attributes:
        replay: The one that the row is of. For rules that were searched for, the second half's.
        name: A short title.
        objection: Why it cannot be advised, in a sentence. Empty if it can.
    """

    replay: Replay
    case: Case
    row: dict[str, Any]
    year: Year
    name: str
    objection: str

    @property
    def costs(self) -> str:
        """What it does to jobs and services, and who pays most."""
        row, sentences = self.row, []
        if row["slowdown_mean"] - 1 >= NOTHING:
            sentences.append(f"Jobs run {percent(row['slowdown_mean'] - 1)} longer.")
        wait_s = row["mean_wait_s"] - self.replay.pair(self.case)[1].wait_s.mean()
        if wait_s >= 1:
            sentences.append(f"The mean wait in the queue grows by {span(wait_s)}.")
        if (served := row["service_throughput"]) is not None:
            lost = f"lose {percent(1 - served)} of" if 1 - served >= NOTHING else "keep"
            sentences.append(f"Services {lost} their throughput.")
        if row["worst_tenant"]:
            longer = percent(row["worst_tenant_slowdown"] - 1)
            tenant = f"The tenant “{row['worst_tenant']}”"
            sentences.append(f"{tenant} pays most: its work takes {longer} longer.")
        return " ".join(sentences) or "No job runs longer."

    @property
    def overruns(self) -> str:
        """How many jobs it takes past their time limits, and the remedy. Empty if none."""
        if not self.row["timed_out"]:
            return ""
        (outcome, static), jobs = self.replay.pair(self.case), self.replay.chosen.jobs
        over_s = (outcome.run_s - jobs["time_limit_s"])[outcome.timed_out(static, jobs)].max()
        return (
            f"{self.row['timed_out']:,} of the {counted(len(jobs), 'job')} in "
            f"{span(static.end_s.max())} would newly pass a time limit, by up to {span(over_s)}, "
            "and Slurm would kill them. The other figures let them finish, so first have users ask "
            f"for more time, or raise OverTimeLimit in slurm.conf by {math.ceil(over_s / 60):,}."
        )


class Advice(NamedTuple):
    """A replay's.

    Attributes:
        scheduler: The one that it is for: the site's own record if that was replayed.
        options: Every row, under every scheduler, and then the rules that were searched for.
        best: The one to apply, or None to change nothing.
        headline: What to do.
        step: How, or else why not.
    """

    scheduler: str
    options: list[Option]
    best: Option | None
    headline: str
    step: str

    def summary(self) -> dict[str, Any]:
        """As plain values."""
        year = self.best and self.best.year
        return {
            "text": self.headline,
            "step": self.step,
            "overruns": self.best.overruns if self.best else "",
            "scheduler": self.scheduler,
            "controller": self.best.case.controller if self.best else STATIC,
            "meter_kwh_saved_a_year": year.kwh if year else 0.0,
            "money_saved_a_year": year.money if year else 0.0,
            "gpu_hours_added_a_year": year.gpu_hours if year else 0.0,
        }


def advise(result: Replay, tariff: Tariff) -> Advice:
    """For a replay in which some row has finished."""
    plan, questions = result.runner.plan, result.runner.plan.questions
    options = [option_of(result, case, tariff) for case, _, _ in result.pairs()]
    finished = [option.case.scheduler for option in options]
    scheduler = plan.own_scheduler if plan.own_scheduler in finished else finished[0]
    ours = [one for one in options if one.case.scheduler == scheduler and not one.objection]
    best = max(ours, key=lambda one: (one.year.money or 0.0, one.year.kwh), default=None)
    file = questions.policy_file
    if result.found and result.found.policy.rules:
        found = option_of(result.found.later, Case(scheduler, POLICY), tariff)
        options.append(found := found._replace(name="The rules found"))
        # The search tried flat limits too, and half a record compares badly with a whole one.
        best, file = (best, file) if found.objection else (found, questions.policy_out)
    if best is None:
        return Advice(scheduler, options, None, "Change nothing.", _why_not(result, options))
    if best.case.controller == POLICY:
        return Advice(scheduler, options, best, f"Apply the rules in {file}.", _PROLOG_STEP)
    limits_w = applied_limits_w(result, best.case.controller)
    commands = " or ".join(f"“nvidia-smi -pl {limit_w:g}”" for limit_w in limits_w)
    step = f"Run {commands} as root on every node, and again whenever it boots."
    return Advice(scheduler, options, best, f"Limit every GPU to {_watts(limits_w)}.", step)


def applied_limits_w(result: Replay, label: str) -> list[float]:
    """The limits that a cap's row really has, since each GPU takes the nearest that it accepts."""
    cap_w, scenario = result.runner.plan.caps_w[label], result.runner.setup.scenario
    return list(np.unique(clipped_cap_w(cap_w, scenario)).tolist())


def _watts(limits_w: list[float]) -> str:
    return " or ".join(f"{limit_w:g} W" for limit_w in limits_w)


def option_of(result: Replay, case: Case, tariff: Tariff) -> Option:
    """A finished row."""
    row, label = result.row(case, tariff), case.controller
    year = _year(result, case, row, tariff)
    name = {STATIC: "No change", POLICY: "Your policy", SITE_CAP: "The site’s cap"}.get(label)
    if (cap_w := result.runner.plan.caps_w.get(label)) is not None:
        limits_w = applied_limits_w(result, label)
        name = f"Every GPU at {_watts(limits_w)}"
        name += "" if limits_w == [cap_w] else f", for the {cap_w:g} W asked"
    objection = _objection(result, case, row, year)
    return Option(result, case, row, year, name or f"The controller {label}", objection)


def _period_s(static: Outcome) -> float:
    """The time that the jobs stand for: a few long ones must not stretch it."""
    # An export lists long jobs that began before its period, but none that ended before it.
    end_s, from_s = static.end_s.max(), static.submit_s[static.end_s.argmin()]
    from_s *= from_s > _EARLY_SHARE * end_s
    # Jobs that were chosen by their submission may run on alone, long after nearly all have ended.
    to_s = np.quantile(static.end_s, _NEARLY_ALL, method="higher")
    to_s = to_s if end_s - to_s > to_s - from_s else end_s
    inside_s = np.clip(static.end_s, from_s, to_s) - np.clip(static.start_s, from_s, to_s)
    inside_gpu_s = static.gpu_s @ (inside_s / np.maximum(static.end_s - static.start_s, 1e-9))
    return float((to_s - from_s) * static.gpu_s.sum() / inside_gpu_s)


def _year(result: Replay, case: Case, row: dict[str, Any], tariff: Tariff) -> Year:
    outcome, static = result.pair(case)
    end_s, period_s = static.end_s.max(), _period_s(static)
    scale, rates = YEAR_S / period_s, result.rates(tariff)
    before_kw, after_kw = (one.meter.above_idle_kw(result.quarters) for one in (static, outcome))
    money = None
    if row["money_saved"] is not None:
        # Each month's peak stands for as much of a year as the record has of that month.
        during = np.bincount(rates.month[: math.ceil(end_s / QUARTER_S)])
        fall = (rates.demand_costs(before_kw) - rates.demand_costs(after_kw))[: len(during)]
        money = scale * rates.energy_cost(before_kw - after_kw)
        money += 12 * float(np.average(fall, weights=during))
    used_j = static.meter.above_idle_j.sum() + static.meter.idle_w * period_s
    all_gpu_s = result.runner.setup.scenario.cluster.gpus * period_s
    return Year(
        scale=scale,
        kwh=scale * row["meter_kwh_saved"],
        money=money,
        carbon_kg=None if row["carbon_saved_kg"] is None else scale * row["carbon_saved_kg"],
        gpu_hours=scale * row["gpu_hours_added"],
        meter_share=row["meter_kwh_saved"] * J_PER_KWH / used_j,
        capacity_share=3600 * row["gpu_hours_added"] / all_gpu_s,
        busy_share=static.gpu_s.sum() / all_gpu_s,
    )


def _objection(result: Replay, case: Case, row: dict[str, Any], year: Year) -> str:
    plan, label = result.runner.plan, case.controller
    if label in (STATIC, SITE_CAP):
        return (
            "It is the baseline." if label == STATIC else "It is for an event, not for every day."
        )
    if label != POLICY and label not in plan.caps_w:
        return "It is no setting that a site can apply: it needs a controller and hooks in jobs."
    most = plan.questions.max_slowdown
    allowed = f"past the {percent(most - 1)} that --max-slowdown allows"
    jobs_kwh = result.pair(case)[1].meter.above_idle_j.sum() / J_PER_KWH
    served = 1.0 if row["service_throughput"] is None else row["service_throughput"]
    faults = {
        f"It would use {figure(-year.kwh)} kWh more in a year.": (
            row["meter_kwh_saved"] < -NOTHING * jobs_kwh
        ),
        "It would save nothing.": row["meter_kwh_saved"] <= NOTHING * jobs_kwh,
        "It would raise the bill.": (year.money or 0.0) < 0,
        f"Jobs would run {percent(row['slowdown_mean'] - 1)} longer, {allowed}.": (
            row["slowdown_mean"] > most
        ),
        f"Services would lose {percent(1 - served)} of their throughput, {allowed}.": (
            served * most < 1
        ),
        f"Services would lose {percent(1 - served)} of their throughput, at a cost in latency that "
        "is not modelled. A policy can spare them.": (
            label != POLICY and 1 - served >= NOTHING and sparing_services(result.chosen)
        ),
        "It would also limit the jobs that your policy leaves alone.": label != POLICY
        and sparing_own(plan.questions.policy, result.chosen, result.runner.setup.scenario),
    }
    return next((fault for fault, holds in faults.items() if holds), "")


def _why_not(result: Replay, options: list[Option]) -> str:
    plan = result.runner.plan
    slowdown = percent(plan.questions.max_slowdown - 1)
    if result.found and options[-1].replay is result.found.later:
        after = span(options[-1].row["makespan_s"])
        return f"The rules found fail on the record’s last {after}. {options[-1].objection}"
    if result.found:
        return f"No limit saves energy at the meter within a slowdown of {slowdown}."
    if plan.caps_w or plan.questions.policy:
        exempt = spared(plan.questions.policy, result.chosen, result.runner.setup.scenario)
        spares = ", leaves services and exempt jobs alone" if exempt else ""
        return (
            f"No limit that was tried saves at the meter{spares} and keeps within a slowdown of "
            f"{slowdown}. To search for rules that do, give --policy-out."
        )
    return "Nothing that a site can apply today was tried. Give --caps, --policy or --policy-out."
