"""One step of either method, its error, and the solution within it."""

import numpy as np

from pymc_nonempirical.native.calls import add_multiple, borrowed
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered, call_with, copy, inlined
from pymc_nonempirical.ode.solver.dense import factorise, substitute
from pymc_nonempirical.ode.solver.tableaus import (
    CHANGE,
    COUPLING,
    DEGREE,
    DRIFTS,
    ERROR,
    GAMMA,
    IMPLICIT,
    INTERPOLANTS,
    NODES,
    SPREAD,
    STAGES,
    WIDTH,
)
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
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


@inlined
def has_nan(values: np.ndarray) -> bool:
    found = False
    for value in values:
        found |= value != value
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
    rows, sums, system = solver.rows, solver.sums, solver.system[0]
    y, slope, work, size = rows[Y], rows[SLOPE], rows[WORK], rows.shape[1]
    if method == IMPLICIT and system.solve:
        work[0] = 1 / (GAMMA * step)
        call_with(system.linearise, solver.factors, t, y, solver.context, work, work)
    elif method == IMPLICIT:
        _factorise_dense(solver, t, step)
    for m in range(size):
        for column in range(WIDTH):
            sums[m, column] = 0.0
    for i in range(STAGES[method]):
        stage, point = rows[STAGE + i], rows[POINT + i]
        if i:
            slope = rows[NEXT_SLOPE]
            for m in range(size):
                point[m] = y[m] + sums[m, i]
            find_slope(solver, min(t + NODES[method, i] * step, latest), point, slope)
        if method == IMPLICIT:
            rate, drift = 1 / step, step * DRIFTS[i]
            for m in range(size):
                work[m] = slope[m] + rate * sums[m, COUPLING + i] + drift * solver.factors[m]
            solve_linear(solver, work, stage)
        else:
            for m in range(size):
                stage[m] = step * slope[m]
        for m in range(size):
            add_multiple(sums[m], stage[m], SPREAD[method, i], WIDTH)

    after = rows[NEXT_Y]
    if method == IMPLICIT:
        for m in range(size):
            after[m] = y[m] + sums[m, CHANGE]
        find_slope(solver, min(t + step, latest), after, slope)
    else:
        # The last stage was at the step's end.
        copy(rows[POINT + STAGES[method] - 1], after)
    squares = 0.0
    for m in range(size):
        tolerance = rows[ATOL, m] + solver.progress[0].rtol * max(abs(y[m]), abs(after[m]))
        rows[WEIGHT, m] = 1 / tolerance
        squares += (sums[m, ERROR] * rows[WEIGHT, m]) ** 2 + 0.0 * (after[m] + slope[m])
    return np.sqrt(squares / size)


@inlined
def accept_step(rows: np.ndarray) -> None:
    """Move to the end of the last step."""
    copy(rows[NEXT_Y], rows[Y])
    copy(rows[NEXT_SLOPE], rows[SLOPE])


@subroutine(fastmath={"contract"})
def fit_polynomial(rows: np.ndarray, method: int) -> None:
    """Prepare to `interpolate` the last step."""
    for power in range(DEGREE):
        for m in range(rows.shape[1]):
            total = 0.0
            for i in range(STAGES[method]):
                total += INTERPOLANTS[method, i, power] * rows[STAGE + i, m]
            rows[POLYNOMIAL + power, m] = total


@inlined
def interpolate(rows: np.ndarray, share: float, out: np.ndarray) -> None:
    """Find the state after a share of the last step."""
    for m in range(out.size):
        change = 0.0
        for power in range(DEGREE - 1, -1, -1):
            change = share * (change + rows[POLYNOMIAL + power, m])
        out[m] = rows[Y, m] + change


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
    for m in range(rows.shape[1]):
        rows[WORK, m] -= change_per_step(rows, 0.5, m) / step
    solve_linear(solver, rows[WORK], rows[SPARE])
    squares = 0.0
    for m in range(rows.shape[1]):
        squares += (rows[SPARE, m] * rows[WEIGHT, m]) ** 2
    return np.sqrt(squares / rows.shape[1])
