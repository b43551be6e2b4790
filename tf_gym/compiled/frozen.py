"""What Numba would freeze into a kernel from code outside this package.

A user's task may take a constant from another module, a file or the environment. No list of
sources covers all of those, so the values themselves are hashed.
"""

import enum
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (int, float, complex, str, bytes, type(None), enum.Enum, np.generic, np.dtype)
_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}


def frozen_values(*roots: Any) -> tuple[str, set[str]]:
    """Hashes all the code and constants that some functions and modules can reach.

    Returns:
        The hash, and the modules of this package that were met. Their sources stand for them.
    """
    digest, ours, seen = hashlib.sha256(), set[str](), set[int]()

    def visit(value: Any, names: tuple[str, ...] = ()) -> None:
        value = getattr(value, "py_func", value)
        if isinstance(value, _PLAIN):
            digest.update(repr(value).encode())
        elif isinstance(value, np.ndarray):
            digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
        elif isinstance(value, FunctionType) and str(value.__module__).startswith("tf_gym."):
            ours.add(value.__module__)
        elif isinstance(value, tuple | frozenset):
            digest.update(f"{len(value)} items".encode())
            for item in value if isinstance(value, tuple) else sorted(value, key=repr):
                visit(item)
        elif (key := hash((id(value), names if isinstance(value, ModuleType) else ()))) not in seen:
            seen.add(key)
            for part, used in _parts(value, names):
                visit(part, used)

    for root in roots:
        # A package's submodules are among its names only once something has imported them.
        listed = vars(root).items() if isinstance(root, ModuleType) else ()
        own = (name for name, value in listed if not isinstance(value, ModuleType))
        visit(root, tuple(sorted(name for name in own if not name.startswith("__"))))
    return digest.hexdigest(), ours


def _parts(value: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """What is inside a module, a function or a class, with the names that its code may look up."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    if str(home).partition(".")[0] in _LIBRARIES:
        yield getattr(value, "__name__", ""), ()
    elif isinstance(value, ModuleType):
        yield from ((vars(value)[name], names) for name in names if name in vars(value))
    elif isinstance(value, type):
        public = (item for name, item in vars(value).items() if not name.startswith("__"))
        yield from ((item, ()) for item in public)
    elif isinstance(value, FunctionType):
        codes = list(_codes(value.__code__))
        names = tuple(name for code in codes for name in code.co_names)
        yield (names, value.__defaults__, *((c.co_code, c.co_consts) for c in codes)), ()
        yield from ((cell.cell_contents, names) for cell in value.__closure__ or ())
        yield from ((value.__globals__[name], names) for name in names if name in value.__globals__)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
