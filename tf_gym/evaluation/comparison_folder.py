"""What a comparison leaves on disk: its table, episodes and scenario, and TensorBoard runs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from tf_gym.evaluation.runner import Pair, Runner
from tf_gym.evaluation.tensorboard import RunWriter, labels_of, run_name
from tf_gym.scenario.loading import as_plain_values
from tf_gym.support.errors import InputError
from tf_gym.support.files import write_csv, write_text
from tf_gym.support.folders import FolderInUseError, holds_anything, sole_writer
from tf_gym.support.version import __version__

FORMAT_VERSION = 2
_STAMP = ("format_version", "tf_gym_version", "scenario", "split", "seed")
# How far the flat lines reach when no controller in the comparison was trained.
DEFAULT_ENV_STEPS = 1_000_000


@contextmanager
def claimed_folder(logdir: Path) -> Iterator[Path]:
    """Holds a folder with nothing to overwrite: `logdir` if free, else a new `compare-N` inside."""
    with ExitStack() as stack:
        ours = False
        if not holds_anything(logdir):
            with suppress(FolderInUseError):
                stack.enter_context(sole_writer(logdir))
                # Another run may have come and gone since the first look.
                ours = not holds_anything(logdir)
        folder = logdir if ours else new_folder(logdir, "compare", numbered=True)
        if not ours:
            stack.enter_context(sole_writer(folder))
        yield folder


class ComparisonFolder:
    """Saves each row as it finishes, so that an interrupted comparison keeps it."""

    def __init__(self, path: Path, runner: Runner, pairs: Sequence[Pair], seed: int) -> None:
        self._path, self._runner, self._seed = path, runner, seed
        trained = (player.trained_steps for player in runner.players(pairs).values())
        self._env_steps = max(trained) or DEFAULT_ENV_STEPS
        values = (FORMAT_VERSION, __version__, runner.scenario.fingerprint(), runner.split, seed)
        self._stamp = dict(zip(_STAMP, values, strict=True))

    def save(
        self,
        tables: Mapping[Pair, np.ndarray],
        rows: Mapping[Pair, Mapping[str, Any]],
        fresh: Sequence[Pair],
    ) -> None:
        """Rewrites both CSVs, and draws the fresh rows in TensorBoard."""
        if len(tables) == 1:
            settings = tomlkit.dumps(as_plain_values(self._runner.scenario))
            write_text(self._path / "scenario.toml", settings)
        episodes = (
            (
                pair,
                keyed(pair) | {"run": run} | dict(zip(table.dtype.names or (), one, strict=True)),
            )
            for pair, table in tables.items()
            for run, outcomes in enumerate(table.tolist())
            for one in outcomes
        )
        self._write("episodes.csv", episodes)
        if fresh:
            self._write("table.csv", ((pair, _flatten(row)) for pair, row in rows.items()))
        for placement, label in fresh:
            source, player = self._runner.source(placement), self._runner.player((placement, label))
            folder = new_folder(self._path / (placement and run_name(placement)), run_name(label))
            writer = RunWriter(folder, labels_of(source, label, self._seed, player.keywords))
            writer.flat_line(rows[placement, label], self._env_steps)

    def _write(self, name: str, lines: Iterator[tuple[Pair, dict[str, Any]]]) -> None:
        # Version 2 added the set-up. It goes last, so that version 1's columns keep their places.
        setup = {"env": self._runner.env, "engine": self._runner.scenario.control.engine}
        whole = (
            self._stamp | line | setup | self._runner.player(pair).keywords._asdict()
            for pair, line in lines
        )
        first = next(whole)
        rows = (list(line.values()) for line in itertools.chain([first], whole))
        write_csv(self._path / name, list(first), rows)


def keyed(pair: Pair) -> dict[str, Any]:
    """The columns that say whose a line is."""
    return ({"placement": pair[0]} if pair[0] else {}) | {"controller": pair[1]}


def _flatten(row: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in row.items():
        if isinstance(value, list):
            flat[f"{name}_low"], flat[f"{name}_high"] = value
        else:
            flat[name] = value
    return flat


def new_folder(parent: Path, name: str, numbered: bool = False) -> Path:
    """Makes a folder that no other run has, with a number after its name if need be."""
    for number in itertools.count(1):
        folder = parent / (f"{name}-{number}" if numbered or number > 1 else name)
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(
                f"Cannot write to {parent}: {error.strerror}. Choose another log folder."
            ) from error
        break
    return folder
