"""Choices without a jump, for hot loops whose conditions the processor cannot foresee."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.extending import lower_builtin, type_callable

T = TypeVar("T", int, float)


def pick(condition: bool, if_true: T, if_false: T) -> T:
    """`if_true if condition else if_false`, with both worked out beforehand."""
    return if_true if condition else if_false


@type_callable(pick)
def _type(context: Any) -> Any:
    return lambda condition, if_true, if_false: context.unify_types(
        types.unliteral(if_true), types.unliteral(if_false)
    )


@lower_builtin(pick, types.Boolean, types.Number, types.Number)
def _select(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    values = (
        context.cast(builder, args[i], signature.args[i], signature.return_type) for i in (1, 2)
    )
    chosen = builder.select(args[0], *values)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def _extreme(beats: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    """`min` or `max` of two or three numbers. Numba compiles its own for each mix of types."""

    def extreme(*values: Any) -> Any:
        raise NotImplementedError("Only compiled code calls this.")

    @type_callable(extreme)
    def _type(context: Any) -> Any:
        return lambda a, b, c=None: context.unify_types(*map(types.unliteral, (a, b, c or b)))

    @lower_builtin(extreme, types.VarArg(types.Any))
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, given = signature.return_type, zip(args, signature.args, strict=True)
        compare = context.get_function(beats, types.boolean(kind, kind))
        best, *others = (context.cast(builder, value, old, kind) for value, old in given)
        for other in others:
            best = builder.select(compare(builder, (other, best)), other, best)
        return best

    return extreme


EXTREMES = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}
