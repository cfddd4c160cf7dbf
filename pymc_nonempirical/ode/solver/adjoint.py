"""The gradient of a solve: its steps and jumps, differentiated from last to first.

This discrete adjoint costs a few solves however many parameters there are, and is as stable as the
steps themselves. Where the state or its slope jumps at a time that the inputs move, the gradient
gains a term for that time (the saltation of Aizerman and Gantmakher 1958).
"""

from typing import Any, NamedTuple

import numpy as np
from numba import carray, cfunc, types

from pymc_nonempirical.native.calls import add_multiple, as_pointer, borrowed
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import (
    HEADER,
    call_with,
    copy,
    inlined,
    new_context,
)
from pymc_nonempirical.ode.solver.dense import substitute_transposed
from pymc_nonempirical.ode.solver.doses import AMOUNT, WHEN
from pymc_nonempirical.ode.solver.driver import ARGUMENTS, run_once, set_up
from pymc_nonempirical.ode.solver.steps import (
    change_per_step,
    dense_matrix,
    find_slope,
    fit_polynomial,
    interpolate,
    take_step,
)
from pymc_nonempirical.ode.solver.tableaus import (
    DEGREE,
    DRIFTS,
    GATHER,
    IMPLICIT,
    INTERPOLANTS,
    MOST_STAGES,
    NODES,
    STAGES,
)
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    CAUSE,
    DERIVATIVES,
    DOSE,
    ELAPSED,
    EVENT,
    FIRST_ROW,
    GAP,
    INHERITED,
    INSIDE,
    KIND,
    LATEST,
    LENGTH,
    LOGGED_STATE,
    ORIGIN,
    POINT,
    POLYNOMIAL,
    SHARE,
    SLOPE,
    SPARE,
    STAGE,
    WORK,
    Solver,
    Y,
)

# Most solves take fewer steps, and one that takes more is run again.
USUAL_LOG_LENGTH = 1000
# Halvings that take a step down to rounding error.
_BISECTIONS = 52


class Reverse(NamedTuple):
    """The memory of a backward pass."""

    derivatives: np.ndarray
    context: np.ndarray
    #: The gradient by the state at the point reached.
    costate: np.ndarray
    #: What a "pull" adds to: by time and by state, which are cleared for each, and by parameter.
    total: np.ndarray
    #: By state, the gradient by each stage.
    stages: np.ndarray
    extra: np.ndarray
    weights: np.ndarray


@inlined
def _pull(back: Reverse, address: int, t: float, y: np.ndarray, extra: Any, weights: Any) -> None:
    for i in range(1 + y.size):
        back.total[i] = 0.0
    call_with(address, back.total, t, y, back.context, extra, weights)


@inlined
def _add_to_costate(back: Reverse) -> None:
    for m in range(back.costate.size):
        back.costate[m] += back.total[1 + m]


@subroutine
def _along_slope(solver: Solver, weights: np.ndarray, t: float, y: np.ndarray) -> float:
    """Return the rate at which a weighted sum of the states changes."""
    find_slope(solver, t, y, solver.rows[WORK])
    rate = 0.0
    for m in range(y.size):
        rate += weights[m] * solver.rows[WORK, m]
    return rate


@subroutine
def _shift_crossing(
    solver: Solver, back: Reverse, pull: int, index: int, t: float, y: np.ndarray, by_time: float
) -> None:
    """Pass the gradient by a time on to the function whose crossing of zero sets that time."""
    size, total = y.size, np.zeros(back.total.size)
    back.weights.fill(0.0)
    back.weights[index] = 1.0
    call_with(pull, total, t, y, back.context, back.extra, back.weights)
    factor = -by_time / (total[0] + _along_slope(solver, total[1 : 1 + size], t, y))
    # A function that jumps across zero does not say when.
    if abs(factor) < np.inf:
        for m in range(size):
            back.costate[m] += factor * total[1 + m]
        for i in range(1 + size, total.size):
            back.total[i] += factor * total[i]


@subroutine
def _undo_switch(solver: Solver, back: Reverse, line: np.ndarray, end: float) -> None:
    """Allow for a jump in the slope within a step, which error control has made very short."""
    rows, address, extra = solver.rows, back.derivatives[0].switches, back.extra
    before, start, low, high = rows[INSIDE], line[ORIGIN] + line[ELAPSED], 0.0, line[SHARE]
    time_at = lambda share: min(start + share * line[LENGTH], end) if share < line[SHARE] else end
    after, share = extra[1 : 1 + before.size], high
    for halving in range(_BISECTIONS):
        extra[0] = time_at(share)
        interpolate(rows, share, after)
        call_with(address, back.weights, start, rows[Y], solver.context, extra, extra)
        if back.weights[0]:
            high = share
        elif halving:
            low = share
        else:
            return
        share = (low + high) / 2
    extra[0] = time_at(high)
    interpolate(rows, high, after)
    interpolate(rows, low, before)
    by_time = _along_slope(solver, back.costate, time_at(low), before)
    by_time -= _along_slope(solver, back.costate, extra[0], after)
    pull = back.derivatives[0].pull_switches
    _shift_crossing(solver, back, pull, np.intp(1), time_at(low), before, by_time)


@inlined
def _weigh_stages(back: Reverse, method: int, share: float, weights: np.ndarray) -> None:
    """Pass a gradient by the state within a step on to the step's stages."""
    for i in range(MOST_STAGES):
        back.weights[i] = 0.0
        for power in range(DEGREE - 1, -1, -1):
            back.weights[i] = share * (back.weights[i] + INTERPOLANTS[method, i, power])
    for m in range(weights.size):
        add_multiple(back.stages[m], weights[m], back.weights, MOST_STAGES)


@subroutine(fastmath={"contract"})
def _undo_stages(solver: Solver, back: Reverse, method: int, line: np.ndarray) -> None:
    solver, back = borrowed((solver, back))
    rows, derivatives, extra = solver.rows, back.derivatives[0], back.extra
    t, step, size = line[ORIGIN] + line[ELAPSED], line[LENGTH], rows.shape[1]
    work, weights = rows[WORK], rows[SPARE]
    for i in range(STAGES[method] - 1, -1, -1):
        for m in range(size):
            work[m] = back.stages[m, i]
            weights[m] = work[m] * (1.0 if method == IMPLICIT else step)
        if method == IMPLICIT:
            address = derivatives.solve_transposed
            if address:
                call_with(address, weights, t, work, solver.context, solver.factors, work)
            else:
                substitute_transposed(dense_matrix(solver), solver.pivots, weights)
            extra[0] = step * DRIFTS[i]
            for m in range(size):
                extra[1 + m] = rows[STAGE + i, m]
                add_multiple(back.stages[m], weights[m] / step, GATHER[method, 1, i], MOST_STAGES)
            _pull(back, derivatives.bend, t, rows[Y], extra, weights)
            _add_to_costate(back)
        point, when = rows[POINT + i if i else Y], min(t + NODES[method, i] * step, line[LATEST])
        _pull(back, derivatives.pull_slope, when, point, extra, weights)
        _add_to_costate(back)
        for m in range(size):
            add_multiple(back.stages[m], back.total[1 + m], GATHER[method, 0, i], MOST_STAGES)


@subroutine
def _undo_step(
    solver: Solver, back: Reverse, line: np.ndarray, end: float, outputs: Any, last: int
) -> None:
    """Carry the costate back over a step that reached `end`, and reported rows before `last`."""
    solver, back, (times, cotangent, by_times) = borrowed((solver, back, outputs))
    rows, method, first = solver.rows, int(line[KIND]), int(line[FIRST_ROW])
    t, step = line[ORIGIN] + line[ELAPSED], line[LENGTH]
    copy(line[LOGGED_STATE:], rows[Y])
    find_slope(solver, t, rows[Y], rows[SLOPE])
    if method == GAP:
        for power in range(DEGREE):
            for m in range(rows.shape[1]):
                rows[POLYNOMIAL + power, m] = 0.0 if power else step * rows[SLOPE, m]
    else:
        take_step(solver, method, t, step, line[LATEST])
        if first < last or back.derivatives[0].switches:
            fit_polynomial(rows, method)
    if back.derivatives[0].switches:
        _undo_switch(solver, back, line, end)
    if method != GAP:
        back.stages.fill(0.0)
        _weigh_stages(back, method, line[SHARE], back.costate)
    for row in range(first, last):
        share = max(((times[row] - line[ORIGIN]) - line[ELAPSED]) / step, 0.0)
        if method != GAP:
            _weigh_stages(back, method, share, cotangent[row])
        for m in range(rows.shape[1]):
            back.costate[m] += cotangent[row, m]
            by_times[row] += cotangent[row, m] * change_per_step(rows, share, m) / step
    if method != GAP:
        _undo_stages(solver, back, method, line)


@subroutine
def _undo_run(solver: Solver, back: Reverse, outputs: Any, doses: Any) -> float:
    """Carry the costate from the end of the log to its start. Return the gradient by t0."""
    (times, cotangent, by_times), (targets, by_doses) = outputs, doses
    rows, derivatives, costate = solver.rows, back.derivatives[0], back.costate
    last, end, after = solver.progress[0].row, times[-1], rows[Y].copy()
    for row in range(last, times.size):
        by_times[row] = _along_slope(solver, cotangent[row], end, after)
        for m in range(costate.size):
            costate[m] += cotangent[row, m]
    # The gradient by the time of the jumps passed, until one is reached that set that time.
    by_time = 0.0
    for entry in range(solver.progress[0].logged - 1, -1, -1):
        line = solver.log[entry]
        t, cause = line[ORIGIN] + line[ELAPSED], int(line[CAUSE])
        y, fired = line[LOGGED_STATE:][: costate.size], line[LOGGED_STATE + costate.size :]
        if line[KIND] < DOSE:
            _undo_step(solver, back, line, end, outputs, last)
        else:
            by_time -= _along_slope(solver, costate, t, after)
            if line[KIND] == EVENT:
                _pull(back, derivatives.pull_then, t, y, fired, costate)
                copy(back.total[1:], costate)
                by_time += back.total[0]
            by_time += _along_slope(solver, costate, t, y)
            if line[KIND] == DOSE:
                by_doses[WHEN * targets.size + cause], by_time = by_time, 0.0
                by_doses[AMOUNT * targets.size + cause] = costate[int(targets[cause])]
            elif cause != INHERITED:
                _shift_crossing(solver, back, derivatives.pull_when, cause, t, y, by_time)
                by_time = 0.0
        last, end = int(line[FIRST_ROW]), t
        copy(y, after)
    return by_time - _along_slope(solver, costate, end, after)


@subroutine
def _record(arguments: Any, atol: np.ndarray, log_length: int) -> tuple:
    """Solve with a log. Return whether that succeeded, the solver and its problem."""
    solver, problem = set_up(*arguments, log_length)
    for i in range(solver.rows.shape[1]):
        solver.rows[ATOL, i] = atol[i % atol.size]
    out = np.empty((problem[1].size, problem[0].size))
    # The probe may fail where the solution does not, as when it leaves an unstable rest.
    for probing in range(1 if len(problem[2]) else -1, -1, -1):
        solver.progress[0].probing = probing
        if run_once(solver, problem, out):
            return True, solver, problem
    return False, solver, problem


_OUT = types.float64[::1]


@cfunc(
    types.float64(*ARGUMENTS, types.intp, types.float64[:, ::1], _OUT, _OUT, _OUT, _OUT),
    cache=True,
    error_model="numpy",
)
def pull_back(
    table: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    settings: Any,
    atol: np.ndarray,
    derivatives_table: int,
    cotangent: np.ndarray,
    by_y0: np.ndarray,
    by_times: np.ndarray,
    by_t0: np.ndarray,
    by_parameters: np.ndarray,
) -> float:
    """Write the gradient of ``sum(cotangent * solution)``, into zeros. It is NaN on failure."""
    arguments, length = (table, y0, times, t0, parameters, settings), np.intp(USUAL_LOG_LENGTH)
    solved, solver, problem = _record(arguments, atol, length)
    if solved and solver.progress[0].logged > length:
        solved, solver, problem = _record(arguments, atol, solver.progress[0].logged)
    if not solved:
        for gradient in (by_y0, by_times, by_t0, by_parameters):
            gradient.fill(np.nan)
        return 0.0

    size, own, count = y0.size, solver.context[HEADER:], len(problem[3])
    derivatives = carray(as_pointer(derivatives_table), 1, DERIVATIVES)
    back = Reverse(
        derivatives,
        new_context(size, parameters[: own.size], derivatives[0].prepare, derivatives[0].scratch),
        by_y0,
        np.zeros(1 + size + own.size),
        np.empty((size, MOST_STAGES)),
        np.zeros(1 + size),
        np.empty(max(MOST_STAGES, solver.system[0].triggers)),
    )
    doses = parameters[own.size + 2 * count :][:count], by_parameters[own.size :]
    by_t0[0] = _undo_run(solver, back, (problem[1], cotangent, by_times), doses)
    copy(back.total[1 + size :], by_parameters[: own.size])
    return 0.0
