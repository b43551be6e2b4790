"""A replay's result, finished or not, as rows and as lines for each job and each quarter hour."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.evaluation.request import STATIC
from tf_gym.replays.assumptions import AS_ASSUMED, GUESSES, Guess, guesses_to_run
from tf_gym.replays.energy import J_PER_KWH
from tf_gym.replays.feed import nodes_that_fit
from tf_gym.replays.jobs import Chosen
from tf_gym.replays.limits import plan_lines
from tf_gym.replays.meter import Calendar
from tf_gym.replays.outcomes import Outcome, summarize
from tf_gym.replays.payers import payers_of
from tf_gym.replays.plans import POLICY, POLICY_OUT, Case
from tf_gym.replays.rules import highest_limit_w
from tf_gym.replays.runs import Runner
from tf_gym.replays.tariff import Rates, Tariff
from tf_gym.replays.wording import NOTHING
from tf_gym.scenario.catalogues import models_of
from tf_gym.scenario.policy import Policy
from tf_gym.scheduling.caps import Caps
from tf_gym.sim.hosts import hosts_of

POWER_FORMAT_VERSION = 1

# A saving, from a row's outcome, `static`'s, and a factor on what hosts draw.
Saving = Callable[[Outcome, Outcome, float], float]


class FoundPolicy(NamedTuple):
    """Rules that were searched for.

    Attributes:
        chosen_on: How many of the first jobs they were chosen on.
        later: The rest of the record, with and without them.
    """

    policy: Policy
    chosen_on: int
    later: "Replay"


@dataclass(frozen=True)
class Replay:
    """The jobs, and what became of them in each case that has finished.

    Attributes:
        notes: A sentence for each shortcut taken, and each request that was not met as given.
        is_whole: Whether every case has finished.
        found: The best rules, if they were asked for.
    """

    chosen: Chosen
    runner: Runner
    outcomes: dict[Case, Outcome]
    notes: list[str]
    is_whole: bool
    found: FoundPolicy | None = None
    _rates: dict[Tariff, Rates] = field(default_factory=dict, init=False)

    JOB_COLUMNS = (
        *("scheduler", "controller", "job_id", "tenant", "model", "gpus", "duration_s"),
        *("submit_s", "start_s", "end_s", "jct_s", "wait_s", "run_s", "slowdown", "preemptions"),
        *("cross_rack_share", "gpu_energy_j", "job_energy_j", "kwh_saved"),
        *("service", "throughput", "pauses", "timed_out", "partition", "qos"),
    )
    POWER_COLUMNS = (
        *("format_version", "scheduler", "controller", "time", "time_s", "power_kw"),
        *("price", "carbon"),
    )

    @property
    def calendar(self) -> Calendar:
        """When its quarters of an hour are."""
        return self.runner.calendar

    @property
    def caps(self) -> Caps | None:
        """Those of the row `site-cap`."""
        return self.runner.caps

    @functools.cached_property
    def quarters(self) -> int:
        """The length of the one period that all rows are billed for."""
        return max(len(outcome.meter.above_idle_j) for _, outcome, _ in self.pairs())

    def rates(self, tariff: Tariff) -> Rates:
        """A tariff over that period."""
        if tariff not in self._rates:
            self._rates[tariff] = tariff.rates(self.calendar, self.quarters)
        return self._rates[tariff]

    def rows(self) -> list[dict[str, Any]]:
        """A row for each scheduler and controller, against `static` under the same scheduler."""
        return [self.row(case, self.runner.plan.questions.tariff) for case, _, _ in self.pairs()]

    def row(self, case: Case, tariff: Tariff) -> dict[str, Any]:
        """One of those, under a tariff."""
        outcome, baseline = self.pair(case)
        row: dict[str, Any] = {"scheduler": case.scheduler, "controller": case.controller}
        row |= summarize(outcome, baseline, self.chosen.jobs)
        guessed = {guess: self._saved_under(guess, case, Outcome.kwh_saved) for guess in GUESSES}
        row |= {guess.key: saved for guess, saved in guessed.items()}
        row |= self._range("kwh_saved", row, guessed)
        guessed = {guess: self.meter_kwh_saved_under(guess, case) for guess in GUESSES}
        row |= self._range("meter_kwh_saved", row, guessed, self.chance_kwh(case))
        rates = self.rates(tariff)
        before_kw, after_kw = (
            one.meter.above_idle_kw(self.quarters) for one in (baseline, outcome)
        )
        row["bill"] = rates.bill(outcome.meter.power_kw(self.quarters))
        row["money_saved"] = rates.money_saved(before_kw, after_kw)
        row["carbon_saved_kg"] = rates.carbon_kg(before_kw - after_kw)
        payers = payers_of(self.chosen, outcome, baseline)
        worst = int(np.argmax(payers.slowdown))
        is_slowed = payers.slowdown[worst] - 1 >= NOTHING
        row["worst_tenant"] = (payers.names[worst] or None) if is_slowed else None
        row["worst_tenant_slowdown"] = float(payers.slowdown[worst])
        return row | self._at_feed(case, baseline.gpu_s.sum() / payers.needed_gpu_s.sum())

    def meter_kwh_saved_under(self, guess: Guess, case: Case) -> float | None:
        """A row's saving at the meter if a guess were the truth. None if it was not tried."""
        wall_factor = hosts_of(self.runner.setup.scenario).wall_factor

        def saving(outcome: Outcome, baseline: Outcome, host_factor: float) -> float:
            # Of a host's power, only the part that follows its GPUs' can change.
            guessed_factor = 1 + host_factor * (wall_factor - 1)
            return outcome.meter_kwh_saved(baseline) * guessed_factor / wall_factor

        return self._saved_under(guess, case, saving)

    def chance_kwh(self, case: Case) -> float:
        """How far another seed, or other jobs like these, might move a row's saving at the meter.

        It is two standard errors of the sum of the jobs' savings, and so needs no further run.
        """
        outcome, static = self.pair(case)
        saved_j, rules = static.working_j - outcome.working_j, self.runner.rules
        # That jobs under different rules save differently is no chance.
        limits_w = rules.limit_w if rules and case.controller == POLICY else np.zeros(len(saved_j))
        group = np.unique(limits_w, return_inverse=True)[1]
        usual_w = np.bincount(group, saved_j) / np.maximum(np.bincount(group, static.gpu_s), 1e-9)
        error_j = float(np.linalg.norm(saved_j - usual_w[group] * static.gpu_s))
        return 2 * hosts_of(self.runner.setup.scenario).wall_factor * error_j / J_PER_KWH

    def job_rows(self) -> Iterator[tuple]:
        """`JOB_COLUMNS` for each job of each row, and of any rules found. Times are the trace's."""
        chosen, jobs = self.chosen, self.chosen.jobs
        models = np.array(list(models_of(self.runner.setup.scenario)))[jobs["model"]]
        for case, outcome, baseline in self.pairs():
            own_j = outcome.energy.own_j()
            columns = (
                *(chosen.names, chosen.tenants, models, jobs["gpus"], jobs["duration_s"]),
                *np.add(chosen.origin_s, (outcome.submit_s, outcome.start_s, outcome.end_s)),
                *(outcome.end_s - outcome.submit_s, outcome.wait_s, outcome.run_s),
                *(outcome.slowdown(baseline), outcome.preemptions),
                *(outcome.spanning_gpu_s / np.maximum(outcome.gpu_s, 1e-9), outcome.energy.gpu_j),
                *(own_j, (baseline.energy.own_j() - own_j) / J_PER_KWH, jobs["service"]),
                baseline.gpu_s / np.maximum(outcome.needed_gpu_s(baseline), 1e-9),
                *(outcome.pauses, outcome.timed_out(baseline, jobs), chosen.partitions, chosen.qos),
            )
            for values in zip(*(column.tolist() for column in columns), strict=True):
                yield case.scheduler, case.controller, *values
        if self.found and self.found.policy.rules:
            for scheduler, controller, *cells in self.found.later.job_rows():
                if controller == POLICY:
                    yield scheduler, POLICY_OUT, *cells

    def power_rows(self) -> Iterator[tuple]:
        """`POWER_COLUMNS` for each quarter of an hour of each row, all over one period."""
        calendar, rates = self.calendar, self.rates(self.runner.plan.questions.tariff)
        moments, unknown = calendar.moments(self.quarters), [None] * self.quarters
        times = [moment.isoformat() for moment in moments] if calendar.is_dated else unknown
        times_s = calendar.unix_s(self.quarters) - (calendar.start_s - self.chosen.origin_s)
        prices = [
            unknown if rate is None else rate.tolist() for rate in (rates.price, rates.carbon)
        ]
        for case, outcome, _ in self.pairs():
            power_kw = outcome.meter.power_kw(self.quarters).tolist()
            for values in zip(times, times_s.round(3).tolist(), power_kw, *prices, strict=True):
                yield POWER_FORMAT_VERSION, case.scheduler, case.controller, *values

    def plan_rows(self) -> Iterator[tuple]:
        """`PLAN_COLUMNS` for each job and host, in each row that has control."""
        hosts = build_fabric(self.runner.setup.scenario.cluster).hosts
        for case, outcome, _ in self.pairs():
            if outcome.limits is not None:
                yield from plan_lines(
                    case.scheduler, case.controller, outcome.limits, self.chosen, hosts
                )

    def pairs(self) -> Iterator[tuple[Case, Outcome, Outcome]]:
        """Each finished row's case and outcome, and `static`'s under the same scheduler."""
        for case in self.outcomes:
            if case.guess is None and self._has_finished(case):
                yield case, *self.pair(case)

    def pair(self, case: Case) -> tuple[Outcome, Outcome]:
        """A finished case's outcome, and `static`'s under the same scheduler and guess."""
        return self.outcomes[case], self.outcomes[case._replace(controller=STATIC)]

    def _has_finished(self, case: Case) -> bool:
        return case in self.outcomes and case._replace(controller=STATIC) in self.outcomes

    def _range(
        self, key: str, row: dict[str, Any], guessed: dict[Guess, float | None], chance: float = 0.0
    ) -> dict[str, float | None]:
        known = [saved for saved in guessed.values() if saved is not None]
        known += [row[key] - chance, row[key] + chance]
        # A range that lacks some guesses would look narrower than it is.
        whole = all(guessed[guess] is not None for guess in guesses_to_run(self.chosen.jobs))
        low, high = (min(known), max(known)) if whole else (None, None)
        return {f"{key}_low": low, f"{key}_high": high}

    def _saved_under(self, guess: Guess, case: Case, saving: Saving) -> float | None:
        outcome, static = self.pair(case)
        if case.controller == STATIC:
            return 0.0
        if guess.assumption == "host_power":
            return saving(outcome, static, guess.factor(self.runner.setup.scenario))
        guessed, unguessed = case._replace(guess=guess), case._replace(guess=AS_ASSUMED)
        if not self._has_finished(guessed):
            return None
        saved = saving(*self.pair(guessed), 1.0)
        if not self.runner.shortcuts.range_jobs:
            return saved
        if not self._has_finished(unguessed):
            return None
        stretch = self.pair(unguessed)
        scale = static.job_energy_j / stretch[1].job_energy_j
        return saving(outcome, static, 1.0) + scale * (saved - saving(*stretch, 1.0))

    def _at_feed(self, case: Case, pace: float) -> dict[str, float | None]:
        """What fits under the feed in a row whose GPUs work at this share of `static`'s pace."""
        plan, scenario = self.runner.plan, self.runner.setup.scenario
        if (feed_kw := plan.questions.feed_kw) is None:
            return {"nodes_that_fit": None, "work_at_feed": None}
        limit_w = plan.caps_w.get(case.controller, math.inf)
        if case.controller == POLICY and plan.questions.policy:
            limit_w = highest_limit_w(plan.questions.policy)
        fit, uncapped = (nodes_that_fit(scenario, feed_kw, watts) for watts in (limit_w, math.inf))
        work = float(pace) * fit.gpus / uncapped.gpus if uncapped.gpus else None
        return {"nodes_that_fit": fit.nodes, "work_at_feed": work}
