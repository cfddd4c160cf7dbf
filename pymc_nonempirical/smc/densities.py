"""Densities fitted to particles, for proposals and for bridge sampling.

A density is a mixture of Student-t components, optionally behind a *warp* of each coordinate.
One warp makes each marginal standard normal. The other, marked by a single "knot" per coordinate,
undoes the log odds of bounded parameters, whose natural scale often has straighter ridges.
A density is packed into one flat table for the compiled kernels:

    components, room for directions, knots per coordinate, z of the last knot,
    the knots of each coordinate,
    per component: log weight - log determinant, rank, mean, scale, stretches, directions.

A component's covariance is diagonal, stretched along a few directions. Directions that sampling
noise alone would explain are left out, which both regularises the fit and makes it cheap.
"""

import math

import numpy as np

from pymc_nonempirical.native.jit import kernel, subroutine

HEADER = 4


def natural_warp(bounded: tuple[bool, ...]) -> np.ndarray:
    """Return the warp that undoes the log odds of these coordinates."""
    return np.array([0, 0, 1, 0, *bounded], float)


@subroutine
def warp_one(table: np.ndarray, j: int, x: float) -> tuple[float, float]:
    """Map coordinate ``j`` to its normal score; also return the slope dx/dz there."""
    knots = int(table[2])
    first, spacing = HEADER + j * knots, 2 * table[3] / (knots - 1)
    piece = 0
    for k in range(1, knots - 1):
        piece += x > table[first + k]
    slope = (table[first + piece + 1] - table[first + piece]) / spacing
    return piece * spacing - table[3] + (x - table[first + piece]) / slope, slope


@subroutine
def unwarp_one(table: np.ndarray, j: int, z: float) -> tuple[float, float]:
    """Invert `warp_one`."""
    knots = int(table[2])
    first, spacing = HEADER + j * knots, 2 * table[3] / (knots - 1)
    piece = int(min(max((z + table[3]) / spacing, 0), knots - 2))
    slope = (table[first + piece + 1] - table[first + piece]) / spacing
    return table[first + piece] + (z + table[3] - piece * spacing) * slope, slope


@subroutine
def warp_point(table: np.ndarray, point: np.ndarray, forward: bool) -> float:
    """Warp or unwarp a point in place, if the table has a warp; return log |dx/dz|."""
    if table[2] == 0:
        return 0.0
    total, product = 0.0, 1.0
    for j in range(len(point)):
        if table[2] > 1:
            x, slope = warp_one(table, j, point[j]) if forward else unwarp_one(table, j, point[j])
        elif table[HEADER + j]:
            share = 1 / (1 + np.exp(-point[j])) if forward else point[j]
            x, slope = share if forward else np.log(share / (1 - share)), 1 / (share * (1 - share))
            if not 0 < share < 1:
                return np.nan
        else:
            continue
        point[j] = x
        product *= slope
        if not 1e-100 < product < 1e100:
            total, product = total + np.log(product), 1.0
    return total + np.log(product)


@kernel
def warp_all(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Warp many points, for fitting on."""
    scores = points.copy()
    for i in range(len(scores)):
        if np.isnan(warp_point(table, scores[i], True)):
            scores[i] = 0.5
    return scores


@subroutine
def _freedom(dimension: int) -> float:
    """Degrees of freedom: tails heavy enough that few particles get stuck in them."""
    return 5.0 + dimension / 3


@subroutine
def _locate(table: np.ndarray, dimension: int, component: int) -> tuple[int, int, int, int]:
    """Return where a component's mean, scale, stretches and directions start."""
    rank = int(table[1])
    size = 2 + 2 * dimension + rank + rank * dimension
    mean = HEADER + int(table[2]) * dimension + component * size + 2
    return mean, mean + dimension, mean + 2 * dimension, mean + 2 * dimension + rank


@subroutine
def project(table: np.ndarray, start: int, vector: np.ndarray) -> float:
    """Dot a vector with part of the table, in four sums so that the additions overlap."""
    a = b = c = d = 0.0
    at, whole = np.uintp(start), np.uintp(len(vector) // 4 * 4)
    one, two, three = np.uintp(1), np.uintp(2), np.uintp(3)
    for j in range(np.uintp(0), whole, np.uintp(4)):
        a += table[at + j] * vector[j]
        b += table[at + j + one] * vector[j + one]
        c += table[at + j + two] * vector[j + two]
        d += table[at + j + three] * vector[j + three]
    for j in range(whole, np.uintp(len(vector))):
        a += table[at + j] * vector[j]
    return (a + b) + (c + d)


@subroutine
def _distance(table: np.ndarray, component: int, point: np.ndarray, work: np.ndarray) -> float:
    """Return the squared Mahalanobis distance of a point from a component."""
    dimension = len(point)
    mean, scale, stretches, directions = _locate(table, dimension, component)
    # Unsigned indices spare the test for negative ones, which keeps a loop from vectorising.
    for j in range(np.uintp(dimension)):
        work[j] = (point[j] - table[np.uintp(mean) + j]) / table[np.uintp(scale) + j]
    squared = project(work, 0, work)
    for r in range(int(table[mean - 1])):
        along = project(table, directions + r * dimension, work)
        squared += along**2 * (1 / table[stretches + r] ** 2 - 1)
    return max(squared, 0.0)


@subroutine
def log_mixture(
    table: np.ndarray, point: np.ndarray, shares: np.ndarray, work: np.ndarray
) -> float:
    """Return the log density at a warped point, up to a constant, and each component's share."""
    dimension, freedom = len(point), _freedom(len(point))
    largest = -np.inf
    for k in range(len(shares)):
        log_weight = table[_locate(table, dimension, k)[0] - 2]
        squared = _distance(table, k, point, work)
        shares[k] = log_weight - (freedom + dimension) / 2 * np.log1p(squared / freedom)
        largest = max(largest, shares[k])
    total = 0.0
    for k in range(len(shares)):
        shares[k] = np.exp(shares[k] - largest)
        total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total
    return largest + np.log(total)


@subroutine
def shares_of(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return nearly the shares (component, point) of `log_mixture`, at points (coordinate, point).

    Fitting spends most of its time here. So every loop runs along the points, and the Student-t's
    exponent is rounded, which needs no logarithm.
    """
    (dimension, count), freedom = columns.shape, _freedom(len(columns))
    power, far = int((freedom + dimension + 1) / 2), np.empty((int(table[0]), count))
    scores, work = np.empty(columns.shape), np.empty(count)
    nearest, total = np.full(count, np.inf), np.zeros(count)
    for k, own in enumerate(far):
        mean, scale, stretches, directions = _locate(table, dimension, k)
        own[:] = freedom
        for j in range(dimension):
            centre, inverse = table[mean + j], 1 / table[scale + j]
            for i in range(count):
                scores[j, i] = (columns[j, i] - centre) * inverse
                own[i] += scores[j, i] ** 2
        for r in range(int(table[mean - 1])):
            work[:] = 0
            for j in range(dimension):
                slope = table[directions + r * dimension + j]
                for i in range(count):
                    work[i] += slope * scores[j, i]
            factor = 1 / table[stretches + r] ** 2 - 1
            for i in range(count):
                own[i] += factor * work[i] ** 2
        factor = np.exp(-table[mean - 2] / power)
        for i in range(count):
            own[i] = factor * max(own[i], freedom)
            nearest[i] = min(nearest[i], own[i])
    for own in far:
        for i in range(count):
            work[i], own[i] = nearest[i] / own[i], 1.0
        left = power
        # The floor keeps the powers clear of subnormal numbers, which are slow.
        while left:
            for i in range(count):
                own[i] = max(own[i] * (work[i] if left & 1 else 1.0), 1e-50)
                work[i] = max(work[i] * work[i], 1e-50)
            left >>= 1
        for i in range(count):
            total[i] += own[i]
    for own in far:
        for i in range(count):
            own[i] /= total[i]
    return far


@subroutine
def _weight(table: np.ndarray, dimension: int, component: int) -> float:
    """Return a component's weight in the mixture."""
    mean, scale, stretches, _ = _locate(table, dimension, component)
    total, product = table[mean - 2], 1.0
    for at in range(scale, stretches + int(table[mean - 1])):
        product *= table[at]
        if not 1e-100 < product < 1e100:
            total, product = total + np.log(product), 1.0
    return np.exp(total + np.log(product))


@subroutine
def step_within_mixture(
    table: np.ndarray,
    point: np.ndarray,
    size: float,
    shares: np.ndarray,
    work: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Move a warped point in place, reversibly with respect to the mixture.

    Size 1 is an independent draw. Smaller sizes pick a component by its share of the point, then
    make a Crank-Nicolson step under the Student-t's latent variance.
    """
    dimension, freedom = len(point), _freedom(len(point))
    component, pick = 0, rng.random()
    while component < len(shares) - 1:
        pick -= shares[component] if size < 1 else _weight(table, dimension, component)
        if pick < 0:
            break
        component += 1
    if size < 1:
        squared = _distance(table, component, point, work)
        variance = (freedom + squared) / (2 * rng.standard_gamma((freedom + dimension) / 2))
    else:
        variance = freedom / (2 * rng.standard_gamma(freedom / 2))

    mean, scale, stretches, directions = _locate(table, dimension, component)
    for j in range(dimension):
        work[j] = rng.standard_normal()
    for r in range(int(table[mean - 1])):
        direction = directions + r * dimension
        extra = project(table, direction, work) * (table[stretches + r] - 1)
        for j in range(np.uintp(dimension)):
            work[j] += extra * table[np.uintp(direction) + j]
    kept, noise = np.sqrt(1 - size**2), size * np.sqrt(variance)
    for j in range(np.uintp(dimension)):
        centre, unit = table[np.uintp(mean) + j], table[np.uintp(scale) + j]
        point[j] = centre + kept * (point[j] - centre) + noise * unit * work[j]


@subroutine
def step_reversibly(
    table: np.ndarray, point: np.ndarray, size: float, rng: np.random.Generator
) -> float:
    """Warp a point, make `step_within_mixture`, and unwarp it; return the proposal's log ratio."""
    buffer = np.empty(int(table[0]) + len(point))
    shares, work = buffer[: int(table[0])], buffer[int(table[0]) :]
    log_ratio = -warp_point(table, point, True)
    log_ratio += log_mixture(table, point, shares, work)
    step_within_mixture(table, point, size, shares, work, rng)
    log_ratio -= log_mixture(table, point, shares, work)
    return log_ratio + warp_point(table, point, False)


@subroutine
def log_density_at(table: np.ndarray, point: np.ndarray) -> float:
    """Return the normalised log density at a point, which is warped in place."""
    dimension, freedom = len(point), _freedom(len(point))
    constant = math.lgamma((freedom + dimension) / 2) - math.lgamma(freedom / 2)
    constant -= dimension / 2 * np.log(freedom * np.pi) + warp_point(table, point, True)
    work = np.empty(int(table[0]) + dimension)
    return constant + log_mixture(table, point, work[dimension:], work[:dimension])


@subroutine
def draw_one(table: np.ndarray, point: np.ndarray, rng: np.random.Generator) -> None:
    """Overwrite a point with a draw, which is NaN if it lies beyond a parameter's bounds."""
    point[:], work = 0, np.empty(int(table[0]) + len(point))
    step_within_mixture(table, point, 1.0, work[len(point) :], work[: len(point)], rng)
    if np.isnan(warp_point(table, point, False)):
        point[:] = np.nan


@kernel
def log_density(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the normalised log density at each point."""
    result, warped = np.empty(len(points)), points.copy()
    for i in range(len(points)):
        result[i] = log_density_at(table, warped[i])
    return result


@kernel
def draw_from(
    table: np.ndarray, count: int, dimension: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw independent points; NaN for those beyond a parameter's bounds."""
    points = np.empty((count, dimension))
    for i in range(count):
        draw_one(table, points[i], rng)
    return points
