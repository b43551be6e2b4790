"""`tf-gym train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tf_gym.cli import common
from tf_gym.cli.interrupts import on_interrupt


def train(
    controller: Annotated[str, typer.Argument(metavar="{ppo,dl-amcc}", help="What to train.")],
    scenario: Annotated[
        str | None, typer.Option(help="A preset's name or a TOML file. [default: the id's own]")
    ] = None,
    trace: common.TraceOption = None,
    assignments: common.SetOption = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of hyperparameters, like those in agents/.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Simulated steps to train for.")] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed. [default: 0]")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. [default: runs/CONTROLLER-SEED]")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in the folder, with its settings.")
    ] = False,
    workers: common.WorkersOption = 1,
    ray: common.RayOption = None,
    as_json: common.JsonOption = False,
    placement: Annotated[
        str | None, typer.Option(help="A name or module:function, in place of the variations' own.")
    ] = None,
    engine: common.EngineOption = None,
    env: common.EnvOption = None,
) -> None:
    """Train a controller, with checkpoints and a TensorBoard log."""
    from tf_gym.ids.registry import entry_of
    from tf_gym.training import train as training
    from tf_gym.training.run import read_run

    folder = out or Path("runs") / f"{controller}-{seed or 0}"
    if resume and not env:
        env = read_run(folder, controller).get("environment")
    entry, given = entry_of(env), scenario or trace or assignments
    settings = (
        common.scenario_from(scenario or entry.scenario, trace, assignments) if given else None
    )
    again = ["tf-gym", "train", controller, "--out", str(folder), "--resume"]
    again += ["--placement", placement] if placement else []

    def say_how_to_continue() -> None:
        if (folder / "run.json").exists():
            common.say(f"Continue with: {shlex.join(again)}", err=True)

    with on_interrupt(say_how_to_continue), common.progress("Training") as report:
        result = training.train(
            controller,
            folder,
            scenario=settings,
            config=config,
            steps=steps,
            seed=seed,
            resume=resume,
            workers=workers,
            ray=ray,
            on_progress=report,
            placement=placement,
            engine=engine,
            env=env,
        )
    if as_json:
        common.print_json(result)
    else:
        rows = shlex.quote(f"{entry.charted[-1]},{folder}")
        common.say(
            f"Trained for {result['trained_steps']:,} steps. EDP against {entry.baseline} on a few "
            f"val episodes: {result['val_edp_ratio']:.3f}.\n"
            f"Compare it with: tf-gym compare --controllers {rows}"
            + (f" --env {entry.id}" if env else "")
        )
