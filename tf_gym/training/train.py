"""One call to train either learner."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tf_gym.evaluation.episodes import MAX_SEED
from tf_gym.evaluation.parallel import check_workers
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.loading import (
    ScenarioLike,
    fold_case,
    load_scenario,
    merge,
    read_toml,
)
from tf_gym.scheduling.custom import settled
from tf_gym.support.errors import InputError, unknown
from tf_gym.training.dl_amcc import train_dl_amcc
from tf_gym.training.ppo import train_ppo
from tf_gym.training.run import Recipe, TrainingRun, read_run
from tf_gym.training.settings import TOO_SHORT, DlAmccSettings, PpoSettings, TrainingSettings

_KINDS: dict[str, type[TrainingSettings]] = {"ppo": PpoSettings, "dl-amcc": DlAmccSettings}

Config = str | os.PathLike[str] | Mapping[str, Any]


def train(
    controller: str,
    out: str | os.PathLike[str],
    *,
    scenario: ScenarioLike | None = None,
    config: Config | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    workers: int = 1,
    ray: str | None = None,
    on_progress: Callable[[float], None] | None = None,
    placement: Any = None,
    engine: str | None = None,
    env: str | None = None,
) -> dict[str, Any]:
    """Trains a controller into a run folder, which `load_controller` and `compare` then take.

    Args:
        controller: `ppo`, which is Stable-Baselines3's, or `dl-amcc`.
        out: The run folder. It must be empty or absent, unless resuming.
        scenario: What to train on; the id's own if unset.
        config: Hyperparameters, as a TOML file or a dict. Unset ones are the shipped weights'.
        steps: Environment steps, over what `config` says.
        seed: 0 if unset.
        resume: Continue from the checkpoint in `out`. Unset arguments are then the run's own.
        workers: Processes for the oracle's labelling of DL-AMCC's data.
        ray: A Ray cluster's address, to label there instead.
        on_progress: Is told the share done.
        placement: A name, a function or "module:name", in place of every variation's. Give it
            again on resuming, since a run folder never names code to run.
        engine: `exact` or `averaged`, in place of the scenario's.
        env: The environment id, by default `Thunderfield-v0`.

    Returns:
        `out`, `controller`, `seed`, `trained_steps` and `val_edp_ratio`.
    """
    if controller not in _KINDS:
        raise unknown("learner", controller, _KINDS)
    if controller == "ppo" and (workers != 1 or ray):
        raise InputError("Workers and Ray only label DL-AMCC's data. Train PPO without them.")
    check_workers(workers, ray)
    stored = read_run(Path(out), controller) if resume else {}
    config = stored.get("settings", {}) if config is None else config
    entry = entry_of(env or stored.get("environment"))
    if scenario is None and "scenario" in stored:
        scenario = load_scenario(stored["scenario"])
    chosen = entry.load_scenario(scenario, None, engine)
    if controller not in entry.learners:
        raise InputError(
            f"{controller} does not train on {entry.id}. Choose {' or '.join(entry.learners)}."
        )
    defaults = entry.learners[controller]
    settings = _read_settings(_KINDS[controller], defaults, config, steps, entry.placement())
    seed = stored.get("seed", 0) if seed is None else seed
    if not isinstance(seed, int | np.integer) or not 0 <= seed <= MAX_SEED:
        raise InputError(f"The seed must be a whole number from 0 to {MAX_SEED:,}, not {seed!r}.")
    recipe = Recipe(
        controller,
        entry.id,
        settings,
        chosen,
        int(seed),
        placement and settled(entry.placement(placement)),
    )

    # The networks are small: more threads gain little, and would make results depend on the cores.
    with ExitStack() as held:
        held.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        held.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", TOO_SHORT)
        run = TrainingRun(Path(out), recipe, resume, held)
        if isinstance(settings, PpoSettings):
            weights = train_ppo(run, settings, on_progress)
        else:
            weights = train_dl_amcc(run, settings, on_progress, workers, ray)
        return {
            "out": os.fspath(out),
            "controller": controller,
            "seed": recipe.seed,
            "trained_steps": weights.card.trained_steps,
            "val_edp_ratio": run.publish(weights),
        }


def _read_settings(
    kind: type[TrainingSettings],
    defaults: Mapping[str, Any],
    config: Config,
    steps: int | None,
    placement: str | None,
) -> Any:
    """The settings in a TOML file or a dict, with `steps` over its own, and the id's placement."""
    origin = "training settings"
    override = {} if steps is None else {"steps": steps}
    # Checked alone first, so that the file is not blamed for it.
    kind.parse(override, origin)
    if isinstance(config, str | os.PathLike):
        config, origin = fold_case(read_toml(config), kind), f"{origin} {config}"
    elif not isinstance(config, Mapping):
        raise InputError(f"config is a TOML path or a dict, not {type(config).__name__}.")
    settings = kind.parse(merge(merge(defaults, config), override), origin)
    placed = [
        v.model_copy(update={"placement": v.placement or placement}) for v in settings.variations
    ]
    return settings.model_copy(update={"variations": tuple(placed)})
