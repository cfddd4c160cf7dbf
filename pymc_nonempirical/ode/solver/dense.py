"""Dense LU factors. A singular matrix leads to inf or NaN, where LAPACK's wrapper would raise."""

import numpy as np

from pymc_nonempirical.native.jit import subroutine


@subroutine
def factorise(matrix: np.ndarray, pivots: np.ndarray) -> None:
    """Overwrite a matrix with its factors, by elimination with partial pivoting."""
    size = pivots.size
    for k in range(size):
        pivots[k] = k
        for i in range(k + 1, size):
            if abs(matrix[i, k]) > abs(matrix[pivots[k], k]):
                pivots[k] = i
        for j in range(size):
            matrix[k, j], matrix[pivots[k], j] = matrix[pivots[k], j], matrix[k, j]
        for i in range(k + 1, size):
            factor = matrix[i, k] = matrix[i, k] / matrix[k, k]
            if factor != 0:
                for j in range(np.uintp(k + 1), np.uintp(size)):
                    matrix[i, j] -= factor * matrix[k, j]


@subroutine(fastmath={"reassoc", "contract"})
def substitute(matrix: np.ndarray, pivots: np.ndarray, x: np.ndarray) -> None:
    """Turn a right-hand side into the solution, given the factors."""
    size = pivots.size
    for i in range(size):
        x[i], x[pivots[i]] = x[pivots[i]], x[i]
        known = 0.0
        for j in range(np.uintp(i)):
            known += matrix[i, j] * x[j]
        x[i] -= known
    for i in range(size - 1, -1, -1):
        known = 0.0
        for j in range(np.uintp(i + 1), np.uintp(size)):
            known += matrix[i, j] * x[j]
        x[i] = (x[i] - known) / matrix[i, i]


@subroutine
def substitute_transposed(matrix: np.ndarray, pivots: np.ndarray, x: np.ndarray) -> None:
    """The same for the transposed system."""
    size = pivots.size
    for i in range(size):
        found = x[i] = x[i] / matrix[i, i]
        for j in range(np.uintp(i + 1), np.uintp(size)):
            x[j] -= matrix[i, j] * found
    for i in range(size - 1, -1, -1):
        found = x[i]
        for j in range(np.uintp(i)):
            x[j] -= matrix[i, j] * found
        x[i], x[pivots[i]] = x[pivots[i]], x[i]
