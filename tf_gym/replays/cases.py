"""Running every case of a plan: each scheduler, with and without control, under each guess."""

import functools
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.evaluation.parallel import as_finished
from tf_gym.evaluation.request import STATIC
from tf_gym.replays.assumptions import AS_ASSUMED, Guess, guesses_to_run
from tf_gym.replays.feed import check_feed
from tf_gym.replays.jobs import Chosen
from tf_gym.replays.meter import Calendar
from tf_gym.replays.outcomes import Outcome
from tf_gym.replays.pauses import feed_caps_for, least_draw
from tf_gym.replays.plans import PLANNER, Case, Plan
from tf_gym.replays.results import Replay
from tf_gym.replays.rules import rules_by_job, unused_rules
from tf_gym.replays.runs import Report, Runner, clipped_cap_w, part_of
from tf_gym.replays.shortcuts import MOST_STEPS_PLANNED, Shortcuts, choose_shortcuts
from tf_gym.replays.site_cap import site_caps
from tf_gym.scenario.loading import on_engine
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Setup
from tf_gym.support.errors import InputError

MANY_STEPS = 1_000_000
# Records are in whole seconds, and one job's end may be logged just after the next one's start.
_LATE_S = 5.0

# A case, and its jobs' work if a record has given that.
Task = tuple[Case, np.ndarray | None]


class Workers(NamedTuple):
    """Where cases run: in `processes` here, or on Ray. `report` is told the share done."""

    processes: int = 1
    ray: str | None = None
    report: Report | None = None


def run_plan(
    scenario: Scenario,
    plan: Plan,
    chosen: Chosen,
    seed: int,
    workers: Workers,
    keep: Callable[[Replay], None] | None = None,
    *,
    is_part: bool = False,
) -> Replay:
    """Runs the same jobs and disturbances in every case of a plan.

    Args:
        scenario, plan, chosen: The cluster, what to compare, and the jobs.
        seed: Keys the disturbances.
        workers: Where to run.
        keep: Is given all that has finished, after each case.
        is_part: Whether the jobs are a part of those of a replay that has given its warnings.
    """
    questions, setup = plan.questions, chosen.setup(scenario, plan.nominal)
    setup = setup._replace(caps=feed_caps_for(setup, seed))
    calendar = questions.tariff.calendar(chosen.origin_s, chosen.epoch_s)
    doubts = [] if is_part else _check_questions(scenario, plan, chosen, calendar)
    caps, idle_w = None, least_draw(scenario).idle_w
    if questions.site_cap is not None:
        caps = site_caps(questions.site_cap, chosen, questions.tariff.zone, idle_w)
    stepping = _check_controllers(setup, plan)
    shortcuts = Shortcuts(scenario.control.engine)
    if plan.shortcuts:
        shortcuts = choose_shortcuts(setup, stepping)._replace(
            plans_at_launch=_plans_at_launch(setup, plan)
        )
    guesses = guesses_to_run(chosen.jobs) if plan.guesses and plan.has_control else []
    if guesses and shortcuts.range_jobs:
        guesses.insert(0, AS_ASSUMED)
    notes = shortcuts.notes(plan.has_controller, bool(guesses))
    if shortcuts.switched:
        doubts.append(notes.pop(0))
        setup = setup._replace(scenario=on_engine(scenario, shortcuts.engine))
    notes = [*doubts, *notes, *_clipped_caps(plan, scenario)]
    for doubt in () if is_part else doubts:
        warnings.warn(doubt, stacklevel=3)
    rules = rules_by_job(questions.policy, chosen) if questions.policy else None
    runner = Runner(setup, plan, shortcuts, seed, calendar, rules, caps).rehearsed()
    cases, outcomes = plan.cases(scenario, guesses), dict[Case, Outcome]()
    with closing(_run_all(runner, cases, *workers)) as finished:
        for case, outcome in finished:
            outcomes[case] = outcome
            if case == (plan.record, STATIC, None) and not is_part:
                notes += _late_starts(setup, outcome)
            in_order = {one: outcomes[one] for one in cases if one in outcomes}
            result = Replay(chosen, runner, in_order, notes, len(outcomes) == len(cases))
            if keep:
                keep(result)
    return result


def _check_questions(
    scenario: Scenario, plan: Plan, chosen: Chosen, calendar: Calendar
) -> list[str]:
    """Fails, before any work, on a question that has no answer. Returns what to warn of."""
    questions = plan.questions
    if questions.site_cap is not None and scenario.power.feed:
        raise InputError("--site-cap and the scenario's power.feed both cap the site. Use one.")
    if questions.feed_kw is not None:
        check_feed(scenario, questions.feed_kw, least_draw(scenario).idle_w)
    doubts = questions.tariff.check_cover(calendar, chosen.span_s, chosen.epoch_s is not None)
    return [*doubts, *(unused_rules(questions.policy, chosen) if questions.policy else ())]


def _run_all(
    runner: Runner, cases: list[Case], workers: int, ray: str | None, report: Report | None
) -> Generator[tuple[Case, Outcome], None, None]:
    """Yields the cases as they finish. With a record, those that give the jobs' work go first."""
    jobs, stretch = runner.setup.jobs, runner.shortcuts.range_jobs or slice(None)
    sizes = {case: len(jobs if case.guess is None else jobs[stretch]) for case in cases}
    total, done = sum(sizes.values()), 0
    works: dict[Guess | None, np.ndarray | None] = {}

    def tell(size: int, share: float) -> None:
        if report:
            report((done + size * share) / total)

    def finish(tasks: list[Task]) -> Generator[tuple[int, Outcome], None, None]:
        if workers > 1 or ray:
            return as_finished(functools.partial(_run_task, runner), tasks, workers, ray)
        return (
            (index, runner.run(case, work, functools.partial(tell, sizes[case])))
            for index, (case, work) in enumerate(tasks)
        )

    if workers > 1 or ray:
        _compile(runner, cases)
    for batch in _batches(cases, None if runner.plan.nominal else runner.plan.record):
        with closing(finish([(case, works.get(case.guess)) for case in batch])) as finished:
            for index, outcome in finished:
                case = batch[index]
                works.setdefault(case.guess, outcome.work_gpu_s)
                yield case, outcome
                done += sizes[case]
                tell(0, 0.0)


def _batches(cases: list[Case], record: str | None) -> Iterator[list[Case]]:
    """Lists of cases, each of which needs only what those before it have found."""
    if record is None:
        yield cases
        return
    measuring = [case for case in cases if (case.scheduler, case.controller) == (record, STATIC)]
    others = [case for case in cases if case not in measuring]
    batches = (
        measuring[:1],
        [case for case in others if case.guess is None] + measuring[1:],
        [case for case in others if case.guess is not None],
    )
    yield from filter(None, batches)


def _run_task(runner: Runner, task: Task) -> Outcome:
    return runner.run(*task)


def _compile(runner: Runner, cases: list[Case]) -> None:
    """Runs one short job in each row, so that workers find every kernel in the cache."""
    setup = part_of(runner.setup, slice(1))
    setup.jobs["duration_s"] = 1.0
    # This job need not wait for an event, nor be one of those that the rules were read for.
    runner = runner._replace(rules=None, caps=None)
    for case in cases:
        if case.guess is None:
            runner._replace(setup=setup).run(case)


def _plans_at_launch(setup: Setup, plan: Plan) -> bool:
    """Whether some row has `planner`, in a replay too long for it to plan at every step."""
    span_s = (setup.jobs["submit_s"] + setup.jobs["duration_s"]).max()
    is_long = span_s > MOST_STEPS_PLANNED * setup.scenario.control.step_s
    names = (plan.name_of(case.controller) for case in plan.cases(setup.scenario))
    return bool(plan.shortcuts and is_long and PLANNER in names)


def _check_controllers(setup: Setup, plan: Plan) -> bool:
    """Fails on a controller that does not load, before any work. Returns if one acts each step."""
    names = [name for name in plan.controllers if name != STATIC]
    shortcuts = Shortcuts(
        setup.scenario.control.engine, plans_at_launch=_plans_at_launch(setup, plan)
    )
    built = {
        name: plan.controller(name, ReplayedCluster(setup.scenario, env=plan.env), shortcuts)
        for name in names
    }
    stepping = [name for name in names if not getattr(built[name], "acts_only_at_launch", False)]
    span_s = (setup.jobs["submit_s"] + setup.jobs["duration_s"]).max()
    if stepping and (steps := span_s / setup.scenario.control.step_s) > MANY_STEPS:
        warnings.warn(
            f"{stepping[0]} must act about {steps:,.0f} times in each run, which is slow. Shorten "
            "the replay with --from, --to or --set workload.max_duration_s=86400.",
            stacklevel=3,
        )
    return bool(stepping)


def _clipped_caps(plan: Plan, scenario: Scenario) -> Iterator[str]:
    for label, cap_w in plan.caps_w.items():
        if others := sorted(set(clipped_cap_w(cap_w, scenario).tolist()) - {cap_w}):
            limits = " or ".join(f"{limit_w:g} W" for limit_w in others)
            yield f"{label} is outside the range of some or all GPUs, which get {limits}."


def _late_starts(setup: Setup, static: Outcome) -> Iterator[str]:
    if setup.recording is None:
        return
    late_s = static.start_s - np.maximum(setup.recording.start_s, static.submit_s)
    if count := int((late_s > _LATE_S).sum()):
        note = (
            f"{count:,} of the jobs start later than recorded, by up to {late_s.max():,.0f} s, "
            "because others still hold their GPUs. Check cluster.gpus_per_node, and whether jobs "
            "were suspended, shared GPUs or were spread unevenly over their hosts."
        )
        warnings.warn(note, stacklevel=3)
        yield note
