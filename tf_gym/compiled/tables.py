"""Tables of records in compiled code, which holds a whole buffer of them by one pointer.

Passing ten arrays to a function costs seventy words; passing the buffer's address costs one. A
table is found, from the index at the buffer's start, when it is used.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from tf_gym.support.records import Kind, Tables
from tf_gym.telemetry.commands import Commands
from tf_gym.telemetry.readings import Telemetry

T = TypeVar("T", bound=type[Tables])
# Callers leave out the first parameter, which type checkers cannot know.
_intrinsic: Callable[[Any], Callable[..., None]] = intrinsic


def in_kernels(cls: T) -> T:
    """Lets compiled code open a buffer as `cls(buffer)`, as Python does."""
    # Numba takes two types of one name for the same type.
    kind = _Pointer(f"{cls.__module__}.{cls.__qualname__}", cls.KINDS)
    type_callable(cls)(lambda _context: lambda buffer: kind)
    lower_builtin(cls, types.Array)(_address)
    return cls


@_intrinsic
def copy_record(_typing: Any, source: Any, target: Any) -> Any:
    """In a kernel, overwrites one record with another."""

    def copy(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, args[1], args[0], cgutils.intp_t(source.size), 1)

    return types.none(source, target), copy


@_intrinsic
def copy_items(_typing: Any, source: Any, target: Any, count: Any) -> Any:
    """In a kernel, copies the first `count` items of a contiguous array to another like it."""

    def copy(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ours, theirs = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1)
        )
        if context.enable_boundscheck:
            for array in (ours, theirs):
                room = builder.add(array.nitems, cgutils.intp_t(1))
                cgutils.do_boundscheck(context, builder, args[2], room)
        size = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memcpy(builder, theirs.data, ours.data, args[2], size)

    return types.none(source, target, types.intp), copy


class _Pointer(types.Type):
    def __init__(self, name: str, kinds: dict[str, Kind]) -> None:
        self.tables = {table: from_dtype(kind.dtype) for table, kind in kinds.items()}
        self.lone = {table for table, kind in kinds.items() if kind.lone}
        super().__init__(name)


class _Table(types.Array):
    """An array whose index never counts from the end, which saves a test on every access."""

    def __init__(self, kind: types.Type) -> None:
        super().__init__(kind, 1, "C", name=f"table({kind})")

    def copy(self, *args: Any, **changes: Any) -> Any:
        copied = super().copy(*args, **changes)
        return self if copied == types.Array(self.dtype, 1, "C") else copied


register_model(_Pointer)(models.OpaqueModel)
register_model(_Table)(models.ArrayModel)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, args[0]).data


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:  # type: ignore[override]
        kind = pointer.tables.get(name)
        return kind if kind is None or name in pointer.lone else _Table(kind)


@lower_getattr_generic(_Pointer)
def _open_table(context: Any, builder: Any, pointer: _Pointer, base: Any, name: str) -> Any:
    kind, position = pointer.tables[name], list(pointer.tables).index(name)
    index = builder.bitcast(base, ir.IntType(64).as_pointer())
    start, count = (
        builder.load(cgutils.gep_inbounds(builder, index, 2 * position + i)) for i in (0, 1)
    )
    for load in (start, count):
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    if position == 0:
        start = start.type(16 * len(pointer.tables))
    data = builder.bitcast(builder.gep(base, [start]), context.get_data_type(kind).as_pointer())
    if name in pointer.lone:
        return data
    size = count.type(context.get_abi_sizeof(context.get_data_type(kind)))
    # Numba's helpers would go through memory, which makes several times the code to optimise.
    model = context.data_model_manager[_Table(kind)]
    table = model.get_value_type()(None)
    for field, value in (("nitems", count), ("itemsize", size), ("data", data)):
        table = builder.insert_value(table, value, model.get_field_position(field))
    for field, value in (("shape", count), ("strides", size)):
        table = builder.insert_value(table, value, [model.get_field_position(field), 0])
    return table


@lower_builtin(operator.getitem, _Table, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index_kind = signature.args
    field = functools.partial(context.data_model_manager[kind].get, builder, args[0])
    index = context.cast(builder, args[1], index_kind, types.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, field("nitems"))
    return context.unpack_value(
        builder, kind.dtype, builder.gep(field("data"), [index], inbounds=True)
    )


# These two are declared where Numba is never loaded.
in_kernels(Telemetry)
in_kernels(Commands)
