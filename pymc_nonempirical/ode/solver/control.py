"""Advance through a smooth stretch, choosing the length of each step and its method."""

import numpy as np

from pymc_nonempirical.native.calls import borrowed
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import copy, inlined
from pymc_nonempirical.ode.solver.crossings import FAILED, NONE, find_event
from pymc_nonempirical.ode.solver.probe import keep_probing, start_probe, step_probe
from pymc_nonempirical.ode.solver.steps import (
    accept_step,
    find_slope,
    fit_polynomial,
    interpolate,
    interpolation_error,
    take_step,
)
from pymc_nonempirical.ode.solver.tableaus import DEGREE, EXPLICIT, IMPLICIT
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    GAP,
    INSIDE,
    POLYNOMIAL,
    SLOPE,
    Solver,
    Y,
    write_log,
)

# The next step is this share of the longest that the error estimate allows, and lies within these
# factors of the last.
SAFETY, MOST_SHRINKAGE, MOST_GROWTH = 0.85, 0.1, 8.0
# The first step lets the states change by this share, and covers at most that share of the run.
FIRST_CHANGE = 0.05
# The explicit steps before the first trial of the implicit method. Later trials grow rarer.
FIRST_TRIAL = 4
# Steps that grow by more than this factor are not held back by stiffness.
STALLED = 1.5
_EPS = np.finfo(float).eps
_SHORTEST = 1e-300


@inlined
def _first_step(solver: Solver, span: float) -> float:
    rows, rate = solver.rows, 1 / span
    for m in range(rows.shape[1]):
        size = abs(rows[Y, m]) + rows[ATOL, m] / solver.progress[0].rtol
        rate = max(rate, abs(rows[SLOPE, m]) / size)
    return FIRST_CHANGE / rate


@subroutine
def _finish_step(
    solver: Solver, kind: int, clock: tuple, times: np.ndarray, out: np.ndarray
) -> tuple[int, float]:
    """Accept a step as far as its first event, and report the times that it passed.

    Return the trigger, or `NONE`, and the time reached.
    """
    solver, times, out = borrowed((solver, times, out))
    origin, elapsed, step, end, latest = clock
    rows, progress = solver.rows, solver.progress[0]
    trigger, share = NONE, 1.0
    if solver.system[0].triggers:
        trigger, end, share = find_event(solver, origin, elapsed, step, end)
    if len(solver.log):
        write_log(
            solver, float(kind), origin, elapsed, step, share, latest, float(progress.row), 0.0
        )
    while times[progress.row] < end:
        within = ((times[progress.row] - origin) - elapsed) / step
        interpolate(rows, max(within, 0.0), out[progress.row])
        progress.row += 1
    if trigger != NONE:
        interpolate(rows, share, rows[INSIDE])
        copy(rows[INSIDE], rows[Y])
    elif kind != GAP:
        accept_step(rows)
    return trigger, end


@subroutine
def cross_gap(
    solver: Solver, start: float, stop: float, times: np.ndarray, out: np.ndarray
) -> tuple[int, float]:
    """Like `advance`, over the few roundings in which the forcing jumps."""
    for power in range(DEGREE):
        solver.rows[POLYNOMIAL + power].fill(0.0)
    return _finish_step(solver, np.intp(GAP), (start, 0.0, stop - start, stop, stop), times, out)


@subroutine
def advance(
    solver: Solver, start: float, stop: float, times: np.ndarray, out: np.ndarray
) -> tuple[int, float]:
    """Solve until `stop` or an event. Return its trigger, `NONE` or `FAILED`, and the time.

    The row `Y` is left at the state reached, and `out` is filled for earlier times.
    """
    solver, times, out = borrowed((solver, times, out))
    rows, progress, system = solver.rows, solver.progress[0], solver.system[0]
    find_slope(solver, start, rows[Y], rows[SLOPE])
    has_probe = progress.probing > 0 and start_probe(solver, start, stop)
    step = progress.step or _first_step(solver, times[-1] - start)
    # A clock that starts at 0 allows the very short first steps that follow a jump.
    origin, elapsed = start, 0.0
    growth, last_step, last_error, ceiling = np.inf, 0.0, 1.0, MOST_GROWTH
    while progress.steps < progress.max_steps:
        method, left = progress.method, (stop - origin) - elapsed
        t, step = origin + elapsed, min(step, progress.max_step)
        # The system counts as stiff once one implicit step can do the work of its cost in others.
        leap = system.implicit_cost * step
        is_trial = method == EXPLICIT and progress.explicit_steps >= progress.next_trial
        is_trial &= growth < STALLED and leap < min(left / 2, progress.max_step)
        if is_trial:
            method, length = IMPLICIT, leap
            progress.next_trial = FIRST_TRIAL + progress.explicit_steps * 3 // 2
        else:
            length = left if left < 1.01 * step else step
        end = stop if length == left else min(origin + (elapsed + length), stop)

        error = step_probe(solver, method, t, length, stop) if has_probe else 0.0
        error = np.maximum(error, take_step(solver, method, t, length, stop))
        if error <= 1 and (system.triggers or times[progress.row] < end):
            fit_polynomial(rows, method)
            if method == IMPLICIT:
                error = np.maximum(error, interpolation_error(solver, t, length))
        factor = SAFETY * max(error, _EPS) ** -0.2 if error < np.inf else 0.0

        if error <= 1:
            trigger, end = _finish_step(
                solver, method, (origin, elapsed, length, end, stop), times, out
            )
            progress.steps += 1
            progress.explicit_steps += method == EXPLICIT
            progress.method = IMPLICIT if 2 * progress.steps > progress.max_steps else method
            if trigger != NONE or length == left:
                progress.step = max(step, length)
                return trigger, end
            has_probe = has_probe and keep_probing(solver)
            if last_step and method == IMPLICIT:
                # Gustafsson's prediction spares the rejections of steps that must keep shrinking.
                factor *= min(1.0, length / last_step * (last_error / max(error, _EPS)) ** 0.2)
            growth, ceiling = min(max(factor, MOST_SHRINKAGE), ceiling), MOST_GROWTH
            last_step, last_error = length, max(error, 0.01)
            elapsed, step = elapsed + length, length * growth
        elif not is_trial:
            step, ceiling = length * max(factor, MOST_SHRINKAGE), 1.0
        if step < max(4 * _EPS * elapsed, _SHORTEST):
            # A new clock passes a jump in the slope. It is of no use twice at one instant.
            if not (error < np.inf and elapsed > 1e3 * _EPS * abs(origin)):
                break
            origin, elapsed = min(origin + elapsed, stop), 0.0
    return FAILED, start
