"""Slots, as the observation shows them.

A node reports two *slots*, its lead job's and its guest's. A slot's readings are the node's, with
that job in the lead job's place; those that a guest does not report stay the lead job's. One job's
slots report the same job timers, so they can be found in the observation itself.
"""

import numpy as np

from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.tasks.v0.features import GUEST_COLUMNS, JOB_SIZE, LEAD_SHARE, SYNC

SLOTS = 2
# How many features a slot has in each step.
WIDTH = len(GUEST_COLUMNS)


def as_slots(nodes: np.ndarray) -> np.ndarray:
    """From (nodes, stack, F) to (slots, stack * WIDTH). Node n has slots 2n and 2n + 1."""
    slots = np.stack([nodes[..., :WIDTH], nodes[..., GUEST_COLUMNS]], axis=1)
    return slots.reshape(SLOTS * len(nodes), -1)


@inline
def job_key(size: float, sync: float, index: int) -> float:
    """From two of a slot's features and its index, a number that only one job's slots share."""
    return sync + 8.0 * size if size > 0 else -1.0 - index


@inner
def sort_by_key(keys: np.ndarray, order: np.ndarray, spare: np.ndarray) -> None:
    """Fills `order` with the slots by `job_key`. One job's stay in node order, so rack by rack."""
    alone = 0
    for s in range(len(keys) - 1, -1, -1):
        if keys[s] == -1.0 - s:
            order[alone] = s
            alone += 1
    end = alone
    for s in range(len(keys)):
        if keys[s] != -1.0 - s:
            order[end] = s
            end += 1
    # A merge sort of the rest. NumPy's would allocate, which a kernel cannot.
    width = 1
    while width < end - alone:
        for first in range(alone, end, 2 * width):
            middle, last = min(first + width, end), min(first + 2 * width, end)
            left, right = first, middle
            for at in range(first, last):
                if right == last or (left < middle and keys[order[left]] <= keys[order[right]]):
                    spare[at], left = order[left], left + 1
                else:
                    spare[at], right = order[right], right + 1
        for at in range(alone, end):
            order[at] = spare[at]
        width *= 2


def infer_leaders(newest: np.ndarray) -> np.ndarray:
    """`find_leaders` from the newest frames alone: from (envs, nodes, F) to (envs, nodes).

    It takes two jobs for one only if they have the same size and exactly the same iteration time.
    """
    leaders, nodes = np.empty(newest.shape[:2], np.int32), newest.shape[1]
    features = np.ascontiguousarray(newest[..., (JOB_SIZE, SYNC, LEAD_SHARE)], np.float32)
    _infer_leaders(features, np.empty(nodes), np.empty((2, nodes), np.int32), leaders)
    return leaders


@kernel
def _infer_leaders(
    features: np.ndarray, keys: np.ndarray, orders: np.ndarray, out: np.ndarray
) -> None:
    order = orders[0]
    for i in range(len(out)):
        for n in range(len(keys)):
            keys[n] = job_key(features[i, n, 0], features[i, n, 1], n)
        sort_by_key(keys, order, orders[1])
        first = 0
        while first < len(keys):
            job = order[first : run_end(order, first, keys)]
            first += len(job)
            for n in job:
                out[i, n] = job[0] if features[i, n, 2] > 0 else -1


@inline
def colocated(slot: int) -> int:
    """The other slot on the same node."""
    return slot ^ 1


@inline
def run_end(members: np.ndarray, first: int, keys: np.ndarray) -> int:
    """Where the run of slots with the same key, from position `first` in `members`, ends."""
    end = first + 1
    while end < len(members) and keys[members[end]] == keys[members[first]]:
        end += 1
    return end


@inline
def job_nodes(slot: np.ndarray) -> float:
    """How many nodes a slot's job has, including those on which it does not report."""
    return 1.0 / max(1e-3, 1.0 - slot[JOB_SIZE]) ** 2
