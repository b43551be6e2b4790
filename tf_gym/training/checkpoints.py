"""A network and its optimiser between two rounds, as safetensors, which can hold no code."""

import io
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tf_gym.controllers.weights import refuse_diverged
from tf_gym.support.errors import InputError
from tf_gym.support.files import read_bytes
from tf_gym.support.tensors import read_tensors, write_tensors

CHECKPOINT_FILE, PICKLED_FILE = "checkpoint.safetensors", "checkpoint.pt"
_MAX_BYTES = 2**31
_REMEDY = "Copy it again, or start over in another folder."
# Before this, a crafted file can run code even under `weights_only` (CVE-2026-24747).
_SAFE_TORCH = "2.10"


class Progress(NamedTuple):
    """How far a run has come, in environment steps and in rounds."""

    steps: int = 0
    rounds: int = 0


def save_checkpoint(
    folder: Path, run_id: str, network: torch.nn.Module, optimiser: Any, progress: Progress
) -> None:
    """Replaces the checkpoint atomically, unless training has diverged."""
    tensors = {f"network.{name}": values.numpy() for name, values in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}.{name}": values.numpy() for name, values in state.items()}
    refuse_diverged(tensors, folder)
    write_tensors(folder / CHECKPOINT_FILE, tensors | {"progress": np.array(progress)}, run_id)
    (folder / PICKLED_FILE).unlink(missing_ok=True)


def load_checkpoint(
    folder: Path, run_id: str, network: torch.nn.Module, optimiser: Any
) -> Progress:
    """Restores the network and the optimiser."""
    tensors = read_tensors(folder / CHECKPOINT_FILE, _MAX_BYTES, run_id, _REMEDY)
    progress = Progress(*tensors.pop("progress").tolist())
    parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, values in tensors.items():
        part, name = key.split(".", 1)
        parts[part][name] = torch.tensor(values)
    network.load_state_dict(parts.pop("network"))
    state = {int(index): values for index, values in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return progress


def load_pickled(
    folder: Path, run_id: str | None, network: torch.nn.Module, optimiser: Any
) -> Progress:
    """The same for a run folder of version 1 or 2, whose checkpoint is in torch's own format."""
    path = folder / PICKLED_FILE
    if torch.__version__ < _SAFE_TORCH:
        raise InputError(
            f"{path} is a pickle, which torch {torch.__version__} cannot read safely. Resume this "
            f"run once with torch {_SAFE_TORCH} or later, which rewrites it. Its controller loads "
            "as it is."
        )
    data = read_bytes(path, _MAX_BYTES)
    try:
        # Torch writes a checksum for each tensor, but does not read it.
        if zipfile.ZipFile(io.BytesIO(data)).testzip():
            raise ValueError("A checksum is wrong.")
        state = torch.load(io.BytesIO(data), weights_only=True)
        # Version 1 did not say whose it was.
        if run_id and state.get("run", run_id) != run_id:
            raise ValueError("It is another run's.")
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        return Progress(int(state["steps"]), int(state["rounds"]))
    except Exception as error:  # Torch raises whatever its parser happens to trip on.
        raise InputError(
            f"{path} is cut short or damaged, or belongs to another run. {_REMEDY}"
        ) from error
