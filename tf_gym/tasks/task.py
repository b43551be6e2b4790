"""What a task is: a module that gives an environment id its spaces and its compiled functions."""

from collections.abc import Hashable, Mapping
from typing import Protocol

import numpy as np

from tf_gym.scenario.scenario import Scenario
from tf_gym.support.records import Byte, Float32, Int32, Table
from tf_gym.tasks.scoreboard import Scoreboard
from tf_gym.telemetry.commands import Commands
from tf_gym.telemetry.readings import Telemetry
from tf_gym.telemetry.totals import JobTotals


class Rows(Protocol):
    """Turns flat observations into one row a node."""

    def read(self, obs: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        """From (envs, size) and `find_leaders`' (envs, nodes), float32 (envs, nodes, width)."""


class Task(Hashable, Protocol):
    """`tf_gym.tasks.v0` is one. To make another, import its names and replace some.

    Attributes:
        CLUSTER_FEATURES: What a frame holds once,
        NODE_FEATURES: and then for each node.
        FEATURE_RANGES: The bounds of the features that do not lie in [0, 1].
        ROW_FEATURES: The columns under `observations="rows"`. The last three say where a node is.
        ROW_BOUND: The others lie within this of 0.
        NODE_ACTIONS: How many values an action has for each node.
        DISCRETE_SIZES: Under `actions="discrete"`, the choices of each of a node's entries.
        INFO_KEYS: What `report` writes.
    """

    __name__: str
    CLUSTER_FEATURES: tuple[str, ...]
    NODE_FEATURES: tuple[str, ...]
    FEATURE_RANGES: Mapping[str, tuple[float, float]]
    ROW_FEATURES: tuple[str, ...]
    ROW_BOUND: float
    NODE_ACTIONS: int
    DISCRETE_SIZES: tuple[int, ...]
    INFO_KEYS: tuple[str, ...]

    def blank_memory(self, nodes: int, slots: int) -> np.ndarray:
        """A buffer for what the features remember from one reading to the next."""

    def row_reader(self, scenario: Scenario, node_width: int) -> Rows:
        """Makes the reader of frames that have `node_width` features a node."""

    def as_discrete(self, action: np.ndarray) -> np.ndarray:
        """The discrete form of an action of shape (..., nodes, `NODE_ACTIONS`)."""

    def masks(self, leaders: np.ndarray, racks: np.ndarray) -> np.ndarray:
        """From (envs, nodes) each, the discrete choices that count, (envs, sum of sizes)."""

    # The rest are compiled.

    def observe(
        self,
        t: Telemetry,
        memory: Table[Byte],
        first: bool,
        now: Table[Float32],
        before: Table[Float32],
    ) -> None:
        """Fills the zeroed frame `now`. On the `first` reading, what is in memory is stale."""

    def expand(
        self,
        choices: Table[Float32],
        leaders: Table[Int32],
        racks: Table[Int32],
        out: Table[Float32],
    ) -> None:
        """Writes a discrete action as one with `NODE_ACTIONS` values a node."""

    def decode(self, t: Telemetry, action: Table[Float32], commands: Commands) -> None:
        """Turns a finite action into Commands for the jobs in `t`."""

    def judge(
        self, board: Scoreboard, job: JobTotals, twin: JobTotals, now_s: float, leaving: bool
    ) -> None:
        """Notes how a job has fared against its twin, at the end of a step or as it leaves."""

    def reward(self, board: Scoreboard) -> float:
        """The reward of the step that was just added to the sums."""

    def report(self, board: Scoreboard, info: np.ndarray) -> None:
        """Writes `INFO_KEYS` for the last action."""
