"""What every id's environment offers the shared commands, besides Gymnasium's API."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from tf_gym.ids.description import Description
from tf_gym.ids.entry import Entry
from tf_gym.scenario.checksums import with_checksums
from tf_gym.scenario.loading import as_plain_values, preset_names
from tf_gym.support.references import reference_to


class Front:
    """A base for an id's environment or batch, to go before Gymnasium's own.

    An environment takes `scenario`, `trace`, `split` and its id's keywords by name, with
    `placement` if the id has any. `reset(options={"episode": n})` starts a split's nth episode.

    Attributes:
        description: What it is.
        resets: How often it has been reset.
        peeked: Whether anyone has copied it or read its simulator, which no real cluster allows.
        needs_rewards: False if only outcomes are read, so that a costly reward may be left out.
    """

    description: Description
    resets, peeked, needs_rewards = 0, False, True
    _spec: EnvSpec | None = None

    def outcome(self) -> dict[str, float] | None:
        """The sums of the episode that has just ended, which `compare` pools. None until then.

        `episode` and `history` come first. Episodes of one history are not independent.
        """
        raise NotImplementedError

    @property
    def skipped(self) -> Mapping[str, int]:
        """A trace's jobs that no episode holds, counted by reason."""
        return {}

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's recipe for this environment."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # A file may change and an object cannot be JSON, so both become the settings behind them.
        self._spec = spec and dataclasses.replace(spec, kwargs=self._resolved(spec.kwargs))

    def __getstate__(self) -> dict[str, Any]:
        self.peeked = True
        return vars(self)

    def _resolved(self, given: dict[str, Any]) -> dict[str, Any]:
        trace = given.get("trace")
        given = {"scenario": None} | given if trace else given
        plain = {
            "scenario": functools.partial(_plain_scenario, self.description.entry, trace),
            "placement": lambda one: reference_to(one) or one,
            "trace": lambda path: path and os.path.abspath(path),
            "hold": lambda hold: hold and int(hold),
        }
        return {
            name: _each(plain[name], value) if name in plain else value
            for name, value in given.items()
        }


def _each(convert: Any, value: Any) -> Any:
    return [convert(one) for one in value] if isinstance(value, list | tuple) else convert(value)


def _plain_scenario(entry: Entry, trace: Any, given: Any) -> Any:
    is_named = given is None or (isinstance(given, str) and given in preset_names())
    if is_named and not trace:
        return given
    loaded = entry.load_scenario(given)
    files = [*loaded.files, os.fspath(trace)] if trace else loaded.files
    if isinstance(given, dict) and not files and _is_json(given):
        return given
    return with_checksums(as_plain_values(loaded), files)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
