"""From a name, a run folder, a model or "module:factory" to a controller."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_gym.controllers.base import Factory, Predictor
from tf_gym.controllers.by_rack import RackFactory, is_rack_policy
from tf_gym.controllers.learned import load_run
from tf_gym.controllers.models import ModelFactory, is_model, load_model
from tf_gym.ids.description import describe, read_mark
from tf_gym.ids.entry import Entry
from tf_gym.ids.registry import REGISTERED, entry_of
from tf_gym.support.errors import InputError, unknown
from tf_gym.support.references import is_reference, name_of, resolve

# A name, a path, a factory, an SB3 model or a PettingZoo policy.
ControllerLike = Any


def load_controller(
    controller: ControllerLike, env: Any, *, allow_pickle: bool = False
) -> Predictor:
    """Builds a controller for an environment.

    Args:
        controller: A shipped controller's name; a run folder; an SB3 model or its zip; a PettingZoo
            policy; or a factory that takes the environment. "module:name" may name the last three.
        env: A Thunderfield environment, or any library's batch of them.
        allow_pickle: Whether to load a zip, which can run any code.

    Returns:
        An object with SB3's `predict`.
    """
    built = find_factory(controller, describe(env).entry, allow_pickle)(env)
    if not hasattr(built, "predict"):
        raise InputError(
            f"{name_of(controller)} plays whole episodes, and takes no single action. Make it a "
            "row of compare, or choose another controller."
        )
    return built


@dataclass(frozen=True)
class RunFactory:
    """Builds the controller in a run folder."""

    folder: Path

    def __call__(self, env: Any) -> Predictor:
        return load_run(self.folder, env)


@dataclass(frozen=True)
class FunctionFactory:
    """Calls a function or a class that takes the environment, and checks what it returns."""

    build: Factory

    def __call__(self, env: Any) -> Predictor:
        self._check_signature()
        built = self.build(env)
        if not callable(getattr(built, "predict", None)):
            raise InputError(
                f"The factory {self.build!r} returned {type(built).__name__}, which has no predict "
                "method. Return an object with SB3's predict."
            )
        _check_keywords(built, env)
        return built

    def _check_signature(self) -> None:
        """Checked first, since a `TypeError` from the call could be the factory's own."""
        try:
            inspect.signature(self.build, follow_wrapped=False).bind(None)
        except ValueError:
            pass  # Some compiled functions have no signature.
        except TypeError as error:
            raise InputError(
                f"The factory {self.build!r} cannot be called with the environment alone: {error}. "
                "Give it that one parameter, as in `lambda env: model`. A PettingZoo policy's "
                "second parameter must be named `agent`."
            ) from None


def find_factory(given: ControllerLike, entry: Entry, allow_pickle: bool = False) -> Factory:
    """The adapter for a controller of any kind. It builds nothing yet."""
    if isinstance(given, str) and given in entry.controllers:
        given = entry.controllers[given]
    if own := entry.adapt(given):
        return own
    if isinstance(given, str | os.PathLike):
        return _named_factory(os.fspath(given), entry, allow_pickle)
    if isinstance(given, ModelFactory):
        return given
    if is_model(given):
        return ModelFactory(given)
    if is_rack_policy(given):
        return RackFactory(given)
    if callable(given):
        return FunctionFactory(given)
    raise InputError(
        f"A controller is a name, a run folder, an SB3 model or a factory, not "
        f"{type(given).__name__}. For any other object with predict, pass `lambda env: model`."
    )


def _named_factory(name: str, entry: Entry, allow_pickle: bool) -> Factory:
    if os.path.isdir(name):
        return RunFactory(Path(name))
    if is_reference(name):
        found = resolve(name, "controller")
        if not (callable(found) or is_model(found) or is_rack_policy(found)):
            raise InputError(
                f"{name!r} is not callable. Name a function that takes the environment."
            )
        return find_factory(found, entry)
    if name.lower().endswith(".zip"):
        return load_model(Path(name), allow_pickle)
    for other in REGISTERED:
        if name in entry_of(other).controllers:
            entry.refuse_other(other, f"The controller {name!r}")
    error = unknown("controller", name, entry.controllers)
    raise InputError(f"{error} Or give a run folder, an SB3 .zip or module:factory.")


def _check_keywords(built: Any, env: Any) -> None:
    """Refuses a bare model that would meet other spaces, or another hold, than it learned on."""
    env_id, trained = read_mark(getattr(built, "observation_space", None))
    own = describe(env)
    own.entry.refuse_other(env_id, "This model")
    if env_id and own.entry.task and trained._replace(reward=own.keywords.reward) != own.keywords:
        used = trained.changed("observations", "actions", "hold") or "no keywords"
        raise InputError(
            f"This model was trained with {used}, unlike this environment. Pass "
            "tf_gym.sb3.as_controller(model), which converts."
        )
