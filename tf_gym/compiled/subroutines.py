"""Functions that are optimised once, as part of the kernel that calls them.

Numba links, optimises and emits machine code for every function together with all that it calls,
so a call tree eight deep compiles its leaves eight times. A subroutine is only translated, which
cuts the simulator's first start to a fraction.
"""

import functools
from types import FunctionType
from typing import Any

from numba.core import compiler, registry, types
from numba.core.codegen import JITCodeLibrary
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin

from tf_gym.compiled.branchless import EXTREMES


class _Translation(JITCodeLibrary):
    """One function's code, and its callees'. They are linked only when a kernel asks for them."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: dict[Any, None] = {}

    def add_ir_module(self, ir_module: Any) -> None:
        # Our loops are short and of changing length. Unrolled, they only mispredict more branches.
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.add("optsize")
        super().add_ir_module(ir_module)

    def add_linking_library(self, library: Any) -> None:
        self.callees |= {library: None} | getattr(library, "callees", {})

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        module = self._final_module.clone()
        # Numba's own functions go last, since each is linked in only if it is called by then.
        for callee in sorted(self.callees, key=lambda one: not isinstance(one, _Translation)):
            ours = isinstance(callee, _Translation)
            module.link_in(callee._final_module if ours else callee._get_module_for_linking(), True)
        for function in module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"
        return module


class _Flags(compiler.Flags):
    """Numba compares all of some 30 flags at each index and operator, but ours differ in two."""

    def __hash__(self: Any) -> int:
        return 2 * self.forceinline + self.no_rewrites

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flags) and hash(self) == hash(other)


def subroutine_type(function: Any, force_inline: bool) -> types.Function:
    """The type by which compiled code calls `function`, with positional arguments."""

    @functools.cache
    def translate(args: tuple[types.Type, ...]) -> Any:
        flags: Any = _Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.nrt, flags.forceinline = "numpy", False, force_inline
        # Our own code keeps to a part of the language that Numba translates much faster.
        flags.no_rewrites = ours = function.__module__.startswith("tf_gym.")
        names = EXTREMES | function.__globals__ if ours else function.__globals__
        copy = FunctionType(function.__code__, names, None, None, function.__closure__)
        typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
        library = _Translation(target.codegen(), function.__name__)
        return compiler.compile_extra(typing, target, copy, args, None, flags, {}, library)

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: tuple[types.Type, ...], _keywords: Any) -> Any:
            return translate(tuple(map(_widened, args))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = translate(tuple(signature.args))
        context.add_linking_libs([result.library])
        # Carrying a status back from every call is only worth it while bounds are checked.
        if context.enable_boundscheck:
            return context.call_internal(builder, result.fndesc, signature, args)
        return context.call_internal_no_propagate(builder, result.fndesc, signature, args)[1]

    return types.Function(Template)


def _widened(kind: types.Type) -> types.Type:
    # One version serves literals and narrow integers alike.
    kind = types.unliteral(kind)
    return types.int64 if kind == types.int32 else kind
