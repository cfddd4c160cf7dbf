"""Turn a right-hand side into a C function ``f(slope, t, y, context)``.

The context holds the number of states, the number of parameters, the time at which the solver's
clock reads 0, the latest time allowed, and then the parameters.
"""

import sys
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numba import carray, from_dtype, njit, types
from numba.extending import intrinsic

from pymc_nonempirical.native.calls import as_pointer, call
from pymc_nonempirical.native.jit import graph_function, subroutine
from pymc_nonempirical.native.linking import DOUBLES, address_of
from pymc_nonempirical.native.ops import cache_key
from pymc_nonempirical.native.segments import compile_graph, compile_node
from pymc_nonempirical.ode.tape import Compute, Load, Tape

# The result means nothing: `call` expects one, and the solver ignores it.
_SIGNATURE = types.float64(DOUBLES, types.float64, DOUBLES, DOUBLES)
ORIGIN, LATEST, HEADER = 2, 3, 4

_INSTRUCTIONS = {ps.Add: "fadd", ps.Sub: "fsub", ps.Mul: "fmul", ps.TrueDiv: "fdiv"}


def lower(program: Any) -> tuple[Callable[[], int], str | None]:
    """Return a function that gives the C function's address within numba, and a cache key."""
    evaluate, key = _from_tape(program) if isinstance(program, Tape) else _from_graph(program)

    @njit(no_cpython_wrapper=True)
    def right_hand_side(slope: Any, t: float, y: Any, context: Any) -> float:
        # An exception cannot cross the solver's C frames.
        try:
            evaluate(slope, min(context[ORIGIN] + t, context[LATEST]), y, context)
        except Exception:
            for i in range(int(context[0])):
                slope[i] = np.nan
        return 0.0

    address = address_of(right_hand_side, _SIGNATURE)
    return address, cache_key(key, sys.modules[__name__])


@subroutine
def new_context(size: int, parameters: np.ndarray) -> np.ndarray:
    """Return the context of a function of `size` states, whose clock reads the time itself."""
    context = np.empty(HEADER + parameters.size)
    context[0], context[1], context[ORIGIN], context[LATEST] = size, parameters.size, 0.0, np.inf
    for i in range(parameters.size):
        context[HEADER + i] = parameters[i]
    return context


@subroutine
def call_lowered(
    address: int, slope: np.ndarray, t: float, y: np.ndarray, context: np.ndarray
) -> None:
    """Call what `lower` made, from numba, with contiguous arrays."""
    out, state = as_pointer(slope.ctypes.data), as_pointer(y.ctypes.data)
    call(address, (out, t, state, as_pointer(context.ctypes.data)))


def _from_graph(frozen: Any) -> tuple[Callable, str | None]:
    function, key = compile_graph(frozen.unfreeze())

    @graph_function
    def evaluate(slope: Any, t: float, y: Any, context: Any) -> None:
        size = int(context[0])
        parameters = carray(context, HEADER + int(context[1]))[HEADER:]
        result = function(np.asarray(t), carray(y, size), parameters)
        for i in range(size):
            slope[i] = result[i] if result.size == size else np.nan

    return evaluate, key


def _from_tape(tape: Tape) -> tuple[Callable, str | None]:
    # Writing LLVM directly skips numba's type inference, which takes seconds on a long tape.
    @intrinsic
    def run_tape(typing_context: Any, slope: Any, t: Any, y: Any, context: Any) -> tuple:
        emit = lambda target, builder, _, values: _emit(tape, target, builder, *values)
        return types.void(*_SIGNATURE.args), emit

    @graph_function
    def evaluate(slope: Any, t: float, y: Any, context: Any) -> None:
        run_tape(slope, t, y, context)

    described = [
        cache_key(step.registers, step.dtypes, _scalar_key(step))
        if isinstance(step, Compute)
        else step
        for step in tape.instructions
    ]
    return evaluate, cache_key(tape.outputs, *described)


def _emit(tape: Tape, target: Any, builder: Any, slope: Any, t: Any, y: Any, context: Any) -> Any:
    element = lambda array, i: builder.gep(array, [target.get_constant(types.intp, i)])
    registers: list = []
    for step in tape.instructions:
        match step:
            case Load(0, _):
                value = t
            case Load(1, i):
                value = builder.load(element(y, i))
            case Load(_, i):
                value = builder.load(element(context, HEADER + i))
            case Compute():
                value = _emit_call(step, [registers[i] for i in step.registers], target, builder)
            case _:
                value = target.get_constant(types.float64, step)
        registers.append(value)
    for i, register in enumerate(tape.outputs):
        builder.store(registers[register], element(slope, i))
    return target.get_dummy_value()


def _emit_call(step: Compute, operands: list, target: Any, builder: Any) -> Any:
    """Registers are all float64, so other dtypes are cast on the way in and out."""
    if name := _instruction(step):
        return reduce(lambda a, b: getattr(builder, name)(a, b, flags=["contract"]), operands)
    function = types.Dispatcher(_scalar_function(step.op, step.dtypes)[0])
    dtypes = [from_dtype(np.dtype(dtype)) for dtype in step.dtypes]
    cast = [
        target.cast(builder, operand, types.float64, dtype)
        for operand, dtype in zip(operands, dtypes, strict=True)
    ]
    packed = types.Tuple(dtypes)
    signature = function.get_call_type(target.typing_context, [packed], {})
    result = target.get_function(function, signature)(
        builder, [target.make_tuple(builder, packed, cast)]
    )
    return target.cast(builder, result, signature.return_type, types.float64)


def _instruction(step: Compute) -> str | None:
    """Name the LLVM instruction for plain arithmetic. A sum of booleans is a logical or."""
    return None if set(step.dtypes) == {"bool"} else _INSTRUCTIONS.get(type(step.op))


def _scalar_key(step: Compute) -> str | None:
    return _instruction(step) or _scalar_function(step.op, step.dtypes)[1]


@cache
def _scalar_function(op: Any, dtypes: tuple[str, ...]) -> tuple[Callable, str | None]:
    return compile_node(op.make_node(*(ps.get_scalar_type(dtype)() for dtype in dtypes)))
