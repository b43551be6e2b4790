"""What a node's network reads: the cluster's features, its own, and its context."""

import math

import numpy as np
from pydantic import Field, field_validator

from tf_gym.controllers.reading import neighbours, summary
from tf_gym.controllers.reading.teams import run_end, team_keys
from tf_gym.envs.observation import NODE_FEATURES, X
from tf_gym.envs.view import ClusterView
from tf_gym.scenario.base import Settings
from tf_gym.support.errors import unknown
from tf_gym.support.jit import kernel

_SHAPES = (
    (summary.NODE.itemsize // np.float32().itemsize,),
    (summary.TEAM.itemsize // np.float32().itemsize,),
    (neighbours.BLOCKS, neighbours.TRAITS),
)
CONTEXT = sum(map(math.prod, _SHAPES))


class Inputs(Settings):
    """A choice of inputs.

    Attributes:
        features: Which of a node's own features.
        frames: How many steps of them and of the cluster's, newest first.
        context: Whether to add the context, which draws on every feature and the whole stack.
    """

    features: tuple[str, ...] = Field(default=NODE_FEATURES, min_length=1)
    frames: int = Field(default=1, ge=1, le=64)
    context: bool = True

    @field_validator("features")
    @classmethod
    def _known(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        for name in features:
            if name not in NODE_FEATURES:
                raise unknown("feature", name, NODE_FEATURES)
        return features

    @property
    def size(self) -> int:
        """How many values a node has."""
        return self.frames * (X + len(self.features)) + CONTEXT * self.context


class InputReader:
    """Turns one scenario's observations into rows of inputs."""

    def __init__(self, view: ClusterView, inputs: Inputs) -> None:
        self._view, self._inputs = view, inputs
        self._places = neighbours.place_numbers(view.node_rack, view.node_pod)
        self._sums_shape = (self._places.max() + 1, neighbours.SUMS, neighbours.TRAITS)
        stack = view.scenario.control.stack
        # A stack shorter than `frames` has its oldest step repeated.
        ages = np.minimum(np.arange(inputs.frames), stack - 1)
        features = [NODE_FEATURES.index(name) for name in inputs.features]
        size = stack * (X + view.num_nodes * len(NODE_FEATURES))
        cluster, nodes = view.split_observation(np.arange(size))
        shared = np.tile(cluster[ages], (view.num_nodes, 1, 1))
        picks = np.concatenate([shared, nodes[:, ages][..., features]], axis=-1)
        self._picks = picks.reshape(view.num_nodes, -1)

    def rows(self, obs: np.ndarray) -> np.ndarray:
        """Observations, (..., size), as float32 (... * nodes, inputs)."""
        obs = obs.reshape(-1, obs.shape[-1])
        rows = obs.take(self._picks, axis=1).reshape(-1, self._picks.shape[1])
        if not self._inputs.context:
            return rows
        parts = [part.reshape(len(rows), -1) for part in self.context(obs)]
        return np.concatenate([rows, *parts], axis=1)

    def context(self, obs: np.ndarray) -> list[np.ndarray]:
        """For (envs, size): the values of `summary.NODE`, of `summary.TEAM`, and the blocks."""
        nodes = self._view.split_observation(obs)[1]
        keys = team_keys(nodes[:, :, 0])
        parts = [np.zeros((*keys.shape, *shape), np.float32) for shape in _SHAPES]
        sums = np.zeros((len(obs), *self._sums_shape), np.float32)
        # A stable sort leaves each team in node order, and so rack by rack.
        order = keys.argsort(axis=1, kind="stable")
        readings = nodes.reshape(*keys.shape, -1).copy()
        _describe(readings, keys, order, self._places, sums, *parts)
        return parts


@kernel
def _describe(
    readings: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
    node_values: np.ndarray,
    team_values: np.ndarray,
    blocks: np.ndarray,
) -> None:
    racks, pods = places[neighbours.RACK], places[neighbours.POD]
    for i in range(len(readings)):
        nodes = readings[i]
        # Viewed as records only here, where it is free. NumPy takes microseconds over each.
        own = node_values[i].reshape(-1).view(summary.NODE)
        teams = team_values[i].reshape(-1).view(summary.TEAM)
        # Each pass needs the one before it to have seen every team.
        for stage in range(3):
            first = 0
            while first < len(nodes):
                team = order[i, first : run_end(order[i], first, keys[i])]
                first += len(team)
                if stage == 0:
                    for n in team:
                        summary.describe_node(nodes[n], own[n])
                    summary.describe_team(nodes, team, racks, pods, own, teams)
                    for n in team:
                        neighbours.count_node(nodes[n], own[n], teams[n], places, n, sums[i])
                elif stage == 1:
                    neighbours.count_team(nodes, team, places, sums[i], blocks[i])
                else:
                    neighbours.tell_team(nodes, team, places, sums[i], blocks[i])
