"""An emulator of a log likelihood that has no gradient, or is noisy, as a field to flow along."""

import numpy as np

from pymc_nonempirical.emulation.fitting import fit_emulator
from pymc_nonempirical.emulation.prediction import predictions
from pymc_nonempirical.flows.cloud import Frame

MOST_DIMENSIONS = 20  # beyond this, a few rounds of particles teach an emulator too little
FAILED_DROP = 10  # the log likelihood that is lost where calls fail
STEP = 0.01  # of the central differences, in the particles' standard deviations
# The standard deviation of its error, in log likelihood, up to which a surrogate is trusted.
TRUSTED_ERROR = 0.3


class Surrogate:
    """Fitted around a cloud of particles.

    Parameters
    ----------
    points, values : ndarray
        Where the function was evaluated, and what it gave; minus infinity where it failed.
    cloud : ndarray
        The particles. Beyond the farthest, the surrogate falls steeply: it knows nothing there.
    """

    def __init__(self, points: np.ndarray, values: np.ndarray, cloud: np.ndarray) -> None:
        self.frame, best_first = Frame.of(cloud), np.argsort(-values)
        self.reach = np.linalg.norm(self.frame.whiten(cloud), axis=1).max() + 0.5
        white, values = self.frame.whiten(points[best_first]), values[best_first]
        self.table = fit_emulator(white, values[:, None], ~np.isfinite(values))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the value and its gradient."""
        white, steps = self.frame.whiten(points), STEP * np.eye(points.shape[1])
        nearby = white[:, None] + np.vstack([0 * steps[0], steps, -steps])
        found = predictions(self.table, nearby.reshape(-1, len(steps))) @ [1, -FAILED_DROP]
        values, ahead, behind = np.split(found.reshape(len(white), -1), [1, 1 + len(steps)], axis=1)
        radius = np.linalg.norm(white, axis=1)
        beyond = np.maximum(radius - self.reach, 0)
        scores = (ahead - behind) / (2 * STEP)
        scores -= (6 * beyond**2 / np.maximum(radius, self.reach))[:, None] * white
        return values[:, 0] - 2 * beyond**3, self.frame.unwhiten_scores(scores)

    def error(self, points: np.ndarray, values: np.ndarray) -> float:
        """Return the standard deviation of its error at points that it was not fitted on."""
        known = np.isfinite(values)
        return float(np.std(values[known] - self(points[known])[0])) if known.any() else np.inf
