"""Checking what `compare` is asked for, and putting it in one form."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tf_gym.controllers.loading import ControllerLike
from tf_gym.controllers.models import ModelFactory, is_model
from tf_gym.support.errors import InputError, unknown
from tf_gym.support.references import name_of

Controllers = Mapping[str, ControllerLike | Sequence[ControllerLike]] | Sequence[ControllerLike]
STATIC = "static"


def by_label(controllers: Controllers, kept: str = STATIC) -> dict[str, list[Any]]:
    """Each label's controllers, one for each training seed. The label `kept` is the baseline's."""
    if not isinstance(controllers, Mapping):
        controllers = {label_of(controller): controller for controller in _listed(controllers)}
    # A whole SB3 model holds open files, and so could not be sent to a worker.
    runs = {
        str(label): [ModelFactory(one) if is_model(one) else one for one in _listed(given)]
        for label, given in controllers.items()
    }
    if not runs or not all(runs.values()):
        raise InputError("There is nothing to compare. Give at least one controller for a label.")
    if runs.get(kept, [kept]) != [kept]:
        raise InputError(f"The label {kept!r} is kept for no control. Choose another.")
    return runs


def label_of(controller: object) -> str:
    """The label of a controller that is given without one."""
    if not isinstance(controller, str | os.PathLike):
        raise InputError(
            f"A {type(controller).__name__} needs a label. Pass the controllers as "
            "{'mine': factory}, and a baseline by its label."
        )
    return os.fspath(controller)


def by_name(given: Any, kind: str) -> dict[str, Any]:
    """Placements or schedulers, each by what the table calls it."""
    named: dict[str, Any] = {}
    if isinstance(given, Mapping):
        named = {str(name): one for name, one in given.items()}
    else:
        for one in [given] if isinstance(given, str) or callable(given) else given:
            if named.setdefault(name_of(one), one) != one:
                raise InputError(
                    f"Two {kind} are called {name_of(one)!r}. Pass them as a dict, by names of "
                    "your own."
                )
    if not named:
        raise InputError(f"There are no {kind} to compare. Give one, such as tiresias or hived.")
    return named


def for_labels(given: Any, argument: str, labels: Mapping[str, Any], kept: str) -> dict[str, Any]:
    """An argument that holds something for some of the labels."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(
            f"{argument} is a dict by label, such as {{'mine': ...}}, not {given!r:.60}."
        )
    for label in given or {}:
        if label == kept:
            raise InputError(
                f"{kept!r} is no control, and takes no {argument}. Give it another label."
            )
        if label not in labels:
            raise unknown(f"label in {argument},", label, labels)
    return dict(given or {})


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
