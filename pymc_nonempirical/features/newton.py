"""Numba kernels that linearise a vector field and find its roots.

They take the addresses of three C functions: the slope f(y), its whole Jacobian row by row, and
its change along a direction. One of the last two is 0.
"""

from typing import Any

import numpy as np
from numba import njit

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.ode.solver.calling import call_lowered, call_with, new_context
from pymc_nonempirical.ode.solver.dense import factorise, substitute

_MAX_ITERATIONS = 100
_MIN_DAMPING = 1e-6


@subroutine
def _linearise(addresses: tuple, y: np.ndarray, context: np.ndarray, matrix: np.ndarray) -> None:
    """Fill in the Jacobian at y."""
    _, whole, along = addresses
    matrix.fill(0.0)
    if whole:
        call_lowered(whole, matrix.reshape(matrix.size), 0.0, y, context)
        return
    direction, column = np.zeros(1 + y.size), np.empty(y.size)
    for j in range(y.size):
        direction[j], direction[1 + j] = 0.0, 1.0
        call_with(along, column, 0.0, y, context, direction, direction)
        for i in range(y.size):
            matrix[i, j] = column[i]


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
def jacobian_at(addresses: tuple, y: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the Jacobian at y, which is NaN if y is."""
    matrix = np.empty((y.size, y.size))
    _linearise(addresses, y.copy(), new_context(y.size, parameters, 0, 0), matrix)
    for value in y:
        if np.isnan(value):
            matrix.fill(np.nan)
    return matrix


@njit(cache=True, error_model="numpy")
def find_root(
    addresses: tuple, guess: np.ndarray, parameters: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return a root, or NaN, by Newton's method.

    A step is halved until the next correction is shorter than it, a test that does not depend
    on the units of the equations (Deuflhard's natural monotonicity).
    """
    size = guess.size
    slope, point, context = np.empty(size), guess.copy(), new_context(size, parameters, 0, 0)
    call_lowered(addresses[0], slope, 0.0, point, context)
    y, unit, scale = np.empty(size), np.empty(size), np.empty(size)
    step, next_step = np.empty(size), np.empty(size)
    matrix, pivots = factors = np.empty((size, size)), np.empty(size, np.intp)
    for i in range(size):
        unit[i] = abs(guess[i]) if guess[i] else 1.0

    for _iteration in range(_MAX_ITERATIONS):
        _linearise(addresses, point, context, matrix)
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
            call_lowered(addresses[0], slope, 0.0, point, context)
            if length < 1e-6 or correction(factors, slope, scale, next_step) < length:
                break
            damping /= 2
        if damping < _MIN_DAMPING:
            break
    y.fill(np.nan)
    return y
