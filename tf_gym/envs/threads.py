"""Running the kernel on a batch with several threads."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tf_gym.envs.batch import Batch

# Waking a thread costs about as much as stepping this many nodes.
_NODES_A_THREAD = 256
_MOST_THREADS = 256


def usable_threads(asked: int | None, envs: int, nodes: int) -> int:
    """How many threads to use: as asked, or one a core while each has enough to do."""
    if asked is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        asked = min(cores or 1, envs * nodes // _NODES_A_THREAD)
    return max(1, min(asked, envs, _MOST_THREADS))


def play_in_threads(
    threads: int,
    stride: int,
    batch: Batch,
    actions: np.ndarray,
    obs: np.ndarray,
    infos: np.ndarray,
) -> bool:
    """Runs the kernel on every row, and returns what it does.

    Rows are independent, so who plays which changes nothing. Each thread starts on a share of its
    own, and then helps the others. Reverse `stride` from one call to the next, so that the rows
    played last, which are still cached, go first.
    """
    envs, rows, play = len(batch.rows), batch.rows, batch.play
    taken = np.zeros(envs, np.uint8)
    shared = (rows, actions.reshape(-1), obs.reshape(-1), infos.reshape(-1), taken)
    firsts = [envs * (i + (stride < 0)) // threads - (stride < 0) for i in range(threads)]
    others = [_pool(os.getpid()).submit(play, *shared, first, stride) for first in firsts[1:]]
    try:
        return play(*shared, firsts[0], stride)
    finally:
        for other in others:
            other.result()


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="tf_gym")
