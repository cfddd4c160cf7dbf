"""A whole solve: restart at each breakpoint and jump, with tolerances that fit the states."""

from typing import Any

import numpy as np
from numba import cfunc, types

from pymc_nonempirical.native.calls import borrowed
from pymc_nonempirical.native.coarseness import coarseness
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import copy
from pymc_nonempirical.ode.solver.control import FIRST_TRIAL, advance, cross_gap
from pymc_nonempirical.ode.solver.crossings import FAILED, NONE, arm_triggers, fire_events
from pymc_nonempirical.ode.solver.doses import AMOUNT, NUMBER, TARGET, WHEN, split_off_doses
from pymc_nonempirical.ode.solver.scales import (
    ROUNDING,
    guess_tolerances,
    largest,
    largest_unresolved,
    loosen,
    tightened,
)
from pymc_nonempirical.ode.solver.segments import find_segments
from pymc_nonempirical.ode.solver.tableaus import EXPLICIT
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    DOSE,
    INHERITED,
    PEAK,
    Solver,
    Y,
    new_solver,
    write_log,
)

# Each repeat follows a small state at least seven decades further down.
MOST_REPEATS = 3
# A coarse solve loosens rtol no further than this. It is not repeated, and the default absolute
# tolerances, which lie deep, rise by that factor for each decade.
COARSEST, ATOL_PER_DECADE = 0.01, 30.0

_word, _double = types.intp, types.float64
VECTOR = types.Array(_double, 1, "A", readonly=True)
#: The types of the table, y0, the times, t0, the parameters, the settings and atol. The settings
#: are rtol, the longest step, the fewest and the most steps, and whether there are doses.
ARGUMENTS = (
    *(_word, VECTOR, VECTOR, _double, VECTOR),
    types.Tuple([_double, _double, _word, _word, types.boolean]),
    VECTOR,
)


@subroutine
def _note_peaks(rows: np.ndarray, state: np.ndarray) -> None:
    for m in range(state.size):
        rows[PEAK, m] = max(rows[PEAK, m], abs(state[m]))


@subroutine
def run_once(solver: Solver, problem: Any, out: np.ndarray) -> bool:
    """Solve once, and note each state's largest magnitude. Say whether that succeeded."""
    solver, (y0, times, segments, doses), out = borrowed((solver, problem, out))
    rows, progress, has_events = solver.rows, solver.progress[0], solver.system[0].triggers > 0
    progress.method, progress.explicit_steps, progress.next_trial = EXPLICIT, 0, FIRST_TRIAL
    progress.step, progress.steps, progress.row, progress.logged = 0.0, 0, 0, 0
    y, t, segment, dose, trigger = rows[Y], segments[0, 0], 0, 0, INHERITED
    copy(y0, y)
    rows[PEAK].fill(0.0)
    if has_events:
        arm_triggers(solver, t, times[-1] - t)
    while trigger != FAILED:
        _note_peaks(rows, y)
        if has_events and trigger != NONE:
            progress.step = 0.0
            if not fire_events(solver, t, trigger):
                return False
        if dose < len(doses) and doses[dose, WHEN] <= t:
            while dose < len(doses) and doses[dose, WHEN] <= t:
                row, number = float(progress.row), doses[dose, NUMBER]
                write_log(solver, float(DOSE), t, 0.0, 0.0, 0.0, t, row, number)
                y[int(doses[dose, TARGET])] += doses[dose, AMOUNT]
                dose += 1
            progress.step, progress.steps, trigger = 0.0, 0, INHERITED
            continue
        if t >= times[-1]:
            for row in range(times.size):
                if row >= progress.row:
                    copy(y, out[row])
                _note_peaks(rows, out[row])
            return largest(out) < np.inf
        while segment + 1 < len(segments) and segments[segment + 1, 0] <= t:
            segment, progress.steps = segment + 1, 0
        stop = doses[dose, WHEN] if dose < len(doses) else np.inf
        if t < segments[segment, 1]:
            trigger, t = advance(solver, t, min(stop, segments[segment, 1]), times, out)
        else:
            trigger, t = cross_gap(solver, t, min(stop, segments[segment + 1, 0]), times, out)
    return False


@subroutine
def _run_to_scale(solver: Solver, problem: Any, out: np.ndarray) -> bool:
    """Choose the absolute tolerances and solve. Repeat if the guess was too coarse."""
    y0, times, segments, doses = problem
    atol, peaks, sizes = solver.rows[ATOL], solver.rows[PEAK], y0.copy()
    for dose in doses:
        sizes[int(dose[TARGET])] = sizes[int(dose[TARGET])] or dose[AMOUNT]
    guess_tolerances(solver.system[0].slope, solver.context, sizes, segments, atol)
    for i in range(atol.size if coarseness() else 0):
        atol[i] *= ATOL_PER_DECADE ** coarseness()
    solved = run_once(solver, problem, out)
    if not solved and loosen(atol, sizes):
        # The smallest states may hold nothing but rounding error. If they hold more, the next
        # solve is tight again, and fails.
        solved = run_once(solver, problem, out)
    for _ in range(MOST_REPEATS if solved and not coarseness() else 0):
        unresolved = largest_unresolved(atol, peaks)
        if not unresolved:
            break
        may_be_rounding, again = unresolved < ROUNDING * largest(peaks), np.empty(out.shape)
        copy(atol, sizes)
        copy(tightened(atol, peaks), atol)
        if not run_once(solver, problem, again):
            # No tolerance can resolve rounding error, and the last solution stands.
            copy(sizes, atol)
            return may_be_rounding
        for row in range(times.size):
            copy(again[row], out[row])
    return solved


@subroutine
def set_up(
    table: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    settings: Any,
    log_length: int,
) -> tuple:
    """Return a solver, and its problem: the start, the times, the segments and the doses.

    There are no segments if the inputs are not valid.
    """
    rtol, max_step, min_steps, max_steps, has_doses = settings
    parameters, doses = split_off_doses(parameters, has_doses)
    solver = new_solver(table, y0.size, parameters, log_length)
    start, stops, end = np.empty(y0.size), np.empty(times.size), t0
    valid = np.isfinite(t0) and times.size > 0
    for i in range(y0.size):
        start[i], valid = y0[i], valid and abs(y0[i]) < np.inf
    for i in range(times.size):
        stops[i], valid, end = times[i], valid and end <= times[i] < np.inf, times[i]
    for dose in doses:
        valid = valid and dose[WHEN] >= t0 and abs(dose[AMOUNT]) < np.inf

    solver.context[0] = 3  # The survey maps three times to three numbers.
    survey = solver.system[0].survey if valid and end > t0 else 0
    segments = find_segments(survey, solver.context, t0, end, max_steps)
    solver.context[0] = y0.size
    progress = solver.progress[0]
    progress.rtol = max(rtol, min(rtol * 10.0 ** coarseness(), COARSEST))
    progress.max_steps, progress.probing = max_steps, 0
    progress.max_step = (end - t0) / min_steps if min_steps else max_step
    return solver, (start, stops, segments if valid else segments[:0], doses)


@cfunc(_double(*ARGUMENTS, _double[:, ::1], _double[::1]), cache=True, error_model="numpy")
def integrate(
    table: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    settings: Any,
    given_atol: np.ndarray,
    out: np.ndarray,
    used_atol: np.ndarray,
) -> float:
    """Write the state at each time, or NaN, and the absolute tolerances used.

    An empty `given_atol` asks for the default.
    """
    solver, problem = set_up(table, y0, times, t0, parameters, settings, 0)
    atol, solved = solver.rows[ATOL], False
    atol.fill(0.0)
    if len(problem[2]) and not given_atol.size:
        solved = _run_to_scale(solver, problem, out)
    elif len(problem[2]) and given_atol.size in (1, y0.size):
        for i in range(y0.size):
            atol[i] = given_atol[i % given_atol.size] * 10.0 ** coarseness()
        solved = run_once(solver, problem, out)
    if not solved:
        out.fill(np.nan)
    copy(atol, used_atol)
    return 0.0
