"""Scoring a model while it trains, on the same TensorBoard chart as the baselines."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, TensorBoardOutputFormat

from tf_gym.controllers.loading import load_controller
from tf_gym.envs.site import single_front, vector_front
from tf_gym.evaluation.episodes import episode_numbers, play_episodes, play_together
from tf_gym.evaluation.statistics import summarize
from tf_gym.evaluation.tensorboard import (
    RunLabels,
    RunWriter,
    evaluation_scalars,
    hparams_of,
    run_name,
)
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.scheduling.custom import settled
from tf_gym.support.errors import InputError
from tf_gym.support.files import atomic_path
from tf_gym.support.references import name_of
from tf_gym.tasks.ids import scenario_for, task_named

_EVALUATIONS = 20


class EdpCallback(BaseCallback):
    """Logs `eval/edp_ratio` and its siblings on fixed `val` episodes, against simulated steps.

    Each baseline is a flat line as long as this run, in a folder inside the run's own.

    Args:
        episodes: How many to score on.
        every: Simulated steps between scores; by default a twentieth of the run. The model is also
            scored before and after it.
        baselines: What `load_controller` takes.
        scenario, placement: By default, those of the first training environment.
        folder: Where the best model and the baselines go; by default the logger's folder.
        wrapper: Wraps a single environment as in training, if that changes observations or actions.

    Attributes:
        best_edp_ratio: The lowest score so far.
        best_path: Where that model is saved, or None if there is no folder.
    """

    def __init__(
        self,
        episodes: int = 32,
        every: int | None = None,
        baselines: Sequence[Any] = ("static", "all-rack", "tuned"),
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
        self._lines: list[tuple[RunWriter, dict[str, Any]]] = []
        self._envs: Any = None

    def _on_training_start(self) -> None:
        if not self.training_env.has_attr("_keywords"):
            raise InputError("EdpCallback needs a model that trains on a Thunderfield environment.")
        self._keywords = self.training_env.get_attr("_keywords", 0)[0]
        if self._envs is None:
            self._prepare()
        left = (self.locals["total_timesteps"] - self.model.num_timesteps) * self._keywords.hold
        self._gap, self._due = self._every or left / _EVALUATIONS, 0.0

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps * self._keywords.hold >= self._due:
            self._evaluate()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _prepare(self) -> None:
        env = self.training_env.get_attr("_env_id", 0)[0]
        own = self.training_env.get_attr("scenario", 0)[0]
        scenario = scenario_for(task_named(env), self._scenario or own)
        placement = self._placement or self.training_env.get_attr("placement", 0)[0]
        given: Any = (scenario, settled(placement), None, "val")
        keywords, plain = (
            self._keywords._asdict(),
            vector_front(env)(len(self._episodes), *given),
        )
        if self._wrapper:
            self._envs = self._wrapper(single_front(env)(*given, **keywords))
        else:
            self._envs = vector_front(env)(len(self._episodes), *given, **keywords)
            self._check_unwrapped()
        self._static = play_together(
            plain, load_controller("static", plain).predict, self._episodes
        )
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
        name, seed = type(self.model).__name__, self.model.seed or 0
        labels = RunLabels(name, name_of(placement), scenario.fingerprint(), "val", seed)
        for board, summary in itertools.product(boards, hparams_of(folder, labels)):
            board.writer.file_writer.add_summary(summary)
        for baseline in self._baselines:
            label = os.fspath(baseline) if isinstance(baseline, os.PathLike) else name_of(baseline)
            row = self._score(plain, load_controller(baseline, plain).predict)
            writer = RunWriter(folder / run_name(label), labels._replace(controller=label, seed=0))
            self._lines.append((writer, row))

    def _check_unwrapped(self) -> None:
        wrappers = (gym.ActionWrapper, gym.ObservationWrapper)
        ours = self._envs.single_observation_space, self._envs.single_action_space
        theirs = self.model.observation_space, self.model.action_space
        if any(self.training_env.env_is_wrapped(kind, 0)[0] for kind in wrappers) or any(
            a.shape != b.shape for a, b in zip(ours, theirs, strict=True)
        ):
            raise InputError(
                "The model has other observations or actions than the environment that EdpCallback "
                "would score it on. Give it a scenario of the same size, and any wrapper=."
            )

    def _score(self, envs: Any, predict: Any) -> dict[str, Any]:
        if isinstance(envs, gym.Env):
            table = play_episodes(envs, SimpleNamespace(predict=predict), self._episodes)
        else:
            table = play_together(envs, predict, self._episodes)
        return summarize(table, self._static, self._static)

    def _predict(self, obs: np.ndarray, **options: Any) -> Any:
        normaliser = self.model.get_vec_normalize_env()
        return self.model.predict(normaliser.normalize_obs(obs) if normaliser else obs, **options)

    def _evaluate(self) -> None:
        steps = self.model.num_timesteps * self._keywords.hold
        self._due, row = steps + self._gap, self._score(self._envs, self._predict)
        values = evaluation_scalars(row)
        # Not through `dump`, which would log SB3's waiting values against our count of steps.
        for output in self.logger.output_formats:
            if isinstance(output, KVWriter):
                output.write(values, dict.fromkeys(values, ("",)), steps)
        for writer, baseline in self._lines:
            writer.evaluation(baseline, steps)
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
