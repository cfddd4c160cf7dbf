"""Fading out the force across a wall as a trajectory comes near it, which allows longer steps.

Seen in the wall's mirror, the potential has a kink there. The leapfrog's error at a kink is of
first order in the step, and adds up over the reflections. A cushion rounds the kink off, as in the
mollified impulse method (Garcia-Archilla, Sanz-Serna and Skeel 1998). The force still depends on
the position alone, so the Metropolis test keeps the move exact.
"""

import numpy as np
from scipy import sparse

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc.tables import floats, indices, pack
from pymc_nonempirical.smc.walls import Walls

# The fields of the table: a sparse row and an offset for each wall, which give its signed distance.
ROW_STARTS, COLUMNS, SLOPES, OFFSETS = range(4)


def cushions_at(walls: Walls, variances: np.ndarray) -> np.ndarray:
    """Return the table for a metric with this diagonal; it is empty unless the walls are flat."""
    if walls.matrix is None or not len(variances):
        return np.empty(0)
    lengths = np.sqrt(walls.matrix.power(2) @ variances)
    used = np.flatnonzero(lengths)
    rows = sparse.csr_array(walls.matrix[used] / lengths[used, None])
    return pack(rows.indptr, rows.indices, rows.data, walls.offsets[used] / lengths[used])


@subroutine
def cushion(
    table: np.ndarray,
    variances: np.ndarray,
    position: np.ndarray,
    step: float,
    acceleration: np.ndarray,
) -> None:
    """Take from an acceleration, in place, some of its part across each wall within a step.

    A thinner cushion would leave more of the kink, and a thicker one would distort the energy.
    """
    row_starts, columns = indices(table, ROW_STARTS), indices(table, COLUMNS)
    slopes, offsets = floats(table, SLOPES), floats(table, OFFSETS)
    for wall in range(len(offsets)):
        gap, across = offsets[wall], 0.0
        for k in range(row_starts[wall], row_starts[wall + 1]):
            gap += slopes[k] * position[columns[k]]
        # A curved wall may lie well beyond the tangent that stands in for it.
        if abs(gap) < step:
            for k in range(row_starts[wall], row_starts[wall + 1]):
                across += slopes[k] * acceleration[columns[k]]
            across *= 1 - abs(gap) / step
            for k in range(row_starts[wall], row_starts[wall + 1]):
                acceleration[columns[k]] -= across * slopes[k] * variances[columns[k]]
