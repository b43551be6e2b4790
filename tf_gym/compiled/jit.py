"""Compilation with Numba, and a cache that cannot go stale.

Numba stamps cached code with its own file only, so a caller would keep an edited callee's old
code. Here each module caches in a folder named after a hash of every source that it imports
from this package, and of the values that it takes from any other.
"""

import contextlib
import functools
import gc
import hashlib
import operator
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import infer_global

from tf_gym.compiled.cache import DeferredCache
from tf_gym.compiled.frozen import frozen_values
from tf_gym.compiled.subroutines import subroutine_type

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (tf_gym\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_FOLDER = re.compile(r"[\w.]+-[0-9a-f]{16}")
_KEEP_UNUSED_S = 7 * 24 * 3600
# Without Numba's runtime there is no reference counting, and code that allocates does not compile.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Kernel(CPUDispatcher):
    """A function that Python calls as machine code, and that compiled code calls as `inner`."""

    _cache: Any

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return subroutine_type(self.py_func, force_inline=False)

    def compile(self, sig: Any) -> Any:
        # Numba keeps nearly all that it makes, so looking for garbage only costs a tenth more.
        collecting = gc.isenabled()
        gc.disable()
        try:
            with getattr(self._cache, "sole_compiler", contextlib.nullcontext)():
                return super().compile(sig)
        finally:
            if collecting:
                gc.enable()


def kernel(function: F, *modules: object) -> F:
    """Compiles an entry point: cached on disk, free of the GIL and unable to allocate.

    Args:
        function: What to compile.
        *modules: Those that it closes over, such as a task. Its cache depends on them too.
    """
    _digest(function.__module__)
    if cast(Any, numba.config).DISABLE_JIT:
        return function
    compiled = _Kernel(function, targetoptions=_OPTIONS | {"nopython": True, "nogil": True})
    compiled._cache = DeferredCache(function, lambda: _folder_for(function, *modules))
    return cast(F, compiled)


def per_module(make: Callable[..., T]) -> Callable[..., T]:
    """Caches what is built for some modules, such as a task's kernel, until one is reloaded."""
    built: dict[tuple[Any, ...], tuple[list[Any], T]] = {}

    @functools.wraps(make)
    def cached(*modules: Any) -> T:
        specs = [module.__spec__ for module in modules]
        if modules not in built or any(map(operator.is_not, specs, built[modules][0])):
            built[modules] = specs, make(*modules)
        return built[modules][1]

    return cached


def inner(function: F) -> F:
    """Lets kernels call a function. Called from Python, it runs as plain Python."""
    _digest(function.__module__)
    infer_global(function, subroutine_type(function, force_inline=False))
    return function


def inline(function: F) -> F:
    """As `inner`, for a small, hot function that should cost no call."""
    _digest(function.__module__)
    infer_global(function, subroutine_type(function, force_inline=True))
    return function


@functools.cache
def _digest(*modules: str) -> str:
    """Names this version of a module. Taken at import, since a later edit is not what runs."""
    digest = hashlib.sha256(f"{numba.__version__} {os.getenv('NUMBA_BOUNDSCHECK')}".encode())
    for name in sorted(set().union(*(_imported(module, set()) for module in modules))):
        digest.update(_source(name).encode())
    return digest.hexdigest()[:16]


def _folder_for(function: Callable[..., Any], *modules: Any) -> Path | None:
    values, met = frozen_values(function, *modules)
    sources = _digest(*sorted(met | {module.__name__ for module in modules}))
    version = hashlib.sha256(f"{values} {sources}".encode()).hexdigest()[:16]
    return _cache_folder(function.__module__, version)


@functools.cache
def _cache_folder(module: str, version: str) -> Path | None:
    """A writable folder for a version of a module, or None to compile without a cache."""
    root = Path(os.getenv("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()) / "tf_gym"
    folder = root / f"{module}-{version}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder)
        _prune(root)
    return folder


def _prune(root: Path) -> None:
    """Deletes the versions that no process has opened for a week. At worst, one compiles again."""
    for folder in root.iterdir():
        if _FOLDER.fullmatch(folder.name) and time.time() - folder.stat().st_mtime > _KEEP_UNUSED_S:
            shutil.rmtree(folder, ignore_errors=True)


def _imported(module: str, seen: set[str]) -> set[str]:
    """Adds `module` and every module of this package that it imports, however indirectly."""
    if module not in seen and _source(module):
        seen.add(module)
        for name in _imports(module):
            _imported(name, seen)
    return seen


@functools.cache
def _imports(module: str) -> list[str]:
    """All that a module imports from this package and that may itself be a module."""
    return [
        name
        for package, names in _IMPORT.findall(_source(module))
        for name in (package, *(f"{package}.{n}" for n in re.findall(r"\w+", names)))
    ]


@functools.cache
def _source(module: str) -> str:
    """The text of one of this package's modules or `__init__.py`. Empty for any other name."""
    base = _ROOT.joinpath(*module.split("."))
    paths = [base.with_suffix(".py"), base / "__init__.py"] if module.startswith("tf_gym.") else []
    return next((path.read_text(encoding="utf-8") for path in paths if path.is_file()), "")


class _Notice(event.Listener):
    """Explains the pause, once a process, when a kernel is not in the cache."""

    given = False

    def on_start(self, compilation: event.Event) -> None:
        cache = getattr(compilation.data["dispatcher"], "_cache", None)
        if not self.given and isinstance(cache, DeferredCache):
            self.given = True
            later = "later runs use the cache"
            if not cache.cache_path:
                later = "set NUMBA_CACHE_DIR to a writable folder to do this only once"
            print(f"tf_gym: compiling the simulator; {later}.", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
