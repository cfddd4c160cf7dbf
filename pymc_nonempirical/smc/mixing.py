"""Learning from the last moves how often to use each arm, and how many moves to make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.densities import warp_all
from pymc_nonempirical.smc.fitting import fit_warp
from pymc_nonempirical.smc.moves import Move
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import EVALUATED, PROPOSED, REFRESHED

# The share of the effort that is spread over all arms, to notice when another becomes the best.
EXPLORATION = 0.12
# Correlations below this are lost in noise.
FAINT = 0.15


class Mixing(NamedTuple):
    """How fast the slowest quantities forgot where they were."""

    #: Moves that reduce their correlation by a factor e.
    memory: float
    #: Their correlation between consecutive records.
    between_records: float
    #: Their correlation between the first and last record.
    end_to_end: float


def arm_costs(target: Target, moves: Sequence[Move], tally: np.ndarray) -> np.ndarray:
    """Return the cost of a proposal by each arm, in model evaluations."""
    own = np.array([move.cost for move in moves for _ in move.scales])
    # Even a proposal that the prior rejects has its log prior computed.
    own += 0.2 + 0.03 * target.dimension
    return own / target.cost + (tally[:, EVALUATED] + 1) / (tally[:, PROPOSED] + 1)


def arm_probabilities(costs: np.ndarray, tally: np.ndarray) -> np.ndarray:
    """Shift effort towards the arms that refreshed the particles most for their cost."""
    spent = (tally[:, PROPOSED] + 10) * costs
    effort = spent**0.5 * ((tally[:, REFRESHED] + 1e-9) / spent) ** 1.5
    effort /= effort.sum()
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

    slowest = np.clip(slowest, 0.02, 0.999)
    memories = lags * steps / -np.log(slowest)
    memory = memories[(slowest > FAINT) | (lags == 1)].max()
    return Mixing(float(memory), float(slowest[0]), float(slowest[-1]))
