"""Links between numba and C that hold no address, so that numba can cache them on disk."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def external_address(name: str, address: int) -> Callable[[], int]:
    """Return a function for use in numba that gives an address, which each process looks up."""
    symbol = f"pymc_nonempirical_{name}"
    binding.add_symbol(symbol, address)

    @intrinsic
    def linked_address(typing_context: Any) -> tuple:
        def codegen(context: Any, builder: Any, *_: Any) -> Any:
            unknown = ir.FunctionType(ir.VoidType(), [])
            function = cgutils.get_or_insert_function(builder.module, unknown, symbol)
            return builder.ptrtoint(function, context.get_value_type(types.intp))

        return types.intp(), codegen

    return linked_address
