"""Where to call the simulator: a mixture of levels of the emulated model, from the prior upwards.

The softer levels cover what the emulator gets wrong. Their shares are learned from the last calls.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_nonempirical.emulation.pool import Pool, log_ratios, spatial_order
from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample

# Each level keeps this share of the last one's effective size, as judged by this many particles.
KEEP, JUDGES, MOST_LEVELS = 0.5, 1000, 60
# Between the last two levels come these shares of the softer one's thresholds and heat.
FINE_STEPS = (0.3, 0.08)
# Whatever the calls say, these shares are spread over all levels, and given to the prior.
DEFENSIVE, FOR_THE_PRIOR = 0.08, 0.04
# Until the calls say more, each level has this share of the next sharper one's.
FIRST_DECAY = 0.75
# Calls with this effective size get half of the say.
HALF_TRUSTED, UPDATES = 10, 40


class Proposal(NamedTuple):
    """Levels from the sharpest to the softest, with their evidences and their shares."""

    levels: list[Level]
    log_z: np.ndarray
    shares: np.ndarray

    def by_level(self, particles: np.ndarray) -> np.ndarray:
        """Return each level's log density over the prior's, at particles of the emulated model."""
        return np.transpose([log_ratios(particles, level) for level in self.levels]) - self.log_z

    def log_ratio(self, particles: np.ndarray) -> np.ndarray:
        """Return the mixture's log density over the prior's."""
        return logsumexp(self.by_level(particles) + np.log(self.shares), axis=1)

    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """Pick particles of a pool, each as often as is due, and evenly through space."""
        weights = relative_weights(pool.log_weights + self.log_ratio(pool.particles))
        order = spatial_order(pool.particles["position"], weights)
        return pool.particles[order[resample(weights[order], count, rng)]]


def proposal_for(
    pool: Pool, widest: Level, learned: np.ndarray, rng: np.random.Generator
) -> Proposal:
    """Return the proposal with the shares that `best_shares` learned, which may be none."""
    levels = [widest]
    while not levels[-1].is_final and len(levels) < MOST_LEVELS:
        weights = relative_weights(pool.log_weights + log_ratios(pool.particles, levels[-1]))
        if not weights.any():
            break
        judges = pool.particles[resample(weights, JUDGES, rng)]
        levels.append(schedule.next_level(judges, levels[-1], KEEP))
    if len(levels) > 1 and levels[-1].is_final:
        levels[-1:-1] = [_between(pool, levels[-2], share) for share in FINE_STEPS]
    log_z = np.array([logsumexp(pool.log_weights + log_ratios(pool.particles, l)) for l in levels])
    levels = [level for level, own in zip(levels, log_z, strict=True) if own > -np.inf][::-1]
    shares = _first_shares(len(levels))
    if len(learned):
        shares = np.bincount(
            np.minimum(np.arange(len(learned)), len(levels) - 1), learned, len(levels)
        )
    return Proposal(levels, log_z[log_z > -np.inf][::-1], _defended(shares))


def _between(pool: Pool, level: Level, share: float) -> Level:
    discrepancies = pool.particles["discrepancies"]
    is_near = (discrepancies <= level.thresholds) & np.isfinite(discrepancies)
    thresholds = np.max(discrepancies, axis=0, where=is_near, initial=0)
    return Level(1 - share * (1 - level.temperature), share * thresholds)


def _first_shares(count: int) -> np.ndarray:
    shares = FIRST_DECAY ** np.arange(count) + 1 / count
    return shares / shares.sum()


def _defended(shares: np.ndarray) -> np.ndarray:
    shares = (1 - DEFENSIVE - FOR_THE_PRIOR) * shares + DEFENSIVE / len(shares)
    shares[-1] += FOR_THE_PRIOR
    return shares


def best_shares(
    proposal: Proposal, emulated: np.ndarray, log_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the shares that would have served some calls best, and their efficiency.

    The calls were drawn from the proposal, and had these particles in the emulated model and these
    importance weights. The second moment of the weights is convex in the shares (He and Owen 2014).
    """
    weights, shares = relative_weights(log_weights), _first_shares(len(proposal.levels))
    if not weights.any():
        return shares, 0.0
    ratios = np.exp(proposal.by_level(emulated) - proposal.log_ratio(emulated)[:, None])
    squares, best = np.square(weights), shares
    for _ in range(UPDATES):
        best = best * np.sqrt(squares / np.square(ratios @ _defended(best)) @ ratios + 1e-300)
        best /= best.sum()
    trust = effective_size(weights) / (effective_size(weights) + HALF_TRUSTED)
    shares = trust * best + (1 - trust) * shares
    return shares, float(weights.mean() ** 2 / np.mean(squares / (ratios @ _defended(shares))))
