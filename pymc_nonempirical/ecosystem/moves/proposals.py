"""The compiled proposals. Each makes a block of moves, and returns log q(here) - log q(there).

A block is reversible for q: the priors as the tables give them, cut down to what the block knows
of the constraints. The sampler's own test of the whole model corrects for everything else.
"""

import numpy as np

from pymc_nonempirical.ecosystem.moves import common, linear, saturating, transient
from pymc_nonempirical.ecosystem.moves.curves import step
from pymc_nonempirical.ecosystem.moves.walker import (
    COLUMN,
    ROW,
    SCALE,
    Walker,
    copy,
    field,
    log_prior,
    read,
    unpack,
    write,
)
from pymc_nonempirical.extending import seems_stable
from pymc_nonempirical.native import subroutine

# Two roots that differ by this share are the same one.
_SAME_ROOT = 1e-6


def lotka_volterra(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Make ``scale`` moves, and undo each lap of them that ends in instability."""
    w = unpack(table)
    work = _work(w)
    if not (read(w, here) and linear.solve(w) and _is_stable(w, work)):
        return -np.inf
    before = log_prior(w)
    for _ in range(max(int(scale) // len(w.schedule), 1)):
        copy(w.state, w.saved)
        linear.run(w, min(int(scale), len(w.schedule)), rng)
        if not _is_stable(w, work):
            copy(w.saved, w.state)
    write(w, there, rng)
    return before - log_prior(w)


def bimler_baker(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """As `lotka_volterra`. The way back would start from the root that `solve` finds."""
    w = unpack(table)
    work = _work(w)
    if not (read(w, here) and saturating.solve(w, work) and _is_stable(w, work)):
        return -np.inf
    before = log_prior(w)
    for _ in range(max(int(scale) // len(w.schedule), 1)):
        copy(w.state, w.saved)
        saturating.run(w, min(int(scale), len(w.schedule)), rng)
        if not _is_stable(w, work):
            copy(w.saved, w.state)
    reached = work[-1]
    copy(w.x, reached)
    if not saturating.solve(w, work):
        return -np.inf
    for i in range(len(w.pivots)):
        if not abs(w.x[i] - reached[i]) <= _SAME_ROOT * (abs(w.x[i]) + w.species[i, SCALE]):
            return -np.inf
    write(w, there, rng)
    return before - log_prior(w)


def trajectory(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Make ``scale`` moves. If the level has checks, make a lap of such runs, each tested."""
    w = unpack(table)
    work = _work(w)
    is_tested = w.level.checks > 0
    if not (read(w, here) and transient.start(w, rng.random())):
        return -np.inf
    if is_tested and not transient.stays_within(w, work):
        return -np.inf
    before, count = log_prior(w), int(scale)
    place, direction = common.arc(w, rng)
    for _ in range(max(len(w.schedule) // count, 1) if is_tested else 1):
        copy(w.state, w.saved)
        # A run that is undone as a whole must be reversible by itself, so it may go either way.
        last = (place + direction * (count - 1)) % len(w.schedule)
        if rng.random() < 0.5:
            transient.run(w, place, direction, count, rng)
        else:
            transient.run(w, last, -direction, count, rng)
        if is_tested and not transient.stays_within(w, work):
            copy(w.saved, w.state)
        place = common.next_place(w, last, direction)
    write(w, there, rng)
    return before - log_prior(w)


@subroutine
def _work(w: Walker) -> np.ndarray:
    return np.empty((len(w.pivots) + 4, len(w.x)))


@step
def _is_stable(w: Walker, work: np.ndarray) -> bool:
    if w.level.abscissa == np.inf:
        return True
    size, matrix = len(w.pivots), w.spare_matrix
    matrix[:] = 0.0
    for k in range(len(w.values)):
        i, j = field(w.entries, k, ROW), field(w.entries, k, COLUMN)
        if j < size:
            matrix[i, j] = w.x[i] * w.slopes[k]
    for i in range(size):
        matrix[i, i] -= w.level.abscissa
    return seems_stable(matrix, work)
