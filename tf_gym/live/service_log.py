"""A service's log: one line for each message, and no failure of its own."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from tf_gym.support.text import one_line

_MOST_REMEMBERED = 10_000


def log(text: str) -> None:
    """Writes a line to standard error, or loses it if the disk is full or the reader has gone."""
    with suppress(OSError):
        _write(text, sys.stderr)


def say(text: str) -> None:
    """Writes a line to standard output, or loses it. Only a closed pipe raises its error."""
    try:
        _write(text, sys.stdout)
    except BrokenPipeError:
        raise
    except OSError:
        pass


def once(tell: Callable[[str], None]) -> Callable[[str], None]:
    """Tells each text only the first time."""
    told: set[str] = set()

    def tell_once(text: str) -> None:
        if text not in told and len(told) < _MOST_REMEMBERED:
            told.add(text)
            tell(text)

    return tell_once


def _write(text: str, stream: TextIO) -> None:
    line = one_line(text) + "\n"
    try:
        descriptor = stream.fileno()
    except io.UnsupportedOperation:
        stream.write(line)
        return
    # Python's buffer would keep a line that failed, and fail the exit with it too.
    data = line.encode(stream.encoding, "backslashreplace")
    while data:
        data = data[os.write(descriptor, data) :]
