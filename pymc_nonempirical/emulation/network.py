"""A small neural network, for rough outputs of many inputs, where kernels run out of points.

It is written out because a prediction must run in compiled code, and training is thirty lines.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.emulation.layers import principal_axes
from pymc_nonempirical.emulation.prediction import DEPTH, HIDDEN
from pymc_nonempirical.native.jit import kernel
from pymc_nonempirical.smc.tables import pack

# Each step sees a batch of points. There are so many steps for each point, up to a limit.
BATCH, STEPS_PER_POINT, MOST_STEPS = 128, 1.0, 12_000
PEAK_RATE, WARM_UP, WEIGHT_DECAY = 0.006, 50, 0.05
# Errors beyond this count only by their sign, so that a few wild outputs cannot rule the fit.
LARGE_ERROR = 0.1
# Without this, the moments of a dead unit decay to subnormal numbers, which are very slow.
TRICKLE = 1e-10


class Network(NamedTuple):
    """Rectified layers and a linear one. Each matrix ends with a row of biases."""

    matrices: list[np.ndarray]
    basis: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return _activations(self.matrices, points)[-1] @ self.basis

    def table(self, before: int, after: int) -> np.ndarray:
        """Return the table, with some outputs on either side that it leaves alone."""
        last = np.pad(self.matrices[-1] @ self.basis, [(0, 0), (before, after)])
        return pack(np.empty(0), *(matrix.ravel() for matrix in [*self.matrices[:-1], last]))


def fit_network(points: np.ndarray, values: np.ndarray, importance: np.ndarray) -> Network:
    """Regress values on points, showing each as often as its importance says."""
    rng, basis = np.random.default_rng(0), principal_axes(values, importance)
    centre, unit, scores = points.mean(axis=0), points.std(axis=0) + 1e-150, values @ basis.T
    size = np.sqrt(np.average(np.square(scores), axis=0, weights=importance).mean()) + 1e-150
    matrices = [
        (rng.normal(size=(inputs + 1, width)) / np.sqrt(inputs + 1)).astype(np.float32)
        for inputs, width in pairwise([len(centre), *[HIDDEN] * DEPTH, len(basis)])
    ]
    steps = min(int(STEPS_PER_POINT * len(points)), MOST_STEPS)
    batches = rng.choice(len(points), (steps, BATCH), p=importance / importance.sum())
    scaled = ((points - centre) / unit).astype(np.float32), (scores / size).astype(np.float32)
    _descend(matrices, *scaled, batches)
    first, *others = (matrix.astype(float) for matrix in matrices)
    slopes = first[:-1] / unit[:, None]
    return Network([np.vstack([slopes, first[-1] - centre @ slopes]), *others], size * basis)


def _activations(matrices: list[np.ndarray], points: np.ndarray) -> list[np.ndarray]:
    seen = [points]
    for matrix in matrices[:-1]:
        seen.append(np.maximum(seen[-1] @ matrix[:-1] + matrix[-1], 0))
    return [*seen, seen[-1] @ matrices[-1][:-1] + matrices[-1][-1]]


def _descend(
    matrices: list[np.ndarray], points: np.ndarray, values: np.ndarray, batches: np.ndarray
) -> None:
    """Run Adam in place, with weight decay and a rate that rises, then falls to zero."""
    moments = [np.zeros((2, matrix.size), np.float32) for matrix in matrices]
    gradients, ones = list(map(np.empty_like, matrices)), np.ones(BATCH, np.float32)
    for step, batch in enumerate(batches):
        *seen, guesses = _activations(matrices, points[batch])
        error = (guesses - values[batch]).clip(-LARGE_ERROR, LARGE_ERROR)
        rate = PEAK_RATE * min((step + 1) / WARM_UP, 1 - step / len(batches))
        for depth in reversed(range(len(matrices))):
            matrix, gradient, given = matrices[depth], gradients[depth], seen[depth]
            gradient[:-1], gradient[-1] = given.T @ error, ones @ error
            if depth:
                error = (error @ matrix[:-1].T) * (given > 0)
            _adam_step(matrix.ravel(), gradient.ravel(), *moments[depth], np.float32(rate))


@kernel
def _adam_step(
    weights: np.ndarray, gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float
) -> None:
    single = np.float32
    for i in range(len(weights)):
        slope = gradient[i] + single(TRICKLE)
        mean[i] += single(0.1) * (slope - mean[i])
        square[i] += single(0.02) * (slope * slope - square[i])
        change = mean[i] / (np.sqrt(square[i]) + single(1e-6))
        weights[i] -= rate * (change + single(WEIGHT_DECAY) * weights[i])
