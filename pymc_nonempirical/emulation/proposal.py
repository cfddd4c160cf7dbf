"""Where to call the simulator: a mixture of levels of the emulated model, from the prior upwards.

The softer levels cover what the emulator gets wrong. Their shares are learned from the last calls.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pymc_nonempirical.emulation.pool import Pool, log_ratios, log_reference_ratios, spatial_order
from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample

# Each level keeps this share of the last one's effective size, as judged by this many particles.
KEEP, JUDGES, MOST_LEVELS = 0.5, 1000, 60
# Between the last two levels come these shares of the softer one's thresholds and heat.
FINE_STEPS = (0.3, 0.08)
# Whatever the calls say, these shares are spread over all levels and given to the fitted density.
DEFENSIVE, FOR_THE_FITTED = 0.08, 0.08
# Only the prior finds what no emulator suspects. Its share lies between the first two figures, and
# is otherwise the third times its own efficiency, since a rare posterior is beyond its help.
FOR_THE_PRIOR = 0.04, 0.25, 2.5
# Until the calls say more, each level has this share of the next sharper one's.
FIRST_DECAY = 0.75
# Calls with this effective size get half of the say.
HALF_TRUSTED, UPDATES = 10, 40
# The emulator is right at a level if it shares this much of its mass with the truth.
LEAST_OVERLAP = 0.7


class Proposal(NamedTuple):
    """A fitted density and levels from the sharpest to the softest, with evidences and shares."""

    reference: np.ndarray
    levels: list[Level]
    log_z: np.ndarray
    #: The shares that are fixed, and the rest.
    defence: np.ndarray
    chosen: np.ndarray

    def by_part(self, particles: np.ndarray) -> np.ndarray:
        """Return each part's log density over the prior's, at particles of the emulated model."""
        ratios = [log_ratios(particles, level) for level in self.levels]
        tilt = log_reference_ratios(self.reference, particles) if len(self.reference) else 0
        return np.transpose([ratios[-1] + tilt, *ratios]) - self.log_z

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
    #: Whether the emulator was right at every level, and whether those reached the posterior.
    is_right: bool
    is_final: bool


def proposal_for(
    pool: Pool,
    ends: tuple[Level, Level],
    reference: np.ndarray,
    learned: np.ndarray,
    rng: np.random.Generator,
) -> Proposal:
    """Return a mixture of the levels between two, with the shares of a `Verdict` if there is one."""
    levels, horizon = [ends[0]], ends[1]
    is_short = lambda level: (
        level.temperature < horizon.temperature or (level.thresholds > horizon.thresholds).any()
    )
    weights_at = lambda level: relative_weights(
        pool.log_weights + log_ratios(pool.particles, level)
    )
    while is_short(levels[-1]) and len(levels) < MOST_LEVELS:
        judges = pool.particles[resample(weights_at(levels[-1]), JUDGES, rng)]
        temperature, thresholds, *_ = schedule.next_level(judges, levels[-1], KEEP)
        level = Level(
            min(temperature, horizon.temperature), np.maximum(thresholds, horizon.thresholds)
        )
        is_stuck = level.temperature == levels[-1].temperature and np.array_equal(
            level.thresholds, levels[-1].thresholds
        )
        if not weights_at(level := horizon if is_stuck else level).any():
            break
        levels.append(level)
    if len(levels) > 1 and levels[-1].is_final:
        levels[-1:-1] = [_between(pool, levels[-2], share) for share in FINE_STEPS]

    count, sharpest = len(levels), weights_at(levels[-1])
    unscaled = Proposal(reference, levels[::-1], np.zeros(1 + count), np.empty(0), np.empty(0))
    ratios = unscaled.by_part(pool.particles)
    log_z = logsumexp(ratios + pool.log_weights[:, None], axis=0)
    is_inside = sharpest > 0
    moment = logsumexp(np.log(sharpest[is_inside] / sharpest.sum()) + ratios[is_inside, 1])
    least, most, factor = FOR_THE_PRIOR
    defence = np.append(FOR_THE_FITTED, np.full(count, DEFENSIVE / count))
    defence[-1] += np.clip(factor * np.exp(log_z[1] - log_z[-1] - moment), least, most)
    chosen = _first_shares(1 + count)
    if len(learned):
        chosen = np.bincount(np.arange(len(learned)).clip(max=count), learned, 1 + count)
    return Proposal(reference, levels[::-1], log_z, defence, chosen)


def _between(pool: Pool, level: Level, share: float) -> Level:
    discrepancies = pool.particles["discrepancies"]
    is_near = (discrepancies <= level.thresholds) & np.isfinite(discrepancies)
    thresholds = np.max(discrepancies, axis=0, where=is_near, initial=0)
    return Level(1 - share * (1 - level.temperature), share * thresholds)


def _first_shares(count: int) -> np.ndarray:
    shares = FIRST_DECAY ** np.arange(count) + 1 / count
    return shares / shares.sum()


def judge(proposal: Proposal, emulated: np.ndarray, true: np.ndarray) -> Verdict:
    """Compare the particles of some calls with those of the emulated model that proposed them."""
    log_ratio, is_right = proposal.log_ratio(emulated), True
    # The true model lacks the last constraint, which says where calls work.
    truths = [
        log_ratios(true, each._replace(thresholds=each.thresholds[:-1])) for each in proposal.levels
    ]
    for guess, truth in zip(proposal.by_part(emulated).T[:0:-1], truths[::-1], strict=True):
        pair = [relative_weights(each - log_ratio) for each in (guess, truth)]
        overlap = np.minimum(*(each / (each.sum() + 1e-300) for each in pair)).sum()
        is_right &= bool(overlap >= LEAST_OVERLAP)
    found = _best_shares(proposal, emulated, truths[0] - log_ratio)
    return Verdict(*found, is_right, proposal.levels[0].is_final)


def _best_shares(
    proposal: Proposal, emulated: np.ndarray, log_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Minimise the weights' second moment, which is convex in the shares (He and Owen 2014)."""
    weights, shares = relative_weights(log_weights), _first_shares(len(proposal.chosen))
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
