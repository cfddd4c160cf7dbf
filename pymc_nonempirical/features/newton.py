"""Numba kernels that linearise a vector field and find its roots.

They call a C function that maps a state y followed by weights w to the slope f(y) followed by
the gradient of w . f(y).
"""

from typing import Any

import numpy as np
from numba import njit

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered, new_context
from pymc_nonempirical.ode.solver.dense import factorise, substitute

_MAX_ITERATIONS = 100
_MIN_DAMPING = 1e-6


@subroutine
def _workspace(address: int, y: np.ndarray, parameters: np.ndarray) -> tuple:
    """The function's address, and its output, input and context."""
    point, context = np.zeros(2 * y.size), new_context(2 * y.size, parameters, 0, 0)
    for i in range(y.size):
        point[i] = y[i]
    return address, np.empty(point.size), point, context


@subroutine
def _evaluate(work: Any) -> None:
    address, out, point, context = work
    call_lowered(address, out, 0.0, point, context)


@subroutine
def _linearise(work: Any, matrix: np.ndarray) -> None:
    """Fill in the Jacobian at the workspace's point, which also leaves the slope there."""
    _, out, point, _ = work
    size = matrix.shape[0]
    for i in range(size):
        point[size + i] = 1.0
        _evaluate(work)
        point[size + i] = 0.0
        for j in range(size):
            matrix[i, j] = out[size + j]


@subroutine
def correction(factors: Any, slope: np.ndarray, scale: np.ndarray, step: np.ndarray) -> float:
    """Fill in the Newton step, and return its length relative to the scale of the state."""
    matrix, pivots = factors
    for i in range(step.size):
        step[i] = -slope[i]
    substitute(matrix, pivots, step)
    squares = 0.0
    for i in range(step.size):
        squares += (step[i] / scale[i]) ** 2
    return np.sqrt(squares)


@subroutine
def _is_root(
    matrix: np.ndarray, slope: np.ndarray, y: np.ndarray, unit: np.ndarray, tolerance: float
) -> bool:
    """Whether each residual is negligible beside the terms that make it up."""
    for i in range(y.size):
        terms = 0.0
        for j in range(y.size):
            terms += abs(matrix[i, j]) * (abs(y[j]) + 1e-6 * unit[j])
        if not (slope[i] == 0 or abs(slope[i]) <= tolerance * terms < np.inf):
            return False
    return True


@njit(cache=True, error_model="numpy")
def jacobian_at(address: int, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the Jacobian at y, which is NaN if y is."""
    matrix = np.empty((y.size, y.size))
    _linearise(_workspace(address, y, parameters), matrix)
    for value in y:
        if np.isnan(value):
            matrix.fill(np.nan)
    return matrix


@njit(cache=True, error_model="numpy")
def find_root(
    address: int, guess: np.ndarray, parameters: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return a root, or NaN, by Newton's method.

    A step is halved until the next correction is shorter than it, a test that does not depend
    on the units of the equations (Deuflhard's natural monotonicity).
    """
    size = guess.size
    work = _workspace(address, guess, parameters)
    _, slope, point, _ = work
    y, unit, scale = np.empty(size), np.empty(size), np.empty(size)
    step, next_step = np.empty(size), np.empty(size)
    matrix, pivots = factors = np.empty((size, size)), np.empty(size, np.intp)
    for i in range(size):
        unit[i] = abs(guess[i]) if guess[i] else 1.0

    for _iteration in range(_MAX_ITERATIONS):
        _linearise(work, matrix)
        for i in range(size):
            y[i] = point[i]
            scale[i] = abs(y[i]) + unit[i]
        found = _is_root(matrix, slope, y, unit, tolerance)
        factorise(matrix, pivots)
        length = correction(factors, slope, scale, step)
        # A small residual can hide a long way to go if the equations are nearly dependent.
        if found and not (np.sqrt(tolerance) < length < np.inf):
            for i in range(size):
                y[i] += step[i] if length < np.inf else 0.0
            return y
        damping = 1.0 if length < np.inf else 0.0
        while damping >= _MIN_DAMPING:
            for i in range(size):
                point[i] = y[i] + damping * step[i]
            _evaluate(work)
            if length < 1e-6 or correction(factors, slope, scale, next_step) < length:
                break
            damping /= 2
        if damping < _MIN_DAMPING:
            break
    y.fill(np.nan)
    return y
