"""`tf-gym dataset`."""

from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.ids.registry import entry_of


def dataset(
    controller: common.ControllerOption = None,
    scenario: common.ScenarioOption = None,
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    placement: common.PlacementOption = None,
    episodes: Annotated[int, typer.Option(help="About 6 MB each on default.")] = 64,
    seed: common.SeedOption = 0,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "train",
    name: Annotated[
        str | None, typer.Option(help="Minari's id for it. [default: thunderfield/CONTROLLER-v0]")
    ] = None,
    as_json: common.JsonOption = False,
    env_id: common.EnvOption = None,
    engine: common.EngineOption = None,
) -> None:
    """Record a controller's episodes as a Minari dataset."""
    import gymnasium as gym

    from tf_gym.controllers.loading import load_controller
    from tf_gym.evaluation.datasets import write_dataset
    from tf_gym.evaluation.episodes import episode_numbers
    from tf_gym.evaluation.player import Source
    from tf_gym.evaluation.tensorboard import run_name

    entry = entry_of(env_id)
    controller, placement = controller or entry.featured, entry.placement(placement)
    settings = common.scenario_of_id(env_id, scenario, trace, assignments, engine)
    source = Source(entry.id, settings, placement, split)
    env, numbers = gym.make(entry.id, **source.arguments()), episode_numbers(episodes, seed)
    name = name or f"thunderfield/{run_name(Path(controller).name)}-v0"
    about = f"{controller}{f' under {placement}' if placement else ''}, on the {split} split"
    with common.progress("Recording") as report:
        folder = write_dataset(name, env, load_controller(controller, env), about, numbers, report)
    if as_json:
        common.print_json({"name": name, "folder": folder, "episodes": episodes})
    else:
        common.say(
            f"Wrote {episodes:,} episodes to {folder}. Load them with: "
            f"minari.load_dataset({name!r})"
        )
