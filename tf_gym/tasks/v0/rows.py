"""The observation as one row a node: what the shipped networks read, scaled, and where it is."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.jit import kernel
from tf_gym.scenario.scenario import Scenario
from tf_gym.tasks.task import Task
from tf_gym.tasks.v0.context.inputs import CONTEXT_FEATURES, InputReader, Inputs
from tf_gym.tasks.v0.features import CLUSTER_FEATURES, NODE_FEATURES

_SCALED = (*(f"cluster_{name}" for name in CLUSTER_FEATURES), *NODE_FEATURES, *CONTEXT_FEATURES)
_OWN = len(CLUSTER_FEATURES) + len(NODE_FEATURES)
PLACES = ("rack", "pod", "first_node")
ROW_FEATURES: tuple[str, ...] = (*_SCALED, *PLACES)
# A scaled value is clipped here, so that an unusual cluster cannot swamp a network.
ROW_BOUND = 10.0

# Each column's centre and spread: about its mean and its deviation, but at least 0.05, on
# `default`'s train split. They are part of the observation, and so never change.
_SCALES = json.loads(Path(__file__).with_name("row_scales.json").read_text(encoding="utf-8"))
CENTRES, SPREADS = np.array([_SCALES[name] for name in _SCALED], np.float32).T.copy()


class RowReader:
    """Turns one scenario's flat observations into rows.

    Args:
        extras: The centre and spread of each feature to read after `Thunderfield-v0`'s.
    """

    def __init__(
        self, scenario: Scenario, node_width: int, extras: Sequence[tuple[float, float]] = ()
    ) -> None:
        self._inputs = InputReader(scenario, Inputs(extras=len(extras)), node_width)
        scales = [_SCALES[name] for name in _SCALED]
        scales[_OWN:_OWN] = extras
        self._centres, self._spreads = np.array(scales, np.float32).T.copy()
        fabric = build_fabric(scenario.cluster)
        self._places = np.column_stack([fabric.node_rack, fabric.node_pod]).astype(np.float32)

    def read(self, obs: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        """From (envs, size) and (envs, nodes), float32 (envs, nodes, len(ROW_FEATURES))."""
        rows = self._inputs.rows(obs, len(PLACES))
        leaders = np.ascontiguousarray(leaders, np.int32)
        _finish(rows, self._centres, self._spreads, self._places, leaders)
        return rows.reshape(*leaders.shape, -1)


def row_reader(scenario: Scenario, node_width: int) -> RowReader:
    """The reader of frames that have `node_width` features a node."""
    return RowReader(scenario, node_width)


def row_features(extras: Sequence[str]) -> tuple[str, ...]:
    """The columns of rows with some extra features."""
    return (*ROW_FEATURES[:_OWN], *extras, *ROW_FEATURES[_OWN:])


def row_inputs(task: Task) -> Inputs:
    """The inputs that a task's rows hold."""
    return Inputs(extras=len(task.ROW_FEATURES) - len(ROW_FEATURES))


def unscaled(rows: np.ndarray, name: str) -> np.ndarray:
    """One of a node's features in rows, as it was before scaling."""
    column = _SCALED.index(name)
    return rows[..., column] * SPREADS[column] + CENTRES[column]


@kernel
def _finish(
    rows: np.ndarray,
    centres: np.ndarray,
    spreads: np.ndarray,
    places: np.ndarray,
    leaders: np.ndarray,
) -> None:
    """Scales the inputs, and adds the `PLACES`."""
    bound, end = np.float32(ROW_BOUND), len(centres)
    for i in range(len(leaders)):
        for n in range(len(places)):
            row = rows[i * len(places) + n]
            for k in range(end):
                row[k] = min(bound, max(-bound, (row[k] - centres[k]) / spreads[k]))
            row[end], row[end + 1], row[end + 2] = places[n, 0], places[n, 1], leaders[i, n]
