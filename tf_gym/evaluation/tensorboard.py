"""TensorBoard runs that share their charts and their HParams table, whoever writes them."""

import hashlib
import io
import re
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from tf_gym.evaluation.player import Source
from tf_gym.ids.registry import entry_of
from tf_gym.support.files import append_bytes
from tf_gym.support.references import name_of


class RunLabels(NamedTuple):
    """A run's HParams. A run that does not learn has no policy, and a rate of 0.

    Attributes:
        scenario: `Scenario.fingerprint()`.
        split: The split that its figures come from.
        keywords: The environment's, as they would be typed.
    """

    controller: str
    placement: str
    scenario: str
    split: str
    seed: int
    env: str = ""
    keywords: str = ""
    policy: str = ""
    learning_rate: float = 0.0


def labels_of(source: Source, controller: str, seed: int, keywords: Any) -> RunLabels:
    """Those of a controller that plays with some keywords."""
    typed = ", ".join(f"{name}={value!r}" for name, value in keywords._asdict().items())
    placement, fingerprint = name_of(source.placement or ""), source.scenario.fingerprint()
    return RunLabels(controller, placement, fingerprint, source.split, seed, source.env, typed)


def run_name(label: str) -> str:
    """A folder's name for a controller's label."""
    return re.sub(r"[^\w-]+", "_", label).strip("_")[-50:] or "controller"


def evaluation_scalars(row: Mapping[str, Any], labels: RunLabels) -> dict[str, float]:
    """A row's figures by their tags. Training is scored on `val`; other splits get other charts."""
    group = "eval" if labels.split == "val" else f"eval_{labels.split}"
    names = ("edp_ratio", "edp_vs_first", *entry_of(labels.env or None).columns)
    return {f"{group}/{name}": row[name] for name in names if name in row}


def hparams_of(folder: Path, labels: RunLabels) -> Summary:
    """What puts a run in the HParams table.

    It names no columns: TensorBoard would take them from one run, and so hide the figures of other
    splits and ids.
    """
    # Runs with equal labels would be averaged into one row, unless each names its own.
    path = folder.resolve()
    name = f"{'/'.join(path.parts[-3:])} {hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    row = hparams.hparams_pb(labels._asdict(), trial_id=name)
    return Summary.FromString(row.SerializeToString())


def draw_baseline(logdir: Path, labels: RunLabels, row: Mapping[str, Any], env_steps: int) -> None:
    """Draws a flat line. All runs in `logdir` that score it alike share it, and may lengthen it."""
    labels = labels._replace(seed=0, keywords="", policy="", learning_rate=0.0)
    alike = hashlib.sha256(repr((labels, row["edp_ratio"])).encode()).hexdigest()[:6]
    folder = logdir / "baselines" / f"{run_name(labels.controller)}-{alike}"
    RunWriter(folder, labels).flat_line(row, env_steps)


class RunWriter:
    """Writes one run. Each call is on disk when it returns, so there is nothing to close."""

    def __init__(self, folder: Path, labels: RunLabels) -> None:
        """Starts a run in `folder`, or continues the one that is there."""
        self._labels = labels
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
        self._append(file_version="brain.Event:2")
        self._append(summary=hparams_of(folder, labels))

    def scalars(self, values: Mapping[str, float], env_steps: int) -> None:
        """Logs values by their whole tags, such as `train/loss`."""
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._append(step=env_steps, summary=Summary(value=points))

    def evaluation(self, row: Mapping[str, Any], env_steps: int) -> None:
        """Logs the figures of a row from `statistics.summarize`."""
        self.scalars(evaluation_scalars(row, self._labels), env_steps)

    def flat_line(self, row: Mapping[str, Any], env_steps: int) -> None:
        """Logs a row as a line from 0, for training runs to cross."""
        for step in 0, env_steps:
            self.evaluation(row, step)

    def _append(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        append_bytes(self._path, record.getvalue())
