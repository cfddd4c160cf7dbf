"""Weighted sums of rows in vector instructions, which are most of an ODE step's own work.

LLVM's vectorised loops would spend longer choosing a route than a row of ten numbers takes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A row is covered by blocks of the widest of these that fits. The last block may overlap others.
WIDTHS = (8, 4, 2, 1)
_FUSED = ["contract"]


@intrinsic
def combine(
    typing_context: Any, out: Any, own: Any, base: Any, scale: Any, weights: Any, rows: Any
) -> Any:
    """Set ``out`` to ``own * base + scale * (weights @ rows)``, using a row for each weight.

    All arrays are contiguous, and ``out`` shares no memory with the others. The weights may be a
    tuple.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = lambda i: context.make_array(signature.args[i])(context, builder, values[i])
        target, first, matrix = array(0), array(2), array(5)
        if isinstance(weights, types.UniTuple):
            stored = cgutils.alloca_once_value(builder, values[4])
            factors = builder.bitcast(stored, ir.DoubleType().as_pointer())
            count = target.nitems.type(len(weights))
        else:
            factors, count = array(4).data, array(4).nitems
        size, done = target.nitems, builder.append_basic_block()

        def cover(width: int) -> None:
            block, step = ir.VectorType(ir.DoubleType(), width), size.type(width)
            at = lambda array, i: builder.bitcast(builder.gep(array.data, [i]), block.as_pointer())
            load = lambda array, i: builder.load(at(array, i), align=8, typ=block)
            add = lambda left, right: builder.fadd(left, right, flags=_FUSED)

            def times(number: Any, vector: Any) -> Any:
                lanes = ir.VectorType(ir.IntType(32), width)(None)
                one = builder.insert_element(block(None), number, ir.IntType(32)(0))
                return builder.fmul(builder.shuffle_vector(one, one, lanes), vector, flags=_FUSED)

            total, last = cgutils.alloca_once(builder, block), builder.sub(size, step)
            with cgutils.for_range_slice(builder, size.type(0), size, step) as (start, _):
                start = builder.select(builder.icmp_signed("<", start, last), start, last)
                builder.store(block(None), total)
                with cgutils.for_range(builder, count) as loop:
                    weight = builder.load(builder.gep(factors, [loop.index]))
                    row = load(matrix, builder.add(builder.mul(loop.index, size), start))
                    builder.store(add(builder.load(total), times(weight, row)), total)
                found = times(values[1], load(first, start)), times(values[3], builder.load(total))
                builder.store(add(*found), at(target, start), align=8)

        for width in WIDTHS:
            with builder.if_then(builder.icmp_signed(">=", size, size.type(width))):
                cover(width)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)

    return types.none(out, types.float64, base, types.float64, weights, rows), generate
