"""Compiled loops over samples and pairs of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from threadpoolctl import LibController, ThreadpoolController

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# Sums over pixels vectorise only if they may be reordered.
reordered = numba.njit(
    cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy"
)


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


@compiled
def all_finite(values: np.ndarray) -> bool:
    """Say whether a contiguous array is free of NaN and infinity, in a third of NumPy's time."""
    flat, finite = values.reshape(-1), 0
    for i in range(len(flat)):
        finite += abs(flat[i]) < np.inf
    return finite == len(flat)


@compiled
def _size_bits(value: float) -> Any:
    """Return an integer that sorts as the absolute value does. Maxima of integers vectorise."""
    return np.float64(abs(value)).view(np.int64)


@reordered
def amplitudes(fields: np.ndarray) -> np.ndarray:
    """Return how far each finite row strays from its mean."""
    found = np.empty(len(fields), np.int64)
    for i, field in enumerate(fields):
        total, largest = 0.0, 0
        for k in range(len(field)):
            total += field[k]
        mean = total / len(field)
        for k in range(len(field)):
            largest = max(largest, _size_bits(field[k] - mean))
        found[i] = largest
    return found.view(np.float64)


@compiled
def maximum_distances(a: np.ndarray, b: np.ndarray, same: bool) -> np.ndarray:
    """Map arrays (sample, field, entry) to maximum norms (field, a, b); `same` says b is a."""
    distances = np.empty((a.shape[1], len(a), len(b)), np.int64)
    for field in range(a.shape[1]):
        for i in range(len(a)):
            for j in range(len(b)):
                if same and j < i:
                    largest = distances[field, j, i]
                else:
                    largest = 0
                    for k in range(a.shape[2]):
                        largest = max(largest, _size_bits(a[i, field, k] - b[j, field, k]))
                distances[field, i, j] = largest
    return distances.view(np.float64)


@intrinsic
def _bit_count(typing_context: Any, word: Any) -> Any:
    """Count the ones of an unsigned integer; numba lacks `np.bitwise_count`."""
    return numba.int64(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@compiled
def differing_bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Count the bits that differ between each row of `a` and each of `b`."""
    counts = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            count = 0
            for k in range(a.shape[1]):
                count += _bit_count(a[i, k] ^ b[j, k])
            counts[i, j] = count
    return counts


@compiled
def count_below(values: np.ndarray, limits: np.ndarray, counts: np.ndarray) -> None:
    """Add to each count the number of values strictly below its limit."""
    for k in range(len(limits)):
        limit, count = limits[k], 0
        for i in range(len(values)):
            count += values[i] < limit
        counts[k] += count


@compiled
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


@reordered
def pooled_ecdfs(a: np.ndarray, b: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Like `resampled_ecdfs`, from each sample's counts below each radius and, last, its total."""
    ecdfs = np.zeros((len(rows), a.shape[1] - 1))
    totals, column_weights = np.empty(columns.shape[1]), np.empty(columns.shape[1])
    for p in range(len(rows)):
        for n, j in enumerate(columns[p]):
            totals[n], column_weights[n] = b[j, -1], 0.0
        # A pair adds the counts of both its samples, each over their joint total.
        for i in rows[p]:
            own, row_weight = float(a[i, -1]), 0.0
            for n in range(len(totals)):
                weight = 1 / (own + totals[n])
                row_weight += weight
                column_weights[n] += weight
            for k in range(ecdfs.shape[1]):
                ecdfs[p, k] += row_weight * a[i, k]
        for n, j in enumerate(columns[p]):
            for k in range(ecdfs.shape[1]):
                ecdfs[p, k] += column_weights[n] * b[j, k]
    return ecdfs / (rows.shape[1] * columns.shape[1])


@compiled
def counts_by_row(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Count each row's values strictly below each limit."""
    counts = np.zeros((len(values), len(limits)), np.int64)
    for i in range(len(values)):
        count_below(values[i], limits, counts[i])
    return counts


@reordered
def squared_lengths(vectors: np.ndarray, origin: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return ``|basis @ (vector - origin)|^2`` for each row."""
    lengths = np.zeros(len(vectors))
    for i, vector in enumerate(vectors):
        for axis in basis:
            along = 0.0
            for k in range(len(axis)):
                along += axis[k] * (vector[k] - origin[k])
            lengths[i] += along**2
    return lengths
