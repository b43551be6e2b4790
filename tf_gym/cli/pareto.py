"""`tf-gym pareto`: the settings of one job that best trade runtime against power."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_gym.cli import common
from tf_gym.companions.pareto.methods import Method
from tf_gym.support.errors import InputError, missing_extra

MAX_EVALUATIONS = 500


def pareto(
    table: Annotated[
        Path | None,
        typer.Argument(help="Measured runs, as CSV or Parquet. Without it, the simulator runs."),
    ] = None,
    job: Annotated[
        str | None,
        typer.Option(help="A job of the table or trace (default: its largest), or a model (gpt2)."),
    ] = None,
    job_by: Annotated[
        str | None, typer.Option(metavar="A,B", help="The table's columns that name a job.")
    ] = None,
    nodes: Annotated[
        str | None, typer.Option(metavar="N,N", help="Node counts to simulate.")
    ] = None,
    power_limits: Annotated[
        str | None, typer.Option(metavar="W,W", help="GPU power limits to simulate.")
    ] = None,
    evaluations: Annotated[
        int, typer.Option(min=1, max=MAX_EVALUATIONS, help="How many settings to run.")
    ] = 20,
    method: Annotated[Method, typer.Option(help="How to choose each run.")] = Method.ATTENTION,
    score: Annotated[
        bool, typer.Option("--score", help="Then simulate every setting, to judge the front found.")
    ] = False,
    scenario: common.ScenarioOption = None,
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    seed: common.SeedOption = 0,
    as_json: common.JsonOption = False,
) -> None:
    """Find the node counts and power limits that best trade a job's runtime against its power."""
    if not all(map(find_spec, ("botorch", "pyarrow"))):
        raise missing_extra("tf-gym pareto", "pareto")
    from tf_gym.companions.pareto.measurements import read_measurements
    from tf_gym.companions.pareto.simulated import find_job, simulated_problem
    from tf_gym.companions.pareto.tabulated import table_problem

    skipped = {}
    if table is None:
        if job_by:
            raise InputError("--job-by names columns of a table. Give the table, or leave it out.")
        choices = _numbers(nodes, "--nodes"), _numbers(power_limits, "--power-limits")
        settings = common.scenario_from(scenario, trace, assignments)
        problem = simulated_problem(settings, find_job(settings, job), seed, *choices)
    else:
        if nodes or power_limits or trace or assignments or scenario:
            raise InputError(
                "--scenario, --trace, --set, --nodes and --power-limits are for the simulator. "
                "Leave out either them or the table."
            )
        measured = read_measurements(
            table, common.split_names(job_by, "--job-by") if job_by else ()
        )
        problem, skipped, score = table_problem(measured, job), measured.skipped, True

    # BoTorch takes seconds to load, so bad input is refused first.
    from tf_gym.companions.pareto.report import find_front

    with common.progress("Searching") as progress:
        result = find_front(problem, method, evaluations, seed, score=score, progress=progress)
    result["skipped"] = skipped
    if as_json:
        common.print_json(result)
    else:
        _show(result, problem.knobs)


def _numbers(text: str | None, option: str) -> list[float]:
    words = [] if text is None else common.split_names(text, option)
    try:
        return [float(word) for word in words]
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give numbers separated by commas.") from None


def _show(result: dict[str, Any], knobs: tuple[str, ...]) -> None:
    common.say(
        f"{result['job']}: the best of {result['evaluations']} settings tried out of "
        f"{result['candidates']}, chosen by {result['method']}."
    )
    rows = [
        [
            *(row[knob] for knob in knobs),
            f"{row['runtime_s']:,.{2 if row['runtime_s'] < 1000 else 0}f}",
            f"{row['power_w']:,.1f}",
            f"{row['energy_j'] / 3.6e6:.4g}",
        ]
        for row in result["front"]
    ]
    common.print_table([*knobs, "runtime_s", "power_w", "energy_kwh"], rows)
    if result["spread"] is not None:
        common.say(
            f"Hypervolume: {result['hypervolume_share']:.1%} of the true front's. "
            f"Spread: {result['spread']:.2f} (lower is more even)."
        )
    for reason, count in result["skipped"].items():
        common.say(f"Rows skipped, {reason}: {count:,}.")
