"""Running every job to its end under whole schedulers, with and without control."""

import functools
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.evaluation.parallel import as_finished, check_workers
from tf_gym.evaluation.request import STATIC
from tf_gym.replays.effort import Effort, choose_effort
from tf_gym.replays.guesses import AS_ASSUMED, Guess, guesses_to_run
from tf_gym.replays.jobs import Selection, choose_jobs
from tf_gym.replays.outcomes import Outcome
from tf_gym.replays.pauses import feed_caps_for
from tf_gym.replays.plans import Case, Plan
from tf_gym.replays.results import Replay
from tf_gym.replays.runs import Report, Runner, clipped_cap_w, part_of
from tf_gym.scenario.loading import on_engine
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.interface import Setup
from tf_gym.support.errors import InputError

__all__ = ["Plan", "Replay", "replay"]

MANY_STEPS = 1_000_000
# Records are in whole seconds, and one job's end may be logged just after the next one's start.
_LATE_S = 5.0

# A case, and its jobs' work if a record has given that.
Task = tuple[Case, np.ndarray | None]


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
            "it, and try flat limits with --caps."
        )
    chosen = choose_jobs(scenario, selection, plan.record is not None)
    setup = Setup(scenario, chosen.jobs, plan.nominal, chosen.recording, clock_s=chosen.clock_s)
    setup = setup._replace(caps=feed_caps_for(setup, selection.seed))
    stepping = _check_controllers(setup, plan)
    effort = choose_effort(setup, stepping) if plan.shortcuts else Effort(scenario.control.engine)
    guesses = guesses_to_run(chosen.jobs) if plan.guesses and plan.has_control else []
    if guesses and effort.range_jobs:
        guesses.insert(0, AS_ASSUMED)
    notes = effort.notes(plan.has_controller, bool(guesses))
    if effort.switched:
        warnings.warn(notes[0], stacklevel=2)
        setup = setup._replace(scenario=on_engine(scenario, effort.engine))
    notes += _clipped_caps(plan, scenario)
    runner, cases = Runner(setup, plan, effort, selection.seed), plan.cases(scenario, guesses)
    outcomes: dict[Case, Outcome] = {}
    with closing(_run_all(runner, cases, workers, ray, report)) as finished:
        for case, outcome in finished:
            outcomes[case] = outcome
            if case == (plan.record, STATIC, None):
                notes += _late_starts(setup, outcome)
            in_order = {one: outcomes[one] for one in cases if one in outcomes}
            result = Replay(chosen, runner, in_order, notes, len(outcomes) == len(cases))
            if keep:
                keep(result)
    return result


def _run_all(
    runner: Runner, cases: list[Case], workers: int, ray: str | None, report: Report | None
) -> Generator[tuple[Case, Outcome], None, None]:
    """Yields the cases as they finish. With a record, those that give the jobs' work go first."""
    jobs, stretch = runner.setup.jobs, runner.effort.range_jobs or slice(None)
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
    for case in cases:
        if case.guess is None:
            runner._replace(setup=setup).run(case)


def _check_controllers(setup: Setup, plan: Plan) -> bool:
    """Fails on a controller that does not load, before any work. Returns if one acts each step."""
    names = [name for name in plan.controllers if name != STATIC]
    built = {
        name: plan.controller(name, ReplayedCluster(setup.scenario, env=plan.env)) for name in names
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
