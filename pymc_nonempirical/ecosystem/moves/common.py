"""Moves that serve any dynamics in which a link acts through its product with an abundance."""

import numpy as np

from pymc_nonempirical.ecosystem.moves.curves import inlined, step
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN_START,
    LOG_ODDS,
    Walker,
    copy,
    density,
    gain_of,
    is_within_threshold,
    prior_ratio,
)

# The kinds of move in a schedule. The first two work within one row.
REDRAW, TRADE, SCALE_ROW, SCALE_COLUMN, SHIFT, NUDGE, FLIP, MIRROR = range(8)
# A scaling of k entries multiplies them by up to 1 plus this over the square root of k.
SCALING_STEP = 3.0


@inlined
def arc(w: Walker, rng: np.random.Generator) -> tuple[int, int]:
    """Return a random place in the schedule, and a random direction to go round it.

    Each move is reversible, and a run of them is as likely as its reverse, so the run is too.
    """
    pick = int(2 * len(w.schedule) * rng.random())
    return pick >> 1, 2 * (pick & 1) - 1


@inlined
def next_place(w: Walker, place: int, direction: int) -> int:
    """Return the place that follows in the schedule, whose ends join."""
    place += direction
    return len(w.schedule) - 1 if place < 0 else 0 if place == len(w.schedule) else place


@inlined
def scaling_factor(count: int, u: float) -> float:
    """Return a factor for this many entries, which is as likely as its reciprocal."""
    factor = 1 + SCALING_STEP * (2 * u - 1) ** 2 / np.sqrt(max(count, 1))
    return factor if u < 0.5 else 1 / factor


@inlined
def column_of(w: Walker, j: int) -> range:
    """Return the places in ``by_column`` of the entries by which a species acts."""
    return range(int(w.species[j, COLUMN_START]), int(w.species[j + 1, COLUMN_START]))


@inlined
def column_scaling(w: Walker, j: int, u: float) -> tuple[float, float]:
    """Return a factor for a species' effects, and the ratio of densities with its Jacobian."""
    factor, ratio = scaling_factor(len(column_of(w, j)), u), 1.0
    for place in column_of(w, j):
        k = int(w.by_column[place])
        ratio *= factor * prior_ratio(w, k, factor * w.values[k]) if w.gains[k] else 1.0
    return factor, ratio


@inlined
def scale_column(w: Walker, j: int, factor: float) -> None:
    """Multiply a species' effects, and divide its abundance alike."""
    for place in column_of(w, j):
        k = int(w.by_column[place])
        w.values[k] *= factor if w.gains[k] else 1.0
        w.slopes[k] *= factor
    reciprocal = 1 / factor
    w.x[j] *= reciprocal
    for line in range(len(w.pivots)):
        w.inverse[line, j] *= reciprocal


@inlined
def scale_abundance(w: Walker, j: int, u: float, test: float) -> None:
    """Change one species' equilibrium by scaling its effects, which leaves every other."""
    factor, ratio = column_scaling(w, j, u)
    if test < ratio:
        copy(w.x, w.spare_x)
        w.spare_x[j] /= factor
        if is_within_threshold(w, w.spare_x):
            scale_column(w, j, factor)


@inlined
def flip_cost(w: Walker, g: int) -> float:
    """Return the log prior that is lost by flipping a switch."""
    return (2 * w.on[g] - 1) * w.switches[g, LOG_ODDS]


@step
def flip(w: Walker, g: int) -> None:
    """Flip a switch, and bring the gains up to date."""
    w.on[g] = 1 - w.on[g]
    for k in range(len(w.values)):
        w.gains[k] = gain_of(w, k)


@inlined
def mirror(w: Walker, k: int, test: float) -> None:
    """Negate the value of an entry that acts by its magnitude, which changes no effect."""
    if test * density(w, k, w.values[k]) < density(w, k, -w.values[k]):
        w.values[k], w.gains[k] = -w.values[k], -w.gains[k]
