"""Measuring how fast walkers forget where they were, in the direction in which that is slowest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from pymc_nonempirical.smc.densities import warp_all
from pymc_nonempirical.smc.fitting import fit_warp

# Correlations below this, or below so many standard errors, are lost in noise.
FAINT, NOISE_ERRORS = 0.15, 3.3
# This many walkers measure a correlation to about 0.02, and more would only take time.
MOST_WALKERS = 2000
# Normal scores are clipped here, so that no single walker decides.
LARGEST_SCORE = 3
# A quantity with far less variance than this, where 1 is usual, varies in too few walkers to count.
LEAST_VARIANCE = 0.02
# The slowest direction is sought among combinations of this many of the slowest quantities.
COMBINED = 48
# One in this many quantities counts among the slowest.
SLOWEST_ONE_IN = 30
WATCHED = 50


class Autocorrelation(NamedTuple):
    """Of the slowest direction in some walks."""

    #: The moves that reduce its correlation by a factor e.
    time: float
    #: Its correlation between consecutive records, and between the first and the last.
    between_records: float
    end_to_end: float
    #: The same time, for the average quantity.
    typical_time: float


def scores_of(
    walks: np.ndarray, with_likelihood: bool, order: np.ndarray | None = None
) -> np.ndarray:
    """Return the normal score of each coordinate and of the log likelihood, then their squares.

    The squares show how long a walker stays in the tails. Of a long ``order`` of coordinates, only
    the first few and some others are scored.
    """
    values, log_likelihood = walks["position"], walks["log_likelihood"]
    if order is not None and len(order) > 2 * WATCHED:
        values = values[..., np.append(order[:WATCHED], order[WATCHED :: len(order) // WATCHED])]
    if with_likelihood and np.isfinite(log_likelihood).all() and np.ptp(log_likelihood) > 0:
        values = np.concatenate([values, log_likelihood[..., None]], axis=-1)
    flat = np.ascontiguousarray(values.reshape(-1, values.shape[-1]))
    scores = warp_all(fit_warp(np.sort(flat, axis=0), len(flat) / 3), flat)
    scores = np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE).reshape(values.shape)
    return np.concatenate([scores, np.square(scores) / np.sqrt(2)], axis=-1)


def measure_autocorrelation(
    walks: np.ndarray, steps: int, with_likelihood: bool, order: np.ndarray | None = None
) -> Autocorrelation:
    """Measure along walks (walker, record) of particles, with ``steps`` moves between records.

    Half of the walkers choose the slowest quantities, and the slowest combination of them (Molgedey
    and Schuster 1994). The other half measure those, so that the largest of many noisy estimates
    does not pass for slow mixing.
    """
    quantities = scores_of(walks[:: 1 + len(walks) // MOST_WALKERS], with_likelihood, order)
    quantities -= quantities.mean(axis=(0, 1))
    halves = quantities[0::2], quantities[1::2]
    each = [_correlations(half) for half in halves]
    single, combined = [], []
    for chooser, measured in [(0, 1), (1, 0)]:
        order = np.argsort(-each[chooser].mean(axis=0))
        single.append(each[measured][:, order[: 1 + len(order) // SLOWEST_ONE_IN]].mean(axis=1))
        chosen = order[:COMBINED]
        direction = _slowest_direction(halves[chooser][..., chosen])
        combined.append(_correlations(halves[measured][..., chosen] @ direction)[:, 0])
    typical = np.mean(each, (0, 2))
    slowest = np.max([np.mean(single, 0), np.mean(combined, 0), typical], axis=0)

    def time_of(correlations: np.ndarray) -> float:
        lags, by_lag = np.arange(1, walks.shape[1]), np.clip(correlations, 0.02, 0.999)
        is_clear = by_lag > np.maximum(FAINT, NOISE_ERRORS / np.sqrt(len(walks) * lags[::-1]))
        return float((lags * steps / -np.log(by_lag))[is_clear | (lags == 1)].max())

    first, last = np.clip(slowest[[0, -1]], 0, 0.999).tolist()
    return Autocorrelation(time_of(slowest), first, last, time_of(typical))


def _correlations(quantities: np.ndarray) -> np.ndarray:
    """Return the correlation (lag, quantity) of centred quantities (walker, record, quantity)."""
    found = []
    for lag in range(1, quantities.shape[1]):
        before, after = quantities[:, :-lag], quantities[:, lag:]
        count, product = before[..., 0].size, lambda a, b: np.einsum("wrq,wrq->q", a, b)
        variance = (product(before, before) + product(after, after)) / (2 * count)
        found.append(product(before, after) / count / np.hypot(variance, LEAST_VARIANCE))
    return np.array(found)


def _slowest_direction(quantities: np.ndarray) -> np.ndarray:
    """Return the combination, as a column of unit variance, whose walkers differ most for good."""
    count = quantities.shape[-1]
    flat, means = quantities.reshape(-1, count), quantities.mean(axis=1)
    ridge = (LEAST_VARIANCE + count / len(means)) * np.eye(count)
    among, overall = means.T @ means / len(means), flat.T @ flat / len(flat) + ridge
    return eigh(among, overall, subset_by_index=[count - 1] * 2, check_finite=False)[1]
