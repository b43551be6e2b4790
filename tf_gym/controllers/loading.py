"""From a name, a run folder, a model or "module:factory" to a controller."""

import functools
import inspect
import os
from pathlib import Path
from typing import Any

from tf_gym.controllers.base import Factory, Predictor, refuse_other_id, view_of
from tf_gym.controllers.by_rack import RackFactory, is_rack_policy
from tf_gym.controllers.learned import load_run
from tf_gym.controllers.models import ModelFactory, is_model, load_model
from tf_gym.envs.keywords import read_mark
from tf_gym.support.errors import InputError, unknown
from tf_gym.support.references import is_reference, resolve
from tf_gym.tasks import site

TRAINED = Path(__file__).parent / "trained"
# Code is imported only when it is asked for, since the planners load the simulator.
_SHIPPED: dict[str, str | Path] = {
    "static": "tf_gym.controllers.base:Static",
    "all-rack": "tf_gym.controllers.base:AllRack",
    "tuned": "tf_gym.controllers.tuned:Tuned",
    "zeus": "tf_gym.controllers.zeus:Zeus",
    "pid": "tf_gym.controllers.pid:Pid",
    "dl-amcc": TRAINED / "dl-amcc",
    "dl-amcc-live": TRAINED / "dl-amcc-live",
    "ppo": TRAINED / "ppo",
    "sb3-ppo": TRAINED / "ppo",
    "oracle": "tf_gym.controllers.oracle:Oracle",
}
# What the names stand for on ThunderfieldSite-v0, where that differs.
_FOR_SITE: dict[str, str | Path] = {
    "rule": "tf_gym.controllers.rule:Rule",
    "dl-amcc": TRAINED / "site-dl-amcc",
    "dl-amcc-live": TRAINED / "site-dl-amcc",
    "ppo": TRAINED / "site-ppo",
    "sb3-ppo": TRAINED / "site-ppo",
    "oracle": "tf_gym.controllers.site_oracle:SiteOracle",
}
CONTROLLER_NAMES = tuple(_SHIPPED | _FOR_SITE)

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
    factory = find_factory(controller, allow_pickle)
    _check_takes_env(factory, controller)
    built = factory(env)
    if not callable(getattr(built, "predict", None)):
        raise InputError(
            f"The factory {controller!r} returned {type(built).__name__}, which has no predict "
            "method. Return an object with SB3's predict."
        )
    _check_keywords(built, env)
    return built


def find_factory(controller: ControllerLike, allow_pickle: bool = False) -> Factory:
    """The factory that `controller` names, without building anything."""
    if is_model(controller):
        return ModelFactory(controller)
    if is_rack_policy(controller):
        return RackFactory(controller)
    if callable(controller):
        return controller
    if not isinstance(controller, str | os.PathLike):
        raise InputError(
            f"A controller is a name, a run folder, an SB3 model or a factory, not "
            f"{type(controller).__name__}. For any other object with predict, pass `lambda env: "
            "model`."
        )
    if isinstance(controller, str) and controller in CONTROLLER_NAMES:
        return functools.partial(_load_shipped, controller)
    name = os.fspath(controller)
    if os.path.isdir(name):
        return functools.partial(load_run, Path(name))
    if name.lower().endswith(".zip") and not is_reference(name):
        return load_model(Path(name), allow_pickle)
    if not is_reference(name):
        error = unknown("controller", name, CONTROLLER_NAMES)
        raise InputError(f"{error} Or give a run folder, an SB3 .zip or module:factory.")
    found = resolve(name, "controller")
    if not (callable(found) or is_model(found) or is_rack_policy(found)):
        raise InputError(f"{name!r} is not callable. Name a function that takes the environment.")
    return find_factory(found)


def _load_shipped(name: str, env: Any) -> Predictor:
    shipped = _SHIPPED | _FOR_SITE if view_of(env)._task is site else _FOR_SITE | _SHIPPED
    return find_factory(shipped[name])(env)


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
            "Give it that one parameter, as in `lambda env: model`. A PettingZoo policy's second "
            "parameter must be named `agent`."
        ) from None


def _check_keywords(built: Any, env: Any) -> None:
    """Refuses a bare model that would meet other spaces, or another hold, than it learned on."""
    env_id, trained = read_mark(getattr(built, "observation_space", None))
    if env_id:
        refuse_other_id(env, env_id, "This model")
    if env_id and trained._replace(reward="") != view_of(env)._keywords._replace(reward=""):
        used = trained.changed("observations", "actions", "hold") or "no keywords"
        raise InputError(
            f"This model was trained with {used}, unlike this environment. Pass "
            "tf_gym.sb3.as_controller(model), which converts."
        )
