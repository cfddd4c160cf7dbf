"""A normal density with sparse structure, which scales to any number of parameters.

Taken in order, each coordinate is normal about a linear function of a few earlier ones, its parents
(Vecchia 1988). With no parents it is diagonal, and with all it is dense. It may also be *cut*: each
coordinate is then truncated by the flat walls in which it comes last, so that every draw is inside
them and the density is still known exactly (Geweke 1991).
"""

import math

import numpy as np
from scipy.special import log_ndtr

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc import walls
from pymc_nonempirical.smc.tables import floats, indices

# The fields of the table. All but the last follow the order of the coordinates.
ORDER, STARTS, PARENTS, SLOPES, INTERCEPTS, SCALES, CONSTANT, CUT_STARTS, CUTS, WALLS = range(10)
# A limit this many standard deviations away cuts off nothing.
FAR = 6.0
ROOT_TWO, ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)
# The standard normal's log distribution function, and its slope, on a grid. Expanding about the
# nearest node is exact to 1e-9, and several times quicker than `erfc` and `exp`.
LOWEST_NODE, NODE_SPACING = -40.0, 1 / 32
_NODES = np.arange(LOWEST_NODE, FAR + 1, NODE_SPACING)
_LOG_MASSES = log_ndtr(_NODES)
_HAZARDS = np.exp(-(_NODES**2) / 2 - _LOG_MASSES) / ROOT_TWO_PI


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
def _log_mass_below(limit: float) -> tuple[float, float]:
    """Return the log of the standard normal's mass below a limit under `FAR`, and its slope."""
    node = np.uint64(max((limit - LOWEST_NODE) / NODE_SPACING + 0.5, 0.0))
    at, first = LOWEST_NODE + node * NODE_SPACING, _HAZARDS[node]
    step, second = limit - at, -first * (at + first)
    third = (-first - second * (at + 2 * first)) * (limit > LOWEST_NODE)
    slope = first + step * (second + step * third * 0.5)
    return _LOG_MASSES[node] + step * (
        first + step * (second * 0.5 + step * third * (1 / 6))
    ), slope


@subroutine
def _log_mass_between(low: float, high: float) -> tuple[float, float, float]:
    """Return the log of the standard normal's mass between limits, and its slope in each."""
    if low < min(high, 0) - FAR:
        log_mass, slope = _log_mass_below(high)
        return log_mass, 0.0, slope
    if high > max(low, 0) + FAR:
        log_mass, slope = _log_mass_below(-low)
        return log_mass, -slope, 0.0
    near, far = (low, high) if low + high > 0 else (-high, -low)
    mass = (math.erfc(near / ROOT_TWO) - math.erfc(far / ROOT_TWO)) / 2
    by_low, by_high = np.exp(-low * low / 2), np.exp(-high * high / 2)
    return np.log(mass), -by_low / (ROOT_TWO_PI * mass), by_high / (ROOT_TWO_PI * mass)


@subroutine
def log_gaussian(table: np.ndarray, point: np.ndarray, gradient: np.ndarray) -> float:
    """Return the log density at a point, and write its gradient.

    Beyond a wall the density is zero, and the gradient goes on as it was inside.
    """
    order, starts, parents = indices(table, ORDER), indices(table, STARTS), indices(table, PARENTS)
    slopes, intercepts, scales = (
        floats(table, SLOPES),
        floats(table, INTERCEPTS),
        floats(table, SCALES),
    )
    cut_starts, cuts = indices(table, CUT_STARTS), indices(table, CUTS)
    row_starts, columns, wall_slopes, offsets = _matrix(table)
    total, one = floats(table, CONSTANT)[0], np.uint64(1)
    gradient[:] = 0
    for i in range(len(order)):
        j, mean, precision = order[i], intercepts[i], 1 / scales[i]
        for k in range(starts[i], starts[i + 1]):
            mean += slopes[k] * point[parents[k]]
        z = (point[j] - mean) * precision
        total -= z * z / 2
        # The nearest limit on each side in standard units, its wall, and those units per gap.
        low, high = (-np.inf, one, 0.0), (np.inf, one, 0.0)
        for c in range(cut_starts[i], cut_starts[i + 1]):
            wall = cuts[c]
            gap, own = offsets[wall], 0.0
            for k in range(row_starts[wall], row_starts[wall + one]):
                gap += wall_slopes[k] * point[columns[k]]
                own = wall_slopes[k] if columns[k] == j else own
            unit = precision / own
            limit = z - gap * unit
            if own > 0 and limit < high[0]:
                high = limit, wall, unit
            elif own < 0 and limit > low[0]:
                low = limit, wall, unit
        if not low[0] <= z <= high[0]:
            total = -np.inf
        by_z = -z
        if (low[0] > -FAR or high[0] < FAR) and low[0] < high[0]:
            log_mass, by_low, by_high = _log_mass_between(low[0], high[0])
            total, by_z = total - log_mass, by_z - by_low - by_high
            if by_low:
                for k in range(row_starts[low[1]], row_starts[low[1] + one]):
                    gradient[columns[k]] += by_low * low[2] * wall_slopes[k]
            if by_high:
                for k in range(row_starts[high[1]], row_starts[high[1] + one]):
                    gradient[columns[k]] += by_high * high[2] * wall_slopes[k]
        gradient[j] += by_z * precision
        for k in range(starts[i], starts[i + 1]):
            gradient[parents[k]] -= slopes[k] * by_z * precision
    return total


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
