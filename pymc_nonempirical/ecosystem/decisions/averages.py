"""Means over an ensemble, with their Monte Carlo errors."""

import numpy as np

from pymc_nonempirical.extending import precision_of

FEWEST_DRAWS = 4  # in each chain, for their correlation to be measured


def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of an array (chain, draw, ...) and their standard errors.

    Members of one chain are correlated, so each error counts the effective members alone.
    """
    chains, draws = values.shape[:2]
    flat = values.reshape(chains, draws, -1).astype(float)
    effective = np.full(flat.shape[2], float(chains * draws))
    with np.errstate(invalid="ignore", over="ignore"):
        spread = flat.std(axis=(0, 1))
        for k in np.flatnonzero((spread > 0) & np.isfinite(spread) & (draws >= FEWEST_DRAWS)):
            effective[k] = np.fmin(precision_of(flat[..., k]).effective_draws, effective[k])
        mean, error = flat.mean(axis=(0, 1)), spread / np.sqrt(effective)
    return mean.reshape(values.shape[2:]), error.reshape(values.shape[2:])
