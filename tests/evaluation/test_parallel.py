import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from tf_gym.evaluation.parallel import run_tasks
from tf_gym.support.errors import InputError


@pytest.mark.parametrize("workers", [1, 2])
def test_results_are_in_task_order(workers):
    offset = 10
    results = run_tasks(lambda n: time.sleep(0.2 * (n == 0)) or n + offset, range(4), workers)
    assert results == [10, 11, 12, 13]


def test_a_killed_worker_loses_nothing(tmp_path):
    mark = tmp_path / "killed"

    def square(n):
        if n == 3 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n * n

    assert run_tasks(square, range(6), 2) == [0, 1, 4, 9, 16, 25]
    assert mark.exists()


def test_a_task_that_always_kills_its_worker_is_given_up():
    with pytest.raises(ChildProcessError, match="fewer workers"):
        run_tasks(lambda _: os._exit(1), [0, 1], 2)


def test_a_tasks_error_keeps_its_type():
    def refuse(n):
        raise InputError("No such thing.")

    with pytest.raises(InputError, match="No such thing"):
        run_tasks(refuse, [0, 1], 2)


def test_work_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(InputError, match="inside the factory"):
        run_tasks(lambda _: lock.locked(), [0, 1], 2)


@pytest.mark.parametrize(("workers", "address"), [(0, None), (1.5, None), (2, "nowhere")])
def test_impossible_requests_are_refused(workers, address):
    with pytest.raises(InputError, match="workers"):
        run_tasks(abs, [0, 1], workers, address)


_SLEEPERS = """
import os, pathlib, sys, time
from tf_gym.evaluation.parallel import run_tasks
folder = pathlib.Path(sys.argv[1])
run_tasks(lambda _: (folder / str(os.getpid())).touch() or time.sleep(120), range(8), 2)
"""


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_no_worker_outlives_its_parent(tmp_path, send, number):
    parent = psutil.Popen(
        [sys.executable, "-c", _SLEEPERS, tmp_path],
        start_new_session=True,
        stderr=subprocess.DEVNULL,
        # A background shell job would otherwise hand down an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert _eventually(lambda: len(list(tmp_path.iterdir())) == 2)
    children = parent.children(recursive=True)
    send(parent.pid, number)
    parent.wait(60)
    assert len(children) >= 2
    assert _eventually(lambda: all(map(_has_ended, children)))


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _eventually(condition):
    return any(condition() or time.sleep(0.1) for _ in range(600))
