"""Large text files, read once from start to end, however they were encoded or compressed."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tf_gym.support.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_LINE_CHARS = 2**20
MAX_RECORD_CHARS = 32 * 2**20
# Logs shrink 5 to 50 times. Gzip's own ceiling is about 1,000.
MAX_GZIP_RATIO = 200

PathLike = str | os.PathLike[str]
Progress = Callable[[float], None] | None

_BLOCK = 2**18
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"PAR1": "a Parquet file",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
}
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("tf_gym.cp1252", _as_windows_1252)


class TextStream:
    """An open file.

    Attributes:
        head: Its first 262,144 characters, from which to tell its format.
        ends_in_newline: Whether the last line read was whole.
    """

    def __init__(self, path: PathLike, file: io.BufferedReader, progress: Progress) -> None:
        self.path = os.fspath(path)
        self._file, self._progress = file, progress
        self._size = os.fstat(file.fileno()).st_size
        self._chars = 0
        self.ends_in_newline = True
        self._check_size(self._size)
        data: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        encoding = self._encoding(data.peek(8)[:8])
        errors = "tf_gym.cp1252" if encoding == "utf-8-sig" else "replace"
        self._text = io.TextIOWrapper(data, encoding, errors, newline="")
        self.head = self._read(_BLOCK)
        if "\0" in self.head[:512]:
            raise InputError(f"{self.path} is not a text file. Check that it is the right file.")
        if not self.head.strip():
            raise InputError(f"{self.path} is empty. Check the command that wrote it.")

    def lines(self) -> Iterator[str]:
        """Yields every line, with its ending."""
        block = self.head
        while block:
            lines = io.StringIO(block + self._text.readline(MAX_LINE_CHARS), newline="").readlines()
            self._chars += len(lines[-1])
            if len(lines[-1]) >= MAX_LINE_CHARS:
                raise InputError(
                    f"{self.path} has a line over the limit of {MAX_LINE_CHARS:,} characters. "
                    "Check that it is the right file."
                )
            self.ends_in_newline = lines[-1].endswith(("\n", "\r"))
            yield from lines
            block = self._read(_BLOCK)

    def json_records(self, start: int) -> Iterator[Any]:
        """Yields the items of the JSON list whose bracket ends at `start`, one at a time."""
        text, at, decode = self.head, start, json.JSONDecoder().raw_decode
        count = 0
        while True:
            at = _BETWEEN_RECORDS.match(text, at).end()  # type: ignore[union-attr]
            if text.startswith("]", at):
                return
            try:
                record, at = decode(text, at)
            except RecursionError:
                raise InputError(
                    f"{self.path} is nested too deeply. Check that it is the right file."
                ) from None
            except ValueError as error:
                pending = len(text) - at
                more = self._read(max(_BLOCK, pending)) if pending < MAX_RECORD_CHARS else ""
                if not more:
                    raise InputError(
                        f"{self.path}: record {count + 1:,} is cut off, over "
                        f"{MAX_RECORD_CHARS:,} characters or not JSON "
                        f"({getattr(error, 'msg', 'a number is too long')}). Export it again."
                    ) from None
                text, at = text[at:] + more, 0
            else:
                count += 1
                yield record

    def _read(self, chars: int) -> str:
        text = self._text.read(chars)
        self._chars += len(text)
        self._check_size(self._chars)
        # A pipe has no size and no position.
        if self._size:
            if self._chars > max(16 * 2**20, MAX_GZIP_RATIO * self._file.tell()):
                raise InputError(
                    f"{self.path} unpacks to over the limit of {MAX_GZIP_RATIO} times its size. "
                    "If it is the right file, unpack it first."
                )
            if self._progress and self._size > 8 * 2**20:
                self._progress(self._file.tell() / self._size)
        return text

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise InputError(
                f"{self.path} is over the limit of {MAX_BYTES // 2**30} GiB. "
                "Export a shorter period or fewer fields."
            )

    def _encoding(self, start: bytes) -> str:
        for magic, kind in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise InputError(f"{self.path} is {kind}. Unpack it, or save it as CSV.")
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        return "utf-16-le" if start[1:4:2] == b"\0\0" else "utf-8-sig"


@contextmanager
def open_text(path: PathLike, progress: Progress = None) -> Iterator[TextStream]:
    """Opens UTF-8, UTF-16 or Windows-1252 text, gzipped or not. A pipe works too."""
    try:
        with open(path, "rb") as file:
            yield TextStream(path, file, progress)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
