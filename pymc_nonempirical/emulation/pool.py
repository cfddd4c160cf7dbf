"""All the particles of a run on the emulated model, as one weighted sample of the prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_nonempirical.smc.evidence import Estimate, log_mean_exp
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import positions_of, possible
from pymc_nonempirical.smc.reference import log_references
from pymc_nonempirical.smc.resampling import relative_weights
from pymc_nonempirical.smc.state import Phase, State

# The evidences of the levels in between are made to agree with the weights this many times.
REFINEMENTS = 3
# Space is halved this many times to order the points in it.
HALVINGS = 13


class Pool(NamedTuple):
    """Particles, most of them near the emulated posterior, and their weights under the prior."""

    particles: np.ndarray
    log_weights: np.ndarray
    #: The variance of the log of the weights' scale near the posterior.
    variance: float

    def weights_at(self, level: Level) -> np.ndarray:
        return relative_weights(self.log_weights + log_ratios(self.particles, level))


def log_ratios(particles: np.ndarray, level: Level) -> np.ndarray:
    """Return the log of a level's density over the prior's, up to its evidence."""
    tempered = level.temperature * particles["log_likelihood"] if level.temperature else 0.0
    is_inside = level.admits(particles["discrepancies"])
    return np.where(is_inside, tempered + level.log_boost(particles), -np.inf)


def log_reference_ratios(reference: np.ndarray, particles: np.ndarray) -> np.ndarray:
    """Return the log of a reference's density over the prior's."""
    return log_references(reference, positions_of(particles)) - particles["log_prior"]


def pool_of(states: Sequence[State]) -> Pool:
    """Weight the particles of some stages by the balance heuristic (Veach and Guibas 1995)."""
    particles = possible(np.concatenate([state.particles for state in states]))
    ratios = np.array([log_ratios(particles, state.level) for state in states])
    tilts: dict[int, np.ndarray] = {}
    for row, state in zip(ratios, states, strict=True):
        if len(reference := state.attempt.reference) and state.level.temperature < 1:
            if id(reference) not in tilts:
                tilts[id(reference)] = log_reference_ratios(reference, particles)
            row += (1 - state.level.temperature) * tilts[id(reference)]
    log_counts = np.log([len(state.particles) for state in states])
    log_z, variances = np.transpose([state.evidence.estimate for state in states])
    phases = np.array([state.phase for state in states])
    is_done, is_between = phases == Phase.DONE, phases == Phase.ANNEALING
    final = Estimate(0.0, 0.0)
    if is_done.any():
        final = Estimate(log_mean_exp(log_z[is_done]), variances[is_done].mean() / is_done.sum())
        log_z[is_done] = final.log_z
    for _ in range(REFINEMENTS):
        log_weights = -logsumexp(ratios + (log_counts - log_z)[:, None], axis=0)
        is_drawn = np.isfinite(log_weights)
        log_weights[~is_drawn] = -np.inf
        log_z[is_between] = logsumexp(ratios[is_between] + log_weights, axis=1)
    return Pool(particles[is_drawn], log_weights[is_drawn], final.variance)


def spatial_order(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Order points as the leaves of a k-d tree, so that stratified picks cover space evenly."""
    cells, shares = np.zeros(len(points), int), weights / weights.sum()
    for depth in range(HALVINGS):
        order = np.lexsort((points[:, depth % points.shape[1]], cells))
        cells[order] = (np.cumsum(shares[order]) - shares[order] / 2) * 2 ** (depth + 1)
    return order
