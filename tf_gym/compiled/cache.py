"""Numba's cache on disk, made to heal: a damaged file compiles again, and a full disk warns."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from numba.core import caching, config

_DIGEST_BYTES = 32
# A process that has compiled one kernel for this long was probably suspended.
_LONGEST_WAIT_S = 300


class _CheckedFile(caching.IndexDataCacheFile):
    """Damaged machine code would still unpickle, and then crash, so each file has a checksum."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # Unpickling raises whatever it happens to trip on.
            return {}

    def _save_data(self: Any, name: str, data: Any) -> None:
        pickled = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(hashlib.sha256(pickled).digest() + pickled)

    def _load_data(self: Any, name: str) -> Any:
        with open(self._data_path(name), "rb") as file:
            digest, pickled = file.read(_DIGEST_BYTES), file.read()
        return pickle.loads(pickled) if hashlib.sha256(pickled).digest() == digest else None


class DeferredCache(caching.NullCache):
    """A kernel's cache. Its folder is chosen at the first call, when Numba reads the globals."""

    def __init__(self, function: Callable[..., Any], folder: Callable[[], Path | None]) -> None:
        self._function, self._folder = function, folder

    @cached_property
    def _stored(self) -> Any:
        if (folder := self._folder()) is None:
            return caching.NullCache()
        settings: Any = config
        before, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
        try:
            stored = caching.FunctionCache(self._function)
        finally:
            settings.CACHE_DIR = before
        # Numba would add a subfolder for each install, though the folder already names the code.
        stamp = stored._impl.locator.get_source_stamp()
        stored._cache_file = _CheckedFile(str(folder), stored._impl.filename_base, stamp)
        return stored

    @property
    def cache_path(self) -> Any:
        return self._folder()

    @contextmanager
    def sole_compiler(self) -> Iterator[None]:
        """Waits for any other process that compiles this kernel, so that the work is done once."""
        with ExitStack() as stack:
            if (
                self.cache_path
                and not (index := Path(self._stored._cache_file._index_path)).exists()
            ):
                # It takes a while to load, and only a first run needs it.
                from filelock import FileLock

                # Without the lock, the only loss is to compile twice.
                with suppress(OSError, NotImplementedError):
                    stack.enter_context(FileLock(index.with_suffix(".lock"), _LONGEST_WAIT_S))
            yield

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return self._stored.load_overload(sig, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        try:
            self._stored.save_overload(sig, cres)
        except OSError as error:
            warnings.warn(
                f"Cannot write the compile cache, {self.cache_path}: {error.strerror}. The next "
                "run will compile again. Free some space, or set NUMBA_CACHE_DIR.",
                stacklevel=1,
            )
