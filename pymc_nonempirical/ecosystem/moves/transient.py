"""Moves for a Lotka-Volterra trajectory, which keep its first rates within their bounds.

Here x holds the initial abundances, which are parameters, and the inverse stays zero. So the moves
of a row see s = r + A x itself. A fixed-step integration stands in for the model's solver.
"""

import numpy as np

from pymc_nonempirical.ecosystem.building.trajectories import FROZEN
from pymc_nonempirical.ecosystem.moves import common
from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.rows import move_row
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    FASTEST,
    HIGHEST,
    LOWEST,
    ROW,
    ROW_START,
    ROW_STOP,
    SLOWEST,
    Walker,
    copy,
    effect,
    field,
    growth_of,
    prior_ratio,
)
from pymc_nonempirical.native import add_multiple, dot

# A step times the fastest rate of return. The method is stable up to 2.8.
_STEP, _MOST_STEPS = 1.5, 200


@step
def start(w: Walker) -> bool:
    """Fill in x; say whether the first rates are within their threshold."""
    for i in range(len(w.pivots)):
        w.x[i] = w.values[growth_of(w, i) + 1]
    w.x[len(w.pivots)] = 1.0
    return _first_misses(w, -1) <= w.level.first_rates


@inlined
def _first_rate(w: Walker, i: int) -> float:
    rate = 0.0
    for k in range(field(w.species, i, ROW_START), field(w.species, i, ROW_STOP)):
        rate += effect(w, k) * w.x[field(w.entries, k, COLUMN)]
    return rate


@inlined
def _miss(w: Walker, i: int, rate: float) -> float:
    return max(w.species[i, SLOWEST] - rate, rate - w.species[i, FASTEST], 0.0)


@step
def _first_misses(w: Walker, left_out: int) -> float:
    total = 0.0
    for i in range(len(w.pivots)):
        total += _miss(w, i, _first_rate(w, i)) if i != left_out else 0.0
    return total


@step
def run(w: Walker, place: int, direction: int, count: int, rng: np.random.Generator) -> None:
    """Make some moves from the schedule."""
    while count > 0:
        kind, subject = w.schedule[place, 0], int(w.schedule[place, 1])
        if kind <= common.TRADE:
            i = int(w.entries[subject, ROW])
            spare = w.level.first_rates - _first_misses(w, i) if w.level.first_rates else 0.0
            # Far enough to stand for no bound, and finite, so that it can multiply a zero.
            near = max(w.species[i, SLOWEST] - spare - _first_rate(w, i), -1e100)
            far = min(w.species[i, FASTEST] + spare - _first_rate(w, i), 1e100)
            place, count = move_row(w, place, direction, count, (near, far), False, rng)
            continue
        if kind == common.MIRROR:
            common.mirror(w, subject, rng.random())
        else:
            _move_across_rows(w, kind, subject, rng.random(), rng.random())
        place, count = common.next_place(w, place, direction), count - 1


@step
def _move_across_rows(w: Walker, kind: float, subject: int, u: float, test: float) -> None:
    kept = len(w.state) - w.inverse.size
    copy(w.state[:kept], w.undo)
    ratio = 1.0
    if kind == common.FLIP:
        ratio = np.exp(-common.flip_cost(w, subject))
        common.flip(w, subject)
    elif kind == common.SCALE_ROW:
        common.scale_row(w, subject, u, test, False)
    elif kind == common.SCALE_COLUMN:
        # This leaves the whole trajectory of every other species.
        factor, ratio = common.column_scaling(w, subject, u)
        common.scale_column(w, subject, factor)
        ratio /= factor
    else:
        change = common.shift_step(w, subject, u)
        w.x[subject] += change
        for place in common.column_of(w, subject):
            k = int(w.by_column[place])
            growth = growth_of(w, field(w.entries, k, ROW))
            value = w.values[growth] - change * effect(w, k)
            ratio *= prior_ratio(w, growth, value) if w.gains[k] else 1.0
            w.values[growth] = value
    if kind in (common.SCALE_COLUMN, common.SHIFT):
        initial = growth_of(w, subject) + 1
        ratio *= prior_ratio(w, initial, w.x[subject])
        w.values[initial] = w.x[subject]
    if not (test < ratio and _first_misses(w, -1) <= w.level.first_rates):
        copy(w.undo[:kept], w.state)


@step
def stays_within(w: Walker, work: np.ndarray) -> bool:
    """Say whether the trajectory keeps within its thresholds, by Runge and Kutta's method."""
    size, matrix = len(w.pivots), w.spare_matrix
    n, trial, total, slope, ceiling = work[0], work[1], work[2], work[3], work[4]
    work[:5] = 0.0
    matrix[:] = 0.0
    for i in range(size):
        ceiling[i] = w.species[i, HIGHEST] * np.exp(FROZEN)
        for k in range(field(w.species, i, ROW_START), field(w.species, i, ROW_STOP)):
            matrix[i, field(w.entries, k, COLUMN)] = effect(w, k)
    copy(w.x, n)
    outside, too_fast, steps, left = 0.0, 0.0, 0, int(w.level.checks)
    while True:
        # At each check, in turn: the abundances, the rates, and how short a step they need.
        speed = 0.0
        for i in range(size):
            w.spare_x[i] = min(n[i], ceiling[i])
        w.spare_x[size] = 1.0
        for i in range(size):
            rate = dot(matrix[i], w.spare_x)
            slope[i], too_fast = n[i] * rate, too_fast + _miss(w, i, rate)
            speed = max(speed, abs(rate) + abs(matrix[i, i]) * w.spare_x[i])
            if not w.species[i, LOWEST] <= n[i] <= w.species[i, HIGHEST]:
                outside += np.log(max(w.species[i, LOWEST] / n[i], n[i] / w.species[i, HIGHEST]))
        if not (outside <= w.level.abundance and too_fast <= w.level.rates):
            return False
        if not (left := left - 1):
            return True
        if not speed * w.level.interval < _STEP * _MOST_STEPS:
            return False
        steps = 1 + int(speed * w.level.interval / _STEP)
        h = w.level.interval / steps
        for stage in range(4 * steps):
            # The slope at the start of an interval is known from the check.
            if stage:
                _fill_slope(w, trial if stage & 3 else n, ceiling, slope)
            if not stage & 3:
                copy(n, total)
            add_multiple(total, h / 3 if 0 < stage & 3 < 3 else h / 6, slope)
            copy(total if stage & 3 == 3 else n, n if stage & 3 == 3 else trial)
            add_multiple(trial, h if stage & 3 == 2 else h / 2, slope)


@inlined
def _fill_slope(w: Walker, n: np.ndarray, ceiling: np.ndarray, slope: np.ndarray) -> None:
    for i in range(len(w.pivots)):
        w.spare_x[i] = min(n[i], ceiling[i])
    for i in range(len(w.pivots)):
        slope[i] = n[i] * dot(w.spare_matrix[i], w.spare_x)
