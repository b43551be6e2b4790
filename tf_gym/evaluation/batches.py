"""Playing many episodes at once, in native batches, on the cores that this process may use."""

import functools
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tf_gym.evaluation.episodes import as_table
from tf_gym.ids.registry import make_batch

# A network's cost for an observation has mostly stopped falling by this many.
MOST_TOGETHER = 32
# With more, they would mostly wait for each other's turns in Python.
_MOST_THREADS = 4
# A constant action is held for about this many steps of one node, after which Ctrl-C is heard.
_HELD_NODE_STEPS = 1024


def usable_threads() -> int:
    """As many as NumPy's matrix products may take, which is one in a worker process."""
    counts = [library["num_threads"] for library in _blas().info()]
    return min(_MOST_THREADS, min(counts, default=1))


class Batches:
    """Plays a controller's episodes in batches. No figure depends on the number of threads.

    Args:
        env: The id.
        arguments: Those that make one of its environments.
    """

    def __init__(self, env: str, arguments: Mapping[str, Any], controller: Any) -> None:
        self._id, self._arguments, self._controller = env, dict(arguments), controller
        if getattr(controller, "is_constant", False):
            # The same steps in fewer calls, while each cluster stays in the processor's cache.
            nodes = arguments["scenario"].cluster.nodes
            self._arguments["hold"] = max(1, _HELD_NODE_STEPS // nodes)

    def play(self, episodes: Sequence[int]) -> np.ndarray:
        """Each episode's outcome, as a structured array."""
        parts = [episodes[i : i + MOST_TOGETHER] for i in range(0, len(episodes), MOST_TOGETHER)]
        threads, stop = usable_threads(), threading.Event()
        if min(threads, len(parts)) == 1 or not getattr(self._controller, "thread_safe", False):
            played = [self._finish(*self._begin(part, threads), stop) for part in parts]
            return np.concatenate(played)
        played = []
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            try:
                for first in range(0, len(parts), threads):
                    # Histories are built here, since a user's placement may not be thread-safe.
                    begun = (self._begin(part, 1) for part in parts[first : first + threads])
                    running = [pool.submit(self._finish, *batch, stop) for batch in begun]
                    played += [one.result() for one in running]
            finally:
                stop.set()
        return np.concatenate(played)

    def _begin(self, episodes: Sequence[int], threads: int) -> tuple[Any, Any]:
        """A batch and its first observations."""
        envs = make_batch(self._id, len(episodes), num_threads=threads, **self._arguments)
        return envs, envs.reset(options={"episode": list(episodes)})[0]

    def _finish(self, envs: Any, obs: Any, stop: threading.Event) -> np.ndarray:
        state, starts = None, np.ones(envs.num_envs, bool)
        while not stop.is_set():
            actions, state = self._controller.predict(
                obs, state=state, episode_start=starts, deterministic=True
            )
            obs, _, _, starts, _ = envs.step(actions)
            if starts.all():
                return as_table([envs.outcome(index) for index in range(envs.num_envs)])
        raise InterruptedError


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
