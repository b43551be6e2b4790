"""The cluster as nested cells (nodes, racks, pods, the whole), and which GPUs in them are free."""

import functools
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.compiled.jit import inline, inner, kernel
from tf_gym.scheduling.cell_index import new_index
from tf_gym.support.records import Table
from tf_gym.workload.runs import PIECE, Piece

GPU_LEVEL, NODE_LEVEL, RACK_LEVEL, POD_LEVEL, CLUSTER_LEVEL = range(5)
FREE, HELD = 1, -1


class Cells(NamedTuple):
    """Cells are numbered level by level, nodes first. Unless noted, arrays are (cells,).

    Attributes:
        size: GPUs in the cell.
        free: Those that no job holds.
        free_mask: The same as bits, (nodes,).
        parent: The cell above; -1 for the whole cluster.
        children: Cell c holds cells `children[c]` up to `children[c + 1]`, (cells + 1,).
        first: Level k is cells `first[k]` up to `first[k + 1]`, (6,).
        largest: The size of each level's largest cell, (5,).
        available: For each level below the cluster, the cell's GPUs in wholly free cells of that
            level when they were last counted, (4, cells).
        changes: How often a node's free GPUs have changed, (1,).
        changed: That count just after the latest change in the cell.
        log: The nodes of the latest changes, round and round. Its length is a power of 2.
        lookup: The buffer of an `Index`.
    """

    size: np.ndarray
    free: np.ndarray
    free_mask: np.ndarray
    parent: np.ndarray
    children: np.ndarray
    first: np.ndarray
    largest: np.ndarray
    available: np.ndarray
    changes: np.ndarray
    changed: np.ndarray
    log: np.ndarray
    lookup: np.ndarray


def new_cells(fabric: Fabric) -> Cells:
    """An empty cluster."""
    return Cells(*(array.copy() for array in _empty_cells(fabric)))


@functools.lru_cache(maxsize=4)
def _empty_cells(fabric: Fabric) -> Cells:
    first = np.cumsum([0, 0, fabric.nodes, fabric.racks, fabric.pods, 1])
    parent, size = np.full(first[-1], -1), np.zeros(first[-1], np.int64)
    below = np.arange(fabric.nodes)
    size[below] = fabric.node_gpus
    for level, group in enumerate((fabric.node_rack, fabric.node_pod, 0 * below), RACK_LEVEL):
        parent[below] = first[level] + group
        below = first[level] + group
        np.add.at(size, below, fabric.node_gpus)
    return Cells(
        size=size,
        free=size.copy(),
        free_mask=(1 << size[: fabric.nodes]) - 1,
        parent=parent,
        children=np.searchsorted(parent[:-1], np.arange(len(size) + 1)),
        first=first,
        largest=np.r_[1, np.maximum.reduceat(size, first[NODE_LEVEL:-1])],
        available=np.zeros((CLUSTER_LEVEL, len(size)), np.int64),
        changes=np.zeros(1, np.int64),
        changed=np.zeros(len(size), np.int64),
        log=np.zeros(1 << fabric.nodes.bit_length(), np.int64),
        lookup=new_index(fabric, CLUSTER_LEVEL),
    )


def cells_on(fabric: Fabric, usable: np.ndarray) -> Cells:
    """An empty cluster in which only the `usable` nodes, a mask of shape (nodes,), are free."""
    cells, others = new_cells(fabric), np.flatnonzero(~usable)
    held = np.zeros(len(others), PIECE)
    held["node"], held["mask"] = others, cells.free_mask[others]
    mark(cells, held, HELD)
    return cells


@inner
def take(cells: Cells, node: int, gpus: int, piece: Piece) -> int:
    """Takes up to `gpus` of a node's lowest free GPUs into `piece`. Returns how many."""
    gpus = min(gpus, cells.free[node])
    left = cells.free_mask[node]
    for _ in range(gpus):
        left &= left - 1
    piece.node, piece.mask = node, cells.free_mask[node] ^ left
    cells.free_mask[node] = left
    _count(cells, node, -gpus)
    return gpus


@kernel
def take_counts(cells: Cells, counts: np.ndarray, pieces: Table[Piece]) -> None:
    """Fills a piece for each row of `counts`, which is a node and how many of its GPUs to take."""
    for index in range(len(counts)):
        take(cells, counts[index, 0], counts[index, 1], pieces[index])


@kernel
def mark(cells: Cells, pieces: Table[Piece], change: int) -> None:
    """Frees the held GPUs in `pieces` if `change` is `FREE`, or holds free ones if it is `HELD`."""
    for index in range(len(pieces)):
        node, mask, gpus = pieces[index].node, pieces[index].mask, 0
        cells.free_mask[node] ^= mask
        while mask:
            mask &= mask - 1
            gpus += 1
        _count(cells, node, change * gpus)


@inline
def _count(cells: Cells, node: int, change: int) -> None:
    cell = cells.log[cells.changes[0] & (len(cells.log) - 1)] = node
    cells.changes[0] += 1
    while cell >= 0:
        cells.free[cell] += change
        cells.changed[cell] = cells.changes[0]
        cell = cells.parent[cell]
