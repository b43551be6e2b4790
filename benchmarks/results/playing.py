"""Playing controllers on the test split, and writing ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import data_folder
from tf_gym.evaluation.episodes import episode_numbers
from tf_gym.evaluation.request import by_label
from tf_gym.evaluation.runner import Runner
from tf_gym.evaluation.statistics import paired_edp
from tf_gym.scenario.loading import ScenarioLike, load_scenario
from tf_gym.scenario.scenario import Scenario

PLACEMENTS = ("tiresias", "hived")
LEARNED = ("dl-amcc", "ppo")
LISTED = ("all-rack", "tuned", "zeus", "pid", "ppo", "dl-amcc", "planner", "oracle")
Tables = dict[tuple[str, str], np.ndarray]


@dataclass
class Session:
    """How the tables are played.

    Attributes:
        workers: How many processes to use.
        runs: Where training runs are kept.
        share: Scales every count of episodes, for a trial.
    """

    workers: int
    runs: Path
    share: float = 1.0

    def count(self, episodes: int) -> int:
        """How many of a table's episodes to play."""
        return max(min(episodes, 2), round(episodes * self.share))

    def scenario(self, scenario: ScenarioLike) -> Scenario:
        """Every table's scenario is loaded here, so that a test can shrink it."""
        return load_scenario(scenario)

    def play(
        self,
        scenario: ScenarioLike,
        controllers: Sequence[str] | Mapping[str, Any],
        episodes: int,
        placements: Sequence[str] = PLACEMENTS,
        split: str = "test",
    ) -> Tables:
        """Each controller's and `static`'s episodes, by placement and label."""
        named = controllers if isinstance(controllers, Mapping) else {c: c for c in controllers}
        entries = by_label({"static": "static", **named})
        pairs = [(placement, label) for placement in placements for label in entries]
        runner = Runner(self.scenario(scenario), split, entries)
        numbers = episode_numbers(self.count(episodes))
        return dict(runner.play(pairs, numbers, self.workers, None, None))


def edp(tables: Tables, placement: str, label: str, against: str = "static") -> float:
    """A controller's EDP ratio."""
    return paired_edp(tables[placement, label], tables[placement, against]).value


def interval(ours: np.ndarray, theirs: np.ndarray) -> str:
    """An EDP ratio with its 95% interval."""
    return "{:.3f} ({:.3f} to {:.3f})".format(*paired_edp(ours, theirs))


def against(tables: Tables, placement: str, label: str, baseline: str = "static") -> str:
    """A controller's EDP ratio with its 95% interval."""
    return interval(tables[placement, label], tables[placement, baseline])


def pooled(table: np.ndarray, top: str, bottom: str) -> float:
    """One sum over another."""
    return float(table[top].sum() / table[bottom].sum())


def philly_trace() -> Path:
    """The Philly trace among the public measurements."""
    return data_folder() / "traces" / "philly.csv"
