"""Arithmetic on short, contiguous vectors whose length is a multiple of `LANES`.

LLVM's own vectorised loops spend longer choosing a route than a row of twenty numbers takes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
_BLOCK, _VECTOR, _FUSED = ir.VectorType(ir.DoubleType(), LANES), types.float64[::1], ["contract"]
_lane = ir.IntType(32)


@contextmanager
def _blocks(context: Any, builder: Any, *vectors: Any) -> Iterator[list]:
    """Generate a loop over some vectors, and give a pointer to a block of each."""
    arrays = [context.make_array(_VECTOR)(context, builder, vector) for vector in vectors]
    length = arrays[0].nitems
    with cgutils.for_range(builder, builder.udiv(length, length.type(LANES))) as loop:
        starts = [builder.bitcast(array.data, _BLOCK.as_pointer()) for array in arrays]
        yield [builder.gep(start, [loop.index]) for start in starts]


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    product = builder.fmul(left, builder.load(right, align=8), flags=_FUSED)
    builder.store(builder.fadd(builder.load(total, align=8), product, flags=_FUSED), total, align=8)


@intrinsic
def add_multiple(typing_context: Any, target: Any, factor: Any, source: Any) -> Any:
    """Do ``target += factor * source``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = ir.Constant(_BLOCK, None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, values[1], _lane(lane))
        with _blocks(context, builder, values[0], values[2]) as (into, added):
            _add_product(builder, into, factors, added)
        return context.get_dummy_value()

    return types.none(_VECTOR, types.float64, _VECTOR), generate


@intrinsic
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the inner product."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = cgutils.alloca_once_value(builder, ir.Constant(_BLOCK, None))
        with _blocks(context, builder, *values) as (first, second):
            _add_product(builder, total, builder.load(first, align=8), second)
        block, half = builder.load(total, align=8), LANES
        while half := half // 2:
            turn = ir.Constant(ir.VectorType(_lane, LANES), [k ^ half for k in range(LANES)])
            block = builder.fadd(block, builder.shuffle_vector(block, block, turn))
        return builder.extract_element(block, _lane(0))

    return types.float64(_VECTOR, _VECTOR), generate
