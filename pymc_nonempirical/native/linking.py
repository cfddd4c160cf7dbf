"""Links between numba and C that hold no address, so that numba can cache them on disk."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

DOUBLES = types.CPointer(types.float64)


def external(name: str, address: int, signature: Any) -> types.ExternalFunction:
    """Make a C function callable from numba by name. The linker finds it in each process."""
    symbol = f"pymc_nonempirical_{name}"
    binding.add_symbol(symbol, address)
    return types.ExternalFunction(symbol, signature)


def external_address(name: str, address: int) -> Callable[[], int]:
    """Return a function for use in numba that gives a C function's address in each process."""
    symbol = external(name, address, types.void()).symbol

    @intrinsic
    def linked_address(typing_context: Any) -> tuple:
        def codegen(context: Any, builder: Any, *_: Any) -> Any:
            unknown = ir.FunctionType(ir.VoidType(), [])
            function = cgutils.get_or_insert_function(builder.module, unknown, symbol)
            return builder.ptrtoint(function, context.get_value_type(types.intp))

        return types.intp(), codegen

    return linked_address


def address_of(function: Any, signature: Any) -> Callable[[], int]:
    """Return a function for use in numba that gives the address of `function`'s C entry point."""

    @intrinsic
    def address(typing_context: Any) -> tuple:
        def codegen(context: Any, builder: Any, *_: Any) -> Any:
            compiled = function.get_compile_result(signature)
            context.add_linking_libs([compiled.library])
            pointer = context.get_function_pointer_type(
                types.ExternalFunctionPointer(signature, id)
            )
            entry = cgutils.get_or_insert_function(
                builder.module, pointer.pointee, compiled.fndesc.llvm_cfunc_wrapper_name
            )
            return builder.ptrtoint(entry, context.get_value_type(types.intp))

        return types.intp(), codegen

    return address
