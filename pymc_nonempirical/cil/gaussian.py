"""The Gaussian law of an eCDF vector."""

import numpy as np

from pymc_nonempirical.cil.kernels import one_blas_thread, squared_lengths

# Rounding alone leaves eigenvalues of a singular correlation matrix near 1e-15.
_SINGULAR = 1e-11


class SingularCovarianceError(ValueError):
    """The eCDF vectors do not vary in every direction."""


class Gaussian:
    """The mean and covariance of `vectors`, or of an average of `averaged` of them."""

    def __init__(self, vectors: np.ndarray, averaged: int = 1):
        count, self.size = vectors.shape
        if not self.size:
            raise SingularCovarianceError(
                "The covariance is singular: at every radius the eCDF is constant or reaches 0 or "
                "1. Check that the samples differ and that the radii lie among their distances, "
                "or compare more samples at a time."
            )
        self.mean = vectors.mean(axis=0)
        centred = vectors - self.mean
        varies = np.ptp(vectors, axis=0) > 0
        with one_blas_thread():
            self.covariance = centred.T @ centred / ((count - 1) * averaged)
            scale = np.where(varies, np.sqrt(np.diag(self.covariance)), np.inf)
            variances, axes = np.linalg.eigh(self.covariance / np.outer(scale, scale))
        if variances[0] < _SINGULAR:
            raise SingularCovarianceError(
                f"The covariance of {count} eCDF vectors of length {self.size} is singular (rank "
                f"{np.sum(variances >= _SINGULAR)}). Use fewer radii or distances, or more "
                "samples: more blocks or bootstrap=True for CIL, a larger pool_size for SCIL."
            )
        self._whitening = np.ascontiguousarray((axes / np.sqrt(variances)).T / scale)
        self.log_determinant = float(np.log(variances).sum() + 2 * np.log(scale).sum())

    def costs(self, vectors: np.ndarray) -> np.ndarray:
        """Return each row's squared Mahalanobis distance from the mean."""
        return squared_lengths(vectors, self.mean, self._whitening)
