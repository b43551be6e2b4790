"""Ctrl-C. Python sees it only between compiled calls, and one of those can take minutes."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from tf_gym.cli.common import say

EXIT_CODE = 130
# How long Python has to unwind by itself. Files are written atomically, so it need not.
_GRACE_S = 0.8
_last_words: list[Callable[[], None]] = []
_speaking, _reported = threading.RLock(), threading.Event()


@contextmanager
def on_interrupt(report: Callable[[], None]) -> Iterator[None]:
    """Has `report` called if the block is interrupted, whether or not it can be unwound."""
    _last_words.append(report)
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException:
        _last_words.remove(report)
        raise
    _last_words.remove(report)


def report_interruption() -> None:
    """Says what was kept."""
    with _speaking:
        _reported.set()
        while _last_words:
            _last_words.pop()()
        say("Interrupted. Finished work is kept.", err=True)


def stop_soon_after_interrupt() -> None:
    """Ends the process shortly after Ctrl-C, whatever its main thread is doing."""
    listening, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(listening, (sys.stdout, sys.stderr)), daemon=True).start()


def _watch(listening: socket.socket, streams: tuple[TextIO, TextIO]) -> None:
    while listening.recv(1) != bytes([signal.SIGINT]):
        pass
    threading.Event().wait(_GRACE_S)
    try:
        # A progress bar may still hold both streams, and have the cursor hidden.
        sys.stdout, sys.stderr = streams
        if sys.stderr.isatty():
            sys.stderr.write("\x1b[?25h\n")
        if not _reported.is_set():
            report_interruption()
        with _speaking:
            sys.stdout.flush()
            sys.stderr.flush()
    finally:
        os._exit(EXIT_CODE)
