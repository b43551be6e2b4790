"""What an environment id tells the shared commands about itself."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tf_gym.scenario.checksums import checked_sources
from tf_gym.scenario.loading import ScenarioLike, load_scenario, merge, on_engine
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError, unknown

TRAINED = Path(__file__).parents[1] / "controllers" / "trained"
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Leaderboard:
    """An id's tasks and rules.

    Attributes:
        presets: One for each task.
        controllers: The rows that are scored by default.
        is_valid: Whether a row of `compare` on one task kept the rules.
        rule: The same in words, to follow "A row is valid if".
        overall: From those rows, by preset, some figures over all the tasks.
    """

    presets: tuple[str, ...]
    controllers: tuple[str, ...]
    is_valid: Callable[[Row], bool] = lambda row: True
    rule: str = ""
    overall: Callable[[Mapping[str, Row]], dict[str, float]] = lambda tasks: {}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Shared code asks this, and never which id it has. Code is named as "module:name".

    Attributes:
        id: The Gymnasium id.
        scenario: The default preset.
        max_slowdown: The budget of a scenario that sets none.
        takes_cap: Whether a scenario may set `power.site_cap`.
        engine: The only engine that the id runs on, if it has no choice.
        placements: What `compare` plays by default. The first is the environment's default. An id
            with none takes no placement.
        keywords: A `NamedTuple` of the environment's own keywords, at their defaults.
        levers: What an action sets.
        task: The compiled `Task`, if a step is an interval of control over nodes.
        controllers: The shipped ones, by name: a factory or a run folder.
        adapt: Makes a factory of a row that only this id takes, and returns None for any other.
            What the factory builds may have `play(episode)`, which returns the outcome, in place of
            `predict`.
        as_scheduler: If its policies are also schedulers for `replay`, a function that makes one
            of a policy, and returns None for anything else.
        baseline: The row that is always played, and that ratios are against by default.
        compared: The default rows of `compare`.
        charted: The rows that are drawn beside a training curve.
        featured: The default controller of `plot` and `dataset`.
        live: That of `control`.
        edp: The exponent of each of an outcome's sums in the energy-delay product.
        pool: From a row's outcomes and the baseline's, the row's other columns.
        columns: The headings of those that are printed and charted.
        plot: Takes an environment, a controller, an episode's number, a title and a function that
            is told the share done. Returns a figure and the episode's ratios, with `edp_ratio`.
        learners: What `train` takes, each with the settings that this id changes.
    """

    id: str
    scenario: str
    max_slowdown: float | None = None
    takes_cap: bool = False
    engine: str | None = None
    placements: tuple[str, ...] = ()
    keywords: Any
    levers: tuple[str, ...]
    task: Any = None
    controllers: Mapping[str, str | Path]
    adapt: Callable[[Any], Callable[[Any], Any] | None] = lambda given: None
    as_scheduler: str | None = None
    baseline: str
    compared: tuple[str, ...]
    charted: tuple[str, ...]
    featured: str
    live: str | None = None
    edp: Mapping[str, float]
    pool: Callable[[np.ndarray, np.ndarray], dict[str, float]]
    columns: Mapping[str, str]
    leaderboard: Leaderboard
    plot: str
    learners: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {"ppo": {}})

    def load_scenario(
        self,
        scenario: ScenarioLike | None = None,
        trace: str | os.PathLike[str] | None = None,
        engine: str | None = None,
    ) -> Scenario:
        """`load_scenario` under this id's defaults. A dict overlays its preset."""
        if isinstance(scenario, Mapping) and self.scenario != "default":
            # As overrides, the keys that a spec lists in full would each be warned of.
            own = load_scenario(self.scenario).model_dump(exclude_defaults=True)
            scenario = merge(own, scenario)
        loaded = load_scenario(self.scenario if scenario is None else scenario, trace=trace)
        if (sources := checked_sources(loaded.sources, loaded.files)) != loaded.sources:
            loaded = loaded.model_copy(update={"sources": sources})
        if loaded.power.site_cap and not self.takes_cap:
            raise InputError(
                f"{self.id} has no site cap, and this scenario sets power.site_cap. Use an id that "
                "has one, such as ThunderfieldSite-v0."
            )
        if self.engine and engine not in (None, self.engine):
            raise InputError(
                f"{self.id} runs only on the {self.engine} engine. Leave the engine out, or run "
                "the policy as a scheduler with tf-gym replay."
            )
        if self.max_slowdown and loaded.control.max_slowdown is None:
            loaded = load_scenario(loaded, {"control": {"max_slowdown": self.max_slowdown}})
        return on_engine(loaded, self.engine or engine)

    def placement(self, given: Any = None) -> Any:
        """A placement, or else the id's own, which is None if it takes none."""
        if given is not None and not self.placements:
            raise InputError(f"{self.id} takes no placement. Leave it out.")
        return next(iter(self.placements), None) if given is None else given

    def keywords_with(self, values: Mapping[str, Any]) -> Any:
        """The id's keywords, with these in place of their defaults. None keeps a default."""
        for name in values:
            if name not in self.keywords._fields:
                raise unknown("keyword", name, self.keywords._fields)
        return self.keywords._replace(**{k: v for k, v in values.items() if v is not None})

    def refuse_other(self, env_id: str | None, what: str) -> None:
        """Refuses something that was made for another id."""
        if env_id not in (None, self.id):
            raise InputError(
                f"{what} is for {env_id}, and this environment is {self.id}. Choose that id, with "
                "env= or --env, or another controller."
            )
