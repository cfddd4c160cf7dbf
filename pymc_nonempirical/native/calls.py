"""Calls by address, so that the sampler's loops are compiled once for every model and move."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_nonempirical.native import caching  # noqa: F401

VECTOR = types.float64[::1]
INTEGERS = types.int64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")

_compiling = threading.Lock()


@cache
def _callable_by_address(function: Callable[..., float], signature: Any) -> Any:
    return numba.cfunc(signature, cache=True, error_model="numpy")(function)


def entry_point(function: Callable[..., float], signature: Any) -> int:
    """Compile a function for `call`, once."""
    with _compiling:
        return _callable_by_address(function, signature).address


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the ``numba.cfunc`` at an address with a tuple of arguments; it returns a float."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function_type = ir.FunctionType(ir.DoubleType(), [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.float64(address, arguments), generate


@intrinsic
def as_pointer(typing_context: Any, address: Any) -> Any:
    """Turn an integer into the pointer that ``numba.carray`` takes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def borrowed(typing_context: Any, value: Any) -> Any:
    """Return arrays or generators, or tuples of them, that numba does not count references to.

    The atomic counts take a fifth of a small model's time. Use it only on a kernel's arguments,
    which its caller keeps alive.
    """

    def strip(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = zip(kind, cgutils.unpack_tuple(builder, held), strict=True)
            return context.make_tuple(builder, kind, [strip(context, builder, *m) for m in members])
        if isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
            fields = cgutils.create_struct_proxy(kind)(context, builder, value=held)
            fields.meminfo = fields.meminfo.type(None)
            return fields._getvalue()
        return held

    return value(value), lambda context, builder, _, values: strip(context, builder, value, *values)
