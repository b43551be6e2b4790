"""What a comparison leaves on disk: its table, its episodes and a TensorBoard run for each row."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_gym.evaluation.episodes import SUMS
from tf_gym.evaluation.tensorboard import RunLabels, RunWriter
from tf_gym.support.errors import InputError
from tf_gym.support.files import write_csv
from tf_gym.support.version import __version__

FORMAT_VERSION = 1
_STAMP = ("format_version", "tf_gym_version", "scenario", "split", "seed")


def claim_folder(logdir: Path, inside: bool = False) -> Path:
    """A folder with nothing to overwrite: `logdir` if empty, else a new `compare-N` inside it."""
    try:
        logdir.mkdir(parents=True, exist_ok=True)
        if inside or any(logdir.iterdir()):
            return _new_folder(logdir, "compare", numbered=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {logdir}: {error.strerror}. Choose another log folder."
        ) from error
    return logdir


class ComparisonFolder:
    """Saves each row as it finishes, so that an interrupted comparison keeps it."""

    def __init__(self, path: Path, fingerprint: str, split: str, seed: int, env_steps: int) -> None:
        """`env_steps` is how far each row's flat line reaches."""
        self._path, self._env_steps = path, env_steps
        self._source = (fingerprint, split, seed)
        self._stamp = (FORMAT_VERSION, __version__, *self._source)

    def save_episodes(self, tables: Mapping[tuple[str, str], np.ndarray]) -> None:
        """Rewrites episodes.csv from (seeds, episodes) tables, keyed by placement and label."""
        write_csv(
            self._path / "episodes.csv",
            (*_STAMP, "placement", "controller", "run", *(SUMS.names or ())),
            (
                (*self._stamp, *key, run, *episode)
                for key, table in tables.items()
                for run, episodes in enumerate(table.tolist())
                for episode in episodes
            ),
        )

    def save_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Rewrites table.csv, with two columns for each interval."""
        flat = [_flatten(row) for row in rows]
        lines = ((*self._stamp, *row.values()) for row in flat)
        write_csv(self._path / "table.csv", (*_STAMP, *flat[0]), lines)

    def add_run(self, row: Mapping[str, Any]) -> None:
        """Draws a row in TensorBoard as a flat line, for training runs to cross."""
        label, placement = row["controller"], row["placement"]
        name = re.sub(r"[^\w-]+", "_", label).strip("_")[-50:] or "controller"
        folder = _new_folder(self._path / placement, name)
        writer = RunWriter(folder, RunLabels(label, placement, *self._source))
        for env_steps in 0, self._env_steps:
            writer.evaluation(row, env_steps)


def _flatten(row: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in row.items():
        if isinstance(value, list):
            flat[f"{name}_low"], flat[f"{name}_high"] = value
        else:
            flat[name] = value
    return flat


def _new_folder(parent: Path, name: str, numbered: bool = False) -> Path:
    for number in itertools.count(1):
        folder = parent / (f"{name}-{number}" if numbered or number > 1 else name)
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
