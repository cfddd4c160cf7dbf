"""Estimates of the log evidence and of their variance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from pymc_nonempirical.smc.resampling import relative_weights

# A bridge needs this many proposals, by weight, that look like draws.
LEAST_OVERLAP = 5
# Two estimates clash if the bridge is higher, or lower, by this many standard errors.
CLEARLY_HIGHER, CLEARLY_LOWER = 3, 5
# A correction is rough. With twenty doubts, chains spread by this much more variance for each unit.
VARIANCE_PER_BIAS = 0.07


class Estimate(NamedTuple):
    """A log evidence and its variance."""

    log_z: float
    variance: float


def log_mean_exp(values: np.ndarray) -> float:
    """Return the log of the mean of ``exp(values)``."""
    return float(values.max() + np.log(max(relative_weights(values).mean(), 1e-300)))


@dataclass(frozen=True)
class RunningEvidence:
    """The product of the stages' mean weights so far."""

    #: One for each island while annealing.
    log_z: np.ndarray
    variance: float
    #: Each parent's share of the relative error in the last mean weight.
    influence: np.ndarray

    @classmethod
    def initial(cls, walkers: int) -> RunningEvidence:
        return cls(np.zeros(1), 0.0, np.zeros(walkers))

    @classmethod
    def of(cls, estimate: Estimate) -> RunningEvidence:
        """Return the evidence of a finished chain."""
        return cls(np.array([estimate.log_z]), estimate.variance, np.empty(0))

    @property
    def estimate(self) -> Estimate:
        return Estimate(log_mean_exp(self.log_z), max(self.variance, 0.0))

    def corrected(self, bias: float) -> RunningEvidence:
        """Add what a stage's log weight is expected to lack."""
        variance = self.variance + VARIANCE_PER_BIAS * abs(bias)
        return RunningEvidence(self.log_z + bias, variance, self.influence)

    def reweighted(self, log_weights: np.ndarray, parents: np.ndarray) -> RunningEvidence:
        """Take in log weights (island, walker, record), given each walker's parent.

        Walkers are nearly independent (Dau and Chopin 2022). What is left of their dependence is
        counted by summing siblings, and by their covariance with their parent's influence.
        """
        weights = [relative_weights(island) for island in log_weights]
        influence = np.concatenate([(w.mean(axis=1) / w.mean() - 1) / len(w) / 2 for w in weights])
        families = np.bincount(parents, influence, minlength=len(self.influence))
        added = float(families @ families + 2 * families @ self.influence)
        log_z = self.log_z + [log_mean_exp(island) for island in log_weights]
        return RunningEvidence(log_z, self.variance + added, influence)


def bridge(at_draws: np.ndarray, at_proposals: np.ndarray, effective: float) -> Estimate | None:
    """Estimate the evidence by bridge sampling (Meng and Wong 1996).

    The arguments are log(unnormalised posterior / proposal density) at posterior draws, whose
    effective size is ``effective``, and at independent draws from the proposal. The variance is
    that of Fruehwirth-Schnatter (2004). Return None if the two overlap too little to tell.
    """
    odds = np.log(effective / len(at_proposals))

    def terms(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(at_proposals - log_z + odds), expit(log_z - at_draws - odds)

    def imbalance(log_z: float) -> float:
        from_proposals, from_draws = terms(log_z)
        return float(from_proposals.sum() - effective * from_draws.mean())

    low, high = np.quantile(at_draws, [0.01, 0.99], method="nearest") + np.array([-50, 50])
    if not (np.isfinite([low, high]).all() and imbalance(low) > 0 > imbalance(high)):
        return None
    log_z = brentq(imbalance, low, high, xtol=1e-6, maxiter=2000)
    from_proposals, from_draws = terms(log_z)
    if from_proposals.sum() < LEAST_OVERLAP:
        return None
    variance = from_proposals.var() / from_proposals.mean() ** 2 / len(at_proposals)
    variance += from_draws.var() / from_draws.mean() ** 2 / effective
    return Estimate(log_z, float(variance))


def combine(annealed: Estimate, bridged: Estimate) -> Estimate:
    """Weight two estimates by their precision, unless they clash.

    Annealing runs low when a narrow region that ends up with most of the mass is found late, by
    the moves rather than by the weights. The draws, and so the bridge, are right all the same.
    A bridge that runs low has no such excuse, and then the variance says so.
    """
    total = annealed.variance + bridged.variance + 1e-300
    gap = bridged.log_z - annealed.log_z
    if gap > CLEARLY_HIGHER * np.sqrt(total):
        return bridged
    if gap < -CLEARLY_LOWER * np.sqrt(total):
        return Estimate(annealed.log_z + gap / 2, gap**2 / 4)
    share = annealed.variance / total
    return Estimate(annealed.log_z + share * gap, share * bridged.variance)
