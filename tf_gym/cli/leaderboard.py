"""`tf-gym leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.cli.compare import parse_controllers
from tf_gym.cli.markup import as_markdown
from tf_gym.ids.registry import entry_of
from tf_gym.support.errors import InputError
from tf_gym.support.files import refuse_overwrite, write_text
from tf_gym.support.version import __version__

FORMAT_VERSION = 1


def leaderboard(
    controllers: Annotated[
        str | None,
        typer.Option(help="As for compare. [default: the id's shipped ones]"),
    ] = None,
    episodes: Annotated[int, typer.Option(help="For each task. A reported row has 256.")] = 256,
    split: Annotated[str, typer.Option(help="test to report, val to choose.")] = "test",
    workers: common.WorkersOption = 1,
    ray: common.RayOption = None,
    allow_pickle: common.PickleOption = False,
    markdown: common.MarkdownOption = False,
    as_json: common.JsonOption = False,
    env: common.EnvOption = "ThunderfieldSite-v0",
    out: Annotated[
        Path | None,
        typer.Option(help="A new file for the result. [default: runs/leaderboard-N/result.json]"),
    ] = None,
) -> None:
    """Rank controllers on an environment id's tasks, and save the result."""
    from tf_gym.evaluation import leaderboard as board
    from tf_gym.evaluation.comparison_folder import new_folder

    if markdown and as_json:
        raise InputError("Give only one of --json and --markdown.")
    if out:
        refuse_overwrite(out)
    entry = entry_of(env)
    rules = entry.leaderboard
    labelled = rules.controllers if controllers is None else parse_controllers(controllers)
    played = {"split": split, "episodes": episodes}
    with common.progress("Scoring") as report:
        options = {"workers": workers, "ray": ray, "allow_pickle": allow_pickle}
        rows = board.score(entry, labelled, report, **played, **options)
    stamp = {"format_version": FORMAT_VERSION, "tf_gym_version": __version__, "env": entry.id}
    result = common.as_json(stamp | played | {"tasks": rules.presets, "rows": rows})
    # Shown before it is saved, so that a full disk loses nothing.
    if as_json:
        print(result)
    elif markdown:
        print(as_markdown(*board.cells(entry, rows)))
    else:
        common.print_table(*board.cells(entry, rows))
    out = out or new_folder(Path("runs"), "leaderboard", numbered=True) / "result.json"
    write_text(out, result + "\n")
    common.say(
        f"The score is the geometric mean of the tasks' EDP against {entry.baseline}; lower is "
        "better. Brackets hold 95% intervals."
        + (f" A row is valid if {rules.rule}." if rules.rule else "")
        + f"\nSaved in {out}.",
        err=markdown or as_json,
    )
