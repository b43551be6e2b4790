"""`tf-gym plot`."""

import io
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.ids.registry import entry_of, make_env
from tf_gym.support.errors import InputError
from tf_gym.support.files import refuse_overwrite, write_bytes
from tf_gym.support.references import resolve

_FORMATS = (".png", ".svg", ".pdf")


def plot(
    scenario: common.ScenarioOption = None,
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    placement: common.PlacementOption = None,
    controller: common.ControllerOption = None,
    episode: Annotated[int, typer.Option(min=0, help="Its number, as in episodes.csv.")] = 0,
    split: Annotated[str, typer.Option(help="test, val or train.")] = "test",
    out: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("episode.png"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    as_json: common.JsonOption = False,
    env_id: common.EnvOption = None,
    engine: common.EngineOption = None,
) -> None:
    """Draw one episode of a controller beside the same episode without it."""
    from tf_gym.controllers.loading import load_controller
    from tf_gym.evaluation.player import Source

    if out.suffix.lower() not in _FORMATS or out.is_dir():
        raise InputError(f"Cannot draw to {out}. Name a file that ends in {', '.join(_FORMATS)}.")
    if not overwrite:
        refuse_overwrite(out, "Choose another --out, or pass --overwrite.")
    entry = entry_of(env_id)
    controller, placement = controller or entry.featured, entry.placement(placement)
    settings = common.scenario_of_id(env_id, scenario, trace, assignments, engine)
    source = Source(entry.id, settings, placement, split)
    env = make_env(entry.id, **source.arguments())
    where = Path(scenario or entry.scenario).name + (
        f", {placement} placement" if placement else ""
    )
    title = f"{controller} against {entry.baseline}: {where}, {split} episode {episode}"
    with common.progress("Playing") as report:
        draw = resolve(entry.plot, "plot")
        figure, ratios = draw(env, load_controller(controller, env), episode, title, report)
    # Drawn in memory, because matplotlib's PDF writer hides a full disk behind an error of its own.
    image = io.BytesIO()
    figure.savefig(image, format=out.suffix[1:].lower(), dpi=100)
    write_bytes(out, image.getvalue())
    if as_json:
        common.print_json({"out": out, "episode": episode, **ratios})
    else:
        common.say(
            f"Wrote {out}. EDP in this episode is {ratios['edp_ratio']:.3f} of {entry.baseline}'s. "
            "Episodes vary widely; tf-gym compare plays many."
        )
