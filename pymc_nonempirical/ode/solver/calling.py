"""How kernels call a model's C functions, ``f(out, t, y, context, extra, weights)``.

The context holds the number of states, the number of parameters, and then the parameters.
"""

import numpy as np

from pymc_nonempirical.native.calls import call, start_of
from pymc_nonempirical.native.jit import subroutine

HEADER = 2

#: For the small functions of the inner loops.
inlined = subroutine(forceinline=True)


@subroutine
def new_context(size: int, parameters: np.ndarray, prepare: int, scratch: int) -> np.ndarray:
    """Return a context. The function at `prepare`, if any, fills `scratch` numbers before it."""
    context = np.empty(scratch + HEADER + parameters.size)[scratch:]
    context[0], context[1] = size, parameters.size
    for i in range(parameters.size):
        context[HEADER + i] = parameters[i]
    if prepare:
        call_lowered(prepare, context, 0.0, context, context)
    return context


@inlined
def call_lowered(
    address: int, out: np.ndarray, t: float, y: np.ndarray, context: np.ndarray
) -> None:
    """Call a function of time, state and parameters. All arrays must be contiguous."""
    call(address, (start_of(out), t, start_of(y), start_of(context), 0, 0))


@inlined
def call_with(
    address: int,
    out: np.ndarray,
    t: float,
    y: np.ndarray,
    context: np.ndarray,
    extra: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Call a function that reads `extra`, `weights` or both."""
    pointers = start_of(context), start_of(extra), start_of(weights)
    call(address, (start_of(out), t, start_of(y), *pointers))


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill a vector from the start of another. Assigning a slice takes seconds to compile."""
    for i in range(np.uintp(target.size)):
        target[i] = source[i]
