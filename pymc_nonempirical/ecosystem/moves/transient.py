"""Moves for a Lotka-Volterra trajectory, which keep its first rates within their bounds.

A trajectory that stays within bounds for long is mostly near an equilibrium. An anchored block
takes that for x, and so changes the trajectory little. In other blocks x is the start, and the
inverse is zero.
"""

import numpy as np

from pymc_nonempirical.ecosystem.building.trajectories import FROZEN
from pymc_nonempirical.ecosystem.moves import common, linear
from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.rows import FARTHEST, move_row
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    FASTEST,
    FEWEST,
    HIGHEST,
    LOWEST,
    MOST,
    ROW,
    ROW_START,
    ROW_STOP,
    SCALE,
    SLOWEST,
    SPREAD,
    Walker,
    copy,
    effect,
    field,
    growth_of,
    initial_of,
    is_within_threshold,
    prior_ratio,
)
from pymc_nonempirical.native import add_multiple, dot

# The bounds on x are wider than the trajectory's by about this, in log abundance, and by more
# while the trajectory may miss them.
_MARGIN, _MARGIN_PER_MISS = 0.1, 0.05
_INITIAL_STEP = 3.0  # the longest shift of an initial abundance, in its standard deviations
# A step times the fastest rate of return. The method is stable up to 2.8.
_STEP, _MOST_STEPS = 1.5, 200


@step
def start(w: Walker, u: float) -> bool:
    """Find x and give it bounds; say whether the first rates are within their threshold.

    Each element keeps to its side of a widened edge of the trajectory's bounds. That rule is the
    same on the way back, and leaves no walker out.
    """
    _solve(w)
    widening = np.exp(-np.log(u) * (_MARGIN + min(_MARGIN_PER_MISS * w.level.path, 1.0)))
    for i in range(len(w.pivots)):
        end = FARTHEST * w.species[i, SCALE]
        low, high = w.species[i, FEWEST] / widening, min(w.species[i, MOST] * widening, end)
        if not (w.level.is_anchored and low <= w.x[i] <= high):
            low, high = (
                (-end, end)
                if not w.level.is_anchored
                else (-end, low)
                if w.x[i] < low
                else (high, end)
            )
        w.species[i, LOWEST], w.species[i, HIGHEST] = low, high
    return is_within_threshold(w, w.x) and _first_misses(w, -1) <= w.level.first_rates


@step
def _solve(w: Walker) -> None:
    if w.level.is_anchored:
        linear.solve(w)
    else:
        for i in range(len(w.pivots) + 1):
            w.x[i] = initial_of(w, i)


@inlined
def _first_rate(w: Walker, i: int) -> float:
    rate = 0.0
    for k in range(field(w.species, i, ROW_START), field(w.species, i, ROW_STOP)):
        rate += effect(w, k) * initial_of(w, int(w.entries[k, COLUMN]))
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
            rate = _first_rate(w, i)
            leeway = rate - w.species[i, SLOWEST] + spare, w.species[i, FASTEST] - rate + spare
            place, count = move_row(w, place, direction, count, leeway, rng)
            continue
        if kind == common.MIRROR:
            common.mirror(w, subject, rng.random())
        elif kind == common.SCALE_COLUMN:
            _scale(w, subject, rng.random(), rng.random())
        else:
            _move_across_rows(w, kind, subject, rng.random(), rng.random())
        place, count = common.next_place(w, place, direction), count - 1


@step
def _move_across_rows(w: Walker, kind: float, subject: int, u: float, test: float) -> None:
    # Only a flip changes the inverse before it is known to be accepted.
    kept = len(w.state) - (0 if kind == common.FLIP else w.inverse.size)
    copy(w.state[:kept], w.undo)
    if kind == common.FLIP:
        ratio = np.exp(-common.flip_cost(w, subject))
        common.flip(w, subject)
        _solve(w)
    else:
        ratio = _shift(w, subject, u, kind == common.SHIFT)
    is_accepted = test < ratio and is_within_threshold(w, w.x)
    if not (is_accepted and (kind == common.SHIFT or _first_misses(w, -1) <= w.level.first_rates)):
        copy(w.undo[:kept], w.state)


@inlined
def _shift(w: Walker, j: int, u: float, is_made_up: bool) -> float:
    """Move an initial abundance, and return the ratio of priors.

    If the growth rates make up for it, the first rates stay, and its equilibrium moves alike.
    """
    initial = growth_of(w, j) + 1
    precision = (_INITIAL_STEP * w.entries[initial, SPREAD]) ** -2
    for place in common.column_of(w, j):
        k = int(w.by_column[place])
        i = int(w.entries[k, ROW])
        room = w.species[i, FASTEST] - w.species[i, SLOWEST]
        room = w.entries[growth_of(w, i), SPREAD] if is_made_up else room
        precision += (effect(w, k) / room) ** 2 if w.gains[k] else 0.0
    change = (2 * u - 1) / np.sqrt(precision)
    ratio = prior_ratio(w, initial, w.values[initial] + change)
    w.values[initial] += change
    w.x[j] += change if is_made_up or not w.level.is_anchored else 0.0
    for place in common.column_of(w, j):
        k = int(w.by_column[place])
        if w.gains[k] and is_made_up:
            growth = growth_of(w, field(w.entries, k, ROW))
            value = w.values[growth] - change * effect(w, k)
            ratio, w.values[growth] = ratio * prior_ratio(w, growth, value), value
    return ratio


@inlined
def _scale(w: Walker, j: int, u: float, test: float) -> None:
    """Scale one species' whole trajectory, which leaves that of every other."""
    initial = growth_of(w, j) + 1
    factor, ratio = common.column_scaling(w, j, u)
    ratio *= prior_ratio(w, initial, w.values[initial] / factor) / factor
    if test < ratio and w.species[j, LOWEST] <= w.x[j] / factor <= w.species[j, HIGHEST]:
        common.scale_column(w, j, factor)
        w.values[initial] /= factor


@step
def stays_within(w: Walker, work: np.ndarray) -> bool:
    """Say whether the trajectory keeps within its thresholds, by Runge and Kutta's method."""
    size, matrix = len(w.pivots), w.spare_matrix
    n, trial, total, slope, ceiling = work[0], work[1], work[2], work[3], work[4]
    work[:5] = 0.0
    matrix[:] = 0.0
    for i in range(size):
        n[i], ceiling[i] = initial_of(w, i), w.species[i, MOST] * np.exp(FROZEN)
        for k in range(field(w.species, i, ROW_START), field(w.species, i, ROW_STOP)):
            matrix[i, field(w.entries, k, COLUMN)] = effect(w, k)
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
            if not w.species[i, FEWEST] <= n[i] <= w.species[i, MOST]:
                outside += np.log(max(w.species[i, FEWEST] / n[i], n[i] / w.species[i, MOST]))
        if not (outside <= w.level.path and too_fast <= w.level.rates):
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
