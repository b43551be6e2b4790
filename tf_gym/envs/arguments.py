"""Checking what the single and vector fronts are given, before anything changes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_gym.scenario.control import Control
from tf_gym.support.errors import InputError, unknown
from tf_gym.tasks.v0.scoring import JUDGED_AFTER_S

RENDER_MODES = ["rgb_array", "ansi"]
EPISODES = 2**61
# Minari passes the first to whatever it records, and PettingZoo's checker the second.
_OTHERS_OPTIONS = ("minari_autoseed", "options")


def checked_render_mode(render_mode: str | None) -> str | None:
    """Refuses a mode that cannot be drawn."""
    if render_mode is not None and render_mode not in RENDER_MODES:
        raise unknown("render mode", render_mode, RENDER_MODES)
    return render_mode


def checked_options(options: Mapping[str, Any] | None, *known: str) -> Mapping[str, Any]:
    """Warns of a reset option that does nothing. It is no error: it may be for a wrapper."""
    for name in options or ():
        if name not in (*known, *_OTHERS_OPTIONS):
            warnings.warn(f"{unknown('reset option', name, known)} It is ignored.", stacklevel=3)
    return options or {}


def checked_number(value: Any, name: str, end: float = EPISODES) -> int | None:
    """A seed or an episode's number, or None."""
    if value is not None and not (isinstance(value, int | np.integer) and 0 <= value < end):
        raise InputError(f"The {name} must be a whole number from 0 up, not {value!r}.")
    return None if value is None else int(value)


def pick_episode(random: np.random.Generator, chosen: int | None) -> int:
    """The episode that the user chose, or a random one."""
    return int(random.integers(EPISODES)) if chosen is None else chosen


def warn_if_never_judged(control: Control) -> None:
    """Points out a budget that no episode is long enough to judge."""
    length_s = control.episode_steps * control.step_s
    if control.max_slowdown and length_s < JUDGED_AFTER_S:
        warnings.warn(
            f"Episodes of {length_s:g} s are too short to judge a job, which takes "
            f"{JUDGED_AFTER_S:g} s. worst_job_slowdown will stay 1, and the ratio reward's cost 0, "
            "whatever the budget. Raise control.episode_steps.",
            stacklevel=4,
        )


def in_use() -> RuntimeError:
    """Builds the error for a call that overlaps another."""
    return RuntimeError(
        "Another thread is using this environment. Give each thread its own, or use gym.make_vec."
    )
