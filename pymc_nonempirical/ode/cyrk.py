"""The one adapter to CyRK, through the C entry points that its own numba interface uses.

That interface holds their addresses, so it cannot be cached and compiles for 8 s in each process.
"""

from typing import Any

import numpy as np
from numba import carray, njit, types

from pymc_nonempirical.errors import import_extra
from pymc_nonempirical.ode.lowering import call_lowered
from pymc_nonempirical.ode.native import DOUBLES, external
from pymc_nonempirical.smc.native import subroutine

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
_vector = types.Array(_double, 1, "A", readonly=True)


@subroutine
def _largest(values: np.ndarray) -> float:
    """The largest magnitude, which is infinite if any value is NaN."""
    largest = 0.0
    for value in values.flat:
        largest = max(largest, abs(value) if value == value else np.inf)
    return largest


@subroutine
def _write(target: np.ndarray, start: int, values: np.ndarray) -> np.ndarray:
    """Copy values in, and return the contiguous part that holds them."""
    for i in range(values.size):
        target[start + i] = values[i]
    return target[start : start + values.size]


@subroutine
def _may_be_easy(problem: Any) -> bool:
    """Whether the fastest rate seen at the start lets an explicit method finish in its budget."""
    rhs, t0, y0, times, context = problem[:5]
    work = np.empty((3, y0.size))
    slope, nudged, change = work[0], work[1], work[2]
    call_lowered(rhs, slope, t0, y0, context)
    step = 1e-6 * _largest(y0) / _largest(slope)
    if not 0 < step < np.inf:
        return True
    for i in range(y0.size):
        nudged[i] = y0[i] + step * slope[i]
    call_lowered(rhs, change, t0, nudged, context)
    for i in range(y0.size):
        change[i] -= slope[i]
    rate = _largest(change) / (1e-6 * _largest(y0))
    # An explicit step is stable up to about 3.5 over the rate.
    return rate * (times[-1] - t0) < 3.5 * EXPLICIT_STEPS


@subroutine
def _attempt(problem: Any, method: int, max_steps: int, out: np.ndarray) -> int:
    """Solve with one method, into the flat array `out`."""
    rhs, t0, y0, times, context, rtol, atol, max_step = problem
    result = _solve(
        rhs, t0, times[-1], y0.ctypes, y0.size, method, times.size + 1, 0,
        context.ctypes, context.nbytes, max_steps, _MEMORY_MB + (out.nbytes >> 18),
        False, times.ctypes, times.size, 0, 0, 0,
        rtol.ctypes, rtol.size, atol.ctypes, atol.size, max_step, 0.0, True,
    )  # fmt: skip
    outcome = _FAILED
    if _succeeded(result) and _rows(result) == times.size:
        if _largest(_write(out, 0, carray(_solution(result), out.size))) < np.inf:
            outcome = _SOLVED
    elif _BLOW_UP * (1 + _largest(y0)) < _largest(carray(_last_state(result), y0.size)) < np.inf:
        outcome = _BLEW_UP
    _free(result)
    return outcome


@njit(
    _double[:, ::1](_word, _vector, _vector, _double, _vector, _double, _vector, _double, _word),
    cache=True,
    nogil=True,
)
def integrate(
    rhs: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    rtol: float,
    atol: np.ndarray,
    max_step: float,
    max_steps: int,
) -> np.ndarray:
    """Return the state at each time, or NaN throughout. `rhs` is a C function's address."""
    size = y0.size
    out = np.empty((times.size, size))
    flat = out.reshape(out.size)
    valid = np.isfinite(t0) and _largest(y0) < np.inf and atol.size in (1, size)

    # CyRK takes contiguous arrays, and times that increase strictly from t0.
    work = np.empty(3 + parameters.size + size + atol.size + times.size)
    later = work[work.size - times.size :]
    count, previous = 0, t0
    for time in times:
        valid = valid and previous <= time < np.inf
        if time > previous:
            later[count] = time
            count += 1
        previous = time
    work[0], work[1], work[2] = rtol, size, parameters.size
    end = 3 + _write(work, 3, parameters).size
    start, tolerance = _write(work, end, y0), _write(work, end + size, atol)
    problem = (rhs, t0, start, later[:count], work[1:end], work[:1], tolerance, max_step)

    outcome = _SOLVED if valid else _FAILED
    if valid and count:
        # LSODA now and then misses that a problem is stiff, as when it starts at rest.
        for method in (_TSIT5, _LSODA, _BDF):
            if method == _TSIT5 and not _may_be_easy(problem):
                continue
            steps = min(max_steps, EXPLICIT_STEPS) if method == _TSIT5 else max_steps
            outcome = _attempt(problem, method, steps, flat[: count * size])
            if outcome == _SOLVED or (outcome == _BLEW_UP and method == _LSODA):
                break
    if outcome != _SOLVED:
        out.fill(np.nan)
        return out

    # Spread the solved rows over repeated times, from the end so that none is overwritten.
    for row in range(times.size - 1, -1, -1):
        if count and times[row] < later[count - 1]:
            count -= 1
        for i in range(size):
            out[row, i] = out[count - 1, i] if count else y0[i]
    return out
