"""Typed records, and tables of them packed into one byte buffer.

A record is declared once, as an annotated class. NumPy's dtype is derived from it, and mypy checks
field names against it. At run time a record is a NumPy scalar: compiled code reads `job.rate`, and
Python reads `job["rate"]`, or a whole column as `table["rate"]`.
"""

import typing
from collections.abc import Iterator
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    Protocol,
    TypeVar,
    cast,
    overload,
)

import numpy as np

# Plain `float` and `int` fields have 64 bits.
Float32 = Annotated[float, np.float32]
Int32 = Annotated[int, np.int32]
Flag = Annotated[int, np.int32]
Byte = Annotated[int, np.uint8]

Item = TypeVar("Item", covariant=True)
R = TypeVar("R", bound="Record")


class Record:
    """Subclasses list their fields. A field may be another record."""

    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        fields = [(name, _dtype_of(hint)) for name, hint in _hints(cls).items()]
        # Wide fields go first, so that there is no padding. Otherwise the order is as declared.
        cls.dtype = np.dtype(sorted(fields, key=lambda field: -field[1].alignment), align=True)

    if TYPE_CHECKING:

        def __getitem__(self, name: str) -> Any: ...
        def __setitem__(self, name: str, value: Any) -> None: ...


class Table(Protocol[Item]):
    """A one-dimensional NumPy array whose items mypy knows."""

    @overload
    def __getitem__(self, index: int, /) -> Item: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray, /) -> "Table[Item]": ...
    @overload
    def __getitem__(self, field: str, /) -> np.ndarray: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def __iter__(self) -> Iterator[Item]: ...
    def __len__(self) -> int: ...
    def __array__(self) -> np.ndarray: ...
    def view(self, dtype: Any, /) -> Any: ...


class Kind(NamedTuple):
    """What one of a buffer's tables holds, and whether it is a lone record."""

    dtype: np.dtype
    lone: bool


class Tables:
    """Views of a buffer's tables. Subclasses annotate each as a `Table`, or as a lone record.

    The buffer starts with each table's offset and length. It holds no pointers, so a copy or a
    pickle of it is exact.
    """

    KINDS: ClassVar[dict[str, Kind]]

    def __init__(self, buffer: Table[Byte]) -> None:
        tables = vars(self)
        for (name, (dtype, lone)), start, count in self._index(buffer):
            table = np.frombuffer(cast(Any, buffer), dtype, count, start)
            tables[name] = table[0] if lone else table

    def __init_subclass__(cls) -> None:
        cls.KINDS = {
            name: Kind(_dtype_of(*typing.get_args(hint)), False)
            if typing.get_origin(hint) is Table
            else Kind(_dtype_of(hint), True)
            for name, hint in _hints(cls).items()
        }

    @classmethod
    def spans(cls, buffer: Table[Byte]) -> dict[str, slice]:
        """Where each table lies in a buffer."""
        return {
            name: slice(start, start + count * kind.dtype.itemsize)
            for (name, kind), start, count in cls._index(buffer)
        }

    @classmethod
    def _index(cls, buffer: Table[Byte]) -> Iterator[tuple[tuple[str, Kind], int, int]]:
        index = buffer[: 16 * len(cls.KINDS)].view(np.int64).tolist()
        return zip(cls.KINDS.items(), index[::2], index[1::2], strict=True)

    @classmethod
    def allocate(cls, **tables: int | np.ndarray) -> np.ndarray:
        """A buffer with, for each `Table`, that many zeroed items or a copy of that array."""
        index, end = list[int](), 16 * len(cls.KINDS)
        filled: list[tuple[Any, np.dtype, int]] = [(index, np.dtype(np.int64), 0)]
        for name, kind in cls.KINDS.items():
            length = 1 if kind.lone else tables[name]
            if isinstance(length, np.ndarray):
                filled.append((length, kind.dtype, end))
                length = len(length)
            index += end, length
            end += 8 * -(-kind.dtype.itemsize * int(length) // 8)
        buffer = np.zeros(end, np.uint8)
        for values, dtype, start in filled:
            np.frombuffer(buffer, dtype, len(values), start)[:] = values
        return buffer


def with_attributes(record: R) -> R:
    """A view of a record whose fields Python can read as compiled code does."""
    return cast(R, np.asarray(record).view(np.recarray)[()])


def blank_record(kind: type[R]) -> R:
    """A zeroed record whose fields Python can read and set as compiled code does."""
    return cast(R, np.zeros(1, kind.dtype).view(np.recarray)[0])


def _hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {name: hint for name, hint in hints.items() if typing.get_origin(hint) is not ClassVar}


def _dtype_of(hint: Any) -> np.dtype:
    if typing.get_origin(hint) is Annotated:
        return np.dtype(hint.__metadata__[0])
    return hint.dtype if issubclass(hint, Record) else np.dtype({float: "f8", int: "i8"}[hint])
