"""A whole replay: the rows that were asked for, and then the search for a policy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tf_gym.evaluation.parallel import check_workers
from tf_gym.evaluation.request import STATIC
from tf_gym.replays.cases import Workers, run_plan
from tf_gym.replays.halves import check_halves, halves
from tf_gym.replays.jobs import Selection, choose_jobs
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.plans import POLICY, Case, Plan
from tf_gym.replays.policy_search import PolicySearch, limits_to_run, spared
from tf_gym.replays.questions import Questions
from tf_gym.replays.results import FoundPolicy, Replay
from tf_gym.replays.runs import Report
from tf_gym.replays.wording import figure, percent, span
from tf_gym.scenario.policy import Policy
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError

# Roughly the share of the work that is done when a search's rows, and then its limits, have run.
_STAGES = (0.0, 0.6, 0.75, 1.0)


def replay(
    scenario: Scenario,
    plan: Plan,
    selection: Selection,
    workers: int = 1,
    ray: str | None = None,
    report: Report | None = None,
    keep: Callable[[Replay], None] | None = None,
) -> Replay:
    """Runs the same jobs and disturbances in every case of a plan.

    Args:
        scenario: The cluster and its workload. A trace is never thinned.
        plan: What to compare.
        selection: Which of the workload's jobs to run.
        workers: Processes on this machine.
        ray: The address of a Ray cluster to use instead.
        report: Is told the share done.
        keep: Is given all that has finished, after each case.
    """
    check_workers(workers, ray)
    if scenario.power.site_cap:
        raise InputError(
            "power.site_cap is timed from an episode's start, so a replay cannot hold it. Remove "
            "it, and give --site-cap."
        )
    chosen = choose_jobs(scenario, selection, plan.record is not None)
    if not plan.questions.policy_out:
        return run_plan(scenario, plan, chosen, selection.seed, Workers(workers, ray, report), keep)
    check_halves(chosen)
    rows, *search = (Workers(workers, ray, _stage(report, stage)) for stage in range(3))

    def keep_unfinished(result: Replay) -> None:
        if keep:
            keep(replace(result, is_whole=False))

    result = run_plan(scenario, plan, chosen, selection.seed, rows, keep_unfinished)
    result = replace(result, found=_find_policy(result, *search))
    if keep:
        keep(result)
    return result


def _find_policy(result: Replay, choosing: Workers, testing: Workers) -> FoundPolicy:
    """Chooses rules on the first half of the record, and tries them on the second."""
    runner, chosen = result.runner, result.chosen
    scenario, asked, scheduler = runner.setup.scenario, runner.plan, runner.plan.own_scheduler
    questions = asked.questions
    early, late = halves(chosen, result.outcomes[Case(scheduler, STATIC)])
    shared = {"shortcuts": asked.shortcuts, "env": asked.env}
    schedulers = {scheduler: asked.schedulers[scheduler]}
    flat = Plan(schedulers, guesses=False, caps=limits_to_run(scenario), **shared)  # type: ignore[arg-type]
    outcomes = run_plan(scenario, flat, early, runner.seed, choosing, is_part=True).outcomes
    limits_w = {STATIC: float(gpu_figure_by_node(scenario, "default_w").max())} | flat.caps_w
    runs = {limit_w: outcomes[Case(scheduler, label)] for label, limit_w in limits_w.items()}
    # Which jobs serve is known beforehand, so all of them count.
    kept = spared(questions.policy, chosen, scenario)
    rules = PolicySearch(early, runs, questions.max_slowdown).rules(kept)
    policy = Policy(rules=tuple(rules) if len(rules) > len(kept) else ())
    tried = Questions(questions.tariff, policy, None, questions.feed_kw, questions.max_slowdown)
    plan = Plan(schedulers, guesses=asked.guesses and bool(policy.rules), questions=tried, **shared)  # type: ignore[arg-type]
    later = run_plan(scenario, plan, late, runner.seed, testing, is_part=True)
    row = later.row(Case(scheduler, POLICY), questions.tariff)
    description = (
        f"These rules were chosen on the first {len(early.jobs):,} jobs of a record, for a "
        f"slowdown of at most {percent(questions.max_slowdown - 1)}. In its other "
        f"{span(row['makespan_s'])} they saved {figure(row['meter_kwh_saved'])} kWh at the meter, "
        f"and jobs' run time changed by {percent(row['slowdown_mean'] - 1, signed=True)}."
    )
    described = policy.model_copy(update={"description": description})
    return FoundPolicy(described, len(early.jobs), later)


def _stage(report: Report | None, stage: int) -> Report | None:
    ends = _STAGES[stage : stage + 2]
    return report and (lambda share: report(float(np.interp(share, (0, 1), ends))))
