"""`tf-gym compare`."""

import math
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tf_gym.cli import common
from tf_gym.cli.interrupts import on_interrupt
from tf_gym.cli.markup import as_latex, as_markdown
from tf_gym.ids.registry import entry_of
from tf_gym.support.errors import InputError
from tf_gym.support.folders import holds_anything


def compare(
    scenario: common.ScenarioOption = None,
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    placements: Annotated[
        str | None,
        typer.Option(
            help="From tiresias, hived, whole-nodes, compacting, for a trace recorded, and "
            "module:function. [default: tiresias,hived, or the id's own]"
        ),
    ] = None,
    controllers: Annotated[
        str | None,
        typer.Option(
            help="Shipped names, such as all-rack, pid or oracle, run folders, SB3 zips or "
            "module:factory. LABEL=A+B+C makes one row of several training seeds. "
            "[default: static,tuned,dl-amcc,ppo, or the id's own]"
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="What EDP is against. [default: static, or the id's own]")
    ] = None,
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
    allow_pickle: common.PickleOption = False,
    markdown: common.MarkdownOption = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print the table as LaTeX.")] = False,
    engine: common.EngineOption = None,
    env: common.EnvOption = None,
) -> None:
    """Compare controllers and placements by energy-delay product (EDP)."""
    from tf_gym.evaluation import comparison
    from tf_gym.evaluation.comparison_folder import new_folder

    if as_json + markdown + latex > 1:
        raise InputError("Give only one of --json, --markdown and --latex.")
    settings = common.scenario_of_id(env, scenario, trace, assignments)
    labelled = None if controllers is None else parse_controllers(controllers)
    places = None if placements is None else common.split_names(placements, "--placements")
    folder = logdir or new_folder(Path("runs"), "compare", numbered=True)

    def tidy_up() -> None:
        if folder.is_dir() and holds_anything(folder):
            common.say(f"What had finished is in {folder}.", err=True)
        elif folder != logdir:
            shutil.rmtree(folder)

    try:
        with on_interrupt(tidy_up), common.progress("Comparing") as report:
            table = comparison.compare(
                labelled,
                scenario=settings,
                placements=places,
                baseline=baseline,
                episodes=episodes,
                seed=seed,
                split=split,
                logdir=folder,
                workers=workers,
                ray=ray,
                on_progress=report,
                allow_pickle=allow_pickle,
                engine=engine,
                env=env,
            )
    except Exception:
        tidy_up()
        raise
    rows = table.to_dict("records")
    about = {key: value for key, value in table.attrs.items() if not key.startswith("per_")}
    entry = entry_of(env)
    header, lines = _cells(rows, entry.columns, settings.control.max_slowdown is not None)
    if as_json:
        common.print_json({**about, "rows": rows})
        return
    if markdown or latex:
        print((as_markdown if markdown else as_latex)(header, lines))
    else:
        common.print_table(header, lines)
    common.say(
        _footnote(rows, about, entry.baseline, logdir or folder.parent), err=markdown or latex
    )


def parse_controllers(text: str) -> dict[str, list[str]]:
    """Each row's label and runs, from `--controllers`."""
    labelled: dict[str, list[str]] = {}
    for item in common.split_names(text, "--controllers"):
        # A path's own name may hold = or +, as sweeps' often do.
        label, equals, runs = (item, "", "") if os.path.exists(item) else item.partition("=")
        label, runs = label.strip(), runs if equals else item
        names = [runs] if os.path.exists(runs) else [name.strip() for name in runs.split("+")]
        if not label or not all(names):
            raise InputError(f"Cannot read the controller {item!r}. Write LABEL=A or LABEL=A+B+C.")
        if label in labelled:
            raise InputError(f"The label {label!r} is used twice. Give each row its own.")
        labelled[label] = names
    return labelled


def _cells(
    rows: list[dict[str, Any]], columns: Mapping[str, str], budgeted: bool
) -> tuple[list[str], list[list[str]]]:
    headings = {"placement": "placement", "controller": "controller", "edp_ratio": "EDP"}
    headings |= {"edp_ci95": "95% interval", "edp_vs_first": "vs first", **columns}
    headings |= {"over_budget_share": "over budget"} if budgeted else {}
    names = [name for name in headings if name in rows[0]]
    return [headings[name] for name in names], [[_cell(row[n]) for n in names] for row in rows]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "none" if math.isnan(value[0]) else "{:.3f} to {:.3f}".format(*value)
    return value if isinstance(value, str) else f"{value:.3f}"


def _footnote(rows: list[dict[str, Any]], about: dict[str, Any], kept: str, board: Path) -> str:
    placed = ""
    if first := rows[0].get("placement"):
        placed = f" under the same placement; 'vs first' is EDP against {kept} under {first}"
    return (
        f"Lower EDP is better. Ratios are against {about['baseline']}{placed}.\n"
        f"Split: {about['split']}. Episodes: {about['episodes']:,}. "
        f"Histories: {about['histories']:,}. Saved in {about['logdir']}.\n"
        f"See the charts with: tensorboard --logdir {shlex.quote(str(board))}"
    )
