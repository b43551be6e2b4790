"""From a name, a run folder or "module:factory" to a controller."""

import importlib
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from tf_gym.controllers.base import Factory, Predictor
from tf_gym.support.errors import InputError, unknown

_SHIPPED = {
    "static": "tf_gym.controllers.base:Static",
    "tuned": "tf_gym.controllers.tuned:Tuned",
    "zeus": "tf_gym.controllers.zeus:Zeus",
    "pid": "tf_gym.controllers.pid:Pid",
    "dl-amcc": "tf_gym.controllers.learned:shipped_dl_amcc",
    "ppo": "tf_gym.controllers.learned:shipped_ppo",
    "oracle": "tf_gym.controllers.oracle:Oracle",
}
CONTROLLER_NAMES = tuple(_SHIPPED)

ControllerLike = str | os.PathLike[str] | Factory


def load_controller(controller: ControllerLike, env: Any) -> Predictor:
    """Builds a controller for an environment.

    Args:
        controller: A shipped controller's name, a run folder from `tf-gym train`, or a factory
            that takes the environment, itself or as "module:factory".
        env: A single, vector or SB3 Thunderfield environment.

    Returns:
        An object with SB3's `predict`.
    """
    factory = find_factory(controller)
    _check_takes_env(factory, controller)
    built = factory(env)
    if not callable(getattr(built, "predict", None)):
        raise InputError(
            f"The factory {controller!r} returned {type(built).__name__}, which has no predict "
            "method. Return an object with SB3's predict."
        )
    return built


def find_factory(controller: ControllerLike) -> Factory:
    """The factory that `controller` names, without building anything."""
    if callable(controller):
        return controller
    if not isinstance(controller, str | os.PathLike):
        raise InputError(
            f"A controller is a name, a run folder or a factory, not {type(controller).__name__}. "
            "For a trained model, pass `lambda env: model`."
        )
    name = os.fspath(controller)
    if isinstance(controller, str) and name in _SHIPPED:
        return _import(_SHIPPED[name])
    if Path(name).is_dir():
        from tf_gym.controllers.learned import Learned

        return lambda env: Learned(env, Path(name))
    if re.fullmatch(r"\w[\w.]*:[\w.]+", name):
        return _import(name)
    error = unknown("controller", name, CONTROLLER_NAMES)
    raise InputError(f"{error} Or give a run folder, or module:factory.")


def _check_takes_env(factory: Factory, controller: ControllerLike) -> None:
    """Checks the signature, since a `TypeError` from the call could be the factory's own."""
    try:
        signature = inspect.signature(factory, follow_wrapped=False)
    except ValueError:
        return  # Some compiled functions have none.
    try:
        signature.bind(None)
    except TypeError as error:
        raise InputError(
            f"The factory {controller!r} cannot be called with the environment alone: {error}. "
            "Give it that one parameter, as in `lambda env: model`."
        ) from None


def _import(path: str) -> Factory:
    module, _, attributes = path.partition(":")
    # A console script, unlike `python`, does not look in the working directory.
    here = os.getcwd()
    sys.path.append(here)
    try:
        found: Any = importlib.import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
    except SyntaxError as error:
        raise InputError(f"Cannot load the controller {path!r}: {error}. Correct it.") from error
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot load the controller {path!r}: {error}. Write module:factory, without .py and "
            "with the module installed or in the working directory."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
    if not callable(found):
        raise InputError(f"{path!r} is not callable. Name a function that takes the environment.")
    return found
