"""Running independent tasks in this process, in local workers or on a Ray cluster."""

import copy
import logging
import os
import pickle
import signal
import socket
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import urlsplit

from tf_gym.support.errors import InputError, WorkersDiedError, missing_extra

Task = TypeVar("Task")
Result = TypeVar("Result")
Finished = Generator[tuple[int, Any], None, None]

# A task that kills its worker this often is taken to be the cause.
MOST_DEATHS = 3
_DEATHS = (
    f"Worker processes died {MOST_DEATHS} times over the same work. They may be out of memory: "
    "use fewer workers, or one, to see the cause."
)
_RAY_LOSSES = (
    *("WorkerCrashedError", "OutOfMemoryError", "ObjectLostError"),
    *("NodeDiedError", "LocalRayletDiedError"),
)
# Workers are the parallelism, so their libraries must not each take every core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: int = 1,
    ray_address: str | None = None,
) -> list[Result]:
    """Returns `[function(task) for task in tasks]`, however the work is spread.

    A task whose worker dies is run again. An exception in a task is raised here.

    Args:
        function: May be a lambda or a closure. Its result must depend on the task alone.
        tasks: Its arguments.
        workers: Processes on this machine; 1 means this process.
        ray_address: A running Ray cluster to use instead.
    """
    with closing(as_finished(function, tasks, workers, ray_address)) as finished:
        results = dict(finished)
    return [results[index] for index in range(len(tasks))]


def as_finished(
    function: Callable[[Task], Any], tasks: Sequence[Task], workers: int, ray_address: str | None
) -> Finished:
    """Yields each task's index and result as it finishes. Closing it stops the workers."""
    check_workers(workers, ray_address)
    if ray_address:
        return _on_ray(function, tasks, ray_address)
    if workers > 1 and len(tasks) > 1:
        return _in_processes(function, tasks, workers)
    return ((index, function(task)) for index, task in enumerate(tasks))


def check_workers(workers: int, ray_address: str | None) -> None:
    """Raises unless these are a way to spread work. Call it before writing anything."""
    if not isinstance(workers, int) or workers < 1:
        raise InputError(f"workers must be a whole number from 1 up, not {workers!r}.")
    if ray_address and workers > 1:
        raise InputError("Ray uses all of its cluster's CPUs. Give workers or ray, not both.")


def _in_processes(function: Callable[[Task], Any], tasks: Sequence[Task], workers: int) -> Finished:
    # Unlike the standard library's, these workers take lambdas and need no `__main__` guard.
    import loky

    left, deaths = dict(enumerate(tasks)), 0
    while left:
        pool = loky.ProcessPoolExecutor(
            min(workers, len(left)),
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=_ONE_THREAD,
        )
        try:
            indices = {
                pool.submit(_call, function, task, None): index for index, task in left.items()
            }
            for future in as_completed(indices):
                result, deaths = future.result(), 0
                del left[indices[future]]
                yield indices[future], result
        except pickle.PicklingError as error:
            raise InputError(
                "The work cannot be sent to other processes, because it holds something like an "
                "open file or a lock. Create that inside the factory, or use one worker."
            ) from error
        except BrokenExecutor as error:
            deaths += 1
            if deaths == MOST_DEATHS:
                raise WorkersDiedError(_DEATHS) from error
        finally:
            pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and the parent answers for everybody.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A task's prints must not end up in the parent's JSON.
    os.dup2(2, 1)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """Ends this worker if its parent is killed outright."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _on_ray(function: Callable[[Task], Any], tasks: Sequence[Task], address: str) -> Finished:
    try:
        import ray
    except ImportError:
        raise missing_extra("Running on Ray", "ray") from None

    # A connection that the caller made is used, and left open.
    ours = not ray.is_initialized()
    if ours:
        try:
            _knock(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Ray cluster at {address!r} ({error}). Give the host:port that "
                "`ray start --head` printed, or auto."
            ) from error
    left: dict[Any, int] = {}
    try:
        # We count the deaths ourselves, because Ray's retries do not cover every loss of a node.
        call, shared = ray.remote(max_retries=0)(_call), ray.put(function)
        here, deaths = os.getcwd(), Counter[int]()
        lost = tuple(getattr(ray.exceptions, name) for name in _RAY_LOSSES)
        left = {call.remote(shared, task, here): index for index, task in enumerate(tasks)}
        while left:
            (done,), _ = ray.wait(list(left))
            index = left.pop(done)
            try:
                result = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except lost as error:
                deaths[index] += 1
                if deaths[index] == MOST_DEATHS:
                    raise WorkersDiedError(_DEATHS) from error
                left[call.remote(shared, tasks[index], here)] = index
            else:
                yield index, result
    finally:
        for waiting in left:
            ray.cancel(waiting, force=True)
        if ours:
            ray.shutdown()


def _knock(address: str) -> None:
    """Fails within seconds where Ray would retry for minutes, or start a cluster of its own."""
    if address != "auto":
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it has no host and port")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


def _call(function: Callable[[Any], Any], task: Any, folder: str | None) -> Any:
    # Ray's workers start wherever its cluster did, but tasks may hold relative paths.
    if folder and os.path.isdir(folder):
        os.chdir(folder)
    try:
        return function(task)
    except Exception as error:
        # One that cannot be rebuilt from its arguments would look like the death of its worker.
        try:
            copy.deepcopy(error)
        except Exception:
            raise RuntimeError("".join(traceback.format_exception(error))) from None
        raise
