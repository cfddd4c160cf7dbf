"""The one adapter to CyRK, through the C entry points that its own numba interface uses.

That interface holds their addresses, so it cannot be cached and compiles for 8 s in each process.
"""

from typing import Any

import numpy as np
from numba import carray, types

from pymc_nonempirical.errors import import_extra
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.linking import DOUBLES, external
from pymc_nonempirical.ode.lowering import LATEST, ORIGIN, call_lowered
from pymc_nonempirical.ode.scales import largest

_api = import_extra("CyRK.nb.numba_c_api", "ode")
_methods = import_extra("CyRK", "ode").ODEMethod
_TSIT5, _LSODA, _BDF = int(_methods.TSIT5), int(_methods.LSODA), int(_methods.BDF)

# An explicit method is several times faster than LSODA on a short, non-stiff problem, and this
# many steps cost little beside a stiff one.
EXPLICIT_STEPS = 100
# A failed solve whose state grew by this factor blew up; another method would only fail again.
_BLOW_UP = 1e8
_MEMORY_MB = 2000

_word, _double, _flag = types.intp, types.float64, types.boolean
_array = (DOUBLES, _word)
_solve = external(
    "cyrk_solve",
    _api.get_solve_func_ptr(),
    _word(
        *(_word, _double, _double, *_array, types.intc, _word, _word, *_array, _word, _word),
        *(_flag, *_array, _word, _word, _word, *_array, *_array, _double, _double, _flag),
    ),
)
_succeeded = external("cyrk_success", _api.get_success_func_ptr(), types.uint8(_word))
_rows = external("cyrk_size", _api.get_size_func_ptr(), _word(_word))
_solution = external("cyrk_y", _api.get_y_func_ptr(), DOUBLES(_word))
_last_state = external("cyrk_y_now", _api.get_y_now_ptr_func_ptr(), DOUBLES(_word))
_free = external("cyrk_free", _api.get_free_func_ptr(), types.void(_word))

_SOLVED, _FAILED, _BLEW_UP = range(3)


@subroutine
def advance(
    problem: Any,
    start: float,
    y0: np.ndarray,
    stops: np.ndarray,
    work: np.ndarray,
    max_steps: int,
    out: np.ndarray,
) -> bool:
    """Solve one smooth segment into the flat array `out`, and say whether that succeeded.

    `stops` increase strictly from `start`, and `work` is at least as long. `problem` holds the
    address of the right-hand side, its context, rtol and atol as arrays, and the longest step.
    """
    # A clock that starts at 0 allows the very short first steps that follow a jump.
    context, times = problem[1], work[: stops.size]
    context[ORIGIN], context[LATEST] = start, stops[-1]
    for i in range(times.size):
        times[i] = stops[i] - start
        if i and times[i] <= times[i - 1]:
            times[i] = np.nextafter(times[i - 1], np.inf)
    outcome = _FAILED
    # LSODA now and then misses that a problem is stiff, as when it starts at rest.
    for method in (_TSIT5, _LSODA, _BDF):
        if method == _TSIT5 and not _may_be_easy(problem, y0, times[-1]):
            continue
        budget = min(max_steps, EXPLICIT_STEPS) if method == _TSIT5 else max_steps
        outcome = _attempt(problem, y0, times, method, budget, out)
        if outcome == _SOLVED or (outcome == _BLEW_UP and method == _LSODA):
            break
    context[ORIGIN], context[LATEST] = 0.0, np.inf
    return outcome == _SOLVED


@subroutine
def _may_be_easy(problem: Any, y0: np.ndarray, duration: float) -> bool:
    """Whether the fastest rate seen at the start lets an explicit method finish in its budget."""
    rhs, context = problem[:2]
    work = np.empty((3, y0.size))
    slope, nudged, change = work[0], work[1], work[2]
    call_lowered(rhs, slope, 0.0, y0, context)
    step = 1e-6 * largest(y0) / largest(slope)
    if not 0 < step < np.inf:
        return True
    for i in range(y0.size):
        nudged[i] = y0[i] + step * slope[i]
    call_lowered(rhs, change, 0.0, nudged, context)
    for i in range(y0.size):
        change[i] -= slope[i]
    rate = largest(change) / (1e-6 * largest(y0))
    # An explicit step is stable up to about 3.5 over the rate.
    return rate * duration < 3.5 * EXPLICIT_STEPS


@subroutine
def _attempt(
    problem: Any, y0: np.ndarray, times: np.ndarray, method: int, max_steps: int, out: np.ndarray
) -> int:
    """Solve with one method, and return the outcome."""
    rhs, context, rtol, atol, max_step = problem
    result = _solve(
        rhs, 0.0, times[-1], y0.ctypes, y0.size, method, times.size + 1, 0,
        context.ctypes, context.nbytes, max_steps, _MEMORY_MB + (out.nbytes >> 18),
        False, times.ctypes, times.size, 0, 0, 0,
        rtol.ctypes, rtol.size, atol.ctypes, atol.size, max_step, 0.0, True,
    )  # fmt: skip
    outcome = _FAILED
    if _succeeded(result) and _rows(result) == times.size:
        solution = carray(_solution(result), out.size)
        for i in range(out.size):
            out[i] = solution[i]
        if largest(out) < np.inf:
            outcome = _SOLVED
    elif _BLOW_UP * (1 + largest(y0)) < largest(carray(_last_state(result), y0.size)) < np.inf:
        outcome = _BLEW_UP
    _free(result)
    return outcome
