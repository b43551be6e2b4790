"""What a replay compares, and the runs that this takes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tf_gym.controllers.loading import load_controller
from tf_gym.controllers.planner import LaunchPlanner
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.evaluation.request import STATIC, by_label, by_name
from tf_gym.ids.registry import entry_of
from tf_gym.replays.assumptions import Guess
from tf_gym.replays.questions import Questions
from tf_gym.replays.replanning import Replanner
from tf_gym.replays.schedulers import find_scheduler
from tf_gym.replays.shortcuts import Shortcuts
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError

TUNED, PLANNER, POWER_ONLY = "tuned", "planner", "power-only"
POLICY, POLICY_OUT, SITE_CAP = "policy", "policy-out", "site-cap"


class Case(NamedTuple):
    """One run of the jobs."""

    scheduler: str
    controller: str
    guess: Guess | None = None


class Plan:
    """What to compare.

    Args:
        schedulers: What `find_scheduler` takes, in a list or by label.
        controllers: What `load_controller` takes, likewise, or `power-only`: `planner` with only
            that lever, or `tuned` if that is among them. `static` is always run, and `power-only`
            whenever there is another controller. None means `planner`, unless nominal.
        nominal: Whether to run without physics.
        guesses: Whether to run each row again under each of the `GUESSES`.
        caps: Flat limits, in watts a GPU, each of which gets a row.
        shortcuts: Whether a long replay may take those of `Shortcuts`.
        env: The id whose observations and levers the controllers have.
        questions: A policy gets the row `policy`, and a site's cap the row `site-cap`.

    Attributes:
        caps_w: The flat limits, by label.
        record: The label of the `recorded` scheduler, if it is among them.
    """

    def __init__(
        self,
        schedulers: Any,
        controllers: Any = (STATIC,),
        nominal: bool = False,
        guesses: bool = True,
        caps: Iterable[float | str] | float | str = (),
        shortcuts: bool = True,
        env: str | None = None,
        questions: Questions | None = None,
    ) -> None:
        # An id without control steps supplies only schedulers, and the default scenario.
        has_steps = entry_of(env).task is not None
        self.env = entry_of(env if has_steps else None).id
        self.questions = questions or Questions()
        self.schedulers = by_name(schedulers, "schedulers")
        usual = PLANNER if has_steps and not nominal else STATIC
        given = [usual] if controllers is None else controllers
        self.controllers = {label: _one(label, runs) for label, runs in by_label(given).items()}
        self.nominal, self.guesses, self.shortcuts = nominal, guesses, shortcuts
        self.caps_w = {f"cap-{cap_w:.10g}": cap_w for cap_w in _watts(caps)}
        self.record = next((k for k, one in self.schedulers.items() if one == "recorded"), None)
        for scheduler in self.schedulers.values():
            find_scheduler(scheduler)
        asked = {POLICY: self.questions.policy, SITE_CAP: self.questions.site_cap}
        self._limited = [*self.caps_w, *(name for name, one in asked.items() if one is not None)]
        for label in self.controllers.keys() & {*self.caps_w, POLICY, POLICY_OUT, SITE_CAP}:
            raise InputError(f"{label!r} names a row of limits. Relabel the controller.")
        if (self.has_control or self.questions.policy_out) and nominal:
            raise InputError(
                "--nominal keeps every job's duration, so no controller or cap has anything to "
                "change. Leave out --nominal, or the controllers, caps and policies."
            )

    @property
    def has_controller(self) -> bool:
        """Whether some row has a controller other than `static`."""
        return bool(self.controllers.keys() - {STATIC})

    @property
    def has_control(self) -> bool:
        """Whether some row has a controller, a cap or a policy."""
        return self.has_controller or bool(self._limited)

    @property
    def own_scheduler(self) -> str:
        """The label of the one that stands for the site: its record, or else the first."""
        return self.record or next(iter(self.schedulers))

    def cases(self, scenario: Scenario, guesses: Iterable[Guess] = ()) -> list[Case]:
        """Every run that the rows need, in an order that completes rows early."""
        names = dict.fromkeys([STATIC, *self._limited, *self.controllers])
        if self.has_controller and scenario.control.levers == "both":
            names[POWER_ONLY] = None
        cases = (Case(s, c, g) for g in (None, *guesses) for s in self.schedulers for c in names)
        # An event is not held for its saving, so that gets no range.
        return [case for case in cases if case.guess is None or case.controller != SITE_CAP]

    def controller(self, label: str, cluster: ReplayedCluster, shortcuts: Shortcuts) -> Any:
        """A label's controller, or None for `static` and for a row of limits."""
        if label == STATIC or label in self._limited:
            return None
        name = self.name_of(label)
        if name == TUNED and shortcuts.mends_plans:
            return Replanner(cluster)
        if name == PLANNER and shortcuts.plans_at_launch:
            return LaunchPlanner(cluster)
        return load_controller(name or self.controllers[label], cluster)

    def name_of(self, label: str) -> str | None:
        """What a label's controller is loaded by, if that is a name."""
        if label == POWER_ONLY:
            return TUNED if TUNED in self.controllers else PLANNER
        given = self.controllers.get(label)
        return given if isinstance(given, str) else None


def _one(label: str, runs: list[Any]) -> Any:
    if len(runs) > 1:
        raise InputError(
            f"A replay has one controller to a row, and {label!r} has {len(runs)}. Give each a "
            "label."
        )
    return runs[0]


def _watts(caps: Iterable[float | str] | float | str) -> list[float]:
    listed = caps.split(",") if isinstance(caps, str) else caps
    found = []
    for cap in listed if isinstance(listed, Iterable) else [listed]:
        try:
            found.append(float(cap))
        except (TypeError, ValueError):
            found.append(math.nan)
        if not 1 < found[-1] < math.inf:
            raise InputError(
                f"Cannot cap a GPU at {cap!r}. Give watts for one GPU, such as --caps 250,300,350."
            )
    return found
