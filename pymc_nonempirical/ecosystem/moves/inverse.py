"""Keeping a walker's inverse of dg / dn, afresh or by updates."""

import numpy as np

from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.walker import COLUMN, ROW, ROW_START, ROW_STOP, Walker, field
from pymc_nonempirical.native import add_multiple


@step
def invert_slopes(w: Walker) -> None:
    """Compute the inverse of the matrix of ``slopes``."""
    size = len(w.pivots)
    w.inverse[:] = 0.0
    for k in range(len(w.values)):
        if w.entries[k, COLUMN] < size:
            w.inverse[field(w.entries, k, COLUMN), field(w.entries, k, ROW)] = w.slopes[k]
    _invert(w.inverse, w.pivots)


@step
def _invert(a: np.ndarray, pivots: np.ndarray) -> None:
    """Gauss-Jordan elimination in place. A singular matrix gives NaN, where LAPACK's raises."""
    size, width = a.shape
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            best = i if abs(a[i, k]) > abs(a[best, k]) else best
        pivots[k], reciprocal = best, 1 / a[best, k]
        a[best, k] = 1.0
        for j in range(width):
            a[best, j], a[k, j] = a[k, j], a[best, j] * reciprocal
        for i in range(size):
            factor = a[i, k]
            if i != k and factor != 0:
                a[i, k] = 0.0
                add_multiple(a[i], -factor, a[k])
    for k in range(size - 1, -1, -1):
        other = pivots[k]
        for i in range(size if other != k else 0):
            a[i, k], a[i, other] = a[i, other], a[i, k]


@inlined
def update_row(w: Walker, i: int, slopes: np.ndarray) -> float:
    """Give the links of row i new slopes, listed from 0, by the Sherman-Morrison formula.

    Return the factor by which the determinant changed.
    """
    first, size = field(w.species, i, ROW_START), len(w.pivots)
    factors, pivot_row = w.spare_x, w.inverse[i]
    factors[:] = 0.0
    for k in range(first, field(w.species, i, ROW_STOP) - np.uintp(1)):
        change, j = slopes[k - first] - w.slopes[k], field(w.entries, k, COLUMN)
        w.slopes[k] = slopes[k - first]
        for line in range(size):
            factors[line] += change * w.inverse[line, j]
    reciprocal = 1 / (1 + factors[i])
    for j in range(len(pivot_row)):
        pivot_row[j] *= reciprocal
    for line in range(size):
        if line != i:
            add_multiple(w.inverse[line], -factors[line], pivot_row)
    return 1 + factors[i]
