"""One step of either method, its error, and the solution within it."""

import numpy as np

from pymc_nonempirical.native.calls import borrowed
from pymc_nonempirical.native.combining import combine
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered, call_with, copy, inlined
from pymc_nonempirical.ode.solver.dense import factorise, substitute
from pymc_nonempirical.ode.solver.tableaus import (
    COUPLINGS,
    DEGREE,
    ERRORS,
    GAMMA,
    GATHER,
    IMPLICIT,
    NODES,
    POWERS,
    RESULT,
    STAGES,
)
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    DRIFT,
    INSIDE,
    NEXT_SLOPE,
    NEXT_Y,
    POINT,
    POLYNOMIAL,
    SLOPE,
    SPARE,
    STAGE,
    WEIGHT,
    WORK,
    Solver,
    Y,
)

# A state may stray this many absolute tolerances below zero, where a root or power of it is NaN.
UNDERSHOOT = 100
# The relative increment of a difference quotient of second order: the cube root of rounding error.
INCREMENT = 6e-6
# The derivatives of x, ..., x^4 at a half.
_MIDDLE_SLOPE = np.arange(1, 1 + DEGREE) * 0.5 ** np.arange(DEGREE)


@inlined
def has_nan(values: np.ndarray) -> bool:
    found = False
    for i in range(np.uintp(values.size)):
        found |= values[i] != values[i]
    return found


@inlined
def find_slope(solver: Solver, t: float, point: np.ndarray, out: np.ndarray) -> None:
    """Evaluate the slope. If it is NaN, try again with states that undershot zero put back."""
    address = solver.system[0].slope
    call_lowered(address, out, t, point, solver.context)
    if has_nan(out):
        for i in range(point.size):
            if -UNDERSHOOT * solver.rows[ATOL, i] < point[i] < 0:
                point[i] = 0.0
        call_lowered(address, out, t, point, solver.context)


@inlined
def dense_matrix(solver: Solver) -> np.ndarray:
    size = solver.pivots.size
    return solver.factors[size:].reshape((size, size))


@subroutine
def _substitute(solver: Solver, given: np.ndarray, out: np.ndarray) -> None:
    copy(given, out)
    substitute(dense_matrix(solver), solver.pivots, out)


@inlined
def solve_linear(solver: Solver, given: np.ndarray, out: np.ndarray) -> None:
    """Solve a system with the matrix of the last implicit step."""
    address = solver.system[0].solve
    if address:
        call_with(address, out, 0.0, given, solver.context, solver.factors, given)
    else:
        _substitute(solver, given, out)


@subroutine
def _differences(solver: Solver, t: float, step: float) -> None:
    """Linearise a slope that cannot be differentiated, looking only ahead in time and state."""
    rows, address, matrix = solver.rows, solver.system[0].slope, dense_matrix(solver)
    y, point, near, far = rows[Y], rows[POINT], rows[WORK], rows[SPARE]
    copy(y, point)
    for j in range(-1, y.size):
        if j < 0:
            increment = (t + min(INCREMENT * max(abs(t), step), step / 100)) - t
            call_lowered(address, near, t + increment, y, solver.context)
            call_lowered(address, far, t + 2 * increment, y, solver.context)
        else:
            scale = abs(y[j]) + rows[ATOL, j] / solver.progress[0].rtol
            increment = (y[j] + INCREMENT * scale) - y[j]
            point[j] = y[j] + increment
            call_lowered(address, near, t, point, solver.context)
            point[j] = y[j] + 2 * increment
            call_lowered(address, far, t, point, solver.context)
            point[j] = y[j]
        for i in range(y.size):
            quotient = (4 * (near[i] - rows[SLOPE, i]) - (far[i] - rows[SLOPE, i])) / (
                2 * increment
            )
            quotient = quotient if abs(quotient) < np.inf else 0.0
            if j < 0:
                solver.factors[i] = quotient
            else:
                matrix[i, j] = quotient


@subroutine
def _factorise_dense(solver: Solver, t: float, step: float) -> None:
    matrix = dense_matrix(solver)
    address = solver.system[0].linearise
    if address:
        solver.factors.fill(0.0)
        call_lowered(address, solver.factors, t, solver.rows[Y], solver.context)
    else:
        _differences(solver, t, step)
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] = -matrix[i, j]
        matrix[i, i] += 1 / (GAMMA * step)
    factorise(matrix, solver.pivots)


@subroutine(fastmath={"contract"})
def take_step(solver: Solver, method: int, t: float, step: float, latest: float) -> float:
    """Step from the rows `Y` and `SLOPE` to the next two. Return the error, in tolerances.

    The slope is never asked for after `latest`, where the forcing may jump.
    """
    solver = borrowed(solver)
    rows, system = solver.rows, solver.system[0]
    y, slope, work, stages = rows[Y], rows[SLOPE], rows[WORK], rows[STAGE:]
    count, none = STAGES[method], ERRORS[0, :0]
    if method == IMPLICIT:
        if system.solve:
            work[0] = 1 / (GAMMA * step)
            call_with(system.linearise, solver.factors, t, y, solver.context, work, work)
        else:
            _factorise_dense(solver, t, step)
        combine(rows[DRIFT], step * step, solver.factors, 0.0, none, stages)
    for i in range(count):
        if i:
            slope, point = rows[NEXT_SLOPE], rows[POINT + i]
            combine(point, 1.0, y, 1.0, GATHER[method, 0, i, :i], stages)
            find_slope(solver, min(t + NODES[method, i] * step, latest), point, slope)
        if method == IMPLICIT:
            combine(work, 1.0, slope, 1 / step, COUPLINGS[i, : 1 + i], rows[DRIFT:])
            solve_linear(solver, work, stages[i])
        else:
            combine(stages[i], step, slope, 0.0, none, stages)

    after = rows[NEXT_Y]
    if method == IMPLICIT:
        combine(after, 1.0, y, 1.0, RESULT, stages)
        find_slope(solver, min(t + step, latest), after, slope)
    else:
        # The last stage was at the step's end.
        copy(rows[POINT + count - 1], after)
    # The slope counts for nothing unless it is not finite.
    combine(work, 0.0, slope, 1.0, ERRORS[method, :count], stages)
    return _weigh_error(rows, solver.progress[0].rtol)


@subroutine(fastmath={"contract", "reassoc"})
def _weigh_error(rows: np.ndarray, rtol: float) -> float:
    """Fill in the row `WEIGHT`, and return the norm of the error in the row `WORK`."""
    y, after, atol, weight, error = rows[Y], rows[NEXT_Y], rows[ATOL], rows[WEIGHT], rows[WORK]
    squares = 0.0
    for m in range(np.uintp(y.size)):
        weight[m] = 1 / (atol[m] + rtol * max(abs(y[m]), abs(after[m])))
        squares += (error[m] * weight[m]) ** 2 + 0.0 * after[m]
    return np.sqrt(squares / y.size)


@inlined
def accept_step(rows: np.ndarray) -> None:
    """Move to the end of the last step."""
    copy(rows[NEXT_Y], rows[Y])
    copy(rows[NEXT_SLOPE], rows[SLOPE])


@subroutine
def fit_polynomial(rows: np.ndarray, method: int) -> None:
    """Prepare to `interpolate` the last step."""
    for power in range(DEGREE):
        weights = POWERS[method, power, : STAGES[method]]
        combine(
            rows[POLYNOMIAL + power], weights[0], rows[STAGE], 1.0, weights[1:], rows[STAGE + 1 :]
        )


@inlined
def interpolate(rows: np.ndarray, share: float, out: np.ndarray) -> None:
    """Find the state after a share of the last step, in any row but `Y`."""
    square = share * share
    powers = (share, square, square * share, square * square)
    combine(out, 1.0, rows[Y], 1.0, powers, rows[POLYNOMIAL:])


@inlined
def change_per_step(rows: np.ndarray, share: float, m: int) -> float:
    """The derivative of one interpolated state by the share."""
    total = 0.0
    for power in range(DEGREE - 1, -1, -1):
        total = share * total + (power + 1) * rows[POLYNOMIAL + power, m]
    return total


@subroutine
def interpolation_error(solver: Solver, t: float, step: float) -> float:
    """Estimate the error in the middle of an implicit step, from the residual there.

    A fast state is right at the end of a step however long, so only this shows if it is within.
    """
    rows = solver.rows
    interpolate(rows, 0.5, rows[INSIDE])
    find_slope(solver, t + step / 2, rows[INSIDE], rows[WORK])
    combine(rows[SPARE], 1.0, rows[WORK], -1 / step, _MIDDLE_SLOPE, rows[POLYNOMIAL:])
    solve_linear(solver, rows[SPARE], rows[WORK])
    return _weigh_error(rows, solver.progress[0].rtol)
