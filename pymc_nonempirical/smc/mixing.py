"""Learning from the last moves how often to use each arm, and how many moves to make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.densities import warp_all
from pymc_nonempirical.smc.fitting import fit_warp
from pymc_nonempirical.smc.moves import Move, is_leap
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import ACCEPTED, EVALUATED, PROPOSED, REFRESHED

# The share of the effort that is spread over all arms, to notice when another becomes the best.
EXPLORATION = 0.1
LOCAL_SHARE = 0.35
# Correlations below this are lost in noise.
FAINT = 0.15


class Mixing(NamedTuple):
    """How fast the particles forgot where they were."""

    #: Moves that reduce a typical correlation by a factor e, and the slowest by its square root.
    memory: float
    #: The slowest correlation between consecutive records.
    between_records: float
    #: The same between the first and last record.
    end_to_end: float


def arm_costs(target: Target, moves: Sequence[Move], tally: np.ndarray) -> np.ndarray:
    """Return the cost of a proposal by each arm, in model evaluations."""
    own = np.array([move.cost for move in moves for _ in move.scales])
    # Even a proposal that the prior rejects has its log prior computed.
    own += 0.2 + 0.03 * target.dimension
    return own / target.cost + (tally[:, EVALUATED] + 1) / (tally[:, PROPOSED] + 1)


def arm_probabilities(target: Target, moves: Sequence[Move], tally: np.ndarray) -> np.ndarray:
    """Shift effort towards the arms that refreshed the particles most for their cost."""
    costs = arm_costs(target, moves, tally)
    spent = (tally[:, PROPOSED] + 10) * costs
    merit = spent**0.5 * ((tally[:, REFRESHED] + 1e-9) / spent) ** 1.5
    # Leaps that are seldom accepted leave a few particles stuck for very long, too
    # few to show in the tally. Local moves keep a share, to free them.
    local = np.array([not is_leap(move, scale) for move in moves for scale in move.scales])
    acceptance = tally[~local, ACCEPTED].sum() / (tally[~local, EVALUATED].sum() + 1)
    kept_local = LOCAL_SHARE * max(0, 1 - 2 * acceptance)
    effort = (1 - kept_local) * merit / merit.sum() + kept_local * merit * local / (merit @ local)
    probabilities = ((1 - EXPLORATION) * effort + EXPLORATION / len(costs)) / costs
    return probabilities / probabilities.sum()


def measure_mixing(target: Target, paths: np.ndarray, steps: int) -> Mixing:
    """Measure decorrelation along paths (walker, record, column) with ``steps`` between records.

    The quantities are each coordinate's normal score, its distance from the median, and the log
    likelihood's score. Half of the walkers choose the slowest and the other half measure them,
    so that the largest of many noisy estimates does not pass for slow mixing.
    """
    paths = paths[:: 1 + len(paths) // 2000]
    values = target.positions(paths)
    log_likelihood = target.log_likelihood(paths)
    if np.isfinite(log_likelihood).all() and np.ptp(log_likelihood) > 0:
        values = np.concatenate([values, log_likelihood[..., None]], axis=-1)
    flat = np.ascontiguousarray(values.reshape(-1, values.shape[-1]))
    scores = np.clip(warp_all(fit_warp(np.sort(flat, axis=0), len(flat) / 3), flat), -3, 3).reshape(
        values.shape
    )
    quantities = np.concatenate([scores, np.abs(scores)], axis=-1)
    variance = quantities.var(axis=(0, 1))

    lags = np.arange(1, paths.shape[1])
    correlations = np.empty((2, len(lags), len(variance)))
    for half, part in enumerate([quantities[0::2], quantities[1::2]]):
        for lag in lags:
            jumps = np.square(part[:, lag:] - part[:, :-lag]).mean(axis=(0, 1))
            correlations[half, lag - 1] = 1 - jumps / np.maximum(2 * variance, 1e-12)
    ranking = np.argsort(-correlations.mean(axis=1), axis=1)[:, : 1 + len(variance) // 30]
    slowest = (correlations[0][:, ranking[1]] + correlations[1][:, ranking[0]]).mean(axis=1) / 2

    typical = correlations[..., : scores.shape[-1]].mean(axis=(0, 2))

    def memory_of(by_lag: np.ndarray) -> float:
        by_lag = np.clip(by_lag, 0.02, 0.999)
        return float((lags * steps / -np.log(by_lag))[(by_lag > FAINT) | (lags == 1)].max())

    memory = max(memory_of(typical), memory_of(slowest) / 2)
    return Mixing(memory, *np.clip(slowest[[0, -1]], 0, 0.999).tolist())
