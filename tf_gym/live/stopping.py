"""Stopping a service on Ctrl-C, SIGTERM or SIGHUP, even while a user's code will not return."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Python runs no handler and no other thread while compiled code holds its lock, so the last resort
# is another process. It reads the numbers of the signals that come, until the pipe is closed.
_KILLER = """
import os, select, sys, time
parent, grace_s, *numbers = map(int, sys.argv[1:])
while (number := os.read(0, 1)) and number[0] not in numbers:
    pass
due_s = time.monotonic() + grace_s
while select.select([0], [], [], max(0, due_s - time.monotonic()))[0]:
    if not os.read(0, 64):
        sys.exit()
if os.getppid() == parent:
    os.kill(parent, 9)
"""


class Abandoned(BaseException):
    """Raised inside an `abandonable` block. Like Ctrl-C, it passes `except Exception`."""


class Stop(threading.Event):
    """Is set when the service should end."""

    _may_abandon = False

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Has a signal end this block of the main thread at once, by `Abandoned`."""
        self._may_abandon = True
        try:
            if self.is_set():
                raise Abandoned
            yield
        finally:
            self._may_abandon = False

    def _on_signal(self, *_: object) -> None:
        self.set()
        if self._may_abandon:
            self._may_abandon = False
            raise Abandoned


@contextmanager
def stop_on_signals(kill_after_s: int | None = None) -> Iterator[Stop]:
    """Has the signals set an event, so that the service can tidy up.

    Args:
        kill_after_s: Kills this process if the block has not ended so long after a signal.
    """
    stop, pipe = Stop(), -1
    with ExitStack() as held:
        if kill_after_s is not None:
            words = (str(int(word)) for word in (os.getpid(), kill_after_s, *_SIGNALS))
            command = [sys.executable, "-I", "-S", "-c", _KILLER, *words]
            killer = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            held.enter_context(killer)
            assert killer.stdin
            # A child that the user's code has forked would keep the pipe open.
            held.callback(killer.kill)
            os.set_blocking(pipe := killer.stdin.fileno(), False)
        wakeup = signal.set_wakeup_fd(pipe, warn_on_full_buffer=False)
        held.callback(signal.set_wakeup_fd, wakeup, warn_on_full_buffer=False)
        for number in _SIGNALS:
            held.callback(signal.signal, number, signal.signal(number, stop._on_signal))
        yield stop
