"""What a node's network reads: the cluster's features, its own, and its context."""

import numpy as np
from pydantic import Field, field_validator

from tf_gym.cluster.fabric import build_fabric
from tf_gym.compiled.jit import inline, kernel
from tf_gym.compiled.tables import copy_items
from tf_gym.scenario.base import Settings
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import unknown
from tf_gym.support.records import Table
from tf_gym.tasks.frames import Layout
from tf_gym.tasks.v0.context import neighbours, summary
from tf_gym.tasks.v0.context.neighbours import BLOCKS, TRAITS
from tf_gym.tasks.v0.context.records import JobSummary, SlotSummary
from tf_gym.tasks.v0.context.slots import (
    SLOTS,
    WIDTH,
    as_slots,
    colocated,
    job_key,
    run_end,
    sort_by_key,
)
from tf_gym.tasks.v0.features import JOB_SIZE, NODE_FEATURES, SYNC, F, X

_SLOT, _JOB = SlotSummary.dtype, JobSummary.dtype
_SLOT_NAMES, _JOB_NAMES = _SLOT.names or (), _JOB.names or ()
_SLOT_WIDTH, _JOB_WIDTH = len(_SLOT_NAMES), len(_JOB_NAMES)
# A node reads the summaries of both its slots, and the neighbours of the first.
CONTEXT_FEATURES = (
    *(f"{slot}_slot_{name}" for slot in ("lead", "guest") for name in _SLOT_NAMES),
    *(f"{slot}_whole_job_{name}" for slot in ("lead", "guest") for name in _JOB_NAMES),
    *(f"{block}_{name}" for block in neighbours.BLOCK_NAMES for name in neighbours.TRAIT_NAMES),
)


class Inputs(Settings):
    """A choice of inputs.

    Attributes:
        features: Which of a node's own features.
        extras: How many to read of the features that another task adds after those.
        frames: How many steps of them and of the cluster's, newest first.
        context: Whether to add the context, which draws on every feature and the whole stack.
    """

    features: tuple[str, ...] = Field(default=NODE_FEATURES, min_length=1)
    extras: int = Field(default=0, ge=0, le=256)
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
        own = X + len(self.features) + self.extras
        return self.frames * own + len(CONTEXT_FEATURES) * self.context


class InputReader:
    """Turns one scenario's flat observations, of `node_width` features a node, into inputs."""

    def __init__(self, scenario: Scenario, inputs: Inputs, node_width: int = F) -> None:
        self._inputs = inputs
        fabric, stack = build_fabric(scenario.cluster), scenario.control.stack
        self._uplinks = neighbours.uplink_numbers(fabric.node_rack, fabric.node_pod)
        # A stack shorter than `frames` has its oldest step repeated.
        ages = np.minimum(np.arange(inputs.frames), stack - 1)
        features = [NODE_FEATURES.index(name) for name in inputs.features]
        features += range(F, F + inputs.extras)
        layout = Layout(fabric.nodes, stack, X, node_width)
        cluster, nodes = layout.split(np.arange(layout.size, dtype=np.uint32))
        shared = np.tile(cluster[ages], (fabric.nodes, 1, 1))
        picks = np.concatenate([shared, nodes[:, ages][..., features]], axis=-1)
        self._picks = np.ascontiguousarray(picks.reshape(fabric.nodes, -1))
        self._slot_picks = np.ascontiguousarray(as_slots(nodes))
        slots, links = len(self._slot_picks), int(self._uplinks.max()) + 1
        summaries = _SLOT_WIDTH + _JOB_WIDTH + (1 + BLOCKS) * TRAITS
        # Each slot's key takes two values of scratch space, and its place in the order two more.
        self._scratch_size = slots * (4 + stack * WIDTH + summaries) + links * TRAITS
        self._width, self._size = inputs.size, layout.size

    def rows(self, obs: np.ndarray, spare: int = 0) -> np.ndarray:
        """Observations, (..., size), as float32 (... * nodes, inputs), then `spare` columns."""
        obs = np.ascontiguousarray(obs, np.float32).reshape(-1, self._size)
        out = np.empty((len(obs) * len(self._picks), self._width + spare), np.float32)
        if self._inputs.context:
            # A read-only array would be compiled for anew. Threads may share a reader.
            obs, scratch = (
                obs if obs.flags.writeable else obs.copy(),
                np.empty(self._scratch_size, np.float32),
            )
            _read(obs, self._picks, self._slot_picks, self._uplinks, scratch, out)
        else:
            out[:, : self._width] = obs.take(self._picks, axis=1).reshape(len(out), -1)
        return out


@kernel
def _read(
    obs: np.ndarray,
    picks: np.ndarray,
    slot_picks: np.ndarray,
    uplinks: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """One cluster at a time, through scratch space that stays in the processor's cache."""
    count = len(slot_picks)
    keys, orders = (
        scratch[: 2 * count].view(np.float64),
        scratch[2 * count : 4 * count].view(np.int32),
    )
    cleared = scratch[4 * count :]
    slots, rest = _take(cleared, count, slot_picks.shape[1])
    slot_values, rest = _take(rest, count, _SLOT_WIDTH)
    job_values, rest = _take(rest, count, _JOB_WIDTH)
    flat_blocks, rest = _take(rest, count, BLOCKS * TRAITS)
    blocks, sums = flat_blocks.reshape(count, BLOCKS, TRAITS), rest.reshape(-1, TRAITS)
    for i in range(len(obs)):
        cleared.fill(0)
        _read_slots(obs[i], slot_picks, slots, keys)
        sort_by_key(keys, orders[:count], orders[count:])
        _describe(slots, keys, orders[:count], uplinks, slot_values, job_values, sums, blocks)
        for n in range(len(picks)):
            row, at = out[i * len(picks) + n], picks.shape[1]
            _gather(obs[i], picks[n], row)
            for part in (slot_values, job_values):
                copy_items(part[SLOTS * n], row[at:], part.shape[1])
                copy_items(part[SLOTS * n + 1], row[at + part.shape[1] :], part.shape[1])
                at += SLOTS * part.shape[1]
            copy_items(flat_blocks[SLOTS * n], row[at:], BLOCKS * TRAITS)


@inline
def _take(space: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """A matrix at the start of some scratch space, and the rest."""
    return space[: rows * columns].reshape(rows, columns), space[rows * columns :]


@inline
def _read_slots(obs: np.ndarray, picks: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> None:
    for s in range(len(picks)):
        size = obs[picks[s, JOB_SIZE]]
        keys[s] = job_key(size, obs[picks[s, SYNC]], s)
        if s % SLOTS == 0:
            for at in range(0, picks.shape[1], WIDTH):
                copy_items(obs[picks[s, at] :], slots[s, at:], WIDTH)
        elif size > 0:
            # Nothing is read of any other guest.
            _gather(obs, picks[s], slots[s])


@inline
def _gather(values: np.ndarray, picks: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(picks)):
        out[k] = values[picks[k]]


@inline
def _describe(
    slots: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    uplinks: np.ndarray,
    slot_values: np.ndarray,
    job_values: np.ndarray,
    sums: np.ndarray,
    blocks: np.ndarray,
) -> None:
    racks, pods = uplinks[neighbours.RACK_UPLINK], uplinks[neighbours.POD_UPLINK]
    own: Table[SlotSummary] = slot_values.reshape(-1).view(_SLOT)
    jobs: Table[JobSummary] = job_values.reshape(-1).view(_JOB)
    traits, users = sums[: len(slots)], sums[len(slots) :]
    # The second pass needs the first to have seen every job.
    for stage in range(2):
        first = 0
        while first < len(slots):
            job = order[first : run_end(order, first, keys)]
            first += len(job)
            # A guest inside one node counts only as GPUs, in the lead job's summary.
            if job[0] % SLOTS and not slots[job[0], JOB_SIZE] > 0:
                continue
            if stage == 1:
                neighbours.tell_job(slots, job, uplinks, traits, users, blocks)
                continue
            for s in job:
                summary.describe_slot(slots[s], slots[colocated(s)], own[s])
            summary.describe_job(slots, job, racks, pods, own, jobs)
            for s in job:
                neighbours.note_traits(slots[s], own[s], jobs[s], traits[s])
            neighbours.count_job(slots, job, uplinks, traits, users)
