"""The limits that were found, kept in two places so that losing either loses nothing.

One copy is in the agent's folder. The spare is in shared memory, which no disk's fault reaches and
which a reboot clears along with the limits themselves. The copy that was written last counts.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from tf_gym.support.errors import InputError
from tf_gym.support.files import read_bytes, write_text
from tf_gym.support.folders import FolderInUseError, sole_writer
from tf_gym.telemetry.messages import parse

JOURNAL_NAME = "limits.json"
PROLOG_FOLDER = "prolog"
_SPARES = Path("/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir())
# An agent that is ending, or its guard, holds the journal for a moment more.
_LOCK_WAIT_S = 3.0
# Assumed: how far a driver may round a limit.
_ROUNDING_MW = 1000


class Entry(BaseModel):
    """The limit that was found, and those which this GPU may now have because of us."""

    found_mw: PositiveInt
    ours_mw: list[PositiveInt]
    job: str | None = None  # Slurm's id, if a prolog set it.

    def found_under(self, now_mw: int) -> int:
        """The limit that the GPU would have without us. One that another has set since wins."""
        is_ours = any(abs(now_mw - mw) < _ROUNDING_MW for mw in self.ours_mw)
        return self.found_mw if is_ours else now_mw


class _Page(BaseModel):
    format_version: Literal[1] = 1
    gpus: dict[str, Entry]


class Journal:
    """Both copies of one folder's journal."""

    def __init__(self, folder: Path) -> None:
        key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
        self.path = folder / JOURNAL_NAME
        self.spare = _SPARES / f"tf-gym-{os.geteuid()}-{key}" / JOURNAL_NAME

    def exists(self) -> bool:
        """Whether there is any copy."""
        return bool(self._copies())

    @contextmanager
    def locked(self, wait_s: float = _LOCK_WAIT_S) -> Iterator[None]:
        """Keeps out other agents, wherever a lock can still be taken."""
        with ExitStack() as held:
            for folder in [self.path.parent, *[self.spare.parent] * self._make_spare_folder()]:
                try:
                    held.enter_context(sole_writer(folder, wait_s))
                except FolderInUseError:
                    raise
                except InputError:
                    continue
            try:
                yield
            finally:
                if _is_private(self.spare.parent) and not os.path.exists(self.spare):
                    shutil.rmtree(self.spare.parent, ignore_errors=True)

    def read(self) -> dict[str, Entry]:
        """What the latest readable copy lists, by UUID."""
        # Whoever can write a journal can have any limit "restored".
        for found in filter(os.path.exists, (self.path.parent, self.path)):
            if not _is_private(found.resolve()):
                raise InputError(
                    f"Another user can write to {found}, and so could set limits. Give --state-dir "
                    "a folder of the agent's own."
                )
        copies = sorted(self._copies(), key=lambda path: -path.stat().st_mtime_ns)
        for path in copies:
            with suppress(InputError):
                if page := parse(_Page, read_bytes(path, 2**16)):
                    return page.gpus
        if copies:
            raise InputError(
                f"{copies[0]} is damaged, or is from a later release, so the limits that it lists "
                "cannot be restored. Check them with nvidia-smi, and then remove it."
            )
        return {}

    def write(self, entries: Mapping[str, Entry]) -> None:
        """Writes the spare where it can, and raises `InputError` if the other cannot be written."""
        text = _Page(gpus=dict(entries)).model_dump_json(exclude_none=True)
        if self._make_spare_folder():
            with suppress(InputError, OSError):
                write_text(self.spare, text)
        try:
            if entries:
                write_text(self.path, text)
            else:
                self.path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from None
        # An empty spare stays only to overrule a copy that could not be removed.
        if not entries and self.spare in self._copies():
            with suppress(OSError):
                self.spare.unlink()

    def _copies(self) -> list[Path]:
        paths = [*[self.spare] * _is_private(self.spare.parent), self.path]
        return list(filter(os.path.exists, paths))

    def _make_spare_folder(self) -> bool:
        with suppress(OSError):
            self.spare.parent.mkdir(0o700)
        return _is_private(self.spare.parent)


def _is_private(path: Path) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    return found.st_uid == os.geteuid() and not found.st_mode & stat.S_IWOTH
