"""How precise the means of a run are, from its own draws.

Draws are stored by walker, and walkers by family, so consecutive batches of them are nearly
independent even where neighbours are not. Each half of a chain is an island with no ancestor in
common with any other.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtri

BATCHES_PER_ISLAND = 16
# The chance that islands which agree are taken to differ, for one variable.
FALSE_ALARM = 1e-5
# Log evidences with a smaller standard deviation agree well enough.
LEAST_SPREAD = 0.3


class Precision(NamedTuple):
    """Of one variable. Its elements are averaged for the first field; the rest are their worst."""

    effective_draws: float
    #: The standard deviation of the chains' means, in posterior standard deviations.
    chain_spread: float
    #: The same for islands, or 0 if they differ by no more than their batches explain.
    island_spread: float
    #: The largest island's standard deviation over the smallest's, or 1 likewise.
    width_ratio: float


def precision_of(draws: np.ndarray) -> Precision:
    """Measure an array (chain, draw, ...) with at least 4 draws in each chain."""
    chains, count = draws.shape[:2]
    per_island = min(BATCHES_PER_ISLAND, count // 2)
    edges = np.arange(2 * per_island) * count // (2 * per_island)
    sizes = np.diff(edges, append=count)[:, None]
    flat = draws.reshape(chains, count, -1)
    centre = flat[0, :: 1 + count // 100].mean(axis=0)
    means, squares = np.empty((2, chains, len(edges), flat.shape[2]))
    for chain, values in enumerate(flat):
        centred = values - centre
        means[chain] = np.add.reduceat(centred, edges) / sizes
        squares[chain] = np.add.reduceat(np.square(centred, out=centred), edges) / sizes

    variance = squares.mean(axis=(0, 1)) - means.mean(axis=(0, 1)) ** 2
    varies = np.isfinite(variance) & (variance > 1e-24 * centre**2)
    if not varies.any():
        return Precision(np.nan, np.nan, 0.0, 1.0)
    by_island = (2 * chains, per_island, -1)
    means = (means[..., varies] / np.sqrt(variance[varies])).reshape(by_island)
    squares = (squares[..., varies] / variance[varies]).reshape(by_island)

    islands = means.mean(axis=1)
    differ = _islands_differ(means)
    batch_error = means.var(axis=(0, 1), ddof=1) / (2 * chains * per_island)
    island_error = islands.var(axis=0, ddof=1) / (2 * chains)
    # Islands are few, so their spread counts only where it is beyond doubt, or over many elements.
    error = np.where(differ, island_error, batch_error).mean()
    error = max(
        error, island_error.mean() / (1 + 4 * np.sqrt(2 / (varies.sum() * (2 * chains - 1))))
    )
    widths = np.sqrt(np.maximum(squares.mean(axis=1) - islands**2, 1e-12))
    ratios = np.where(differ | _islands_differ(squares), widths.max(axis=0) / widths.min(axis=0), 1)
    chain_means = islands.reshape(chains, 2, -1).mean(axis=1)
    return Precision(
        effective_draws=min(1 / max(error, 1e-300), chains * count),
        chain_spread=chain_means.std(axis=0, ddof=1).max() if chains > 1 else np.nan,
        island_spread=(islands.std(axis=0, ddof=1) * differ).max(),
        width_ratio=ratios.max(),
    )


def evidence_is_spread(log_z: np.ndarray, errors: np.ndarray) -> bool:
    """Say whether the chains' log evidences differ by far more than their own errors explain."""
    if (freedom := len(log_z) - 1) == 0:
        return False
    expected = np.mean(errors**2) * chdtri(freedom, 10 * FALSE_ALARM) / freedom
    return bool(log_z.var(ddof=1) > max(2 * expected, LEAST_SPREAD**2))


def _islands_differ(batches: np.ndarray) -> np.ndarray:
    """Make an F test of (island, batch, element) for each element."""
    islands, per_island, elements = batches.shape
    between = per_island * batches.mean(axis=1).var(axis=0, ddof=1)
    within = batches.var(axis=1, ddof=1).mean(axis=0)
    return between > within * fdtri(
        islands - 1, islands * (per_island - 1), 1 - FALSE_ALARM / elements
    )
