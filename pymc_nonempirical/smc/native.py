"""Calls by address, so that the sampler's loops are compiled once for every model and move."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_nonempirical.native import caching  # noqa: F401

VECTOR = types.float64[::1]
INTEGERS = types.int64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")

# A model's function: (handle, position, limits, out, rng) -> status.
MODEL_SIGNATURE = types.float64(INTEGERS, VECTOR, VECTOR, VECTOR, GENERATOR)
# The same for a model that runs in Python: the addresses of (position, limits, out).
PYTHON_MODEL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)

# Statuses.
COMPLETE, PRIOR_REJECTED, CONSTRAINT_REJECTED, ABORTED, FAILED, OUT_OF_RANGE = map(float, range(6))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, cached on disk, to run without the GIL."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)


#: ``njit`` for functions that only compiled code calls. Division by zero gives inf or NaN.
subroutine = partial(
    numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy"
)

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


@kernel
def invoke(
    handle: np.ndarray,
    position: np.ndarray,
    limits: np.ndarray,
    out: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Run a model's function. Its handle holds its address, 1 if it is Python, then its data."""
    if handle[1]:
        return call(handle[0], (position.ctypes.data, limits.ctypes.data, out.ctypes.data))
    return call(handle[0], (handle, position, limits, out, rng))


class _SpawnFromStream(np.random.SeedSequence):
    """Makes ``rng.spawn`` in a simulator follow the walker's stream, and not the first seed."""

    bits: np.random.BitGenerator

    def spawn(self, n_children: int) -> list:
        return np.random.SeedSequence(self.bits.random_raw(4)).spawn(n_children)


def reseedable_generator() -> tuple[np.random.Generator, np.ndarray]:
    """Return a generator and a view of its four words of state, for kernels to overwrite.

    Every walker gets a stream of its own this way, so results do not depend on how walkers are
    grouped into tasks.
    """
    seed = _SpawnFromStream(0)
    seed.bits = bits = np.random.SFC64(seed)
    words = (ctypes.c_uint64 * 5).from_address(bits.ctypes.state_address)
    return np.random.Generator(bits), np.ctypeslib.as_array(words)


@kernel
def reseed(state: np.ndarray, seed: np.ndarray) -> None:
    """Start a stream from four random words."""
    for i in range(4):
        state[i] = seed[i]
    state[4] = 0  # NumPy keeps half of a word here between 32-bit draws
