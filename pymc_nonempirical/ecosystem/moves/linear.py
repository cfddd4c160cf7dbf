"""Moves that keep the root x of r + A x = 0 within a threshold of its bounds."""

import numpy as np

from pymc_nonempirical.ecosystem.moves import common
from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.inverse import invert_slopes
from pymc_nonempirical.ecosystem.moves.rows import commit_row, move_row
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    GROUP,
    ROW,
    ROW_START,
    SIGN,
    Walker,
    copy,
    effect,
    field,
    gain_of,
    growth_of,
    is_within_threshold,
)
from pymc_nonempirical.native import add_multiple


@step
def solve(w: Walker) -> bool:
    """Find the inverse and the equilibrium afresh; say whether that is within the threshold."""
    for k in range(len(w.values)):
        w.slopes[k] = effect(w, k)
    invert_slopes(w)
    w.x[:] = 0.0
    for i in range(len(w.pivots)):
        add_multiple(w.x, -w.values[growth_of(w, i)], w.inverse[i])
    w.x[len(w.pivots)] = 1.0
    return is_within_threshold(w, w.x)


@step
def run(w: Walker, count: int, rng: np.random.Generator) -> None:
    """Make some moves from the schedule."""
    place, direction = common.arc(w, rng)
    while count > 0:
        kind, subject = w.schedule[place, 0], int(w.schedule[place, 1])
        if kind <= common.TRADE:
            place, count = move_row(w, place, direction, count, None, rng)
            continue
        if kind == common.SCALE_COLUMN:
            common.scale_abundance(w, subject, rng.random(), rng.random())
        elif kind == common.FLIP:
            _flip(w, subject, rng.standard_exponential())
        else:
            common.mirror(w, subject, rng.random())
        place, count = common.next_place(w, place, direction), count - 1


@step
def _flip(w: Walker, g: int, allowance: float) -> None:
    """Add, remove or negate a group of links, and let the equilibrium follow."""
    if not common.flip_cost(w, g) < allowance:
        return
    w.on[g] = 1 - w.on[g]
    if not _is_flip_admitted(w, g):
        w.on[g] = 1 - w.on[g]
        return
    copy(w.spare_x, w.x)
    for k in range(len(w.values)):
        if w.entries[k, GROUP] == g or w.entries[k, SIGN] == g:
            w.gains[k] = gain_of(w, k)
            commit_row(w, field(w.entries, k, ROW))


@inlined
def _is_flip_admitted(w: Walker, g: int) -> bool:
    """Put the new equilibrium in ``spare_x``, updating only the inverse's columns that it needs."""
    rows, count = w.pivots, 0
    for k in range(len(w.values)):
        i = int(w.entries[k, ROW])
        if (w.entries[k, GROUP] == g or w.entries[k, SIGN] == g) and (
            not count or rows[count - 1] != i
        ):
            copy(w.inverse[i], w.spare_matrix[count])
            rows[count], count = i, count + 1
    copy(w.x, w.spare_x)
    determinant = 1.0
    for e in range(count):
        c = w.spare_matrix[e]
        ratio = 1 + _change_times(w, rows[e], c)
        add_multiple(w.spare_x, -_change_times(w, rows[e], w.spare_x) / ratio, c)
        for later in range(e + 1, count):
            column = w.spare_matrix[later]
            add_multiple(column, -_change_times(w, rows[e], column) / ratio, c)
        determinant *= ratio
    return (determinant > 0 or w.level.abscissa > 0) and is_within_threshold(w, w.spare_x)


@inlined
def _change_times(w: Walker, i: int, vector: np.ndarray) -> float:
    """Return the product of a vector with the change that the switches make to a row of A."""
    total = 0.0
    for k in range(int(w.species[i, ROW_START]), growth_of(w, i)):
        total += (gain_of(w, k) - w.gains[k]) * w.values[k] * vector[field(w.entries, k, COLUMN)]
    return total
