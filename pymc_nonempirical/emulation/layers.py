"""Kernel ridge regression with an inverse multiquadric, tuned by its leave-one-out errors.

SciPy's `RBFInterpolator` offers neither those errors nor coefficients that compiled code can use.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from pymc_nonempirical.native.vectors import LANES
from pymc_nonempirical.smc.tables import pack

# Lengths are in units of the points' own spread. Long ones with small ridges suit smooth outputs.
LENGTHS, RIDGES = (0.5, 1.2, 3, 7), np.logspace(-12, 1, 14)
# Settings are compared on at most this many points.
MOST_FOR_TUNING = 350
# Long outputs are reduced to this many principal components, of about this many points.
MOST_COMPONENTS, MOST_FOR_AXES = 24, 1000
# The frame is stretched along the directions that matter, at most this many times.
STRETCHES = 3


class Layer(NamedTuple):
    """A fitted regression. See `prediction` for the fields."""

    origin: np.ndarray
    frame: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
    basis: np.ndarray
    levels: np.ndarray
    reach: float = np.inf

    def __call__(self, points: np.ndarray) -> np.ndarray:
        framed = (points - self.origin) @ self.frame.T
        fading = 1 / (1 + (np.square(framed).sum(axis=1, keepdims=True) / self.reach**2) ** 4)
        return fading * (self.levels + _kernel(framed, self.nodes) @ self.weights) @ self.basis

    def table(self, before: int, after: int) -> np.ndarray:
        """Return the table, with some outputs on either side that it leaves alone."""
        padded = lambda columns: np.pad(columns.T, [(0, 0), (0, -len(columns) % LANES)]).ravel()
        nodes = np.column_stack([self.nodes, np.square(self.nodes).sum(axis=1)])
        basis = np.pad(self.basis, [(0, 0), (before, after)]).ravel()
        placed = (self.origin, self.frame.ravel(), np.array([self.reach]), padded(nodes))
        return pack(*placed, padded(self.weights), basis, self.levels)


class _Trial(NamedTuple):
    error: float
    frame: np.ndarray
    ridge: float


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (1 + cdist(first, second, "sqeuclidean")) ** -0.5


def principal_axes(values: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Return the rows of a basis for some values."""
    thinned = (importance[:, None] ** 0.5 * values)[:: 1 + len(values) // MOST_FOR_AXES]
    return np.linalg.svd(thinned, full_matrices=False).Vh[:MOST_COMPONENTS]


def fit_layer(
    points: np.ndarray, values: np.ndarray, frame: np.ndarray, importance: np.ndarray
) -> Layer:
    """Regress values on points, to be most accurate at the important ones."""
    origin, basis = (
        np.average(points, axis=0, weights=importance),
        principal_axes(values, importance),
    )
    points, scores = points - origin, values @ basis.T
    levels = np.average(scores, axis=0, weights=importance)
    few = slice(None, None, 1 + (len(points) - 1) // MOST_FOR_TUNING)
    tuning = (points[few], (scores - levels)[few], importance[few])

    best = _best_trial(*tuning, [frame / length for length in LENGTHS])
    for _ in range(STRETCHES if len(frame) > 1 else 0):
        stretched = _stretched(points, scores - levels, importance, best)
        trial = _best_trial(*tuning, [stretched, stretched / 2])
        if trial.error > 0.9 * best.error:
            break
        best = trial
    nodes = points @ best.frame.T
    return Layer(origin, best.frame, nodes, _solved(nodes, scores - levels, best), basis, levels)


def left_out_errors(layer: Layer, values: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Return the errors (ridge, node, column) of fits that leave each node out in turn."""
    return _left_out(layer.nodes, values - np.average(values, axis=0, weights=importance))


def _left_out(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Use the closed form of Rippa (1999)."""
    sizes, vectors = eigh(_kernel(nodes, nodes), driver="evd", check_finite=False)
    inverses, projected = 1 / (np.maximum(sizes, 0) + RIDGES[:, None]), vectors.T @ values
    diagonals = inverses @ np.square(vectors).T
    return vectors @ (inverses[..., None] * projected) / diagonals[..., None]


def _best_trial(
    points: np.ndarray, values: np.ndarray, importance: np.ndarray, frames: list[np.ndarray]
) -> _Trial:
    trials = []
    for frame in frames:
        errors = np.linalg.norm(_left_out(points @ frame.T, values), axis=2) @ importance
        trials.append(_Trial(errors.min(), frame, RIDGES[errors.argmin()]))
    return min(trials, key=lambda trial: trial.error)


def _solved(nodes: np.ndarray, values: np.ndarray, trial: _Trial) -> np.ndarray:
    # NumPy's solver, since SciPy's warns of the poor conditioning that small ridges are meant for.
    return np.linalg.solve(_kernel(nodes, nodes) + trial.ridge * np.eye(len(nodes)), values)


def _stretched(
    points: np.ndarray, values: np.ndarray, importance: np.ndarray, trial: _Trial
) -> np.ndarray:
    """Reshape a frame by the fit's mean outer product of gradients (Radhakrishnan et al. 2024)."""
    nodes = points @ trial.frame.T
    weights, steepness = _solved(nodes, values, trial), _kernel(nodes, nodes) ** 3
    at_nodes = steepness @ weights
    slopes = [steepness @ (axis[:, None] * weights) - axis[:, None] * at_nodes for axis in nodes.T]
    flat = (np.array(slopes) * importance[:, None] ** 0.5).reshape(len(slopes), -1)
    sizes, vectors = eigh(flat @ flat.T)
    factors = (np.maximum(sizes, 0) / (sizes.mean() + 1e-300) + 1e-3) ** 0.3
    return (factors * vectors).T @ trial.frame
