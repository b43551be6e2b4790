"""Recordings, as JSON lines: the scenario, and then a survey for each step.

Each line is written whole or not at all, and in a .gz file is packed by itself. So neither a kill
nor a full disk spoils the lines before it.
"""

import errno
import gzip
import io
import itertools
import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tf_gym.live.survey import Survey
from tf_gym.scenario.loading import as_plain_values
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.support.files import refuse_overwrite
from tf_gym.telemetry.messages import parse

_MAX_LINE_BYTES = 2**26
_SECTIONS = ("format_version", "cluster", "control", "gpus")


class _Header(BaseModel):
    format: Literal["tf-gym recording"]
    format_version: Literal[1]
    scenario: dict[str, Any]


class Recorder:
    """A new recording, packed if its name ends in .gz. A step that cannot be written is left out.

    Args:
        path: Where. A recording to which nothing could be written leaves no file.
        scenario: Goes in the header.
        warn: Is told when the disk fails.
    """

    def __init__(self, path: Path, scenario: Scenario, warn: Callable[[str], None]) -> None:
        refuse_overwrite(path)
        values = {k: value for k, value in as_plain_values(scenario).items() if k in _SECTIONS}
        self._header = _Header(format="tf-gym recording", format_version=1, scenario=values)
        self._path, self._warn, self._size = path, warn, 0
        self._file: io.FileIO | None = None
        try:
            self._append([])
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                self.close()
                raise InputError(f"Cannot write {path}: {error}. Choose another place.") from None

    def add(self, survey: Survey) -> None:
        """Adds a step."""
        try:
            self._append([survey])
        except OSError as error:
            self._warn(
                f"Cannot write {self._path}: {error.strerror}. Control goes on, and steps are left "
                "out of the recording until it can be written."
            )

    def close(self) -> None:
        """Ends the recording."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
                if not self._size:
                    self._path.unlink()

    def _append(self, lines: list[BaseModel]) -> None:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = io.FileIO(self._path, "x")
        lines = lines if self._size else [self._header, *lines]
        data = b"".join(line.model_dump_json(exclude_none=True).encode() + b"\n" for line in lines)
        data, written = gzip.compress(data, 6) if _is_packed(self._path) else data, 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self._size + written)
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += written


def read_recording(path: Path) -> tuple[dict[str, Any], Iterator[Survey]]:
    """A recording's scenario, and its surveys as they are asked for."""
    lines = _lines(path)
    header = parse(_Header, next(lines, b"").removeprefix(b"\xef\xbb\xbf"))
    if header is None:
        raise InputError(
            f"{path} is no recording, or is from a later release, or is no longer UTF-8. Name a "
            "file as `tf-gym control --record` wrote it."
        )
    return header.scenario, _surveys(path, lines)


def _surveys(path: Path, lines: Iterator[bytes]) -> Iterator[Survey]:
    for number, (line, following) in enumerate(
        itertools.pairwise(itertools.chain(lines, [b""])), 2
    ):
        if survey := parse(Survey, line):
            yield survey
        elif following:
            raise InputError(f"Line {number} of {path} is damaged. Remove it.")
        else:
            warnings.warn(f"The last line of {path} is incomplete, and is left out.", stacklevel=1)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if _is_packed(path) else path.open("rb") as file:
            while line := file.readline(_MAX_LINE_BYTES):
                if line.strip():
                    yield line
    except EOFError:
        warnings.warn(f"{path} was cut short. It is read as far as it goes.", stacklevel=1)
    except (OSError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the path.") from None
