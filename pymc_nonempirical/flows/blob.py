"""The blob method (Carrillo, Craig and Patacchini 2019): descent on a smoothed free energy."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from pymc_nonempirical.flows.cloud import Cloud, Field, Frame, moment_change, squared_distances

MOST_DIMENSIONS = 5  # beyond this, a kernel density estimate needs too many particles
WIDTH_FACTOR = 0.6  # of Scott's bandwidth, which would blur the target
LEAST_EXPONENT = -60  # avoids subnormal numbers, which are slow
# The cloud is whitened afresh after this many steps of L-BFGS.
ROUND = 40


def blob_width(count: int, dimension: int) -> float:
    """Return a width at which blobs overlap their neighbours and yet hardly blur the target."""
    return WIDTH_FACTOR * count ** (-1 / (dimension + 4))


def blob_entropy(white: np.ndarray, width: float) -> tuple[float, np.ndarray]:
    """Return -sum(log s_i), where s_i sums the blobs at particle i, and its gradient."""
    kernel = squared_distances(white, white)
    np.exp(np.maximum(kernel / (-2 * width**2), LEAST_EXPONENT, out=kernel), out=kernel)
    sums = kernel.sum(axis=1)
    shares = 1 / sums[:, None]
    pull = shares * (kernel @ white) + kernel @ (shares * white)
    return -np.log(sums).sum(), (white * (1 + kernel @ shares) - pull) / width**2


def blob_steps(field: Field, cloud: Cloud, tolerance: float) -> Iterator[Cloud]:
    """Minimise the energy in rounds, until one leaves the cloud's moments as they were."""
    while True:
        frame, before = Frame.of(cloud.points), cloud.points
        cloud = _minimise(field, cloud, frame)
        yield cloud
        if moment_change(frame, before, cloud.points) < tolerance:
            return


def _minimise(field: Field, cloud: Cloud, frame: Frame) -> Cloud:
    shape, width = cloud.points.shape, blob_width(*cloud.points.shape)

    def at(flat: np.ndarray) -> Cloud:
        return cloud.moved(field, frame.unwhiten(flat.reshape(shape)))

    def energy(flat: np.ndarray) -> tuple[float, np.ndarray]:
        trial = at(flat)
        entropy, repulsion = blob_entropy(frame.whiten(trial.points), width)
        velocity = frame.whiten_scores(trial.scores) + repulsion
        return np.sum(cloud.log_density - trial.log_density) - entropy, -velocity.ravel()

    start = frame.whiten(cloud.points).ravel()
    return at(minimize(energy, start, jac=True, method="L-BFGS-B", options={"maxiter": ROUND}).x)
