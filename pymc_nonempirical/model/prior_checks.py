"""Refusing a prior whose draws do not follow its density, since every run relies on both."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

# A run may lose this share of a prior to draws that round to a bound.
MOST_ROUNDED = 0.005
# So many equal draws of a continuous variable are no coincidence, even in single precision.
ATOM_DRAWS = 3
MOVES = 8
# A true prior shifts a statistic by this many standard errors once in 10**7 tests.
SIGNIFICANT = 5.4


def unfit_prior(name: str, reason: str, remedy: str) -> ValueError:
    """Build the error for a prior that a run cannot start from."""
    return ValueError(
        f"Sampling starts from the prior, but the prior of '{name}' {reason}. {remedy}"
    )


def rounding_error(name: str, draws: np.ndarray) -> ValueError | None:
    """Return an error if a variable's positions (draw, coordinate) are often infinite."""
    if (share := np.isinf(draws).any(axis=1).mean()) <= MOST_ROUNDED:
        return None
    return unfit_prior(
        name,
        f"has {share:.0%} of its draws on a bound or beyond the range of floats",
        "Give it less extreme parameters, or put a prior on its logarithm or its log odds.",
    )


def check_atoms(name: str, draws: np.ndarray) -> None:
    """Refuse a continuous variable that takes one value again and again."""
    ordered = np.sort(draws, axis=0)
    if (ordered[ATOM_DRAWS - 1 :] == ordered[: 1 - ATOM_DRAWS]).any():
        raise unfit_prior(
            name,
            "puts probability on a single value, where it has no density",
            "Write it as a Deterministic of a discrete and a continuous variable.",
        )


def check_balance(
    name: str, columns: slice, draws: np.ndarray, log_prior: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Refuse a variable whose draws drift under Metropolis moves that keep its density.

    The statistics are each coordinate's normal score and its size, and the log density's score.
    """
    rng, moved = np.random.default_rng(0), draws.copy()
    before = heights = log_prior(draws)
    low, high = np.quantile(draws[:, columns], [0.16, 0.84], axis=0)
    scale = (high - low) / np.sqrt(len(low))
    for _ in range(MOVES):
        proposed = moved.copy()
        sizes = np.exp(rng.normal(-0.3, 0.7, (len(draws), 1)))
        proposed[:, columns] += scale * sizes * rng.normal(size=(len(draws), len(scale)))
        reached = log_prior(proposed)
        accepted = reached > heights - rng.exponential(size=len(draws))
        moved[accepted], heights = proposed[accepted], np.where(accepted, reached, heights)

    both = np.vstack([np.c_[draws[:, columns], before], np.c_[moved[:, columns], heights]])
    ranks = [np.searchsorted(np.sort(column), column) for column in both.T]
    scores = ndtri((np.transpose(ranks) + 0.5) / len(both))
    changes = np.subtract(*np.split(np.hstack([scores, abs(scores)]), 2))
    drift = abs(changes.sum(axis=0)) > SIGNIFICANT * np.sqrt(np.square(changes).sum(axis=0))
    if drift.any() or np.mean(~np.isfinite(before)) > MOST_ROUNDED:
        raise unfit_prior(
            name,
            "has draws that do not follow its log density",
            "In a `pm.CustomDist`, make `random` and `logp` agree, or give `dist` alone.",
        )
