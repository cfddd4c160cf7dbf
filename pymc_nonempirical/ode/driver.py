"""A whole solve: restart the solver at each breakpoint, with tolerances that fit the states."""

from typing import Any

import numpy as np
from numba import cfunc, types

from pymc_nonempirical.native.calls import borrowed
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.linking import external_address
from pymc_nonempirical.ode import cyrk
from pymc_nonempirical.ode.lowering import new_context
from pymc_nonempirical.ode.scales import (
    ROUNDING,
    guess_tolerances,
    largest,
    largest_unresolved,
    loosen,
    tightened,
)
from pymc_nonempirical.ode.segments import find_segments

# Each repeat follows a small state at least seven decades further down.
MOST_REPEATS = 3

_word, _double = types.intp, types.float64
_vector = types.Array(_double, 1, "A", readonly=True)


@subroutine
def _record(
    path: np.ndarray, stops: np.ndarray, times: np.ndarray, row: int, out: np.ndarray
) -> int:
    """Copy the state at each stop, from the flat `path`, to the rows due. Return the next row."""
    size = out.shape[1]
    for j in range(stops.size):
        while row < times.size and times[row] <= stops[j]:
            for i in range(size):
                out[row, i] = path[j * size + i]
            row += 1
    return row


@subroutine
def _list_stops(times: np.ndarray, row: int, end: float, stops: np.ndarray) -> int:
    """List each time from `row` on that is before `end`, once, and then `end`. Return how many."""
    count = 0
    while row < times.size and times[row] < end:
        if not count or times[row] > stops[count - 1]:
            stops[count] = times[row]
            count += 1
        row += 1
    stops[count] = end
    return count + 1


@subroutine
def _run(
    problem: Any,
    y0: np.ndarray,
    times: np.ndarray,
    segments: np.ndarray,
    max_steps: int,
    out: np.ndarray,
    peaks: np.ndarray,
) -> bool:
    """Solve segment by segment, and note each state's largest magnitude. Say if it succeeded.

    Only `state` passes from one segment to the next, so a jump in it belongs between two.
    """
    size, row, most = y0.size, 0, times.size + 1
    work = np.empty(size + most * (size + 2))
    state, stops = work[:size], work[size : size + most]
    elapsed, path = work[size + most : size + 2 * most], work[size + 2 * most :]
    for i in range(size):
        state[i], peaks[i] = y0[i], abs(y0[i])
    for k in range(len(segments)):
        start, end = segments[k, 0], segments[k, 1]
        row = _record(state, segments[k, :1], times, row, out)
        if end <= start:
            continue
        count = _list_stops(times, row, end, stops)
        solved = path[: count * size]
        if not cyrk.advance(problem, start, state, stops[:count], elapsed, max_steps, solved):
            return False
        row = _record(solved, stops[:count], times, row, out)
        for i in range(size):
            peak = peaks[i]
            for j in range(count):
                peak = max(peak, abs(solved[j * size + i]))
            state[i], peaks[i] = solved[(count - 1) * size + i], peak
    return len(segments) > 0


@subroutine
def _run_to_scale(
    problem: Any,
    y0: np.ndarray,
    times: np.ndarray,
    segments: np.ndarray,
    max_steps: int,
    out: np.ndarray,
    peaks: np.ndarray,
) -> bool:
    """Like `_run`, but choose the absolute tolerances, and repeat if the guess was too coarse."""
    rhs, context, rtol, atol, max_step = problem
    guess_tolerances(rhs, context, y0, segments, atol)
    solved = _run(problem, y0, times, segments, max_steps, out, peaks)
    if not solved and loosen(atol, y0):
        # The smallest states may hold nothing but rounding error. If they hold more, the next
        # solve is tight again, and fails.
        solved = _run(problem, y0, times, segments, max_steps, out, peaks)
    for _ in range(MOST_REPEATS if solved else 0):
        unresolved = largest_unresolved(atol, peaks)
        if not unresolved:
            break
        tighter = tightened(atol, peaks)
        may_be_rounding, again = unresolved < ROUNDING * largest(peaks), np.empty_like(out)
        stricter = (rhs, context, rtol, tighter, max_step)
        if not _run(stricter, y0, times, segments, max_steps, again, peaks):
            # No tolerance can resolve rounding error, and the last solution stands.
            return may_be_rounding
        for i in range(y0.size):
            atol[i] = tighter[i]
            for row in range(times.size):
                out[row, i] = again[row, i]
    return solved


@cfunc(
    _double(
        *(_word, _word, _vector, _vector, _double, _vector),
        *(_double, _vector, _double, _word, _word, _double[:, ::1], _double[::1]),
    ),
    cache=True,
    error_model="numpy",
)
def _integrate(
    rhs: int,
    survey: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    rtol: float,
    given_atol: np.ndarray,
    max_step: float,
    min_steps: int,
    max_steps: int,
    out: np.ndarray,
    atol: np.ndarray,
) -> float:
    """Write the state at each time and the absolute tolerances used. Return 1, or 0 on failure.

    `rhs` and `survey` are the addresses of C functions. An empty `given_atol` asks for the default.
    """
    y0, times, parameters, out, atol = borrowed((y0, times, parameters, out, atol))
    size = y0.size
    valid, end = np.isfinite(t0) and largest(y0) < np.inf and given_atol.size in (0, 1, size), t0
    for time in times:
        valid, end = valid and end <= time < np.inf, time
    if not valid:
        return 0.0

    work = np.empty(2 * size + 1)
    start, peaks, relative = work[:size], work[size:-1], work[-1:]
    context = new_context(size, parameters)
    context[0] = 3  # The survey maps three times to three numbers.
    segments = find_segments(survey if end > t0 else 0, context, t0, end, max_steps)
    context[0], relative[0] = size, rtol
    for i in range(size):
        start[i] = y0[i]
    problem = (rhs, context, relative, atol, (end - t0) / min_steps if min_steps else max_step)
    if not given_atol.size:
        return _run_to_scale(problem, start, times, segments, max_steps, out, peaks)
    for i in range(size):
        atol[i] = given_atol[i % given_atol.size]
    return _run(problem, start, times, segments, max_steps, out, peaks)


#: Gives the address of `_integrate`. Linked in instead, it would be optimised again for each model.
entry = external_address("integrate", _integrate.address)
