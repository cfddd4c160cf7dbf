"""Models for the flows and the steps, with known answers."""

import numpy as np
import pymc as pm


def badly_scaled_gaussian(dimension):
    """Return a model, and its posterior's mean and covariance. Scales span six decades."""
    scales = np.logspace(-3, 3, dimension)
    correlation = 0.9 ** abs(np.subtract.outer(np.arange(dimension), np.arange(dimension)))
    with pm.Model() as model:
        offset = pm.Normal("x", 0, 30 * scales, shape=dimension) / scales - 5
        pm.Potential("fit", -offset @ np.linalg.inv(correlation) @ offset / 2)
    covariance = np.linalg.inv(np.linalg.inv(correlation) + np.eye(dimension) / 30**2)
    mean = covariance @ np.linalg.solve(correlation, np.full(dimension, 5.0))
    return model, mean * scales, covariance * np.outer(scales, scales)


def banana():
    """Return a model, and its posterior's means and standard deviations by quadrature."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, [1, 3], shape=2)
        pm.Normal("y", x[1] - x[0] ** 2 / 2, 0.5, observed=0.0)
    a, b = grid = np.meshgrid(np.linspace(-6, 6, 601), np.linspace(-4, 16, 1001))
    weights = np.exp(-(a**2 + (b / 3) ** 2 + ((b - a**2 / 2) / 0.5) ** 2) / 2)
    mean = np.array([np.average(values, weights=weights) for values in grid])
    squares = np.array([np.average(values**2, weights=weights) for values in grid])
    return model, mean, np.sqrt(squares - mean**2)
