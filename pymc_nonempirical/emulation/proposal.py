"""Where to call the simulator: a mixture of levels of the emulated model, from the prior upwards.

The softer levels cover what the emulator gets wrong. Their shares are learned from the last calls.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_nonempirical.emulation.pool import Pool, log_ratios, log_reference_ratios, spatial_order
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample

# The parts of a mixture: a fitted density, the tails of the sharpest level, then the levels.
FITTED, TAILS, SHARPEST = range(3)
# Whatever the calls say, these shares go to the first two parts, and to all levels together.
FOR_THE_FITTED, FOR_THE_TAILS, FOR_THE_LEVELS = 0.06, 0.15, 0.07
# The tails weigh a particle by this power of its largest standard score, up to this score.
TAIL_POWER, FURTHEST = 4, 10
# Only the prior finds what no emulator suspects. Within some bounds, its share is a multiple of its
# own efficiency, since a rare posterior is beyond its help.
FOR_THE_PRIOR, PRIOR_FACTOR = (0.03, 0.22), 2.2
# Until the calls say more, each level has this share of the next sharper one's.
FIRST_DECAY = 0.75
# Calls with this effective size get half of the say.
HALF_TRUSTED, UPDATES = 10, 40
# The emulator is right at a level if it shares this much of its mass with the truth.
LEAST_OVERLAP = 0.7
# The leeway covers the emulator's errors in this share of the calls.
COVERED = 0.995


class Proposal(NamedTuple):
    """A mixture of densities, each of which is known relative to the prior."""

    reference: np.ndarray
    #: From the sharpest to the softest.
    levels: list[Level]
    #: The mean and the standard deviation of each coordinate at the sharpest level.
    moments: tuple[np.ndarray, np.ndarray]
    #: Each part's evidence, the share that it is sure of, and its share of the rest.
    log_z: np.ndarray = np.zeros(1)
    defence: np.ndarray = np.empty(0)
    chosen: np.ndarray = np.empty(0)

    def by_part(self, particles: np.ndarray) -> np.ndarray:
        """Return each part's log density over the prior's, at particles of the emulated model."""
        ratios = [log_ratios(particles, level) for level in self.levels]
        tilt = log_reference_ratios(self.reference, particles) if len(self.reference) else 0
        scores = np.abs(particles["position"] - self.moments[0]) / self.moments[1]
        outlying = TAIL_POWER * np.log(scores.max(axis=1).clip(1, FURTHEST))
        return np.transpose([ratios[-1] + tilt, ratios[0] + outlying, *ratios]) - self.log_z

    def shares(self, chosen: np.ndarray) -> np.ndarray:
        return self.defence + (1 - self.defence.sum()) * chosen

    def log_ratio(self, particles: np.ndarray) -> np.ndarray:
        """Return the mixture's log density over the prior's."""
        return logsumexp(self.by_part(particles) + np.log(self.shares(self.chosen)), axis=1)

    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
        """Pick particles of a pool, each as often as is due, and evenly through space."""
        weights = relative_weights(pool.log_weights + self.log_ratio(pool.particles))
        order = spatial_order(pool.particles["position"], weights)
        return pool.particles[order[resample(weights[order], count, rng)]]


class Verdict(NamedTuple):
    """What some calls showed of the proposal that they were drawn from."""

    #: The shares that would have served its sharpest level best, and their effective size per call.
    shares: np.ndarray
    efficiency: float
    #: The size of the emulator's larger errors in each discrepancy.
    leeway: np.ndarray
    #: Whether the emulator was right at every level, and whether those reached the posterior.
    is_right: bool
    is_final: bool


def proposal_for(
    pool: Pool, levels: list[Level], reference: np.ndarray, learned: np.ndarray
) -> Proposal:
    """Return a mixture of some levels, with the shares of a `Verdict` if there is one."""
    positions, weights = pool.particles["position"], pool.weights_at(levels[0])
    mean = np.average(positions, axis=0, weights=weights)
    sd = np.sqrt(np.average(np.square(positions - mean), axis=0, weights=weights)) + 1e-300
    proposal = Proposal(reference, levels, (mean, sd))
    ratios = proposal.by_part(pool.particles)
    log_z = logsumexp(ratios + pool.log_weights[:, None], axis=0)
    moment = logsumexp(2 * ratios[:, SHARPEST] + pool.log_weights)
    priors_efficiency = np.exp(2 * log_z[SHARPEST] - log_z[-1] - moment)

    defence = np.full(len(log_z), FOR_THE_LEVELS / len(levels))
    defence[[FITTED, TAILS]] = FOR_THE_FITTED, FOR_THE_TAILS
    defence[-1] += np.clip(PRIOR_FACTOR * priors_efficiency, *FOR_THE_PRIOR)
    chosen = _first_shares(len(levels))
    if len(learned):
        chosen = aligned(learned, len(log_z))
    return proposal._replace(log_z=log_z, defence=defence, chosen=chosen)


def aligned(values: np.ndarray, parts: int) -> np.ndarray:
    """Return a value for each part of a mixture, given those of a mixture with other levels."""
    return np.bincount(np.arange(len(values)).clip(max=parts - 1), values, parts)


def _first_shares(count: int) -> np.ndarray:
    shares = np.concatenate([[0.5, 0.1], FIRST_DECAY ** np.arange(count) + 1 / count])
    return shares / shares.sum()


def judge(proposal: Proposal, emulated: np.ndarray, true: np.ndarray) -> Verdict:
    """Compare the particles of some calls with those of the emulated model that proposed them."""
    log_ratio, is_right = proposal.log_ratio(emulated), True
    # The true model lacks the last constraint, which says where calls work.
    truths = [
        log_ratios(true, each._replace(thresholds=each.thresholds[:-1])) for each in proposal.levels
    ]
    for guess, truth in zip(proposal.by_part(emulated).T[SHARPEST:], truths, strict=True):
        pair = [relative_weights(each - log_ratio) for each in (guess, truth)]
        overlap = np.minimum(*(each / (each.sum() + 1e-300) for each in pair)).sum()
        is_right &= bool(overlap >= LEAST_OVERLAP)
    found = _best_shares(proposal, emulated, truths[0] - log_ratio)
    return Verdict(*found, _leeway(emulated, true), is_right, proposal.levels[0].is_final)


def _leeway(emulated: np.ndarray, true: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        errors = abs(emulated["discrepancies"][:, :-1] - true["discrepancies"])
    return np.append(np.quantile(np.nan_to_num(errors, posinf=0), COVERED, axis=0), 0)


def _best_shares(
    proposal: Proposal, emulated: np.ndarray, log_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Minimise the weights' second moment, which is convex in the shares (He and Owen 2014)."""
    weights, shares = relative_weights(log_weights), _first_shares(len(proposal.levels))
    if not weights.any():
        return shares, 0.0
    ratios = np.exp(proposal.by_part(emulated) - proposal.log_ratio(emulated)[:, None])
    squares, best = np.square(weights), shares
    for _ in range(UPDATES):
        best = best * np.sqrt(squares / np.square(ratios @ proposal.shares(best)) @ ratios + 1e-300)
        best /= best.sum()
    trust = effective_size(weights) / (effective_size(weights) + HALF_TRUSTED)
    shares = trust * best + (1 - trust) * shares
    return shares, float(
        weights.mean() ** 2 / np.mean(squares / (ratios @ proposal.shares(shares)))
    )
