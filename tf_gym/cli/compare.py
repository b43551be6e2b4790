"""`tf-gym compare`."""

import math
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_gym.cli import common
from tf_gym.support.errors import InputError

_HEADER = (
    *("placement", "controller", "EDP", "95% interval", "vs first", "GPU EDP"),
    *("energy/work", "throughput", "worst job", "burst"),
)
_FIGURES = (
    *("edp_vs_first", "gpu_edp_ratio", "energy_per_work_ratio"),
    *("throughput_ratio", "worst_job_slowdown", "burst_share"),
)


def compare(
    scenario: common.ScenarioOption = "default",
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    placements: Annotated[
        str, typer.Option(help="From tiresias, hived and, for a trace, recorded.")
    ] = "tiresias,hived",
    controllers: Annotated[
        str,
        typer.Option(
            help="Names (static, tuned, zeus, pid, dl-amcc, ppo, oracle), run folders or "
            "module:factory. LABEL=A+B+C makes one row of several training seeds."
        ),
    ] = "static,tuned,dl-amcc,ppo",
    baseline: Annotated[str, typer.Option(help="The controller that EDP is against.")] = "static",
    episodes: Annotated[int, typer.Option(help="Episodes for each row.")] = 256,
    seed: common.SeedOption = 0,
    split: Annotated[str, typer.Option(help="test to report, val to choose, or train.")] = "test",
    logdir: Annotated[
        Path | None,
        typer.Option(help="Where CSVs and TensorBoard runs go. [default: runs/compare-N]"),
    ] = None,
    workers: common.WorkersOption = 1,
    ray: common.RayOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Compare controllers and placements by energy-delay product (EDP)."""
    from tf_gym.evaluation import comparison
    from tf_gym.evaluation.comparison_folder import claim_folder

    settings = common.scenario_from(scenario, trace, assignments)
    labelled = _parse_controllers(controllers)
    folder = claim_folder(logdir or Path("runs"), inside=logdir is None)
    try:
        with common.progress("Comparing") as report:
            table = comparison.compare(
                labelled,
                scenario=settings,
                placements=common.split_names(placements, "--placements"),
                baseline=baseline,
                episodes=episodes,
                seed=seed,
                split=split,
                logdir=folder,
                workers=workers,
                ray=ray,
                on_progress=report,
            )
    except BaseException:
        if any(folder.iterdir()):
            common.say(f"What had finished is in {folder}.", err=True)
        elif folder != logdir:
            folder.rmdir()
        raise
    rows = table.to_dict("records")
    if as_json:
        common.print_json({**table.attrs, "rows": rows})
    else:
        _print(rows, table.attrs, logdir or folder.parent)


def _parse_controllers(text: str) -> dict[str, list[str]]:
    labelled: dict[str, list[str]] = {}
    for item in common.split_names(text, "--controllers"):
        # A folder's own name may hold = or +, as sweeps' often do.
        label, equals, runs = (item, "", "") if os.path.isdir(item) else item.partition("=")
        label, runs = label.strip(), runs if equals else item
        names = [runs] if os.path.isdir(runs) else [name.strip() for name in runs.split("+")]
        if not label or not all(names):
            raise InputError(f"Cannot read the controller {item!r}. Write LABEL=A or LABEL=A+B+C.")
        if label in labelled:
            raise InputError(f"The label {label!r} is used twice. Give each row its own.")
        labelled[label] = names
    return labelled


def _print(rows: list[dict[str, Any]], about: dict[str, Any], board: Path) -> None:
    lines = []
    for row in rows:
        low, high = row["edp_ci95"]
        interval = "none" if math.isnan(low) else f"{low:.3f} to {high:.3f}"
        figures = (f"{row[name]:.3f}" for name in _FIGURES)
        edp = f"{row['edp_ratio']:.3f}"
        lines.append((row["placement"], row["controller"], edp, interval, *figures))
    common.print_table(_HEADER, lines)
    common.say(
        f"Lower EDP is better. Ratios are against {about['baseline']} under the same placement; "
        f"'vs first' is EDP against static under {rows[0]['placement']}.\n"
        f"Split: {about['split']}. Episodes: {about['episodes']:,}. "
        f"Histories: {about['histories']:,}. Saved in {about['logdir']}.\n"
        f"See the charts with: tensorboard --logdir {shlex.quote(str(board))}"
    )
