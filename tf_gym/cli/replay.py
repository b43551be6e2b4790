"""`tf-gym replay`."""

from collections import deque
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli.common import (
    EngineOption,
    EnvOption,
    JsonOption,
    RayOption,
    ScenarioOption,
    SeedOption,
    SetOption,
    TraceOption,
    WorkersOption,
    print_json,
    progress,
    say,
    scenario_of_id,
    split_names,
)
from tf_gym.cli.interrupts import on_interrupt
from tf_gym.cli.replay_tables import RowAnnouncer, print_rows
from tf_gym.scenario.loading import on_engine

_TIME = "seconds since the first submission, or a date."


def replay(
    scenario: ScenarioOption = None,
    trace: TraceOption = None,
    assignments: SetOption = None,
    schedulers: Annotated[
        str,
        typer.Option(
            help="Separated by commas: fifo, tiresias, hived, whole-nodes, compacting, recorded, "
            "slot, reactive, predictive, drf, powerflow, rule, ppo, a run folder, or module:Class."
        ),
    ] = "fifo,tiresias,hived",
    controllers: Annotated[
        str | None,
        typer.Option(
            help="Separated by commas. static always gets a row, and power-only does beside any "
            "other.  [default: static,planner; with --nominal, static]"
        ),
    ] = None,
    nominal: Annotated[
        bool,
        typer.Option(
            "--nominal",
            help="Keep the jobs' durations, count GPUs wherever they are, and preempt for free.",
        ),
    ] = False,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help=f"Jobs submitted from: {_TIME}")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help=f"Jobs submitted before: {_TIME}")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1_000_000,
            help="How many jobs to generate [default: 200], or the most to take from a trace.",
        ),
    ] = None,
    guesses: Annotated[
        bool, typer.Option(help="Also find each saving's range, by varying the main assumptions.")
    ] = True,
    jobs_out: Annotated[
        Path | None, typer.Option(help="Write a new CSV with a line for each job of each row.")
    ] = None,
    seed: SeedOption = 0,
    workers: WorkersOption = 1,
    ray: RayOption = None,
    as_json: JsonOption = False,
    engine: EngineOption = None,
    caps: Annotated[
        str | None,
        typer.Option(metavar="W,W", help="Add a row for each flat limit, in watts a GPU."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the answer as a new web page.")
    ] = None,
    price: Annotated[float | None, typer.Option(help="The price of a kWh.")] = None,
    carbon: Annotated[float | None, typer.Option(help="Grams of CO2 for a kWh.")] = None,
    pue: Annotated[
        float | None, typer.Option(help="The facility's energy over its computers'.")
    ] = None,
    plan_out: Annotated[
        Path | None, typer.Option(help="Write a new CSV of each job's limit on each host.")
    ] = None,
    shortcuts: Annotated[
        bool, typer.Option(help="Let a long replay take shortcuts, which it then lists.")
    ] = True,
    env: EnvOption = None,
    tariff: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.csv", help="Prices, and perhaps carbon, by time of day or date."
        ),
    ] = None,
    demand_charge: Annotated[
        float | None, typer.Option(help="For a kW of each month's highest 15-minute mean.")
    ] = None,
    currency: Annotated[str | None, typer.Option(help="What to call money, such as EUR.")] = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            help="That of --tariff's and --site-cap's times, such as Europe/Paris.  [default: UTC]"
        ),
    ] = None,
    power_out: Annotated[
        Path | None, typer.Option(help="Write a new CSV of each row's 15-minute means of power.")
    ] = None,
    site_cap: Annotated[
        str | None,
        typer.Option(
            metavar="W|FILE.csv", help="Add the row site-cap, under a cap on the whole cluster."
        ),
    ] = None,
    feed_kw: Annotated[
        float | None, typer.Option(help="Count the nodes that fit under a feed of these kW.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Add the row policy, under its rules.")
    ] = None,
    policy_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Find the rules that save most, and write them."),
    ] = None,
    max_slowdown: Annotated[
        float, typer.Option(help="The most that those rules, or any advice, may slow jobs.")
    ] = 1.05,
) -> None:
    """Run every job to its end under whole schedulers, with and without control."""
    from tf_gym.replays import answers
    from tf_gym.replays.jobs import Selection
    from tf_gym.replays.outputs import Outputs, facts_of
    from tf_gym.replays.plans import Plan
    from tf_gym.replays.questions import Questions
    from tf_gym.replays.results import Replay
    from tf_gym.replays.tariff import Tariff

    settings = on_engine(scenario_of_id(env, scenario, trace, assignments), engine)
    prices = Tariff(price, carbon, pue, tariff, demand_charge, currency, timezone)
    plan = Plan(
        split_names(schedulers, "--schedulers"),
        None if controllers is None else split_names(controllers, "--controllers"),
        nominal,
        guesses,
        () if caps is None else split_names(caps, "--caps"),
        shortcuts,
        env,
        Questions.asked(prices, policy, site_cap, feed_kw, max_slowdown, policy_out),
    )
    outputs = Outputs(jobs_out, plan_out, report, power_out, policy_out)
    outputs.check(plan)
    finished: deque[Replay] = deque(maxlen=1)
    announce = RowAnnouncer()

    def keep(result: Replay) -> None:
        finished.append(result)
        announce(result)

    def hand_over() -> None:
        if not finished or not (rows := finished[0].rows()):
            return
        result = finished.pop()
        # Printed first, so that a file that cannot be written does not cost the whole result.
        if as_json:
            print_json({"rows": rows} | facts_of(result))
        else:
            print_rows(result, rows)
        for path in outputs.write(result):
            say(f"Wrote {path}.", err=as_json)

    with on_interrupt(hand_over), progress("Replaying") as tell:
        selection = Selection(start, end, jobs, seed)
        answers.replay(settings, plan, selection, workers, ray, tell, keep)
    hand_over()
