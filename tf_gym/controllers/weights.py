"""Trained weights: a plain network, as safetensors plus a card in JSON.

Training folds its input scaling and BatchNorm into the layers, so running a controller needs NumPy
only, and loading one runs no code.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from tf_gym.scenario.base import Settings
from tf_gym.scenario.control import EngineName
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_text, write_text
from tf_gym.support.tensors import read_tensors, write_tensors
from tf_gym.tasks.v0.context.inputs import Inputs
from tf_gym.tasks.v0.rows import PLACES
from tf_gym.telemetry.commands import WEIGHTS

FORMAT_VERSION = 3
CARD_FILE, WEIGHTS_FILE = "controller.json", "weights.safetensors"
MAX_WEIGHTS_BYTES = 256 * 2**20
# The outputs of each kind of network for one node, without traffic classes. `network` names them.
OUTPUTS = {"paired-ppo": 4, "dl-amcc": 5, "cluster-policy": 8}


def output_count(kind: str, classes: bool) -> int:
    """How many outputs a network for one node has, with or without traffic classes."""
    return OUTPUTS[kind] + len(WEIGHTS) * classes


class Card(Settings):
    """What `controller.json` says about the weights beside it. Defaults fill in older versions.

    Attributes:
        kind: What the outputs mean. An `mlp-policy` reads the whole observation, and the others
            one node's inputs. Only earlier releases trained a `paired-ppo`.
        inputs: For `dl-amcc` and `paired-ppo`, what each node reads of the flat observation.
        observation_shape: For the other kinds, that of the observation or of a node's row.
        choices: For an `mlp-policy`, the sizes of its discrete action. None means values in ±1.
        keywords: The environment's, in training.
        hold: For how many steps the controller keeps each action.
        run_id: The weights' checksum covers this, which ties them to the card through a whole run.
    """

    format_version: Literal[1, 2, 3] = 3
    environment: str = "Thunderfield-v0"
    kind: Literal["cluster-policy", "mlp-policy", "dl-amcc", "paired-ppo"]
    activation: Literal["relu", "tanh"] = "relu"
    inputs: Inputs | None = None
    observation_shape: tuple[PositiveInt, ...] = ()
    choices: tuple[PositiveInt, ...] = ()
    trained_steps: int = Field(ge=0)
    seed: int
    keywords: dict[str, str | int] = Field(default_factory=dict)
    engine: EngineName = "exact"
    hold: int = Field(default=1, ge=1)
    run_id: str = ""


class Weights(NamedTuple):
    """A card, and each layer's matrix, (inputs, outputs), and bias."""

    card: Card
    layers: list[tuple[np.ndarray, np.ndarray]]


def save_weights(folder: Path, weights: Weights) -> None:
    """Writes both files, each atomically. Refuses weights that could not be loaded."""
    tensors = {}
    for index, (matrix, bias) in enumerate(weights.layers):
        tensors[f"{index}.weight"] = np.ascontiguousarray(matrix, np.float32)
        tensors[f"{index}.bias"] = np.ascontiguousarray(bias, np.float32)
    refuse_diverged(tensors, folder)
    write_tensors(folder / WEIGHTS_FILE, tensors, weights.card.run_id)
    card = weights.card.model_copy(update={"format_version": FORMAT_VERSION})
    write_text(folder / CARD_FILE, card.model_dump_json(indent=2) + "\n")


def refuse_diverged(tensors: Mapping[str, np.ndarray], folder: Path) -> None:
    """Raises if any value is not finite, before it can replace a sound one."""
    if not all(np.isfinite(values).all() for values in tensors.values()):
        raise InputError(
            f"Training has diverged: some weights are not finite, so {folder} is left as it was. "
            "Train again with a lower learning rate."
        )


def load_weights(folder: Path) -> Weights:
    """Reads and checks a run folder's controller."""
    if not (folder / CARD_FILE).is_file():
        raise InputError(
            f"{folder} has no {CARD_FILE}. Give a folder that tf-gym train or save_run wrote; "
            "if that run stopped before its first checkpoint, continue it with --resume."
        )
    values = read_versioned_json(folder / CARD_FILE, FORMAT_VERSION)
    card = Card.parse(_upgraded(values), str(folder / CARD_FILE))
    remedy = "Copy it again, or rewrite it from the checkpoint with tf-gym train --resume."
    owner = card.run_id if card.format_version > 1 else None
    tensors = read_tensors(folder / WEIGHTS_FILE, MAX_WEIGHTS_BYTES, owner, remedy)
    try:
        layers = [(tensors[f"{i}.weight"], tensors[f"{i}.bias"]) for i in range(len(tensors) // 2)]
    except KeyError:
        layers = []
    if not (layers and _fits(card, layers)):
        raise InputError(
            f"{folder / WEIGHTS_FILE} does not match {CARD_FILE}, or is not finite. {remedy}"
        )
    return Weights(card, layers)


def _upgraded(values: dict) -> dict:
    """A card of version 1 or 2, in the terms of the present one."""
    if values["format_version"] < 3 and values.get("kind") == "ppo":
        return values | {"kind": "paired-ppo"}
    if values["format_version"] < 3 and values.get("kind") == "cluster-policy":
        size = Inputs.parse(values.get("inputs", {}), CARD_FILE).size
        return values | {"inputs": None, "observation_shape": (size + len(PLACES),)}
    return values


def _fits(card: Card, layers: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether the layers are finite, and lead from the card's inputs to its outputs."""
    if card.kind == "mlp-policy":
        width, ends = math.prod(card.observation_shape), [sum(card.choices) or layers[-1][1].size]
    else:
        ends = [output_count(card.kind, classes) for classes in (False, True)]
        width = card.inputs.size if card.inputs else 0
    if card.kind == "cluster-policy":
        width = math.prod(card.observation_shape) - len(PLACES)
    for matrix, bias in layers:
        finite = np.isfinite(matrix).all() and np.isfinite(bias).all()
        if not finite or bias.ndim != 1 or matrix.shape != (width, bias.size):
            return False
        width = bias.size
    return width in ends


def read_versioned_json(path: Path, newest: int) -> dict:
    """Reads a JSON object, refusing one that a later release wrote."""
    try:
        values = json.loads(read_text(path, 4 * 2**20))
    except (json.JSONDecodeError, RecursionError):
        values = None
    if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
        raise InputError(f"{path} is cut short or damaged. Copy it again.")
    if values["format_version"] > newest:
        raise InputError(
            f"{path} has format version {values['format_version']}, but this release reads up to "
            f"{newest}. Upgrade tf_gym."
        )
    return values
