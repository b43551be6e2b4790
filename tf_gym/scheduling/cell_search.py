"""Finding free cells, at a cost that follows what has changed and not the cluster's size."""

import math

import numpy as np

from tf_gym.compiled.jit import inline, inner
from tf_gym.scenario.cluster import MAX_GPUS
from tf_gym.scheduling.cell_index import NEVER, Index
from tf_gym.scheduling.cells import (
    CLUSTER_LEVEL,
    GPU_LEVEL,
    NODE_LEVEL,
    POD_LEVEL,
    RACK_LEVEL,
    Cells,
)
from tf_gym.scheduling.timers import earliest, set_timer

# Three counts of GPUs, as digits to this base, still make an exact float.
_BASE = MAX_GPUS + 1.0


@inline
def free_counts(cells: Cells) -> int:
    """A mask in which bit k is set if some node has exactly k GPUs free."""
    index, nodes, changes = Index(cells.lookup), len(cells.free_mask), cells.changes[0]
    counts, afresh = index.counts, changes - index.head.seen >= nodes
    for turn in range(nodes if afresh else changes - index.head.seen):
        node = turn if afresh else _changed_node(cells, changes - 1 - turn)
        at, bits = len(counts) // 2 + node, 1 << cells.free[node]
        while at > 0 and counts[at] != bits:
            counts[at] = bits
            bits |= counts[at ^ 1]
            at //= 2
    index.head.seen = changes
    return counts[1]


@inline
def first_node(cells: Cells, wanted: int) -> int:
    """The first node whose free GPUs number any of `wanted`, a part of `free_counts` just now."""
    counts, at = Index(cells.lookup).counts, 1
    while at < len(counts) // 2:
        at = 2 * at + (counts[2 * at] & wanted == 0)
    return at - len(counts) // 2


@inner
def count_whole(cells: Cells, whole: int) -> int:
    """Brings `cells.available[whole]` up to date. Returns the whole cluster's."""
    available, seen = cells.available[whole], Index(cells.lookup).available_seen
    before = -1
    for turn in range(_pods_to_visit(cells, seen[whole])):
        pod = _pod_to_visit(cells, seen[whole], turn)
        if pod == before or cells.changed[pod] <= seen[whole]:
            continue
        before, in_pod = pod, 0
        for rack in range(cells.children[pod], cells.children[pod + 1]):
            in_rack = 0
            for node in range(cells.children[rack], cells.children[rack + 1]):
                cell = pod if whole == POD_LEVEL else rack if whole == RACK_LEVEL else node
                counts = whole == GPU_LEVEL or cells.free[cell] == cells.size[cell]
                available[node] = cells.free[node] * counts
                in_rack += available[node]
            available[rack] = in_rack
            in_pod += in_rack
        available[len(available) - 1] += in_pod - available[pod]
        available[pod] = in_pod
    seen[whole] = cells.changes[0]
    return available[len(available) - 1]


@inner
def tightest(cells: Cells, level: int, whole: int, gpus: int) -> int:
    """The first cell of a level that holds `gpus` with least to spare in it, then above it, or −1.

    A node goes by its free GPUs, and a rack or pod by those that `count_whole` has just counted.
    """
    index, available = Index(cells.lookup), cells.available[whole]
    slot = _slot_of(index, (gpus * CLUSTER_LEVEL + level) * CLUSTER_LEVEL + whole)
    question, length = index.questions[slot], len(index.answers) // len(index.questions)
    spare, before = index.answers[slot * length :][:length], -1
    if question.seen == NEVER:
        spare[:] = math.inf
    for turn in range(_pods_to_visit(cells, question.seen)):
        pod = _pod_to_visit(cells, question.seen, turn)
        if pod != before and cells.changed[pod] > question.seen:
            least = _tightest_in(cells, available, pod, level, gpus)[1]
            set_timer(spare, pod - cells.first[POD_LEVEL], least)
        before = pod
    question.seen = cells.changes[0]
    if spare[1] == math.inf:
        return -1
    return _tightest_in(cells, available, cells.first[POD_LEVEL] + earliest(spare), level, gpus)[0]


@inline
def _tightest_in(
    cells: Cells, available: np.ndarray, pod: int, level: int, gpus: int
) -> tuple[int, float]:
    """`tightest` within a pod, and a number by which to rank that cell against other pods'."""
    first, end = pod, pod + 1
    for _ in range(level, POD_LEVEL):
        first, end = cells.children[first], cells.children[end]
    best, least = -1, math.inf
    for cell in range(first, end):
        offered = cells.free[cell] if level == NODE_LEVEL else available[cell]
        if offered >= gpus:
            spare, above = float(offered), cell
            for _ in range(level, POD_LEVEL):
                above = cells.parent[above]
                spare = spare * _BASE + cells.free[above]
            if spare < least:
                best, least = cell, spare
    return best, least


@inline
def _slot_of(index: Index, name: int) -> int:
    """Where a question's answers are kept. A new one takes an unused place, or else another's."""
    slot = name % len(index.questions)
    for at in range(len(index.questions)):
        if index.questions[at].name == name:
            return at
        if index.questions[at].name == 0:
            slot = at
            break
    index.questions[slot].name, index.questions[slot].seen = name, NEVER
    return slot


@inline
def _pods_to_visit(cells: Cells, seen: int) -> int:
    """One for each change that is not yet `seen`, or each pod once if that is fewer."""
    return min(cells.changes[0] - seen, cells.first[CLUSTER_LEVEL] - cells.first[POD_LEVEL])


@inline
def _pod_to_visit(cells: Cells, seen: int, turn: int) -> int:
    if _pods_to_visit(cells, seen) < cells.changes[0] - seen:
        return cells.first[POD_LEVEL] + turn
    return cells.parent[cells.parent[_changed_node(cells, seen + turn)]]


@inline
def _changed_node(cells: Cells, change: int) -> int:
    return cells.log[change & (len(cells.log) - 1)]
