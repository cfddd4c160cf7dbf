"""Calls by address, so that the sampler's loops are compiled once for every model and move."""

import os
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
    # What was typed at a prompt has no file to be cached under.
    has_file = os.path.isfile(function.__code__.co_filename)
    return numba.cfunc(signature, cache=has_file, error_model="numpy")(function)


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


@intrinsic
def start_of(typing_context: Any, array: Any) -> Any:
    """Return the address of an array's first element."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.intp))

    return types.intp(array), generate


@intrinsic(prefer_literal=True)
def add_multiple(typing_context: Any, target: Any, factor: Any, source: Any, length: Any) -> Any:
    """Add a multiple of a few doubles to as many others, in vector instructions.

    numba would not vectorise so short a loop. The length must be a constant.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), length.literal_value)
        into, outof = (
            builder.bitcast(
                context.make_array(kind)(context, builder, held).data, vector.as_pointer()
            )
            for kind, held in ((target, values[0]), (source, values[2]))
        )
        factors = vector(ir.Undefined)
        for lane in range(vector.count):
            factors = builder.insert_element(factors, values[1], ir.IntType(32)(lane))
        term = builder.fmul(factors, builder.load(outof, align=8, typ=vector), flags=["contract"])
        total = builder.fadd(builder.load(into, align=8, typ=vector), term, flags=["contract"])
        builder.store(total, into, align=8)

    return types.none(target, types.float64, source, length), generate
