"""The bias in the evidence that comes of fitting the boosts on the particles that they weigh.

A branch that is short of particles by chance gets too large a boost, and gains mass that those
particles do not show. As in Takeuchi's criterion, each boost costs the covariance of its error with
its branch's share. That is slight for one branch, and adds up over dozens.
"""

import numpy as np

from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.resampling import relative_weights
from pymc_nonempirical.smc.state import Population


def boost_bias(population: Population, log_weights: np.ndarray, level: Level) -> float:
    """Return by how much the log of the mean weight that leads to a level is too low."""
    old, new = population.level.branching, level.branching
    # A release lowers the boosts without looking at any branch.
    if not new or (population.level.reaches(level) and (old.thresholds == new.thresholds).all()):
        return 0.0
    gaps, weights = population.particles["gaps"], relative_weights(log_weights.ravel())
    weights /= weights.sum()
    by_walker = weights.reshape(population.walks.shape)

    def errors(is_counted: np.ndarray) -> np.ndarray:
        """Return each walker's part in the error of each branch's share."""
        parts = np.einsum("wr,wrb->wb", by_walker, is_counted.reshape(*by_walker.shape, -1))
        return parts - np.outer(by_walker.sum(axis=1), parts.sum(axis=0))

    inside = (gaps <= new.thresholds) & (new.log_boosts > 0)
    factors = np.repeat(new.log_factors(gaps), np.diff(new.starts, append=gaps.shape[1]), axis=1)
    covariances = (errors(inside) * errors(inside & (new.log_boosts == factors))).sum(axis=0)
    shares = weights @ inside
    return float(np.sum(covariances / np.maximum(shares * (1 - shares), 1e-12)))
