"""Fitting the tables that `densities` evaluates."""

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.smc.densities import HEADER, shares_of, warp_all

MOST_COMPONENTS = 16


def spread_of(ordered: np.ndarray) -> np.ndarray:
    """Return a robust, positive standard deviation of each sorted column."""
    low, high = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    spread = np.where(high > low, high - low, ordered[-1] - ordered[0]) / 2.56
    return np.maximum(spread, 1e-12 * np.abs(high) + 1e-150)


def fit_warp(ordered: np.ndarray, effective: float) -> np.ndarray:
    """Fit a piecewise linear map from each sorted column to a standard normal."""
    per_side = int(min(max(effective**0.25, 2), 8))
    reach = min(max(-ndtri(min(3 / effective, 0.5)), 1.0), 3.0)
    count = 2 * per_side + 1
    levels = ndtr((np.arange(count) / per_side - 1) * reach)
    knots = ordered[(levels * len(ordered)).astype(int)].T
    # Copies of one particle would make knots coincide.
    least = 1e-3 * spread_of(ordered)[:, None] * np.arange(count) / count
    knots = np.maximum.accumulate(knots - least, axis=1) + least
    return np.concatenate([[0, 0, count, reach], knots.ravel()])


def affordable_halvings(points: np.ndarray, effective: float, budget: float) -> int:
    """Return log2 of the components that the points support, and ``budget`` microseconds buy."""
    count, dimension = points.shape
    supported = effective / (3 * dimension + 12)
    bought = budget / (4 * count * (0.05 + 0.001 * dimension**2))
    return int(np.log2(max(1, min(supported, max(bought, 2), MOST_COMPONENTS))))


def fit_mixture(
    points: np.ndarray, effective: float, halvings: int, warp: np.ndarray | None = None
) -> np.ndarray:
    """Fit a mixture by halving each component along its longest axis and refitting, repeatedly."""
    if warp is None:
        return _fit_mixture(points, effective / len(points), halvings)
    table = _fit_mixture(warp_all(warp, points), effective / len(points), halvings)
    return np.concatenate([table[:2], warp[2:], table[HEADER:]])


@kernel
def _fit_mixture(points: np.ndarray, efficiency: float, halvings: int) -> np.ndarray:
    """Alternate between components and their shares (component, point)."""
    count, dimension = points.shape
    shares, columns = np.ones((1, count)), np.ascontiguousarray(points.T)
    table = _fit_components(points, shares, efficiency)
    unit = table[HEADER + 2 + dimension : HEADER + 2 + 2 * dimension]
    for _ in range(halvings):
        table = _fit_components(points, _halve(points, shares, unit), efficiency)
        for _ in range(2):
            shares = shares_of(table, columns)
            table = _fit_components(points, shares, efficiency)
    return table


@subroutine
def _moments(points: np.ndarray, share: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the mass, mean and covariance of the points that have more than a negligible share."""
    dimension = points.shape[1]
    mass, mean, used = 1e-300, np.zeros(dimension), 0
    for i in range(len(points)):
        if share[i] > 1e-3:
            mass, used = mass + share[i], used + 1
            for j in range(dimension):
                mean[j] += share[i] * points[i, j]
    for j in range(dimension):
        mean[j] /= mass
    centred, used = np.zeros((max(used, 1), dimension)), 0
    for i in range(len(points)):
        if share[i] > 1e-3:
            weight = np.sqrt(share[i] / mass)
            for j in range(dimension):
                centred[used, j] = weight * (points[i, j] - mean[j])
            used += 1
    return mass, mean, np.dot(centred.T, centred)


@subroutine
def _principal_axes(covariance: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decompose a covariance with each coordinate in the given unit, in place."""
    for i in range(len(unit)):
        for j in range(len(unit)):
            scaled = covariance[i, j] / unit[i] / unit[j]
            covariance[i, j] = scaled if np.isfinite(scaled) else i == j
    return np.linalg.eigh(covariance)


@subroutine
def _halve(points: np.ndarray, shares: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Give each component's points to one of two new ones, by their side of its longest axis."""
    halves = np.zeros((2 * len(shares), len(points)))
    for k in range(len(shares)):
        _, mean, covariance = _moments(points, shares[k])
        directions = _principal_axes(covariance, unit)[1]
        for i in range(len(points)):
            along = 0.0
            for j in range(len(unit)):
                along += (points[i, j] - mean[j]) / unit[j] * directions[j, -1]
            halves[2 * k + (along > 0), i] = shares[k, i]
    return halves


@subroutine
def _fit_components(points: np.ndarray, shares: np.ndarray, efficiency: float) -> np.ndarray:
    """Return the table of a mixture, leaving out components of fewer than 4 effective points."""
    dimension = points.shape[1]
    size = 2 + 3 * dimension + dimension**2
    table, kept, total = np.zeros(HEADER + len(shares) * size), 0, 0.0
    for k in range(len(shares)):
        mass, mean, covariance = _moments(points, shares[k])
        if mass * efficiency >= 4 or mass * len(shares) >= 0.9 * len(points):
            block = table[HEADER + kept * size :]
            block[0] = np.log(mass) - _fit_component(mean, covariance, mass * efficiency, block)
            kept, total = kept + 1, total + mass
    for k in range(kept):
        table[HEADER + k * size] -= np.log(total)
    table[0], table[1] = kept, dimension
    return table[: HEADER + kept * size]


@subroutine
def _fit_component(
    mean: np.ndarray, covariance: np.ndarray, effective: float, block: np.ndarray
) -> float:
    """Write a component into its block of a table, and return its log determinant."""
    dimension = len(mean)
    scale = np.empty(dimension)
    for j in range(dimension):
        scale[j] = max(np.sqrt(covariance[j, j]), 1e-14 * abs(mean[j]) + 1e-150)
    variances, directions = _principal_axes(covariance, scale)

    # Marchenko and Pastur: the range of eigenvalues that uncorrelated coordinates would show.
    noise = np.sqrt(dimension / effective)
    lowest, highest = (1 - noise) ** 2 if noise < 0.9 else -np.inf, (1 + noise) ** 2
    bulk_sum = bulk_count = 1e-3
    for variance in variances:
        if lowest <= variance <= highest:
            bulk_sum, bulk_count = bulk_sum + variance, bulk_count + 1
    level = max(bulk_sum / bulk_count, 1e-3)

    # A fit on few points is narrower than the points that it has not seen.
    widening = 1 + min(2 * noise**2, 0.9 / np.sqrt(dimension), 0.3)
    log_determinant, rank = 0.0, 0
    for j in range(dimension):
        block[2 + j], block[2 + dimension + j] = mean[j], scale[j] * np.sqrt(level * widening)
        log_determinant += np.log(block[2 + dimension + j])
    for r, variance in enumerate(variances):
        if not lowest <= variance <= highest:
            # Sampling noise also makes thin directions look thinner than they are.
            widened = variance / (1 - noise**2) if variance < 1 else variance
            block[2 + 2 * dimension + rank] = stretch = np.sqrt(max(widened, 1e-15) / level)
            log_determinant += np.log(stretch)
            for j in range(dimension):
                block[2 + (3 + rank) * dimension + j] = directions[j, r]
            rank += 1
    block[1] = rank
    return log_determinant
