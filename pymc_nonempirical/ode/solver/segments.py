"""Cut a run at the breakpoints of its forcing, into segments in which no step can miss a pulse."""

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered

_EPS = np.finfo(float).eps
# A breakpoint is located to this share of its time: a few roundings of the arithmetic on `t`.
RESOLUTION = 4 * _EPS
# Smooth curves are examined down to this share of the time elapsed. The floor bounds the work
# where interval arithmetic overestimates, as on the difference of two nearly equal terms.
FINEST = 1e-3
# The intervals that may be examined, for each of `max_steps`. A breakpoint takes about five, so the
# default allows for the knots of an hourly table over twenty years.
INTERVALS_PER_STEP = 50


@subroutine
def find_segments(
    survey: int, context: np.ndarray, t0: float, end: float, max_steps: int
) -> np.ndarray:
    """Return the start and the end of each segment as a row, or no rows if the search fails.

    A jump lies in the gap of a few roundings between two segments, so neither side sees it.
    `survey` is the address of the lowered verdict of `forcing.survey`, or 0 if there is none.
    """
    rows, count = np.empty((1, 2)), 0
    rows[0, 0], rows[0, 1] = t0, end
    if not survey:
        return rows
    work = np.empty((2, 3))
    times, verdict = work[0], work[1]
    # The run is clear up to `start`. The interval up to `suspect` was last found to need a split.
    before, start, trial, suspect, splits = t0, t0, end, t0, 0
    for _ in range(INTERVALS_PER_STEP * max_steps):
        times[0], times[1], times[2] = before, start, trial
        call_lowered(survey, verdict, FINEST * (trial - t0 + FINEST * (end - t0)), times, context)
        share, length = verdict[0], trial - start
        resolution = RESOLUTION * (abs(start) + _EPS * (end - t0))
        if share > 1:
            if verdict[1]:
                rows, count = _cut(rows, count, start, start)
            before, start = start, trial
            trial = suspect if suspect > start else min(start + 2 * max(length, resolution), end)
        elif length > 3 * resolution:
            # Two secant steps bracket a linear crossing. On a curve they may creep, so then bisect.
            splits += 1
            share = share if share >= 0 and splits % 3 else 0.5
            guess = start + share * length
            suspect, trial = trial, max(guess - RESOLUTION * abs(guess), start + 2 * resolution)
        elif np.isnan(share) and trial < end:
            # The forcing itself has failed, as with an index out of range.
            break
        else:
            rows, count = _cut(rows, count, start, trial)
            before, start, trial, suspect, splits = trial, trial, end, t0, 0
        if start >= end:
            rows[count, 1] = end
            return rows[: count + 1]
    return rows[:0]


@subroutine
def _cut(rows: np.ndarray, last: int, end: float, start: float) -> tuple[np.ndarray, int]:
    """End the last segment and start another. Return the rows and the index of the new one."""
    if end > rows[last, 0]:
        rows[last, 1] = end
        last += 1
    if last == len(rows):
        full, rows = rows, np.empty((4 * last, 2))
        for i in range(last):
            rows[i, 0], rows[i, 1] = full[i, 0], full[i, 1]
    rows[last, 0] = start
    return rows, last
