"""Find when a trigger rises through zero, and make the jumps that follow.

The row `LEFT` of the triggers holds their values at the latest point known to be free of events.
A trigger is armed while its value there is negative.
"""

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered, call_with, copy, inlined
from pymc_nonempirical.ode.solver.steps import find_slope, has_nan, interpolate
from pymc_nonempirical.ode.solver.workspace import (
    ATOL,
    EAGER,
    EARLIER,
    EVENT,
    FIRED,
    INHERITED,
    INSIDE,
    LEFT,
    RIGHT,
    SLOPE,
    TRIAL,
    WORK,
    Solver,
    Y,
    write_log,
)

# The triggers are examined this often in a step, and at any peak that those values suggest.
SAMPLES = 4
# Events that set each other off this often at one instant would never stop.
LONGEST_CASCADE = 100
# What `find_event` returns in place of a trigger's index.
NONE, FAILED = -2, -3
_EPS = np.finfo(float).eps


@inlined
def _first_risen(triggers: np.ndarray, row: int) -> int:
    for i in range(triggers.shape[1]):
        if triggers[LEFT, i] < 0 <= triggers[row, i]:
            return i
    return NONE


@subroutine
def _examine(solver: Solver, t: float, share: float, row: int) -> int:
    """Evaluate the triggers within the last step, and return the first that has risen."""
    interpolate(solver.rows, share, solver.rows[INSIDE])
    values = solver.triggers[row]
    call_lowered(solver.system[0].when, values, t, solver.rows[INSIDE], solver.context)
    return FAILED if has_nan(values) else _first_risen(solver.triggers, row)


@subroutine
def find_event(
    solver: Solver, origin: float, elapsed: float, step: float, end: float
) -> tuple[int, float, float]:
    """Search the last step, which reached the time `end`. Return a trigger, its time and share."""
    triggers, start = solver.triggers, origin + elapsed
    time_at = lambda share: min(origin + (elapsed + share * step), end) if share < 1 else end
    for sample in range(1, SAMPLES + 1):
        low, high = (sample - 1) / SAMPLES, sample / SAMPLES
        found = _examine(solver, time_at(high), high, RIGHT)
        for i in range(triggers.shape[1] if found == NONE and sample > 1 else 0):
            # A trigger may only graze zero, at the top of a parabola through three samples.
            before, middle, after = triggers[EARLIER, i], triggers[LEFT, i], triggers[RIGHT, i]
            bend = 2 * middle - before - after
            offset = (after - before) / (2 * bend)
            if max(before, middle) < 0 < bend and abs(offset) < 1 and found == NONE:
                peak = low + offset / SAMPLES
                if _examine(solver, time_at(peak), peak, TRIAL) == i:
                    found, high = i, peak
                    copy(triggers[TRIAL], triggers[RIGHT])
                    if offset < 0:
                        low -= 1 / SAMPLES
                        copy(triggers[EARLIER], triggers[LEFT])
        if found == FAILED:
            return FAILED, end, 1.0
        if found != NONE:
            return _locate(
                solver, origin, elapsed, step, max(start, time_at(low)), time_at(high), high
            )
        copy(triggers[LEFT], triggers[EARLIER])
        copy(triggers[RIGHT], triggers[LEFT])
    return NONE, end, 1.0


@subroutine
def _locate(
    solver: Solver,
    origin: float,
    elapsed: float,
    step: float,
    low: float,
    high: float,
    share: float,
) -> tuple[int, float, float]:
    """Narrow a bracket to neighbouring floats, so that an event at a round time is at that time."""
    triggers, slow = solver.triggers, 0
    while True:
        found, width = _first_risen(triggers, RIGHT), high - low
        first, last = np.nextafter(low, np.inf), np.nextafter(high, -np.inf)
        if first >= high or width < _EPS**2 * step:
            return found, high, share
        # The secant closes in from one side. Overshooting it, more each time, moves the other.
        part = triggers[LEFT, found] / (triggers[LEFT, found] - triggers[RIGHT, found])
        if slow > 2 or not 0 <= part <= 1:
            part = 0.5
        elif slow:
            part = min(2 * slow * part, 0.5) if part < 0.5 else max(1 - 2 * slow * (1 - part), 0.5)
        t = min(max(low + part * width, first), last)
        within = ((t - origin) - elapsed) / step
        outcome = _examine(solver, t, within, TRIAL)
        if outcome == FAILED:
            return FAILED, high, share
        if outcome == NONE:
            low = t
            copy(triggers[TRIAL], triggers[LEFT])
        else:
            high, share = t, within
            copy(triggers[TRIAL], triggers[RIGHT])
        slow = slow + 1 if high - low > 0.6 * width else 0


@subroutine
def arm_triggers(solver: Solver, t: float, span: float) -> None:
    """Decide which triggers may fire at the start: the eager ones, and those that rise from 0."""
    rows, triggers, when = solver.rows, solver.triggers, solver.system[0].when
    find_slope(solver, t, rows[Y], rows[SLOPE])
    instant = 1e-9 * span
    for m in range(rows.shape[1]):
        if rows[SLOPE, m]:
            scale = rows[ATOL, m] + solver.progress[0].rtol * abs(rows[Y, m])
            instant = min(instant, scale / abs(rows[SLOPE, m]))
    for m in range(rows.shape[1]):
        rows[INSIDE, m] = rows[Y, m] + instant * rows[SLOPE, m]
    later = max(t + instant, np.nextafter(t, np.inf))
    call_lowered(when, triggers[TRIAL], later, rows[INSIDE], solver.context)
    call_lowered(when, triggers[LEFT], t, rows[Y], solver.context)
    for i in range(triggers.shape[1]):
        if triggers[EAGER, i] or triggers[LEFT, i] == 0 < triggers[TRIAL, i]:
            triggers[LEFT, i] = -1.0


@subroutine
def fire_events(solver: Solver, t: float, cause: int) -> bool:
    """Jump for as long as triggers rise at this instant. Say whether that went well."""
    rows, triggers, system = solver.rows, solver.triggers, solver.system[0]
    for _ in range(LONGEST_CASCADE):
        call_lowered(system.when, triggers[RIGHT], t, rows[Y], solver.context)
        has_risen = _first_risen(triggers, RIGHT) != NONE
        for i in range(triggers.shape[1]):
            triggers[FIRED, i] = triggers[LEFT, i] < 0 <= triggers[RIGHT, i]
            triggers[LEFT, i] = triggers[RIGHT, i]
        if not has_risen:
            return not has_nan(triggers[LEFT])
        row = float(solver.progress[0].row)
        write_log(solver, float(EVENT), t, 0.0, 0.0, 0.0, t, row, float(cause))
        fired = triggers[FIRED]
        call_with(system.then, rows[WORK], t, rows[Y], solver.context, fired, fired)
        copy(rows[WORK], rows[Y])
        cause = INHERITED
    return False
