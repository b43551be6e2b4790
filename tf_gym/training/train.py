"""One call to train either learner."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from tf_gym.scenario.loading import ScenarioLike, load_scenario, merge, read_toml
from tf_gym.support.errors import InputError, unknown
from tf_gym.training.dl_amcc import train_dl_amcc
from tf_gym.training.ppo import train_ppo
from tf_gym.training.run import Run, read_run
from tf_gym.training.settings import DlAmccSettings, PpoSettings

_KINDS = ("ppo", "dl-amcc")


def train(
    controller: str,
    out: str | os.PathLike[str],
    *,
    scenario: ScenarioLike | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    workers: int = 1,
    ray: str | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> dict[str, Any]:
    """Trains a controller into a run folder, which `load_controller` and `compare` then take.

    Args:
        controller: `ppo` or `dl-amcc`.
        out: The run folder. It must be empty or absent, unless resuming.
        scenario: What to train on; `default` if unset.
        config: Hyperparameters, as a TOML file or a dict. Unset ones are the shipped weights'.
        steps: Environment steps, over what `config` says.
        seed: 0 if unset.
        resume: Continue from the checkpoint in `out`. Unset arguments are then the run's own.
        workers: Processes for the oracle's labelling of DL-AMCC's data.
        ray: A Ray cluster's address, to label there instead.
        on_progress: Is told the share done.

    Returns:
        `out`, `controller`, `seed`, `trained_steps` and `val_edp_ratio`.
    """
    if controller not in _KINDS:
        raise unknown("learner", controller, _KINDS)
    if controller == "ppo" and (workers != 1 or ray):
        raise InputError("Workers and Ray only label DL-AMCC's data. Train PPO without them.")
    stored = read_run(Path(out), controller) if resume else {}
    values = config if isinstance(config, Mapping) else read_toml(config) if config else None
    values = stored.get("settings", {}) if values is None else values
    values = merge(values, {} if steps is None else {"steps": steps})
    chosen = load_scenario(stored.get("scenario", "default") if scenario is None else scenario)
    seed = stored.get("seed", 0) if seed is None else seed
    if not isinstance(seed, int) or not 0 <= seed < 2**31:
        raise InputError(f"The seed must be a whole number from 0 to 2**31 - 1, not {seed!r}.")
    origin = (
        f"training settings {config}" if isinstance(config, str | Path) else "training settings"
    )

    # The networks are small: more threads gain little, and would make results depend on the cores.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        if controller == "ppo":
            ppo = PpoSettings.parse(values, origin)
            run = Run(Path(out), "ppo", ppo, chosen, seed, resume)
            weights = train_ppo(run, ppo, on_progress)
        else:
            dl_amcc = DlAmccSettings.parse(values, origin)
            run = Run(Path(out), "dl-amcc", dl_amcc, chosen, seed, resume)
            weights = train_dl_amcc(run, dl_amcc, on_progress, workers, ray)
    finally:
        torch.set_num_threads(threads)
    return {
        "out": os.fspath(out),
        "controller": controller,
        "seed": seed,
        "trained_steps": weights.card.trained_steps,
        "val_edp_ratio": run.publish(weights),
    }
