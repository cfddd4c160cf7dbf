"""Measuring how fast walkers forget where they were."""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.densities import warp_all
from pymc_nonempirical.smc.fitting import fit_warp

# Correlations below this are lost in noise.
FAINT = 0.15
# This many walkers measure a correlation to about 0.02, and more would only take time.
MOST_WALKERS = 2000
# Normal scores are clipped here, so that no single walker decides.
LARGEST_SCORE = 3
# One in this many quantities counts among the slowest.
SLOWEST_ONE_IN = 30


class Autocorrelation(NamedTuple):
    """Of some walks."""

    #: Moves that reduce a typical correlation by a factor e, and the slowest by its square root.
    time: float
    #: The slowest correlation between consecutive records.
    between_records: float
    #: The same between the first and last record.
    end_to_end: float


def measure_autocorrelation(walks: np.ndarray, steps: int) -> Autocorrelation:
    """Measure along walks (walker, record) of particles, with ``steps`` moves between records.

    The quantities are each coordinate's normal score, its distance from the median, and the log
    likelihood's score. Half of the walkers choose the slowest and the other half measure them,
    so that the largest of many noisy estimates does not pass for slow mixing.
    """
    walks = walks[:: 1 + len(walks) // MOST_WALKERS]
    values, log_likelihood = walks["position"], walks["log_likelihood"]
    if np.isfinite(log_likelihood).all() and np.ptp(log_likelihood) > 0:
        values = np.concatenate([values, log_likelihood[..., None]], axis=-1)
    flat = np.ascontiguousarray(values.reshape(-1, values.shape[-1]))
    scores = warp_all(fit_warp(np.sort(flat, axis=0), len(flat) / 3), flat)
    scores = np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE).reshape(values.shape)
    quantities = np.concatenate([scores, np.abs(scores)], axis=-1)
    variance = quantities.var(axis=(0, 1))

    lags = np.arange(1, walks.shape[1])
    correlations = np.empty((2, len(lags), len(variance)))
    for half, part in enumerate([quantities[0::2], quantities[1::2]]):
        for lag in lags:
            jumps = np.square(part[:, lag:] - part[:, :-lag]).mean(axis=(0, 1))
            correlations[half, lag - 1] = 1 - jumps / np.maximum(2 * variance, 1e-12)
    order = np.argsort(-correlations.mean(axis=1), axis=1)
    ranking = order[:, : 1 + len(variance) // SLOWEST_ONE_IN]
    slowest = (correlations[0][:, ranking[1]] + correlations[1][:, ranking[0]]).mean(axis=1) / 2
    typical = correlations[..., : scores.shape[-1]].mean(axis=(0, 2))

    def time_of(by_lag: np.ndarray) -> float:
        by_lag = np.clip(by_lag, 0.02, 0.999)
        return float((lags * steps / -np.log(by_lag))[(by_lag > FAINT) | (lags == 1)].max())

    time = max(time_of(typical), time_of(slowest) / 2)
    return Autocorrelation(time, *np.clip(slowest[[0, -1]], 0, 0.999).tolist())
