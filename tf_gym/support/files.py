"""Reading with a size limit, and writing so that a file is whole or untouched."""

import csv
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import charset_normalizer
from xopen import xopen

from tf_gym.support.errors import InputError
from tf_gym.support.folders import holds_anything

# Latin-1 stands in for the five bytes that Windows-1252 leaves undefined. UTF-16 needs its mark:
# without one, plain ASCII that is rich in punctuation passes for Chinese in UTF-16.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# Names under which other programs, and our own readers, expect something other than a CSV.
_NOT_CSV = (".parquet", ".pq", ".feather", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip")


def read_bytes(path: str | Path, max_bytes: int) -> bytes:
    """Reads a whole file, refusing one over `max_bytes` without reading the rest."""
    try:
        with Path(path).open("rb") as file:
            # A pipe or a device has no size. Asking for the limit itself would allocate all of it.
            size = os.fstat(file.fileno()).st_size or max_bytes
            data = file.read(min(size, max_bytes) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > max_bytes:
        raise InputError(
            f"{path} is over the limit of {max_bytes:,} bytes. Check that it is the right file."
        )
    return data


def text_encoding(path: str | Path, data: bytes) -> str:
    """Which of UTF-8, UTF-16 and Windows-1252 a file's bytes are in."""
    # Tables and logs are no prose. So no text is too messy, and only the first characters are
    # judged for mess: further on, one euro sign can make valid UTF-8 lose to Windows-1252.
    match = charset_normalizer.from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=10,
        steps=1,
        chunk_size=8,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise not_text(path)
    return match.encoding


def not_text(path: str | Path) -> InputError:
    """Builds the error for a file whose bytes make no text."""
    return InputError(
        f"{path} is not a text file, or is UTF-16 without a byte-order mark. Check that it is the "
        "right file, and save it as UTF-8."
    )


def read_text(path: str | Path, max_bytes: int) -> str:
    """Reads text as editors save it, with or without a byte-order mark, with any line ending."""
    data = read_bytes(path, max_bytes)
    text = data.decode(text_encoding(path, data), "replace").removeprefix("\ufeff")
    if "\0" in text[:512].partition("\n")[0]:
        raise not_text(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` only if the block succeeds."""
    refuse_special(path)
    target = Path(path).resolve()
    # The suffix is kept because some writers choose their format by it.
    scratch = target.with_name(f".{target.stem}.{secrets.token_hex(4)}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_bytes(path: str | Path, data: bytes) -> None:
    """Writes a file atomically."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(data)


def append_bytes(path: Path, data: bytes) -> None:
    """Adds to a file, which need not exist. If not all can be written, none is."""
    size = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            size = file.tell()
            file.write(data)
    except OSError as error:
        with suppress(OSError):
            if size is not None:
                os.truncate(path, size)
        raise cannot_write(path, error) from error


def cannot_write(path: str | Path, error: OSError) -> InputError:
    """Builds the error for a write that failed and changed nothing."""
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. Nothing is left half-written; "
        "free some space or choose another place."
    )


def write_text(path: str | Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    write_bytes(path, text.encode())


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV atomically, packed if its name ends in .gz, .bz2, .xz or .zst.

    Text that a spreadsheet would run gets a leading apostrophe.
    """
    _refuse_other_formats(path)
    with atomic_path(path) as scratch, xopen(scratch, "wt", threads=0, newline="") as file:
        # The writer quotes a carriage return only if it is part of the line ending.
        lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
        writer = csv.writer(lines, lineterminator="\r\n")
        writer.writerow(header)
        writer.writerows([_as_text(cell) for cell in row] for row in rows)


def check_new_csv(path: str | Path) -> None:
    """Raises, before any work is spent, if `path` is no place for a new CSV."""
    _refuse_other_formats(path)
    refuse_overwrite(path)


def refuse_overwrite(path: str | Path, remedy: str = "Choose another path or remove it.") -> None:
    """Raises if `path` is a file, a pipe or a device, or a folder with something in it."""
    refuse_special(path)
    if holds_anything(Path(path)):
        raise InputError(f"{path} already exists. {remedy}")


def refuse_special(path: str | Path) -> None:
    """Raises if `path` is a pipe or a device, which an atomic write would replace."""
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise InputError(
            f"{path} is a pipe or a device, which cannot be written whole or not at all. "
            "Name a file."
        )


def _refuse_other_formats(path: str | Path) -> None:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", Path(path).name)
    if name.lower().endswith((*_NOT_CSV, ".gz", ".bz2", ".xz", ".zst")):
        raise InputError(
            f"{path} would hold a CSV, which its name belies. End the name in .csv or .csv.gz."
        )


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{cell}"
    return cell
