"""The default absolute tolerances, which follow the size of each state and not its unit."""

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered

# A state is followed down to this share of its size.
DEPTH = 1e-10
# A state whose largest value is less than this many tolerances has too few digits to report.
RESOLVED = 1e3
# A state that nothing feeds at first lies downstream, and is guessed at this share of the largest.
# Following it two decades deeper costs 5% on a stiff network, and spares most repeated solves.
DOWNSTREAM = 1e-2
# Below this share of the largest state, another may be nothing but the rounding error of its slope.
ROUNDING = 1e-13
# Decades by which the time of a first rise may be shortened: more than lie between any two rates.
_DECADES = 30
_EPS, _SMALLEST = np.finfo(float).eps, 1e-290


@subroutine
def largest(values: np.ndarray) -> float:
    """The largest magnitude, which is infinite if any value is NaN."""
    found = 0.0
    for value in values.flat:
        found = max(found, abs(value) if value == value else np.inf)
    return found


@subroutine
def tolerance_for(size: float) -> float:
    """Above a size of 1 a state may be a count, so it is followed as far as rounding allows."""
    return max(DEPTH * min(size, 1.0), _EPS * size, _SMALLEST)


@subroutine
def guess_tolerances(
    rhs: int, context: np.ndarray, y0: np.ndarray, segments: np.ndarray, atol: np.ndarray
) -> None:
    """Size each state by its start. One that starts at 0 is sized by what flows into it."""
    ceiling, has_zeros = largest(y0), False
    for i in range(y0.size):
        atol[i] = tolerance_for(abs(y0[i]))
        has_zeros |= y0[i] == 0
    if not has_zeros:
        return
    work = np.zeros((4, y0.size))
    slope, inflow = work[0], work[1]
    for k in range(len(segments)):
        for side in range(2):
            time, duration = segments[k, side], segments[k, 1] - segments[k, 0]
            call_lowered(rhs, slope, time, y0, context)
            if ceiling == 0:
                duration = _time_of_rise(rhs, context, time, duration, slope, work[2], work[3])
            for i in range(y0.size):
                if inflow[i] < abs(slope[i]) * duration < np.inf:
                    inflow[i] = abs(slope[i]) * duration
    ceiling = ceiling or largest(inflow) or 1.0
    for i in range(y0.size):
        if y0[i] == 0:
            unfed = max(DOWNSTREAM * tolerance_for(ceiling), _EPS * ceiling)
            atol[i] = tolerance_for(min(inflow[i], ceiling)) if inflow[i] else unfed


@subroutine
def _time_of_rise(
    rhs: int,
    context: np.ndarray,
    time: float,
    duration: float,
    slope: np.ndarray,
    state: np.ndarray,
    change: np.ndarray,
) -> float:
    """How long a system that starts at 0 keeps roughly its first slope, to a factor of ten."""
    for _ in range(_DECADES):
        for i in range(slope.size):
            state[i] = slope[i] * duration
        call_lowered(rhs, change, time, state, context)
        for i in range(slope.size):
            change[i] = change[i] - slope[i] if slope[i] else 0.0
        if largest(change) <= largest(slope) / 2:
            break
        duration /= 10
    return duration


@subroutine
def loosen(atol: np.ndarray, y0: np.ndarray) -> bool:
    """Raise the tolerances that lie below the largest state's rounding error; say if any did."""
    ceiling, found = largest(y0), False
    for i in range(atol.size):
        if atol[i] < _EPS * min(ceiling, 1.0):
            atol[i], found = tolerance_for(ceiling), True
    return found


@subroutine
def _is_unresolved(peak: float, atol: float) -> bool:
    return 0 < peak < RESOLVED * atol and atol > _SMALLEST


@subroutine
def largest_unresolved(atol: np.ndarray, peaks: np.ndarray) -> float:
    """The largest of the states that proved far smaller than guessed, or 0."""
    found = 0.0
    for i in range(atol.size):
        found = max(found, peaks[i]) if _is_unresolved(peaks[i], atol[i]) else found
    return found


@subroutine
def tightened(atol: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Return tolerances that fit those states too."""
    tighter = np.empty(atol.size)
    for i in range(atol.size):
        tighter[i] = tolerance_for(peaks[i]) if _is_unresolved(peaks[i], atol[i]) else atol[i]
    return tighter
