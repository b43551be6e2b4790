"""Scoring a policy while it trains, on fixed `val` episodes of any id."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tf_gym.controllers.loading import ControllerLike
from tf_gym.evaluation.episodes import episode_numbers
from tf_gym.evaluation.player import Player, Source
from tf_gym.evaluation.statistics import summarize
from tf_gym.evaluation.tensorboard import RunLabels, labels_of
from tf_gym.ids.description import Description
from tf_gym.scenario.loading import ScenarioLike
from tf_gym.scheduling.custom import settled


class Validation:
    """Gives rows as `compare` would, against the id's baseline, which it plays once.

    Args:
        trained: The environment of the training, whose id and keywords the policy needs.
        episodes: How many to score on.
        scenario, placement: In place of that environment's.
        wrapper: Wraps a single environment as in training.

    Attributes:
        env: One such environment.
    """

    def __init__(
        self,
        trained: Description,
        episodes: int = 32,
        scenario: ScenarioLike | None = None,
        placement: Any = None,
        wrapper: Callable[[Any], Any] | None = None,
    ) -> None:
        self._entry = entry = trained.entry
        self._episodes = episode_numbers(episodes)
        settings = entry.load_scenario(trained.scenario if scenario is None else scenario)
        place = settled(entry.placement(placement or trained.placement))
        self._source = Source(entry.id, settings, place, "val")
        self._policy = SimpleNamespace(predict=lambda *args, **options: None)
        keywords = trained.keywords._asdict()
        self._player = Player(
            self._source, lambda env: self._policy, keywords, wrapper, takes_batches=True
        )
        self.env = self._player.env
        self._baseline = Player(self._source, entry.baseline).play(self._episodes)

    def score(self, predict: Callable[..., Any]) -> dict[str, Any]:
        """The row of a policy with SB3's `predict`. It may be given batches of observations."""
        self._policy.predict = predict
        return self._row(self._player)

    def score_controller(self, controller: ControllerLike) -> dict[str, Any]:
        """The row of anything that `compare` takes."""
        return self._row(Player(self._source, controller))

    def labels(self, controller: str, seed: int = 0, **more: Any) -> RunLabels:
        """The HParams of a run that is scored here. `more` holds any others of `RunLabels`."""
        return labels_of(self._source, controller, seed, self._player.keywords)._replace(**more)

    def _row(self, player: Player) -> dict[str, Any]:
        return summarize(player.play(self._episodes), self._baseline, self._baseline, self._entry)
