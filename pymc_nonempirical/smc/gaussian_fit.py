"""Fitting the tables that `gaussian` evaluates, in time and memory linear in the dimension."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from pymc_nonempirical.native.jit import kernel
from pymc_nonempirical.smc.tables import pack
from pymc_nonempirical.smc.walls import Walls

# Parents are sought among the first few coordinates, and at least this many before each one.
HUBS, BLOCK = 32, 256
# Each may also have one from further back, such as another effect of its group. So many points
# suffice to find that one.
SCREENED = 400
MOST_PARENTS = 64
# A parent must gain this much twice-log-likelihood more than the best of many would by chance.
MARGIN = 3.0
# Only walls of this few coordinates cut the density; wider ones would often leave no room.
WIDEST_CUT = 8
# A coordinate is fitted as a truncated normal if a limit comes this near to its mean, in its sd.
NEAR = 3.0
# Such a fit takes so many steps on so many points, and may widen the normal by this factor.
NEWTON_STEPS, NEWTON_POINTS, MOST_WIDENING = 6, 600, 4.0


@dataclass(frozen=True)
class Gaussian:
    """``position[order] = intercepts + slopes @ position + scales * noise``."""

    order: np.ndarray
    slopes: sparse.csr_array
    intercepts: np.ndarray
    scales: np.ndarray

    @classmethod
    def diagonal(cls, order: np.ndarray, scales: np.ndarray) -> Gaussian:
        """Return one of mean 0, given the scale of every coordinate."""
        slopes = sparse.csr_array((len(order), len(scales)))
        return cls(order, slopes, np.zeros(len(order)), scales[order])

    def table(self, cut_by: Walls | None = None) -> np.ndarray:
        """Return the table, cut by some walls if they are given."""
        walls = cut_by or Walls()
        ranks = _last_ranks(walls, self.order) if cut_by else np.empty(0, int)
        cut_starts = np.append(0, np.cumsum(np.bincount(ranks, minlength=len(self.order))))
        constant = np.array([-np.log(self.scales * np.sqrt(2 * np.pi)).sum()])
        rows = (self.slopes.indptr, self.slopes.indices, self.slopes.data)
        cuts = (cut_starts, np.argsort(ranks, kind="stable"), walls.table)
        return pack(self.order, *rows, self.intercepts, self.scales, constant, *cuts)


def fit_gaussian(points: np.ndarray, effective: float, order: np.ndarray) -> Gaussian:
    """Fit the coordinates in ``order``, each on the earlier ones that clearly predict it."""
    means, sds = points.mean(axis=0), points.std(axis=0)
    sds = np.maximum(sds, 1e-14 * np.abs(means) + 1e-150)
    most, entries, variances = int(min(MOST_PARENTS, 1 + effective / 10)), [], []
    few = ((points[:: 1 + len(points) // SCREENED] - means) / sds).T[order].astype(np.float32)
    for start in range(0, len(order), BLOCK):
        stop, first = min(start + BLOCK, len(order)), max(start - BLOCK, 0)
        distant = HUBS + _best_predictors(few[HUBS:first], few[start:stop])
        columns = order[np.r_[: min(HUBS, first), distant, first:stop]]
        scores = (points[:, columns] - means[columns]) / (sds[columns] * np.sqrt(len(points)))
        least_gain = -np.expm1(-(2 * np.log(stop) + MARGIN) / effective)
        slopes, left = _select_parents(scores.T @ scores, stop - start, most, least_gain)
        rows, parents = np.nonzero(slopes)
        entries.append((slopes[rows, parents], start + rows, columns[parents]))
        variances.append(left)
    values, rows, parents = map(np.concatenate, zip(*entries, strict=True))
    values = values * sds[order[rows]] / sds[parents]
    slopes = sparse.csr_array((values, (rows, parents)), (len(order), len(means)))
    # A fit on few points is narrower than the points that it has not seen.
    widening = 1 + 2 * (1 + np.diff(slopes.indptr)) / effective
    scales = sds[order] * np.sqrt(np.concatenate(variances) * widening)
    return Gaussian(order, slopes, means[order] - slopes @ means, scales)


def _best_predictors(candidates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the rows of standard scores that predict some other row best, and beyond chance."""
    if not len(candidates):
        return np.empty(0, int)
    products = np.abs(scores @ candidates.T)
    is_clear = products.max(axis=1) ** 2 > scores.shape[1] * (2 * np.log(len(candidates)) + MARGIN)
    return np.unique(products.argmax(axis=1)[is_clear])


@kernel
def _select_parents(
    correlations: np.ndarray, count: int, most: int, least_gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each of the last variables on earlier ones, by forward selection.

    Return the slopes, and the share of each one's variance that is left.
    """
    size = len(correlations)
    slopes, left = np.zeros((count, size)), np.ones(count)
    basis, along, chosen = np.empty((most, size)), np.empty(most), np.empty(most, np.int64)
    for row in range(count):
        earlier, taken = size - count + row, 0
        shared, unexplained = correlations[earlier].copy(), np.ones(size)
        while taken < most and left[row] > 1e-12:
            best, gain = -1, least_gain * left[row]
            for j in range(earlier):
                if unexplained[j] > 1e-10 and shared[j] ** 2 > gain * unexplained[j]:
                    best, gain = j, shared[j] ** 2 / unexplained[j]
            if best < 0:
                break
            length = np.sqrt(unexplained[best])
            chosen[taken], along[taken] = best, shared[best] / length
            for j in range(earlier):
                part = correlations[best, j]
                for k in range(taken):
                    part -= basis[k, best] * basis[k, j]
                basis[taken, j] = part / length
                shared[j] -= along[taken] * basis[taken, j]
                unexplained[j] -= basis[taken, j] ** 2
            left[row], taken = max(left[row] - gain, 1e-13), taken + 1
        for k in range(taken - 1, -1, -1):
            for later in range(k + 1, taken):
                along[k] -= basis[k, chosen[later]] * slopes[row, chosen[later]]
            slopes[row, chosen[k]] = along[k] / basis[k, chosen[k]]
    return slopes, left


def fit_cut_gaussian(
    points: np.ndarray, effective: float, order: np.ndarray, walls: Walls
) -> np.ndarray:
    """Return the table of a density for points inside some walls, cut by them if it can be."""
    plain = fit_gaussian(points, effective, order)
    if walls.matrix is None:
        return plain.table()
    widths = np.diff(walls.matrix.indptr)
    if not len(used := np.flatnonzero((widths > 0) & (widths <= WIDEST_CUT))):
        return plain.table()
    walls = Walls(walls.owners[used], matrix := walls.matrix[used], walls.offsets[used])
    points = points[:: 1 + len(points) // NEWTON_POINTS].T
    ranks, predicted = _last_ranks(walls, order), plain.slopes @ points
    own = matrix[np.arange(len(used)), order[ranks]]
    limits = points[order[ranks]] - (matrix @ points + walls.offsets[:, None]) / own[:, None]
    low, high = np.full(predicted.shape, -np.inf), np.full(predicted.shape, np.inf)
    np.maximum.at(low, ranks[own < 0], limits[own < 0])
    np.minimum.at(high, ranks[own > 0], limits[own > 0])

    means, scales = predicted + plain.intercepts[:, None], plain.scales.copy()
    factors, intercepts = np.ones(len(order)), plain.intercepts.copy()
    near = np.flatnonzero(np.minimum(means - low, high - means).min(axis=1) < NEAR * scales)
    for rows in np.array_split(near, 1 + len(near) // BLOCK):
        arrays = (points[order[rows]], predicted[rows], low[rows], high[rows])
        intercepts[rows], factors[rows], scales[rows] = _refit(*arrays, scales[rows])
    slopes = sparse.csr_array(plain.slopes * factors[:, None])
    return replace(plain, slopes=slopes, intercepts=intercepts, scales=scales).table(walls)


def _last_ranks(walls: Walls, order: np.ndarray) -> np.ndarray:
    """Return the place in the order of each wall's last coordinate."""
    assert walls.matrix is not None
    return np.maximum.reduceat(np.argsort(order)[walls.matrix.indices], walls.matrix.indptr[:-1])


def _refit(
    values: np.ndarray, predicted: np.ndarray, low: np.ndarray, high: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each row as a truncated normal about a line in ``predicted``, by maximum likelihood.

    Newton's method works on the natural parameters, in which the likelihood is concave. Return the
    intercepts, the factors on ``predicted``, and the scales.
    """
    centres, units = predicted.mean(axis=1), np.maximum(predicted.std(axis=1), 1e-9 * scales)
    x, widest = (predicted - centres[:, None]) / units[:, None], MOST_WIDENING * scales
    levels, slopes = values.mean(axis=1), units
    for _ in range(NEWTON_STEPS):
        means = levels[:, None] + slopes[:, None] * x
        z, a, b = (np.clip((v - means) / scales[:, None], -30, 30) for v in (values, low, high))
        mass = np.maximum(np.where(a + b > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a)), 1e-300)
        at_a, at_b = (np.exp(-edge * edge / 2) / (np.sqrt(2 * np.pi) * mass) for edge in (a, b))
        moments = [1.0, at_a - at_b]
        for power in (2, 3, 4):
            at_a, at_b = at_a * a, at_b * b
            moments.append((power - 1) * moments[-2] + at_a - at_b)
        _, first, second, third, fourth = moments
        variance, skew, mean = second - first**2, third - first * second, lambda v: v.mean(axis=1)
        score = np.stack([mean(z - first), mean(x * (z - first)), mean(z * z - second)], axis=1)
        upper = [variance, x * variance, skew, x * x * variance, x * skew, fourth - second**2]
        information = np.stack(list(map(mean, upper)), axis=1)[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
        information += 1e-6 * np.eye(3)
        wanted = 1 - 2 * np.linalg.solve(information, score[..., None])[:, 2, 0]
        precision = np.clip(wanted, np.maximum(0.3, (scales / widest) ** 2), 3)
        score = score[:, :2] - information[:, :2, 2] * (1 - precision[:, None]) / 2
        shifts = np.linalg.solve(information[:, :2, :2], score[..., None])[..., 0]
        shifts = np.clip(np.nan_to_num(shifts / precision[:, None]), -5, 5) * scales[:, None]
        levels, slopes = levels + shifts[:, 0], slopes + shifts[:, 1]
        scales = scales / np.sqrt(np.nan_to_num(precision, nan=1))
    return levels - slopes / units * centres, slopes / units, scales
