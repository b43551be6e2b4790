"""What a node's network reads: the cluster's features, its own, and a summary of its job's.

Whether a rack should split off depends on the job's other racks, and racks that see different
things disagree. Nodes with the same lead job report the same job timers, so they can be found in
the observation itself, and each is given the same summary of them all.
"""

import math

import numpy as np
from pydantic import Field, field_validator

from tf_gym.envs import observation as at
from tf_gym.envs.observation import NODE_FEATURES, F, X
from tf_gym.envs.view import ClusterView
from tf_gym.scenario.base import Settings
from tf_gym.support.errors import unknown
from tf_gym.support.jit import inline, inner, kernel

# Averaged over the stack, because in one step they mostly show where the bursts fell.
_SMOOTHED = (at.RACK_JOBS, at.POD_JOBS, at.VOLUME, at.WAIT, at.COMPUTE_TIME, at.POWER, at.COMPUTE)
# Averaged over the job's nodes.
_POOLED = (at.IN_RACK, at.IN_POD, at.LEAD_SHARE, at.LIMIT, at.COMPUTE_TIME, at.RACK_OTHER)
# Where each part of the context starts.
_OWN = len(_SMOOTHED)
_BESIDE = _OWN + 10
_JOB = _BESIDE + 6
_JOB_POOLED = _JOB + 17
CONTEXT = _JOB_POOLED + len(_POOLED)
_LEAST_SPARE = 0.1


class Inputs(Settings):
    """A choice of inputs.

    Attributes:
        features: Which of a node's own features.
        frames: How many steps of them and of the cluster's, newest first.
        context: Whether to add the summary, which draws on every feature and the whole stack.
    """

    features: tuple[str, ...] = Field(default=NODE_FEATURES, min_length=1)
    frames: int = Field(default=2, ge=1, le=64)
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
        self._view, self._size = view, inputs.size
        self._places = np.stack([view.node_rack, view.node_pod])
        # A stack shorter than `frames` has its oldest step repeated.
        self._ages = np.minimum(np.arange(inputs.frames), view.scenario.control.stack - 1)
        self._features = np.array([NODE_FEATURES.index(name) for name in inputs.features])

    def rows(self, obs: np.ndarray) -> np.ndarray:
        """Observations, (..., size), as float32 (... * nodes, inputs)."""
        cluster, nodes = self._view.split_observation(obs.reshape(-1, obs.shape[-1]))
        jobs = nodes[:, :, 0, at.SYNC] + np.float64(8) * nodes[:, :, 0, at.JOB_SIZE]
        rows = np.zeros((*jobs.shape, self._size), np.float32)
        order = jobs.argsort(axis=1, kind="stable")
        histories = nodes.reshape(*jobs.shape, -1).copy()
        _fill(
            cluster.copy(), histories, jobs, order, self._places, self._ages, self._features, rows
        )
        return rows.reshape(-1, self._size)


@kernel
def _fill(
    cluster: np.ndarray,
    histories: np.ndarray,
    jobs: np.ndarray,
    order: np.ndarray,
    places: np.ndarray,
    ages: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
) -> None:
    count = rows.shape[1]
    stack = cluster.shape[1]
    plain = len(ages) * (X + len(features))
    for i in range(len(rows)):
        nodes = histories[i]
        for n in range(count):
            for frame in range(len(ages)):
                row = rows[i, n, frame * (X + len(features)) :]
                for k in range(X):
                    row[k] = cluster[i, ages[frame], k]
                for k in range(len(features)):
                    row[X + k] = nodes[n, ages[frame] * F + features[k]]
        if rows.shape[2] == plain:
            continue
        context = rows[i, :, plain:]
        for n in range(count):
            _describe_node(nodes[n], stack, context[n])
        first = 0
        for end in range(1, count + 1):
            n = order[i, first]
            if end == count or jobs[i, order[i, end]] != jobs[i, n] or not nodes[n, at.JOB_SIZE]:
                _describe_job(nodes, order[i, first:end], places, context)
                first = end
        for tier in range(2):
            _describe_neighbours(nodes, jobs[i], places[tier], context[:, _BESIDE + 3 * tier :])


@inline
def _job_nodes(node: np.ndarray) -> float:
    return 1.0 / (1.0 - node[at.JOB_SIZE]) ** 2


@inline
def _pressure(other_load: float, job_load: float) -> float:
    """The log of how much slower a link is than when clear, if jobs yield half their load."""
    return -math.log(max(_LEAST_SPARE, 1.0 - other_load - 0.5 * job_load))


@inner
def _describe_node(node: np.ndarray, stack: int, out: np.ndarray) -> None:
    for k in range(len(_SMOOTHED)):
        for age in range(stack):
            out[k] += node[age * F + _SMOOTHED[k]] / stack
    own, size = out[_OWN:], _job_nodes(node)
    own[0] = 1.0 / max(1.0, node[at.RACK_SHARE] * size)
    own[1] = 1.0 / max(1.0, node[at.POD_SHARE] * size)
    own[2] = _pressure(node[at.RACK_OTHER], out[0]) * (node[at.RACK_SHARE] < 1)
    own[3] = _pressure(node[at.POD_OTHER], out[1]) * (node[at.POD_SHARE] < 1)
    # The power that its GPUs draw while they compute shows how hard a limit will bite.
    own[4] = min(2.0, out[5] / max(0.1, out[6]))


@inner
def _describe_job(
    nodes: np.ndarray, team: np.ndarray, places: np.ndarray, context: np.ndarray
) -> None:
    """Summarises the nodes that one job leads, and relates each to the summary."""
    job = context[team[0], _JOB:]
    worst = worst_in_pod = setter = team[0]
    racks = 0.0
    for n in team:
        node, own = nodes[n], context[n, _OWN:]
        worst = n if own[2] > context[worst, _OWN + 2] else worst
        worst_in_pod = n if own[3] > context[worst_in_pod, _OWN + 3] else worst_in_pod
        setter = n if node[at.COMPUTE_TIME] > nodes[setter, at.COMPUTE_TIME] else setter
        racks += own[0] / len(team)
        job[0] += (own[0] > 0.75) / len(team)
        job[1] = max(job[1], 1.0 - own[0])
        job[2] = max(job[2], node[at.POD_SHARE])
        job[3] += own[2] / len(team)
        job[4] += own[3] / len(team)
        job[5] = max(job[5], node[at.RACK_OTHER] * (node[at.RACK_SHARE] < 1))
        job[6] = max(job[6], node[at.POD_OTHER] * (node[at.POD_SHARE] < 1))
        for k in range(len(_POOLED)):
            context[team[0], _JOB_POOLED + k] += node[_POOLED[k]] / len(team)
    for n in team:
        if places[0, n] != places[0, worst]:
            job[7] = max(job[7], context[n, _OWN + 2])
    size = _job_nodes(nodes[worst])
    job[8], job[9] = context[worst, _OWN + 2], context[worst_in_pod, _OWN + 3]
    job[10], job[11] = context[worst, _OWN], context[worst_in_pod, _OWN + 1]
    job[12], job[13] = 1.0 / max(1.0, racks * size), min(1.0, len(team) / size)
    job[14], job[15] = nodes[setter, at.LIMIT], job[9] - job[8]
    job[16] = nodes[worst, at.POD_SHARE] < 1
    for n in team:
        for k in range(_JOB, CONTEXT):
            context[n, k] = context[team[0], k]
        own = context[n, _OWN:]
        own[5], own[6] = places[0, n] == places[0, worst], places[1, n] == places[1, worst]
        own[7], own[8] = job[8] - own[2], job[9] - own[3]
        own[9] = nodes[n, at.LIMIT] - job[14]


@inner
def _describe_neighbours(
    nodes: np.ndarray, jobs: np.ndarray, place: np.ndarray, out: np.ndarray
) -> None:
    """For each node, how hard other jobs in its rack or pod communicate, wait and group."""
    first = 0
    for end in range(1, len(place) + 1):
        if end < len(place) and place[end] == place[first]:
            continue
        for n in range(first, end):
            intensity = wait = grouped = 0.0
            for other in range(first, end):
                weight = (
                    (jobs[other] != jobs[n])
                    * (nodes[other, at.RACK_SHARE] < 1)
                    * nodes[other, at.INTENSITY]
                )
                intensity += weight
                wait += weight * nodes[other, at.WAIT]
                grouped += weight * nodes[other, at.IN_RACK]
            out[n, 0], out[n, 1] = intensity / (end - first), wait / (end - first)
            out[n, 2] = grouped / (end - first)
        first = end
