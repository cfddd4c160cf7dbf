"""A block of cheap moves that keeps the equilibrium of r + A x = 0 within a threshold.

Each move is reversible for uniform priors restricted to that set, and is picked independently at
random, so the block is reversible too. The growth rates are the last column of [A r], and x ends
with a 1, so that one formula serves both kinds of parameter.
"""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.native import subroutine

# Columns of the tables of entries of [A r], of species, and of groups of uncertain links.
# A slot is an index into the position; fixed entries have none, and certain ones have no group.
ROW, COLUMN, LOWER, UPPER, SLOT, GROUP = range(6)
LOWEST, HIGHEST, WEIGHT, ROW_START, COLUMN_START = range(5)
SWITCH, LOG_ODDS = range(2)

# Cumulative shares of the moves. Most go to the two kinds that change single entries.
_REDRAW, _TRADE, _SHIFT, _SCALE_ROW = 0.36, 0.72, 0.86, 0.93
_FLIP_SHARE = 0.05  # small, since switching a link inverts the matrix afresh
_NEAR_UNDERFLOW = 1e-100  # a running product below this is moved into a sum of logarithms

# Without numba's runtime, whose reference counting would cost more than these moves do.
_step = subroutine(_nrt=False, fastmath={"contract", "reassoc"})
_index = np.uintp


class Walker(NamedTuple):
    """The tables, and the state that the moves change."""

    entries: np.ndarray
    species: np.ndarray
    groups: np.ndarray
    by_column: np.ndarray
    threshold: float
    values: np.ndarray
    #: 1 for each group that is present, then a 1 for the certain links.
    present: np.ndarray
    x: np.ndarray
    #: Row i is column i of the inverse of A, padded with zeros.
    inverse: np.ndarray
    spare_x: np.ndarray
    spare_inverse: np.ndarray
    pivots: np.ndarray


def pack(entries: np.ndarray, species: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the table that `walk` reads, except for the threshold that leads it.

    ``species`` holds the first three columns of its table.
    """
    entries = entries[np.lexsort((entries[:, COLUMN], entries[:, ROW]))]
    by_column = np.argsort(entries[:, COLUMN], kind="stable")
    edges = np.arange(len(species) + 1)
    starts = [np.searchsorted(c, edges) for c in (entries[:, ROW], entries[by_column, COLUMN])]
    padded = np.column_stack([np.vstack([species, np.zeros(3)]), *starts])
    sizes = [len(species), len(entries), len(groups)]
    return np.concatenate([sizes, entries.ravel(), padded.ravel(), groups.ravel(), by_column])


def walk(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Make ``scale`` moves, and return log prior(here) - log prior(there)."""
    w = _unpack(table)
    if not (_read(w, here) and _solve(w)):
        return -np.inf
    before, size = _log_prior(w), len(w.pivots)
    for _ in range(int(scale)):
        if len(w.groups) and rng.random() < _FLIP_SHARE:
            _flip(w, int(rng.random() * len(w.groups)), rng.standard_exponential())
            continue
        kind, pick, u = rng.random(), rng.random(), rng.random()
        if kind < _REDRAW:
            _redraw(w, int(pick * len(w.values)), u)
        elif kind < _TRADE:
            _trade(w, int(pick * len(w.values)), rng.random(), u, rng.random())
        elif kind < _SHIFT:
            _shift(w, int(pick * size), u)
        else:
            _scale(w, int(pick * size), kind < _SCALE_ROW, u)
    _write(w, there)
    return before - _log_prior(w)


@subroutine
def _unpack(table: np.ndarray) -> Walker:
    size, count, groups = int(table[1]), int(table[2]), int(table[3])
    first = 4 + 6 * count
    second = first + 5 * (size + 1)
    third = second + 2 * groups
    width = 4 * (size // 4 + 1)
    vectors, matrices = np.zeros((2, width)), np.zeros((2, size, width))
    return Walker(
        table[4:first].reshape(count, 6),
        table[first:second].reshape(size + 1, 5),
        table[second:third].reshape(groups, 2),
        table[third:],
        table[0],
        np.empty(count),
        np.empty(groups + 1),
        vectors[0],
        matrices[0],
        vectors[1],
        matrices[1],
        np.empty(size, np.intp),
    )


@_step
def _read(w: Walker, position: np.ndarray) -> bool:
    """Read a position: the parameters from their log odds, and the switches by rounding."""
    for k in range(len(w.values)):
        lower, upper, slot = w.entries[k, LOWER], w.entries[k, UPPER], int(w.entries[k, SLOT])
        w.values[k] = lower + ((upper - lower) / (1 + np.exp(-position[slot])) if slot >= 0 else 0)
    w.present[-1] = 1
    for g in range(len(w.groups)):
        w.present[g] = np.floor(position[int(w.groups[g, SWITCH])] + 0.5)
        if not 0 <= w.present[g] <= 1:
            return False
    return True


@_step
def _write(w: Walker, position: np.ndarray) -> None:
    for k in range(len(w.values)):
        slot, value = int(w.entries[k, SLOT]), w.values[k]
        if slot >= 0:
            position[slot] = np.log((value - w.entries[k, LOWER]) / (w.entries[k, UPPER] - value))
    for g in range(len(w.groups)):
        slot = int(w.groups[g, SWITCH])
        position[slot] += w.present[g] - np.floor(position[slot] + 0.5)


@_step
def _log_prior(w: Walker) -> float:
    """Return the log prior of the unconstrained position, up to a constant."""
    total, product = 0.0, 1.0
    for k in range(len(w.values)):
        lower, upper = w.entries[k, LOWER], w.entries[k, UPPER]
        if w.entries[k, SLOT] >= 0:
            product *= (w.values[k] - lower) * (upper - w.values[k]) / (upper - lower) ** 2
        if product < _NEAR_UNDERFLOW:
            total, product = total + np.log(product), 1.0
    for g in range(len(w.groups)):
        total += w.present[g] * w.groups[g, LOG_ODDS]
    return total + np.log(product)


@_step
def _is_present(w: Walker, k: int) -> float:
    return w.present[int(w.entries[k, GROUP])]


@_step
def _accept_equilibrium(w: Walker) -> bool:
    """Make ``spare_x`` the equilibrium if its discrepancy is within the threshold."""
    size, total = len(w.pivots), 0.0
    for i in range(size):
        under, over = w.species[i, LOWEST] - w.spare_x[i], w.spare_x[i] - w.species[i, HIGHEST]
        total += w.species[i, WEIGHT] * ((0.0 if under <= 0 else under) + max(over, 0.0))
    if not total <= w.threshold:
        return False
    for i in range(size):
        w.x[i] = w.spare_x[i]
    return True


@_step
def _solve(w: Walker) -> bool:
    """Find the equilibrium and the inverse afresh, and keep them if they are admitted."""
    size, a = len(w.pivots), w.spare_inverse
    a[:] = 0.0
    for k in range(len(w.values)):
        if w.entries[k, COLUMN] < size:
            a[int(w.entries[k, COLUMN]), int(w.entries[k, ROW])] = w.values[k] * _is_present(w, k)
    _invert(a, w.pivots, w.spare_x)
    w.spare_x[:] = 0.0
    for i in range(size):
        growth = w.values[int(w.species[i + 1, ROW_START]) - 1]
        for j in range(size):
            w.spare_x[j] -= growth * a[i, j]
    if not _accept_equilibrium(w):
        return False
    w.x[size] = 1.0
    for i in range(size):
        for j in range(size):
            w.inverse[i, j] = a[i, j]
    return True


@_step
def _invert(a: np.ndarray, pivots: np.ndarray, row: np.ndarray) -> None:
    """Gauss-Jordan elimination in place. A singular matrix gives NaN, where LAPACK's raises."""
    size, width = a.shape
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            if abs(a[i, k]) > abs(a[best, k]):
                best = i
        pivots[k], reciprocal = best, 1 / a[best, k]
        a[best, k] = 1.0
        for j in range(width):
            row[j] = a[best, j] * reciprocal
            a[best, j] = a[k, j]
            a[k, j] = row[j]
        for i in range(size):
            factor = a[i, k]
            if i != k and factor != 0:
                a[i, k] = 0.0
                for j in range(width):
                    a[i, j] -= factor * row[j]
    for k in range(size - 1, -1, -1):
        for i in range(size):
            a[i, k], a[i, pivots[k]] = a[i, pivots[k]], a[i, k]


@_step
def _update_inverse(w: Walker, i: int, j: int, change: float, k: int, other: float) -> None:
    """Update the inverse by the Sherman-Morrison formula, as entries j and k of row i change."""
    inverse, row = w.inverse, w.spare_x
    first, second = _index(j), _index(k)
    reciprocal = 1 / (1 + change * inverse[i, first] + other * inverse[i, second])
    for m in range(len(row)):
        row[m] = inverse[i, m] * reciprocal
    for line in range(len(inverse)):
        factor = change * inverse[line, first] + other * inverse[line, second]
        if factor != 0:
            for m in range(len(row)):
                inverse[line, m] -= factor * row[m]


@_step
def _within_bounds(w: Walker, k: int, rate: float, low: float, high: float) -> tuple[float, float]:
    """Narrow an interval to the t for which entry k plus t times the rate is within its bounds."""
    down = (w.entries[k, LOWER] - w.values[k]) / rate
    up = (w.entries[k, UPPER] - w.values[k]) / rate
    return max(low, min(down, up)), min(high, max(down, up))


@_step
def _redraw(w: Walker, k: int, u: float) -> None:
    """Redraw one parameter from its prior."""
    i, j = int(w.entries[k, ROW]), int(w.entries[k, COLUMN])
    value = w.entries[k, LOWER] + u * (w.entries[k, UPPER] - w.entries[k, LOWER])
    change = (value - w.values[k]) * _is_present(w, k)
    if change != 0:
        factor = change * w.x[j] / (1 + change * w.inverse[i, j])
        for m in range(len(w.x)):
            w.spare_x[m] = w.x[m] - factor * w.inverse[i, m]
        if not _accept_equilibrium(w):
            return
        if j < len(w.pivots):
            _update_inverse(w, i, j, change, j, 0.0)
    w.values[k] = value


@_step
def _trade(w: Walker, k: int, partner: float, u: float, test: float) -> None:
    """Trade two entries of a row against each other, so that the equilibrium stays."""
    i = int(w.entries[k, ROW])
    start, stop = int(w.species[i, ROW_START]), int(w.species[i + 1, ROW_START])
    if stop - start < 2:
        return
    m = start + int(partner * (stop - start - 1))
    m += m >= k
    first, second = int(w.entries[k, COLUMN]), int(w.entries[m, COLUMN])
    rate = -w.x[first] / w.x[second]
    low, high = _within_bounds(w, k, 1.0, -np.inf, np.inf)
    low, high = _within_bounds(w, m, rate, low, high)
    t = low + u * (high - low)
    # With the equilibrium as a coordinate, the density is proportional to |det A|.
    ratio = 1 + t * (w.inverse[i, first] + rate * w.inverse[i, second])
    if low < high and test < abs(ratio) and _is_present(w, k) and _is_present(w, m):
        _update_inverse(w, i, first, t, second, t * rate)
        w.values[k] += t
        w.values[m] += t * rate


@_step
def _shift(w: Walker, j: int, u: float) -> None:
    """Move one abundance, and let the growth rates that feel it make up the difference."""
    start, stop = int(w.species[j, COLUMN_START]), int(w.species[j + 1, COLUMN_START])
    slack = w.threshold / w.species[j, WEIGHT]
    low, high = w.species[j, LOWEST] - slack - w.x[j], w.species[j, HIGHEST] + slack - w.x[j]
    for place in range(start, stop):
        k = int(w.by_column[place])
        if _is_present(w, k):
            growth = int(w.species[int(w.entries[k, ROW]) + 1, ROW_START]) - 1
            low, high = _within_bounds(w, growth, -w.values[k], low, high)
    if not 0 < high - low < np.inf:
        return
    t = low + u * (high - low)
    if _accept_abundance(w, j, w.x[j] + t):
        for place in range(start, stop):
            k = int(w.by_column[place])
            growth = int(w.species[int(w.entries[k, ROW]) + 1, ROW_START]) - 1
            w.values[growth] -= t * w.values[k] * _is_present(w, k)


@_step
def _accept_abundance(w: Walker, j: int, abundance: float) -> bool:
    for m in range(len(w.x)):
        w.spare_x[m] = w.x[m]
    w.spare_x[j] = abundance
    return _accept_equilibrium(w)


@_step
def _scale(w: Walker, line: int, is_row: bool, u: float) -> None:
    """Multiply a row, which leaves the equilibrium, or a column, which divides one abundance.

    Along such a ray through k entries, the uniform prior has density c^(k - 1).
    """
    starts = ROW_START if is_row else COLUMN_START
    start, stop = int(w.species[line, starts]), int(w.species[line + 1, starts])
    low, high, count = -1.0, np.inf, 0
    for place in range(start, stop):
        k = place if is_row else int(w.by_column[place])
        if w.values[k] * _is_present(w, k) != 0:
            low, high = _within_bounds(w, k, w.values[k], low, high)
            count += 1
    if not (count and low < high):
        return
    floor = ((1 + low) / (1 + high)) ** count
    factor = (1 + high) * (floor + u * (1 - floor)) ** (1 / count)
    if not (is_row or _accept_abundance(w, line, w.x[line] / factor)):
        return
    for place in range(start, stop):
        k = place if is_row else int(w.by_column[place])
        w.values[k] *= factor if _is_present(w, k) else 1.0
    reciprocal = 1 / factor
    for m in range(len(w.pivots)):
        w.inverse[(line, m) if is_row else (m, line)] *= reciprocal


@_step
def _flip(w: Walker, g: int, allowance: float) -> None:
    """Add or remove a group of uncertain links."""
    if (2 * w.present[g] - 1) * w.groups[g, LOG_ODDS] < allowance:
        w.present[g] = 1 - w.present[g]
        if not _solve(w):
            w.present[g] = 1 - w.present[g]
