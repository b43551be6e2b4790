"""`tf-gym workload`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_gym.cli.common import (
    JsonOption,
    ScenarioOption,
    SeedOption,
    SetOption,
    print_json,
    print_table,
    progress,
    say,
    scenario_from,
)
from tf_gym.support.files import check_new_csv


def workload(
    scenario: ScenarioOption = None,
    assignments: SetOption = None,
    jobs: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many jobs.")] = 10_000,
    out: Annotated[Path | None, typer.Option(help="Write the jobs to a new trace CSV.")] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Generate a scenario's jobs, describe them, and write them as a trace."""
    from tf_gym.importers.job_tables import write_trace
    from tf_gym.workload.description import generate

    if out:
        check_new_csv(out)
    trace, figures = generate(scenario_from(scenario, None, assignments), jobs, seed)
    if out:
        with progress("Writing"):
            write_trace(out, trace)
    if as_json:
        print_json(figures | {"out": out})
        return
    _print_figures(figures)
    if out:
        say(f"Wrote {out}. Use it with --trace.")


def _print_figures(figures: dict[str, Any]) -> None:
    say(
        f"{figures['jobs']:,} jobs, submitted over {figures['span_s'] / 86_400:,.1f} days, use "
        f"{figures['gpu_hours']:,.0f} GPU hours. {figures['idle_gpu_job_share']:.0%} of the "
        "multi-GPU jobs leave GPUs idle."
    )
    quartiles = {
        "run time, minutes": [time_s / 60 for time_s in figures["duration_quartiles_s"]],
        "active time, %": [100 * share for share in figures["active_share_quartiles"]],
        "GPU power while active, W": figures["active_power_quartiles_w"],
    }
    rows = [
        (name, *(f"{value:,.1f}" for value in values))
        for name, values in quartiles.items()
        if math.isfinite(values[0])
    ]
    print_table(("", "25%", "median", "75%"), rows)
    for title, key in (("GPUs", "sizes"), ("class", "classes"), ("model", "models")):
        if groups := figures[key]:
            rows = [
                (name, f"{s['jobs']:.1%}", f"{s['gpu_time']:.1%}") for name, s in groups.items()
            ]
            print_table((title, "jobs", "GPU time"), rows)
