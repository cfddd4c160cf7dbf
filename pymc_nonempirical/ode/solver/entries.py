"""Call the solver's two kernels by their addresses, from Python or from a model's compiled code."""

from typing import Any

import numpy as np

from pymc_nonempirical.native.calls import call
from pymc_nonempirical.native.jit import kernel


@kernel
def solve(
    integrate: int,
    table: int,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    settings: Any,
    atol: np.ndarray,
) -> tuple:
    """Return the trajectory and the absolute tolerances, from `driver.integrate`."""
    out, used = np.empty((times.size, y0.size)), np.empty(y0.size)
    call(integrate, (table, y0, times, float(t0), parameters, settings, atol, out, used))
    return out, used


@kernel
def gradient(
    pull_back: int,
    table: int,
    derivatives: int,
    settings: Any,
    y0: np.ndarray,
    times: np.ndarray,
    t0: float,
    parameters: np.ndarray,
    atol: np.ndarray,
    cotangent: np.ndarray,
) -> tuple:
    """Return the gradients by y0, the times, t0 and the parameters, from `adjoint.pull_back`."""
    by_y0, by_times, by_t0 = np.zeros(y0.size), np.zeros(times.size), np.zeros(1)
    by_parameters, weights = np.zeros(parameters.size), np.empty((times.size, y0.size))
    is_needed = False
    for row in range(times.size):
        for i in range(y0.size):
            weights[row, i] = cotangent[row, i]
            is_needed |= cotangent[row, i] != 0
    if is_needed:
        inputs = table, y0, times, t0, parameters, settings, atol, derivatives, weights
        call(pull_back, (*inputs, by_y0, by_times, by_t0, by_parameters))
    return by_y0, by_times, np.asarray(by_t0[0]), by_parameters
