"""Restores the limits of an agent that has died or is stuck.

`python -m tf_gym.live.guard FOLDER SECONDS` reads the agent's pulse, until its end closes the pipe.
An agent that holds limits, and is silent for that long, is killed.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tf_gym.live.gpus import Nvml
from tf_gym.live.journal import Journal
from tf_gym.live.limits import Limits
from tf_gym.live.service_log import log
from tf_gym.support.errors import InputError
from tf_gym.support.folders import FolderInUseError


def restore(folder: Path) -> int:
    """Restores what the journal in a folder lists. Returns how many GPUs that was."""
    if not (journal := Journal(folder)).exists():
        return 0
    with journal.locked():
        limits = Limits(Nvml(), folder, None, log)
        count = len(limits.held)
        limits.restore()
    if limits.held:
        raise InputError(f"{len(limits.held)} GPUs were not restored. Run this again, as root.")
    return count


@contextmanager
def guarded(folder: Path, silence_s: float) -> Iterator[Callable[[], None]]:
    """Keeps a guard beside this process, out of reach of its signals. Yields the pulse."""
    command = [sys.executable, "-P", "-m", __name__, str(folder), str(silence_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as guard:
        assert guard.stdin
        os.set_blocking(pipe := guard.stdin.fileno(), False)

        def pulse() -> None:
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(pipe, b".")

        yield pulse


def _watch(folder: Path, silence_s: float) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # While the pipe is open and silent, the parent is still the agent.
    agent = os.getppid()
    while True:
        if select.select([sys.stdin], [], [], silence_s)[0]:
            if not os.read(sys.stdin.fileno(), 2**16):
                break
        elif Journal(folder).exists() and os.getppid() == agent:
            os.kill(agent, signal.SIGKILL)
    # A new agent that holds the folder has restored them itself.
    with suppress(FolderInUseError):
        restore(folder)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]), float(sys.argv[2]))
