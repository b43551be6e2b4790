"""One controller on an environment of its own, which is how everything here is scored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_gym.controllers.loading import ControllerLike, RunFactory, find_factory
from tf_gym.controllers.models import ModelFactory, is_model, saw_normalised
from tf_gym.evaluation.advice import advise_on_policy, advise_on_run
from tf_gym.evaluation.batches import Batches
from tf_gym.evaluation.episodes import play_episodes
from tf_gym.ids.registry import entry_of, make_env, registration_of
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError


class Source(NamedTuple):
    """Where episodes come from. The placement is None if the id takes none."""

    env: str
    scenario: Scenario
    placement: Any
    split: str

    def arguments(self) -> dict[str, Any]:
        """Those that make such an environment."""
        placed = {} if self.placement is None else {"placement": self.placement}
        return {"scenario": self.scenario, "split": self.split} | placed


class Player:
    """Plays episodes by their numbers.

    Args:
        controller: What `load_controller` takes, or a row of the id's own kind.
        keywords: The environment's. They go over an SB3 model's own.
        wrapper: Wraps the environment.
        takes_batches: Whether to ask it for many episodes' actions at once, as networks are.

    Attributes:
        together: Whether it is asked so.
    """

    def __init__(
        self,
        source: Source,
        controller: ControllerLike,
        keywords: Mapping[str, Any] | None = None,
        wrapper: Callable[[Any], Any] | None = None,
        allow_pickle: bool = False,
        takes_batches: bool = False,
    ) -> None:
        entry, keywords = entry_of(source.env), keywords or {}
        factory = find_factory(controller, entry, allow_pickle)
        if isinstance(factory, ModelFactory):
            entry.refuse_other(factory.env_id, "This model")
            factory = factory.with_keywords(keywords)
            keywords = factory.keywords
        self._factory = factory
        arguments = source.arguments() | entry.keywords_with(keywords)._asdict()
        self.env = plain = make_env(source.env, **arguments)
        if wrapper:
            self.env = wrapper(plain)
            if getattr(self.env, "unwrapped", None) is not plain:
                raise InputError(
                    "A wrapper must return the environment that it is given, inside Gymnasium "
                    "wrappers. For other keywords, use compare's keywords."
                )
        self.controller: Any = factory(self.env)
        if not wrapper and is_model(self.controller) and saw_normalised(self.controller):
            raise InputError(
                "This model was trained on normalised observations. Pass "
                "tf_gym.sb3.as_controller(model, normalize=...), which normalises them."
            )
        takes_batches |= isinstance(factory, ModelFactory | RunFactory) or is_model(self.controller)
        takes_batches |= getattr(self.controller, "takes_batches", False)
        # A network reads no reward, as a planner or a wrapper might.
        plain.needs_rewards = bool(wrapper) or not takes_batches
        self.together = takes_batches and not wrapper and bool(registration_of(source.env).vector)
        self._batches = Batches(source.env, arguments, self.controller) if self.together else None

    @property
    def keywords(self) -> Any:
        """Those that it runs with: the controller's if that converts, or else the environment's."""
        own = self.env.unwrapped.description.keywords
        converted = getattr(self.controller, "keywords", None)
        return converted if type(converted) is type(own) else own

    @property
    def trained_steps(self) -> int:
        """A trained controller's environment steps, by our name for them or by SB3's."""
        steps = getattr(self.controller, "trained_steps", 0)
        return int(steps or getattr(self.controller, "num_timesteps", 0))

    def advise(self) -> None:
        """Says what to train instead, if the controller is a stock policy that learns little."""
        factory, description = self._factory, self.env.unwrapped.description
        if isinstance(factory, RunFactory):
            advise_on_run(factory.folder, description)
        elif isinstance(factory, ModelFactory):
            advise_on_policy(factory.policy, description)
        elif is_model(self.controller):
            advise_on_policy(self.controller.policy, description)

    def play(self, episodes: Sequence[int]) -> np.ndarray:
        """Each episode's outcome, as a structured array."""
        if self._batches:
            return self._batches.play(episodes)
        return play_episodes(self.env, self.controller, episodes)
