"""A normal density with sparse structure, which scales to any number of parameters.

Taken in order, each coordinate is normal about a linear function of a few earlier ones, its parents
(Vecchia 1988). With no parents it is diagonal, and with all it is dense. It may also be *cut*: each
coordinate is then truncated by the flat walls in which it comes last, so that every draw is inside
them and the density is still known exactly (Geweke 1991).
"""

import math

import numpy as np

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc import walls
from pymc_nonempirical.smc.tables import floats, indices

# The fields of the table. All but the last follow the order of the coordinates.
ORDER, STARTS, PARENTS, SLOPES, INTERCEPTS, SCALES, CONSTANT, CUT_STARTS, CUTS, WALLS = range(10)
# A limit this many standard deviations away cuts off nothing.
FAR = 6.0
ROOT_TWO, ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)


@subroutine
def colour(table: np.ndarray, vector: np.ndarray) -> None:
    """Multiply a vector by the root of the covariance, in place."""
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, scales = floats(table, SLOPES), floats(table, SCALES)
    for i in range(len(order)):
        total = scales[i] * vector[order[i]]
        for k in range(starts[i], starts[i + 1]):
            total += slopes[k] * vector[parents[k]]
        vector[order[i]] = total


@subroutine
def colour_transposed(table: np.ndarray, vector: np.ndarray) -> None:
    """Multiply a vector by the transpose of that root, in place."""
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, scales = floats(table, SLOPES), floats(table, SCALES)
    for i in range(len(order) - 1, -1, -1):
        own = vector[order[i]]
        for k in range(starts[i], starts[i + 1]):
            vector[parents[k]] += slopes[k] * own
        vector[order[i]] = scales[i] * own


@subroutine
def inner_product(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the product of two displacements under the inverse of the covariance."""
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, scales, total = floats(table, SLOPES), floats(table, SCALES), 0.0
    for i in range(len(order)):
        left, right = first[order[i]], second[order[i]]
        for k in range(starts[i], starts[i + 1]):
            left -= slopes[k] * first[parents[k]]
            right -= slopes[k] * second[parents[k]]
        total += left * right / scales[i] ** 2
    return total


@subroutine
def _limit(matrix: tuple, wall: int, j: int, point: np.ndarray) -> tuple[float, float]:
    """Return the value of coordinate ``j`` at which a wall is met, and the wall's slope in it."""
    row_starts, columns, slopes, offsets = matrix
    rest, own = offsets[wall], 0.0
    for k in range(row_starts[wall], row_starts[wall + 1]):
        if columns[k] == j:
            own = slopes[k]
        else:
            rest += slopes[k] * point[columns[k]]
    return -rest / own, own


@subroutine
def _matrix(table: np.ndarray) -> tuple:
    own = floats(table, WALLS)
    by_row = indices(own, walls.ROW_STARTS), indices(own, walls.COLUMNS)
    return (*by_row, floats(own, walls.SLOPES), floats(own, walls.OFFSETS))


@subroutine
def _mass_between(low: float, high: float) -> float:
    low, high = (low, high) if low + high > 0 else (-high, -low)
    return (math.erfc(low / ROOT_TWO) - (math.erfc(high / ROOT_TWO) if high < 40 else 0)) / 2


@subroutine
def log_gaussian(table: np.ndarray, point: np.ndarray, gradient: np.ndarray) -> float:
    """Return the log density at a point, and write its gradient."""
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, intercepts, scales = (
        floats(table, SLOPES),
        floats(table, INTERCEPTS),
        floats(table, SCALES),
    )
    cut_starts, cuts, matrix = indices(table, CUT_STARTS), indices(table, CUTS), _matrix(table)
    row_starts, columns, wall_slopes, _ = matrix
    total, masses = floats(table, CONSTANT)[0], 1.0
    gradient[:] = 0
    for i in range(len(order)):
        j, mean, precision = order[i], intercepts[i], 1 / scales[i]
        for k in range(starts[i], starts[i + 1]):
            mean += slopes[k] * point[parents[k]]
        z = (point[j] - mean) * precision
        total -= z * z / 2
        gradient[j] -= z * precision
        by_mean, low, high = z * precision, -np.inf, np.inf
        for c in range(cut_starts[i], cut_starts[i + 1]):
            limit, own = _limit(matrix, cuts[c], j, point)
            limit = (limit - mean) * precision
            low, high = (low, min(high, limit)) if own > 0 else (max(low, limit), high)
        if not low <= z <= high:
            total = -np.inf
        if low > -FAR or high < FAR:
            mass = _mass_between(low, high)
            masses *= mass
            if masses < 1e-100:
                total, masses = total - np.log(masses), 1.0
            for c in range(cut_starts[i], cut_starts[i + 1]):
                limit, own = _limit(matrix, cuts[c], j, point)
                limit = (limit - mean) * precision
                if limit == (high if own > 0 else low):
                    by_limit = np.exp(-limit * limit / 2) * precision / (ROOT_TWO_PI * mass)
                    by_mean += by_limit if own > 0 else -by_limit
                    for k in range(row_starts[cuts[c]], row_starts[cuts[c] + np.uint64(1)]):
                        if columns[k] != j:
                            gradient[columns[k]] += by_limit * wall_slopes[k] / abs(own)
        for k in range(starts[i], starts[i + 1]):
            gradient[parents[k]] += slopes[k] * by_mean
    return total - np.log(masses)


@subroutine
def _draw_between(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a truncated standard normal by rejection (Robert 1995); NaN if there is no room."""
    if not low < high:
        return np.nan
    sign = -1.0 if low + high < 0 else 1.0
    low, high = min(sign * low, sign * high), max(sign * low, sign * high)
    nearest, rate = max(low, 0.0), (low + np.sqrt(low * low + 4)) / 2
    while True:
        if (high - low) * (1 + nearest) < 2:
            z = low + (high - low) * rng.random()
            excess = (z * z - nearest * nearest) / 2
        elif low < 0:
            z, excess = rng.standard_normal(), 0.0
        else:
            z = low + rng.standard_exponential() / rate
            excess = (z - rate) ** 2 / 2
        if low <= z <= high and (excess == 0 or rng.standard_exponential() > excess):
            return sign * z


@subroutine
def draw_gaussian(table: np.ndarray, point: np.ndarray, rng: np.random.Generator) -> None:
    """Overwrite a point with a draw, which is NaN if the walls leave a coordinate no room."""
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, intercepts, scales = (
        floats(table, SLOPES),
        floats(table, INTERCEPTS),
        floats(table, SCALES),
    )
    cut_starts, cuts, matrix = indices(table, CUT_STARTS), indices(table, CUTS), _matrix(table)
    for i in range(len(order)):
        mean, low, high = intercepts[i], -np.inf, np.inf
        for k in range(starts[i], starts[i + 1]):
            mean += slopes[k] * point[parents[k]]
        for c in range(cut_starts[i], cut_starts[i + 1]):
            limit, own = _limit(matrix, cuts[c], order[i], point)
            limit = (limit - mean) / scales[i]
            low, high = (low, min(high, limit)) if own > 0 else (max(low, limit), high)
        point[order[i]] = mean + scales[i] * _draw_between(low, high, rng)
        if np.isnan(point[order[i]]):
            point[:] = np.nan
            return
