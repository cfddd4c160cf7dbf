"""Moves for Bimler-Baker dynamics, which hold the equilibrium and let other parameters follow.

A rate g = r (1 - exp(-p - M n)) + B n is linear in the growth rate and in the harms. So any change
can be made up for by one of those. With the equilibrium as a coordinate in its place, the density
is the prior times |det dg / dn|, over the slope of g in that parameter.
"""

import numpy as np

from pymc_nonempirical.ecosystem.moves import common
from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.inverse import invert_slopes, update_row
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    GROUP,
    ROW,
    ROW_START,
    ROW_STOP,
    SCALE,
    SIGN,
    SPREAD,
    Walker,
    copy,
    draw_step,
    effect,
    field,
    growth_of,
    is_within_threshold,
    limits,
    prior_ratio,
    room_of,
)
from pymc_nonempirical.native import add_multiple

# A shift moves the growth rates that feel it by up to this many standard deviations, in all.
SHIFT_STEP = 4.0
# As in `features.newton`, or else a walker whose root is hard to find would never move.
_MOST_ITERATIONS, _LEAST_DAMPING = 100, 1e-6
_CONVERGED = 1e-7  # the length of Newton's last step, which leaves an error of its square


@inlined
def _terms(w: Walker, i: int, x: np.ndarray) -> tuple[float, float]:
    """Return 1 - exp(-p - M x) and B x, for one species."""
    growth = growth_of(w, i)
    benefit, harm = w.values[growth + 1], 0.0
    for k in range(int(w.species[i, ROW_START]), growth):
        abundance = x[field(w.entries, k, COLUMN)]
        benefit += max(effect(w, k), 0.0) * max(abundance, 0.0)
        harm += min(effect(w, k), 0.0) * abundance
    return 1 - np.exp(-benefit), harm


@inlined
def _slopes(w: Walker, i: int, saturation: float, out: np.ndarray) -> None:
    """List dg_i / dn for the links of a row."""
    start, growth = int(w.species[i, ROW_START]), growth_of(w, i)
    for k in range(start, growth):
        of_benefit = w.values[growth] * (1 - saturation) * (w.x[field(w.entries, k, COLUMN)] > 0)
        out[k - start] = effect(w, k) * (of_benefit if effect(w, k) > 0 else 1)


@step
def _correction(w: Walker, x: np.ndarray, guess: np.ndarray, out: np.ndarray) -> float:
    """Fill in a Newton step from x by the present inverse, and return its relative length."""
    out[:] = 0.0
    for i in range(len(w.pivots)):
        saturation, harm = _terms(w, i, x)
        add_multiple(out, -w.values[growth_of(w, i)] * saturation - harm, w.inverse[i])
    squares = 0.0
    for i in range(len(w.pivots)):
        squares += (out[i] / (abs(w.x[i]) + guess[i])) ** 2
    return np.sqrt(squares)


@step
def solve(w: Walker, work: np.ndarray) -> bool:
    """Find the root that the model would; say whether there is one within the threshold."""
    guess, change, trial, next_change = work[0], work[1], work[2], work[3]
    guess[:] = 0.0
    for i in range(len(w.pivots)):
        growth, guess[i] = w.values[growth_of(w, i)], w.species[i, SCALE]
        for k in range(int(w.species[i, ROW_START]), growth_of(w, i)):
            if w.entries[k, COLUMN] == i and effect(w, k) < 0 < growth:
                guess[i] = -growth / effect(w, k)
    copy(guess, w.x)
    length = np.inf
    for _ in range(_MOST_ITERATIONS):
        for i in range(len(w.pivots)):
            _slopes(w, i, _terms(w, i, w.x)[0], w.slopes[int(w.species[i, ROW_START]) :])
        invert_slopes(w)
        if length < _CONVERGED:
            return is_within_threshold(w, w.x)
        length, damping = _correction(w, w.x, guess, change), 1.0
        while True:
            copy(w.x, trial)
            add_multiple(trial, damping, change)
            if length < _CONVERGED or _correction(w, trial, guess, next_change) < length:
                break
            damping /= 2
            if damping < _LEAST_DAMPING:
                return False
        copy(trial, w.x)
    return False


@step
def run(w: Walker, count: int, rng: np.random.Generator) -> None:
    """Make some moves from the schedule."""
    place, direction = common.arc(w, rng)
    for _ in range(count):
        kind, subject = w.schedule[place, 0], int(w.schedule[place, 1])
        if kind == common.TRADE:
            _trade(w, subject, rng.random(), rng.random(), rng.random())
        elif kind == common.SCALE_ROW:
            _scale_row(w, subject, rng.random(), rng.random())
        elif kind == common.SCALE_COLUMN:
            common.scale_abundance(w, subject, rng.random(), rng.random())
        elif kind == common.MIRROR:
            common.mirror(w, subject, rng.random())
        else:
            _shift_or_flip(w, subject, kind == common.SHIFT, rng.random(), rng.random())
        place = common.next_place(w, place, direction)


@inlined
def _weight(w: Walker, k: int, saturation: float) -> float:
    """Return the slope of g in an entry's value if that is constant, and otherwise 0."""
    j, (lower, upper) = int(w.entries[k, COLUMN]), limits(w, k)
    if j >= len(w.pivots):
        return saturation if j == len(w.pivots) else 0.0
    is_harm = upper <= 0 if w.gains[k] > 0 else lower >= 0
    return w.gains[k] * w.x[j] if is_harm else 0.0


@inlined
def _signed(w: Walker, ratio: float) -> float:
    """A determinant of the other sign is unstable."""
    return ratio if w.level.abscissa <= 0 else abs(ratio)


@step
def _trade(w: Walker, k: int, partner: float, u: float, test: float) -> None:
    """Redraw an entry from its prior, and let the growth rate or a harm make up for it."""
    i = field(w.entries, k, ROW)
    start, growth, saturation = int(w.species[i, ROW_START]), growth_of(w, i), _terms(w, i, w.x)[0]
    if not w.gains[k]:
        w.values[k] += draw_step(w, k, -np.inf, np.inf, u)
        return
    m, options = start - 1, 0
    for other in range(start, growth + 1):
        if other != k and _weight(w, other, saturation):
            options += 1
    if not options:
        return
    skipped = int(partner * options)
    while skipped >= 0:
        m += 1
        skipped -= m != k and _weight(w, m, saturation) != 0
    weight, low, high = _weight(w, m, saturation), -np.inf, np.inf
    if _weight(w, k, saturation):
        low, high = room_of(w, m, -weight / _weight(w, k, saturation))
    before = w.values[k], w.values[m]
    w.values[k] += draw_step(w, k, low, high, u)
    saturation, harm = _terms(w, i, w.x)
    after = _weight(w, m, saturation)
    value = w.values[m] - (w.values[growth] * saturation + harm) / after
    ratio, w.values[m] = prior_ratio(w, m, value) * abs(weight / after), value
    _slopes(w, i, saturation, w.spare_row)
    determinant = 0.0
    for link in range(start, growth):
        determinant += w.spare_row[link - start] * w.inverse[i, field(w.entries, link, COLUMN)]
    if test < ratio * _signed(w, determinant):
        update_row(w, i, w.spare_row)
    else:
        w.values[k], w.values[m] = before


@step
def _shift_or_flip(w: Walker, subject: int, is_shift: bool, u: float, test: float) -> None:
    """Move one abundance or flip one switch, and let the growth rates make up the difference."""
    rows, count, ratio, determinant = w.pivots, 0, 1.0, 1.0
    for k in range(len(w.values)):
        i, switches = int(w.entries[k, ROW]), (w.entries[k, GROUP], w.entries[k, SIGN])
        is_felt = w.entries[k, COLUMN] == subject and w.gains[k] != 0
        is_switched = switches[0] == subject or switches[1] == subject
        if (is_felt if is_shift else is_switched) and not (count and rows[count - 1] == i):
            rows[count], count = i, count + 1
            ratio *= abs(_terms(w, i, w.x)[0])
    copy(w.state, w.undo)
    if is_shift:
        w.x[subject] += _shift_step(w, subject, u)
    else:
        ratio *= np.exp(-common.flip_cost(w, subject))
        common.flip(w, subject)
    for i in rows[:count]:
        saturation, harm = _terms(w, i, w.x)
        ratio *= prior_ratio(w, growth_of(w, i), -harm / saturation) / abs(saturation)
        if not ratio > 0:
            break
        w.values[growth_of(w, i)] = -harm / saturation
        _slopes(w, i, saturation, w.spare_row)
        determinant *= update_row(w, i, w.spare_row)
    if not (test < ratio * _signed(w, determinant) and is_within_threshold(w, w.x)):
        copy(w.undo, w.state)


@step
def _scale_row(w: Walker, i: int, u: float, test: float) -> None:
    """Multiply a species' per-capita rate. Its benefits follow the growth rate."""
    start, stop = int(w.species[i, ROW_START]), int(w.species[i, ROW_STOP])
    factor, ratio = common.scaling_factor(stop - start, u), 1.0
    for k in range(start, stop):
        if effect(w, k) < 0 or k == stop - 1:
            ratio *= factor * prior_ratio(w, k, factor * w.values[k])
    if test < ratio:
        for k in range(start, stop):
            if effect(w, k) < 0 or k == stop - 1:
                w.values[k] *= factor
            w.slopes[k] *= factor
        add_multiple(w.inverse[i], 1 / factor - 1, w.inverse[i])


@inlined
def _shift_step(w: Walker, j: int, u: float) -> float:
    """Return a change of abundance that the growth rates of those it harms could make up for."""
    precision = 0.0
    for place in common.column_of(w, j):
        k = int(w.by_column[place])
        growth = growth_of(w, field(w.entries, k, ROW))
        precision += (min(effect(w, k), 0.0) / w.entries[growth, SPREAD]) ** 2
    return SHIFT_STEP * (2 * u - 1) ** 3 / np.sqrt(precision)
