"""A smooth stand-in for a log likelihood that has no gradient, or is noisy."""

from itertools import combinations_with_replacement

import numpy as np

from pymc_nonempirical.flows.cloud import Frame, squared_distances

MOST_DIMENSIONS = 20  # the quadratic's terms grow as the square of this
LANDMARKS = 120  # centres of the bumps; the cost of a fit grows as the square of this
MOST_FITS = 4  # each gives full weight to the poor points that the last one took for good
# In depths below the best value: where a failure is put, where drops are compressed to their
# logarithm, and above which a fitted value passes for good.
FAILED_DROP, COMPRESSED_DROP, GOOD_DROP = 3, 5, 0.8
POOR_WEIGHT = 0.01  # keeps points far below the best from bending the fit near the peak
RIDGES = np.logspace(-6, 1, 15)  # from interpolating a smooth function to smoothing a noisy one
# The standard deviation of its error, in log likelihood, up to which a surrogate is trusted.
TRUSTED_ERROR = 0.3


class Surrogate:
    """A quadratic plus Gaussian bumps, fitted by ridge regression around a cloud of particles.

    Parameters
    ----------
    points, values : ndarray
        Where the function was evaluated, and what it gave; minus infinity where it failed.
    cloud : ndarray
        The particles. Beyond the farthest, the surrogate falls steeply: it knows nothing there.
    """

    def __init__(self, points: np.ndarray, values: np.ndarray, cloud: np.ndarray) -> None:
        self.frame, dimension = Frame.of(cloud), cloud.shape[1]
        near = self.frame.whiten(cloud)
        self.landmarks, self.bandwidth = near[:LANDMARKS], 2.0 * dimension
        self.reach = np.linalg.norm(near, axis=1).max() + 0.5
        self.pairs = tuple(np.transpose(list(combinations_with_replacement(range(dimension), 2))))

        # Far below the best value, only "much worse" matters.
        depth = 10 + 2 * dimension
        drop = (np.nanmax(values) - values) / depth
        drop = np.nan_to_num(drop, nan=FAILED_DROP, posinf=FAILED_DROP)
        drop = np.minimum(drop, COMPRESSED_DROP) + np.log(np.maximum(drop / COMPRESSED_DROP, 1))
        white = self.frame.whiten(points)
        outside = np.maximum(np.linalg.norm(white, axis=1) / self.reach, 1)
        features, counted = self._features(white), drop <= 1
        for _ in range(MOST_FITS):
            # A much worse point counts only if the fit would otherwise take it for a good one.
            weights = np.where(counted, 1, POOR_WEIGHT) / (1 + drop) / outside**4
            self.weights = _ridge(features * weights[:, None], -depth * drop * weights)
            mistaken = ~counted & (features @ self.weights > -GOOD_DROP * depth)
            if not mistaken.any():
                break
            counted |= mistaken

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the value, up to a constant, and its gradient."""
        white, dimension = self.frame.whiten(points), points.shape[1]
        features, first_bump = self._features(white), -len(self.landmarks)
        linear, products, heights = np.split(self.weights[1:], [dimension, first_bump])
        quadratic = np.zeros((dimension, dimension))
        quadratic[self.pairs] = products
        bumps = features[:, first_bump:] * heights
        scores = linear + white @ (quadratic + quadratic.T)
        scores += 2 / self.bandwidth * (bumps @ self.landmarks - bumps.sum(axis=1)[:, None] * white)
        radius = np.linalg.norm(white, axis=1)
        beyond = np.maximum(radius - self.reach, 0)
        scores -= (6 * beyond**2 / np.maximum(radius, self.reach))[:, None] * white
        return features @ self.weights - 2 * beyond**3, self.frame.unwhiten_scores(scores)

    def error(self, points: np.ndarray, values: np.ndarray) -> float:
        """Return the standard deviation of its error at points that it was not fitted on."""
        known = np.isfinite(values)
        return float(np.std(values[known] - self(points[known])[0])) if known.any() else np.inf

    def _features(self, white: np.ndarray) -> np.ndarray:
        bumps = np.exp(squared_distances(white, self.landmarks) / -self.bandwidth)
        products = white[:, self.pairs[0]] * white[:, self.pairs[1]]
        return np.column_stack([np.ones(len(white)), white, products, bumps])


def _ridge(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Regress, with the ridge that has the least leave-one-out error."""
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    projected = left.T @ values
    kept = singular**2 / (singular**2 + RIDGES[:, None])
    left_out = (values - (kept * projected) @ left.T) / (1 - kept @ np.square(left).T + 1e-12)
    best = kept[np.square(left_out).sum(axis=1).argmin()]
    return (best * projected / np.maximum(singular, 1e-100)) @ right
