"""A run folder: its settings, checkpoint, weights and TensorBoard log."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tf_gym.controllers.weights import (
    CARD_FILE,
    WEIGHTS_FILE,
    Weights,
    read_versioned_json,
    save_weights,
)
from tf_gym.evaluation.player import Source
from tf_gym.evaluation.tensorboard import RunWriter
from tf_gym.evaluation.validation import Validation
from tf_gym.ids.registry import entry_of, make_env
from tf_gym.scenario.checksums import checksum
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.support.files import refuse_overwrite, write_text
from tf_gym.support.folders import sole_writer
from tf_gym.support.references import name_of
from tf_gym.support.version import __version__
from tf_gym.training import checkpoints
from tf_gym.training.checkpoints import CHECKPOINT_FILE, PICKLED_FILE, Progress
from tf_gym.training.settings import DlAmccSettings, PpoSettings

FORMAT_VERSION = 3
RUN_FILE = "run.json"
# What a run of paired trials passes on to SB3's PPO. Its other settings meant other things.
_CARRIED_OVER = ("steps", "variations", "val_episodes")


class Recipe(NamedTuple):
    """All that decides a run's weights.

    Attributes:
        scenario: What it trains on, before any variation.
        placement: The one that replaces every variation's, or None.
    """

    kind: str
    env: str
    settings: PpoSettings | DlAmccSettings
    scenario: Scenario
    seed: int
    placement: Any


class TrainingRun:
    """Starts a run in an empty folder, or continues its own. It holds that until `locks` closes.

    Attributes:
        mix: Each variation's scenario, placement and share.
        log: Its TensorBoard run.
    """

    def __init__(self, folder: Path, recipe: Recipe, resume: bool, locks: ExitStack) -> None:
        self.folder, self.recipe = folder, recipe
        kind, env, settings, scenario, seed, placement = recipe
        # Before anything is written, so that a scenario that cannot run leaves no folder.
        self.mix = settings.mix(scenario, placement)
        self._record: dict[str, Any] = {
            "kind": kind,
            "environment": env,
            "seed": seed,
            "placement": placement and name_of(placement),
            "settings": settings.model_dump(mode="json"),
            "scenario": scenario.model_dump(mode="json"),
            "files": {
                str(path): checksum(path) for varied, _, _ in self.mix for path in varied.files
            },
        }
        self._check_folder(resume)
        self._check_variations()
        keywords = entry_of(env).keywords_with(getattr(settings, "keywords", {}))._asdict()
        source = Source(env, scenario, self.mix[0][1], "val")
        trained = make_env(env, **source.arguments(), **keywords).description
        self._validation = Validation(trained, settings.val_episodes)
        locks.enter_context(sole_writer(folder))
        # Another run may have come and gone since the first look.
        self._stored_id = self._check_folder(resume)
        lasting: list[Any] = [kind, env, seed, self._record["placement"], scenario.fingerprint()]
        lasting.append(self._record["settings"] | {"steps": None})
        self._id = self._stored_id or hashlib.sha256(json.dumps(lasting).encode()).hexdigest()
        stamp = {"format_version": FORMAT_VERSION, "tf_gym_version": __version__}
        record = stamp | self._record | {"run_id": self._id}
        write_text(folder / RUN_FILE, json.dumps(record, indent=2) + "\n")
        policy, rate = getattr(settings, "policy", kind), settings.learning_rate
        labels = self._validation.labels(kind, seed, policy=policy, learning_rate=rate)
        self.log = RunWriter(folder, labels)

    def restore(self, network: torch.nn.Module, optimiser: Any) -> Progress:
        """Loads the last checkpoint, if there is one."""
        if (self.folder / CHECKPOINT_FILE).exists():
            return checkpoints.load_checkpoint(self.folder, self._id, network, optimiser)
        if (self.folder / PICKLED_FILE).exists() and self.recipe.kind == "dl-amcc":
            return checkpoints.load_pickled(self.folder, self._stored_id, network, optimiser)
        return Progress()

    def checkpoint(self, network: torch.nn.Module, optimiser: Any, progress: Progress) -> None:
        """Replaces the checkpoint."""
        checkpoints.save_checkpoint(self.folder, self._id, network, optimiser, progress)

    def publish(self, weights: Weights) -> float:
        """Saves the controller as this run's, and logs its `val` score. Returns its EDP ratio."""
        ours = {
            "seed": self.recipe.seed,
            "run_id": self._id,
            "engine": self.mix[0][0].control.engine,
        }
        save_weights(self.folder, Weights(weights.card.model_copy(update=ours), weights.layers))
        row = self._validation.score_controller(self.folder)
        self.log.evaluation(row, weights.card.trained_steps)
        return row["edp_ratio"]

    def _check_variations(self) -> None:
        env = self.recipe.env
        for variation, (scenario, placement, _) in zip(
            self.recipe.settings.variations, self.mix, strict=True
        ):
            try:
                make_env(env, **Source(env, scenario, placement, "train").arguments())
            except InputError as error:
                raise InputError(
                    f"Cannot train on the variation {variation.model_dump(exclude={'weight'})}. "
                    f"{error} Or set other variations in the config: a line [[variations]] alone "
                    "trains on the scenario as it is."
                ) from error

    def _check_folder(self, resume: bool) -> str | None:
        """Refuses a folder that is not this run's. Returns the id that its files carry, if any."""
        folder, settings, ours = self.folder, self.recipe.settings, self._record
        if not resume:
            refuse_overwrite(folder, "Continue it with --resume, or choose another folder.")
            return None
        stored = read_run(folder, self.recipe.kind)
        before = settings.parse(stored["settings"] | {"steps": settings.steps}, RUN_FILE)
        same = {key: stored.get(key) == ours[key] for key in ("environment", "seed", "placement")}
        same["settings"] = stored["paired"] or before == settings
        stored_hash = load_scenario(stored["scenario"]).settings_hash()
        same["scenario"] = stored_hash == self.recipe.scenario.settings_hash()
        # Versions 1 and 2 kept no checksums.
        for path, digest in stored["files"].items():
            same[f"file {path}, whose contents have changed"] = (
                ours["files"].get(path, digest) == digest
            )
        if changed := " and ".join(name for name, equal in same.items() if not equal):
            raise InputError(
                f"The run in {folder} differs in its {changed}. Only the steps may change on "
                "resuming; otherwise choose another folder."
            )
        card = read_card(folder) if (folder / WEIGHTS_FILE).exists() else {}
        saved = any((folder / name).exists() for name in (CHECKPOINT_FILE, PICKLED_FILE))
        if card and not saved and card.get("kind") not in ("ppo", "paired-ppo"):
            raise InputError(
                f"The run in {folder} has no checkpoint, so it would start again and replace its "
                "trained weights. Copy that file back, or choose another folder."
            )
        return stored.get("run_id") or card.get("run_id")


def read_card(folder: Path) -> dict[str, Any]:
    """A folder's card as it is stored, or nothing."""
    path = folder / CARD_FILE
    return read_versioned_json(path, FORMAT_VERSION) if path.exists() else {}


def read_run(folder: Path, kind: str) -> dict[str, Any]:
    """What a run was started with. `paired` says that it is an earlier release's PPO."""
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"There is no run in {folder} to resume. Check --out, or drop --resume.")
    stored: dict[str, Any] = {"environment": entry_of(None).id, "files": {}} | read_versioned_json(
        folder / RUN_FILE, FORMAT_VERSION
    )
    types = {"kind": str, "seed": int, "settings": dict, "scenario": dict, "files": dict}
    if not all(isinstance(stored.get(key), wanted) for key, wanted in types.items()):
        raise InputError(f"{folder / RUN_FILE} is incomplete. Copy it again.")
    if stored["kind"] != kind:
        raise InputError(f"The run in {folder} trains {stored['kind']}, not {kind}. Check --out.")
    stored["paired"] = kind == "ppo" and stored["format_version"] < 3
    if stored["paired"]:
        stored["settings"] = {k: v for k, v in stored["settings"].items() if k in _CARRIED_OVER}
    return stored
