"""Weights and resampling."""

import numpy as np


def relative_weights(log_weights: np.ndarray) -> np.ndarray:
    """Exponentiate, with the largest weight scaled to 1."""
    largest = log_weights.max()
    return np.exp(log_weights - largest) if largest > -np.inf else np.zeros_like(log_weights)


def effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Pick indices in order, one from each of ``count`` strata of the cumulative weight.

    Particles are stored by family, so each family keeps close to its due share. Systematic
    resampling would pick the same record of every walker when weights are equal.
    """
    cumulative = np.cumsum(weights)
    levels = (np.arange(count) + rng.random(count)) * (cumulative[-1] / count)
    return np.minimum(
        np.searchsorted(cumulative, levels, side="right"), np.flatnonzero(weights)[-1]
    )
