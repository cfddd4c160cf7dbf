"""Compiled loops over pairs of samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numba
import numpy as np
from threadpoolctl import LibController, ThreadpoolController

_compiled = numba.njit(cache=True, nogil=True)
# Sums and maxima over pixels vectorise only if they may be reordered.
_reordered = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
_finite = numba.njit(cache=True, nogil=True, fastmath=True)

# Below this share of |a|^2 + |b|^2, the expansion of |a - b|^2 has lost five digits or more.
_CANCELLATION = 1e-5


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep a product on this thread: BLAS's others would spin through the next simulation."""
    # ThreadpoolController.limit does the same, but takes longer than a small product.
    threaded = [(each, n) for each in _blas_libraries() if (n := each.get_num_threads() or 1) > 1]
    for library, _ in threaded:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in threaded:
            library.set_num_threads(threads)


def euclidean_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Map arrays of shape (sample, field, entry) to distances of shape (field, a, b)."""
    with one_blas_thread():
        products = np.matmul(a.transpose(1, 0, 2), b.transpose(1, 2, 0))
    return _distances_from_products(products, a, b)


@_reordered
def _squared_norm(vector: np.ndarray) -> float:
    """Sum the squares of a vector."""
    total = 0.0
    for k in range(len(vector)):
        total += vector[k] ** 2
    return total


@_reordered
def _squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Sum the squared differences of two vectors."""
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return total


@_compiled
def _distances_from_products(products: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Overwrite inner products with distances, redoing the pairs that cancellation would spoil."""
    b_squares = np.empty(len(b))
    for field in range(len(products)):
        for j in range(len(b)):
            b_squares[j] = _squared_norm(b[j, field])
        for i in range(len(a)):
            a_square = _squared_norm(a[i, field])
            for j in range(len(b)):
                both = a_square + b_squares[j]
                square = both - 2 * products[field, i, j]
                if not square > _CANCELLATION * both:
                    square = _squared_distance(a[i, field], b[j, field])
                products[field, i, j] = np.sqrt(square)
    return products


@_finite
def _largest_difference(a: np.ndarray, b: np.ndarray) -> float:
    """Return the largest absolute difference of two finite vectors."""
    largest = 0.0
    for k in range(len(a)):
        difference = abs(a[k] - b[k])
        largest = difference if difference > largest else largest
    return largest


@_compiled
def maximum_distances(a: np.ndarray, b: np.ndarray, same: bool) -> np.ndarray:
    """Like `euclidean_distances` for the maximum norm; `same` says that b is a."""
    distances = np.empty((a.shape[1], len(a), len(b)))
    for field in range(a.shape[1]):
        for i in range(len(a)):
            for j in range(len(b)):
                if same and j < i:
                    distances[field, i, j] = distances[field, j, i]
                else:
                    distances[field, i, j] = _largest_difference(a[i, field], b[j, field])
    return distances


@_compiled
def count_below(values: np.ndarray, limits: np.ndarray, counts: np.ndarray) -> None:
    """Add to each count the number of values strictly below its limit."""
    for k in range(len(limits)):
        limit, count = limits[k], 0
        for i in range(len(values)):
            count += values[i] < limit
        counts[k] += count


@_compiled
def _squared_limit(radius: float) -> float:
    """Return the least float whose square root reaches `radius`, so that ties stay exact."""
    limit = radius * radius
    while limit > 0 and np.sqrt(np.nextafter(limit, 0.0)) >= radius:
        limit = np.nextafter(limit, 0.0)
    while np.sqrt(limit) < radius:
        limit = np.nextafter(limit, np.inf)
    return limit


@_compiled
def point_ecdf(a: np.ndarray, b: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Share of pairs within each radius, for points of few coordinates, storing no matrix."""
    limits = np.empty(len(radii))
    for k in range(len(radii)):
        limits[k] = _squared_limit(radii[k])
    coordinates = np.ascontiguousarray(b.T)
    counts = np.zeros(len(radii), np.int64)
    rows = max(1, 2048 // len(b))  # fills the first-level cache
    squares = np.empty((rows, len(b)))
    for start in range(0, len(a), rows):
        stop = min(start + rows, len(a))
        squares[:] = 0.0
        for i in range(start, stop):
            row = squares[i - start]
            for axis in range(a.shape[1]):
                x, others = a[i, axis], coordinates[axis]
                for j in range(len(row)):
                    row[j] += (x - others[j]) ** 2
        count_below(squares.reshape(-1)[: (stop - start) * len(b)], limits, counts)
    return counts / (len(a) * len(b))


@_compiled
def resampled_ecdfs(
    distances: np.ndarray, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """For each p, the share of ``distances[rows[p]][:, columns[p]]`` within each radius."""
    shells = np.zeros(distances.shape, np.uint16)
    for i in range(len(distances)):
        for radius in radii:
            for j in range(distances.shape[1]):
                shells[i, j] += distances[i, j] >= radius
    ecdfs = np.empty((len(rows), len(radii)))
    counts = np.empty(len(radii) + 1, np.int64)
    for p in range(len(rows)):
        counts[:] = 0
        for i in rows[p]:
            for j in columns[p]:
                counts[shells[i, j]] += 1
        within = 0
        for k in range(len(radii)):
            within += counts[k]
            ecdfs[p, k] = within / (rows.shape[1] * columns.shape[1])
    return ecdfs


@_compiled
def pooled_ecdfs(a: np.ndarray, b: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Like `resampled_ecdfs`, from each sample's counts below each radius and, last, its total."""
    ecdfs = np.zeros((len(rows), a.shape[1] - 1))
    for p in range(len(rows)):
        for i in rows[p]:
            for j in columns[p]:
                total = a[i, -1] + b[j, -1]
                for k in range(ecdfs.shape[1]):
                    ecdfs[p, k] += (a[i, k] + b[j, k]) / total
    return ecdfs / (rows.shape[1] * columns.shape[1])
