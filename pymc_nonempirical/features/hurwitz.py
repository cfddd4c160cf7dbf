"""Numba kernels for the largest real part among a matrix's eigenvalues.

The fast route reduces the matrix to Hessenberg form, expands its characteristic polynomial,
brackets the rightmost root with Routh's test and polishes it by Newton's method. Polynomials lose
accuracy as they grow, so the answer stands only if it survives the coefficients' rounding error.
Otherwise LAPACK computes the eigenvalues. Coefficients are stored from the highest power down.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.lapack import eigenvalue_parts
from pymc_nonempirical.native.vectors import LANES, add_multiple, dot

# Relative to the answer. The error estimate is generous, so the true error is far smaller.
ACCURACY = 1e-4
# Above this size the polynomial is seldom accurate enough to be worth expanding.
_MAX_POLYNOMIAL_SIZE = 80
_EPSILON = np.finfo(float).eps
_UNDERFLOW = 1e-290
_JITTER = 1 + 256 * _EPSILON * np.sin(np.arange(1.0, 11 * _MAX_POLYNOMIAL_SIZE) ** 2)

_fused = subroutine(fastmath={"contract"})
# Only for the matrix: reordering a product of tiny coefficients can make it underflow.
_reordered = subroutine(fastmath={"contract", "reassoc"})
# Counting references to a row would cost more than adding it to another.
_borrowing = subroutine(_nrt=False, fastmath={"contract"})
# Unsigned indices spare numba its test for negative ones, so that loops vectorise.
_index = np.uintp


@_reordered
def _balance(a: np.ndarray) -> float:
    """Even out rows and columns, and shrink the norm below 1, by exact powers of two.

    Returns the factor by which the eigenvalues shrank.
    """
    size, norm = a.shape[0], 0.0
    for _ in range(20):
        settled, norm = True, 0.0
        for i in range(size):
            row, column = 0.0, 0.0
            for j in range(size):
                row += abs(a[i, j])
                column += abs(a[j, i])
            norm = max(norm, row)
            if row and column and not 1 / 16 < row / column < 16:
                settled = False
                factor = math.ldexp(1.0, (math.frexp(row)[1] - math.frexp(column)[1]) // 2)
                for j in range(size):
                    a[i, j] /= factor
                    a[j, i] *= factor
        if settled:
            break
    scale = math.ldexp(1.0, math.frexp(norm)[1])
    inverse = 1 / scale
    for i in range(size):
        for j in range(size):
            a[i, j] *= inverse
    return scale


@_borrowing
def _reduce_to_hessenberg(a: np.ndarray, factors: np.ndarray) -> None:
    """Eliminate below the subdiagonal by pivoted similarity transforms. Rows are padded."""
    size = len(a)
    for k in range(1, size - 1):
        pivot = k
        for i in range(k + 1, size):
            pivot = i if abs(a[i, k - 1]) > abs(a[pivot, k - 1]) else pivot
        if a[pivot, k - 1] == 0:
            continue
        if pivot != k:
            for j in range(size):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            for j in range(size):
                a[j, k], a[j, pivot] = a[j, pivot], a[j, k]
        factors[:] = 0.0
        reciprocal, first = 1 / a[k, k - 1], (k - 1) // LANES * LANES
        for i in range(k + 1, size):
            factors[i] = a[i, k - 1] * reciprocal
            add_multiple(a[i, first:], -factors[i], a[k, first:])
        for i in range(size):
            a[i, k] += dot(a[i, first:], factors[first:])


@_fused
def _expand(h: np.ndarray, coefficients: np.ndarray, errors: np.ndarray) -> None:
    """La Budde's recurrence over the leading blocks, with an estimate of its error.

    The estimate is the change when each term is jittered by far more than rounding does. A strict
    bound is so loose at 50 rows that it would nearly always refuse the answer.
    """
    size = h.shape[0]
    # Row k holds block k's polynomial, lowest power first.
    value, twin = np.zeros((size + 1, size + 1)), np.zeros((size + 1, size + 1))
    value[0, 0] = twin[0, 0] = 1.0
    for k in range(size):
        for j in range(k + 1):
            value[k + 1, j + 1], twin[k + 1, j + 1] = value[k, j], twin[k, j]
        chain = 1.0
        for m in range(k, -1, -1):
            weight = chain * h[m, k]
            for j in range(m + 1):
                value[k + 1, j] -= weight * value[m, j]
                twin[k + 1, j] -= weight * twin[m, j] * _JITTER[_index(j + 3 * m + 7 * k)]
            chain *= h[m, m - 1] if m else 0.0
    for j in range(size + 1):
        exact = coefficients[size - j] = value[size, j]
        errors[size - j] = abs(twin[size, j] - exact) + size * _EPSILON * abs(exact) + _UNDERFLOW


@_fused
def _shift(coefficients: np.ndarray, by: float, out: np.ndarray) -> None:
    """The coefficients of p(x + by), by Horner's rule on polynomials."""
    for k in range(coefficients.size):
        previous = 0.0
        for j in range(k):
            previous, out[j] = out[j], out[j] + by * previous
        out[k] = coefficients[k] + by * previous


@_fused
def _routh(c: np.ndarray) -> float:
    """Routh's test, in place. Returns -1 unless every root has a negative real part.

    Otherwise returns the frequency of the table's last quadratic, which nears that of a pair of
    roots as they near the imaginary axis.
    """
    degree = c.size - 1
    for k in range(degree):
        if not c[k + 1] > 0:
            return -1.0
        ratio = c[k] / c[k + 1]
        for j in range(k + 2, degree, 2):
            c[_index(j)] -= ratio * c[_index(j + 1)]
    return np.sqrt(c[degree] / c[degree - 2]) if degree > 1 else 0.0


@_fused
def _polish(coefficients: np.ndarray, errors: np.ndarray, root: complex) -> float:
    """The real part of the root that Newton's method finds, or NaN if it is not accurate."""
    for _ in range(8):
        value, slope, error = 0j, 0j, 0.0
        radius = np.sqrt(root.real**2 + root.imag**2)
        for j in range(coefficients.size):
            value, slope = value * root + coefficients[j], slope * root + value
            error = error * radius + errors[j]
        largest = max(abs(slope.real), abs(slope.imag))
        if not 0 < largest < np.inf:
            break
        step = value / slope
        root -= step
        # At a repeated root the steps shrink slowly, and understate the distance left.
        remaining = 100 * (abs(step.real) + abs(step.imag))
        if remaining + error / largest < ACCURACY * abs(root.real):
            return root.real
    return np.nan


@_fused
def _is_upper_bound(polynomial: Any, bound: float, work: np.ndarray) -> bool:
    """Whether all roots lie left of the bound, for any coefficients within their errors.

    By Kharitonov's theorem it is enough to test four corners.
    """
    shifted, spread, corner = work[0], work[1], work[2]
    _shift(polynomial[0], bound, shifted)
    _shift(polynomial[1], abs(bound), spread)
    for phase in range(4):
        for j in range(corner.size):
            corner[j] = shifted[j] + (spread[j] if (j + phase) & 2 else -spread[j])
        if _routh(corner) < 0:
            return False
    return True


@_fused
def _rightmost_root(coefficients: np.ndarray, errors: np.ndarray, work: np.ndarray) -> float:
    """For roots within the unit circle. NaN if the answer cannot be vouched for."""
    _shift(coefficients, 0.0, work[0])
    frequency = _routh(work[0])
    sign = 1.0 if frequency < 0 else -1.0
    # Bisect the magnitude on a log scale. Below `near`, the reduction's own error could matter.
    near, far = 2.0**-32, 1.0
    for iteration in range(24):
        middle = np.sqrt(near * far)
        _shift(coefficients, sign * middle, work[0])
        outcome = _routh(work[0])
        frequency = outcome if outcome >= 0 else frequency
        near, far = (near, middle) if (outcome >= 0) == (sign > 0) else (middle, far)
        if iteration < 5 or iteration % 2 == 0:
            continue
        right = far if sign > 0 else -near
        for height in (0.0, frequency):
            found = _polish(coefficients, errors, complex(right, height))
            inside = near * (1 - ACCURACY) <= sign * found <= far * (1 + ACCURACY)
            bound = found + ACCURACY * abs(found)
            if inside and _is_upper_bound((coefficients, errors), bound, work):
                return found
    return np.nan


@_borrowing
def seems_stable(a: np.ndarray, work: np.ndarray) -> bool:
    """Routh's test with no guard on its accuracy, for a proposal that will be tested again.

    Rows are padded with zeros to a multiple of `LANES` that exceeds their number, and ``work`` has
    two more. Both arrays are overwritten.
    """
    size, column = len(a), work[-1]
    _reduce_to_hessenberg(a, column)
    # La Budde's recurrence. Row k holds block k's polynomial, lowest power first.
    work[: size + 1] = 0.0
    work[0, 0] = 1.0
    for k in range(size):
        for j in range(k + 1):
            work[k + 1, j + 1] = work[k, j]
        chain = 1.0
        for m in range(k, -1, -1):
            used = (m // LANES + 1) * LANES
            add_multiple(work[k + 1, :used], -chain * a[m, k], work[m, :used])
            chain *= a[m, m - 1] if m else 0.0
    for j in range(size + 1):
        column[j] = work[size, size - j]
    return _routh(column[: size + 1]) >= 0


@njit(cache=True, error_model="numpy")
def by_polynomial(matrix: np.ndarray) -> float:
    """The fast route, for a finite matrix. NaN if it cannot vouch for its answer."""
    size = matrix.shape[0]
    if size > _MAX_POLYNOMIAL_SIZE:
        return np.nan
    width = LANES * (size // LANES + 1)
    a, work = np.zeros((size, width)), np.empty((5, size + 1))
    for i in range(size):
        for j in range(size):
            a[i, j] = matrix[i, j]
    scale = _balance(a)
    _reduce_to_hessenberg(a, np.empty(width))
    _expand(a, work[3], work[4])
    return scale * _rightmost_root(work[3], work[4], work)


@njit(cache=True, error_model="numpy")
def abscissa(matrix: np.ndarray) -> float:
    """The largest real part of any eigenvalue; NaN unless the matrix is square and finite."""
    size = matrix.shape[0]
    valid = size == matrix.shape[1] and size > 0
    for value in matrix.flat:
        valid &= np.isfinite(value)
    if not valid:
        return np.nan
    found = by_polynomial(matrix)
    return found if np.isfinite(found) else eigenvalue_parts(matrix)[0].max()
