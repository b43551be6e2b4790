"""Scoring a model while it trains, on the same TensorBoard chart as the baselines."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, TensorBoardOutputFormat

from tf_gym.controllers.base import shape_of
from tf_gym.evaluation.advice import advise_on_policy
from tf_gym.evaluation.episodes import episode_numbers
from tf_gym.evaluation.tensorboard import draw_baseline, evaluation_scalars, hparams_of
from tf_gym.evaluation.validation import Validation
from tf_gym.ids.description import describe
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.support.errors import InputError
from tf_gym.support.files import atomic_path
from tf_gym.support.references import name_of

_EVALUATIONS = 20


class EdpCallback(BaseCallback):
    """Logs `eval/edp_ratio` and its siblings on fixed `val` episodes, against simulated steps.

    Each baseline is a flat line in `baselines`, which runs under one `tensorboard_log` share.

    Args:
        episodes: How many to score on.
        every: Simulated steps between scores; by default a twentieth of the run. The model is also
            scored before and after it.
        baselines: What `compare` takes as rows; by default, the id's own.
        scenario, placement: By default, those of the first training environment.
        folder: Where the best model and the baselines go; by default the logger's folder and
            `tensorboard_log`.
        wrapper: Wraps a single environment as in training, if that changes observations or actions.

    Attributes:
        best_edp_ratio: The lowest score so far.
        best_path: Where that model is saved, or None if there is no folder.
    """

    def __init__(
        self,
        episodes: int = 32,
        every: int | None = None,
        baselines: Sequence[Any] | None = None,
        scenario: ScenarioLike | None = None,
        placement: Any = None,
        folder: str | os.PathLike[str] | None = None,
        wrapper: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self._wrapper = wrapper
        if every is not None and not every >= 1:
            raise InputError(f"every is a number of simulated steps from 1 up, not {every!r}.")
        self._episodes, self._every, self._baselines = episode_numbers(episodes), every, baselines
        self._scenario, self._placement, self._folder = scenario, placement, folder
        self.best_edp_ratio = math.inf
        self.best_path: Path | None = None
        self._lines: list[tuple[str, dict[str, Any]]] = []
        self._validation: Any = None

    def _on_training_start(self) -> None:
        self._trained = describe(self.training_env)
        if self._validation is None:
            self._prepare()
        total, hold = self.locals["total_timesteps"], self._trained.hold
        left = (total - self.model.num_timesteps) * hold
        self._gap, self._due = self._every or left / _EVALUATIONS, 0.0
        for label, row in self._lines:
            draw_baseline(self._logdir, self._validation.labels(label), row, total * hold)

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps * self._trained.hold >= self._due:
            self._evaluate()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _prepare(self) -> None:
        advise_on_policy(self.model.policy, self._trained)
        self._validation = Validation(
            self._trained, len(self._episodes), self._scenario, self._placement, self._wrapper
        )
        self._labels = self._validation.labels(
            type(self.model).__name__,
            self.model.seed or 0,
            policy=_policy_name(self.model.policy),
            learning_rate=float(self.model.lr_schedule(1)),
        )
        if not self._wrapper:
            self._check_unwrapped()
        formats = self.logger.output_formats
        boards = [one for one in formats if isinstance(one, TensorBoardOutputFormat)]
        if not (self._folder or boards):
            return
        folder = Path(self._folder or self.logger.get_dir() or "")
        # A continued run has a best model already, whose score is not known here.
        names = itertools.chain(
            ["best_model.zip"], (f"best_model-{n}.zip" for n in itertools.count(2))
        )
        self.best_path = next(folder / name for name in names if not (folder / name).exists())
        self._logdir = Path(self._folder or self.model.tensorboard_log or folder)
        for board in boards:
            assert board.writer.file_writer
            board.writer.file_writer.add_summary(hparams_of(folder, self._labels))
        charted = self._trained.entry.charted if self._baselines is None else self._baselines
        for baseline in charted:
            label = os.fspath(baseline) if isinstance(baseline, os.PathLike) else name_of(baseline)
            self._lines.append((label, self._validation.score_controller(baseline)))

    def _check_unwrapped(self) -> None:
        wrappers = (gym.ActionWrapper, gym.ObservationWrapper)
        ours = self._validation.env.observation_space, self._validation.env.action_space
        theirs = self.model.observation_space, self.model.action_space
        if any(self.training_env.env_is_wrapped(kind, 0)[0] for kind in wrappers) or any(
            shape_of(a) != shape_of(b) for a, b in zip(ours, theirs, strict=True)
        ):
            raise InputError(
                "The model has other observations or actions than the environment that EdpCallback "
                "would score it on. Give it a scenario of the same size, and any wrapper=."
            )

    def _predict(self, obs: np.ndarray, **options: Any) -> Any:
        normaliser = self.model.get_vec_normalize_env()
        return self.model.predict(normaliser.normalize_obs(obs) if normaliser else obs, **options)

    def _evaluate(self) -> None:
        steps = self.model.num_timesteps * self._trained.hold
        self._due, row = steps + self._gap, self._validation.score(self._predict)
        values = evaluation_scalars(row, self._labels)
        # Not through `dump`, which would log SB3's waiting values against our count of steps.
        for output in self.logger.output_formats:
            if isinstance(output, KVWriter):
                output.write(values, dict.fromkeys(values, ("",)), steps)
        if row["edp_ratio"] < self.best_edp_ratio:
            self.best_edp_ratio = row["edp_ratio"]
            self._save_best()

    def _save_best(self) -> None:
        if self.best_path is None:
            return
        with atomic_path(self.best_path) as scratch:
            self.model.save(scratch)
        if normaliser := self.model.get_vec_normalize_env():
            with atomic_path(self.best_path.with_suffix(".vecnormalize.pkl")) as scratch:
                normaliser.save(str(scratch))


def _policy_name(policy: Any) -> str:
    """Enough to tell apart runs that differ in their class, encoder or layers."""
    encoder = policy.features_extractor_class.__name__
    return f"{type(policy).__name__}({encoder}, {getattr(policy, 'net_arch', '')})"
