"""Euclidean distances, and exact counts of those within some radii, without the matrix."""

from contextlib import nullcontext
from dataclasses import dataclass
from math import ceil

import numpy as np

from pymc_nonempirical.cil.kernels import compiled, count_below, one_blas_thread, reordered

# Below this share of |a|^2 + |b|^2, the expansion of |a - b|^2 has lost five digits or more.
_CANCELLATION = 1e-5
# Single-precision products are summed over this many entries at a time, to bound their error.
_RUN = 512
# That bound as a share of |a|^2 + |b|^2: one rounding for each entry of a run, and a few more.
_ROUNDING = (_RUN + 16) * 2.0**-24
# The most that underflow can take from each entry's product.
_UNDERFLOW = 1e-37
# Multiplications in a product that takes half a millisecond.
_THREADING_THRESHOLD = 3e7
# Squared distances counted at a time: they fill half of the first-level cache.
_BUFFER = 2048


@dataclass(frozen=True)
class Vectors:
    """Long vectors, with a centred copy in single precision and that copy's squared norms."""

    exact: np.ndarray
    #: (vector, run, entry), padded with zeros.
    rounded: np.ndarray
    squares: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, exact: np.ndarray) -> Vectors:
        runs = ceil(len(centre) / _RUN)
        # NumPy asks for large pages, which are quicker to fill than numba's.
        rounded = np.empty((len(exact), runs * ceil(len(centre) / runs)), np.float32)
        squares = _round(exact, centre, rounded)
        return cls(exact, rounded.reshape(len(exact), runs, -1), squares)

    def __len__(self) -> int:
        return len(self.exact)

    def __getitem__(self, index: slice | np.ndarray) -> Vectors:
        return Vectors(self.exact[index], self.rounded[index], self.squares[index])


def distances(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Map arrays (sample, field, entry) to distances (field, a, b), weighting each square."""
    weighted = b if weights is None else b * weights
    with one_blas_thread():
        products = np.matmul(a.transpose(1, 0, 2), weighted.transpose(1, 2, 0))
    return _from_products(products, a, b, np.ones(a.shape[2]) if weights is None else weights)


def vector_ecdfs(a: Vectors, b: Vectors, radii: np.ndarray, block: int) -> np.ndarray:
    """Return the eCDFs of `point_ecdfs` for long vectors, by matrix products.

    Single precision halves the time of the product. The few pairs that it leaves too near a
    radius to call are measured again in double precision.
    """
    if not len(radii):
        return np.empty((len(a) // block, 0))
    small = a.rounded.size * len(b) < _THREADING_THRESHOLD
    with one_blas_thread() if small else nullcontext(), np.errstate(all="ignore"):
        products = a.rounded.transpose(1, 0, 2) @ b.rounded.transpose(1, 2, 0)
    return _screen(products, a.exact, a.squares, b.exact, b.squares, radii, block)


@compiled
def point_ecdfs(a: np.ndarray, b: np.ndarray, radii: np.ndarray, block: int) -> np.ndarray:
    """For each `block` rows of `a`, the share of its pairs with `b` within each radius."""
    limits = _squared_limits(radii)
    # Coordinates are taken three at a time, so they are padded with zeros.
    width = (a.shape[1] + 2) // 3 * 3
    point, others = np.zeros(width), np.zeros((width, len(b)))
    for j in range(len(b)):
        for k in range(b.shape[1]):
            others[k, j] = b[j, k]
    counts = np.zeros((len(a) // block, len(radii)), np.int64)
    squares, filled = np.empty(_BUFFER + len(b)), 0
    for i in range(len(a)):
        for k in range(a.shape[1]):
            point[k] = a[i, k]
        row = squares[filled : filled + len(b)]
        for k in range(0, width, 3):
            x, y, z = point[k], point[k + 1], point[k + 2]
            xs, ys, zs = others[k], others[k + 1], others[k + 2]
            if k == 0:
                for j in range(len(row)):
                    row[j] = (x - xs[j]) ** 2 + (y - ys[j]) ** 2 + (z - zs[j]) ** 2
            else:
                for j in range(len(row)):
                    row[j] = row[j] + (x - xs[j]) ** 2 + (y - ys[j]) ** 2 + (z - zs[j]) ** 2
        filled += len(b)
        if filled >= _BUFFER or (i + 1) % block == 0:
            count_below(squares[:filled], limits, counts[i // block])
            filled = 0
    return counts / (block * len(b))


@compiled
def _squared_limits(radii: np.ndarray) -> np.ndarray:
    """Return the least floats whose square roots reach the radii, so that ties stay exact."""
    limits = np.empty(len(radii))
    for k, radius in enumerate(radii):
        limit = radius * radius
        while limit > 0 and np.sqrt(np.nextafter(limit, 0.0)) >= radius:
            limit = np.nextafter(limit, 0.0)
        while np.sqrt(limit) < radius:
            limit = np.nextafter(limit, np.inf)
        limits[k] = limit
    return limits


@reordered
def _round(exact: np.ndarray, centre: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Fill in the centred vectors in single precision, and return their squared norms."""
    squares = np.empty(len(exact))
    for i in range(len(exact)):
        total = 0.0
        for k in range(len(centre)):
            entry = np.float32(exact[i, k] - centre[k])
            rounded[i, k] = entry
            total += np.float64(entry) ** 2
        for k in range(len(centre), rounded.shape[1]):
            rounded[i, k] = 0
        squares[i] = total
    return squares


@compiled
def _screen(
    products: np.ndarray,
    a: np.ndarray,
    a_squares: np.ndarray,
    b: np.ndarray,
    b_squares: np.ndarray,
    radii: np.ndarray,
    block: int,
) -> np.ndarray:
    """Count from the inner products of runs, measuring any pair within its error of a radius."""
    limits, ones = _squared_limits(radii), np.ones(a.shape[1])
    counts = np.zeros((len(a) // block, len(radii)), np.int64)
    squares, gaps = np.empty(len(b)), np.empty(len(b))
    for i in range(len(a)):
        for j in range(len(b)):
            squares[j], gaps[j] = a_squares[i] + b_squares[j], np.inf
        for run in range(len(products)):
            for j in range(len(b)):
                squares[j] -= 2 * np.float64(products[run, i, j])
        for limit in limits:
            for j in range(len(b)):
                gap = abs(squares[j] - limit)
                gaps[j] = gap if gap < gaps[j] else gaps[j]
        for j in range(len(b)):
            error = _ROUNDING * (a_squares[i] + b_squares[j]) + _UNDERFLOW * a.shape[1]
            # An overflow leaves the gap infinite.
            if not error < gaps[j] < np.inf:
                squares[j] = _squared_distance(a[i], b[j], ones)
        count_below(squares, limits, counts[i // block])
    return counts / (block * len(b))


@reordered
def _squared_distance(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> float:
    """Sum the weighted squared differences of two vectors."""
    total = 0.0
    for k in range(len(a)):
        total += weights[k] * (a[k] - b[k]) ** 2
    return total


@compiled
def _from_products(
    products: np.ndarray, a: np.ndarray, b: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Overwrite inner products with distances, redoing the pairs that cancellation would spoil."""
    b_squares, origin = np.empty(len(b)), np.zeros(len(weights))
    for field in range(len(products)):
        for j in range(len(b)):
            b_squares[j] = _squared_distance(b[j, field], origin, weights)
        for i in range(len(a)):
            a_square = _squared_distance(a[i, field], origin, weights)
            for j in range(len(b)):
                both = a_square + b_squares[j]
                square = both - 2 * products[field, i, j]
                if not square > _CANCELLATION * both:
                    square = _squared_distance(a[i, field], b[j, field], weights)
                products[field, i, j] = np.sqrt(square)
    return products
