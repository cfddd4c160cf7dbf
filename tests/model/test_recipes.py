"""The compiled stand-ins for SciPy's samplers, against the originals."""

import numpy as np
import pymc as pm
from scipy import stats

from pymc_nonempirical.model.prior import Prior


def test_draws_are_compiled_and_follow_their_distributions(seed):
    with pm.Model() as model:
        pm.TruncatedNormal(
            "two_sided", [0, 0, 3, 60], 1.5, lower=[-1, 4, -9, 0], upper=[2, 5, 0, 1]
        )
        pm.TruncatedNormal("one_sided", [-80, 1], 2, lower=0, shape=(2, 2))
        pm.SkewNormal("skewed", mu=1, sigma=2, alpha=[-3, 0.5])
        pm.Rice("rice", nu=2, sigma=1.5)
        pm.Wald("wald", mu=2, lam=3, alpha=1)
        pm.Moyal("moyal", 1, 2)
        pm.DiscreteUniform("whole", [-2, -3], [3, -1])
        pm.BetaBinomial("hits", alpha=2, beta=3, n=pm.DiscreteUniform("tries", 3, 9))
    prior, rng = Prior(model), np.random.default_rng(seed)
    assert prior.program.is_native
    positions = np.empty((1500, prior.dimension))
    for position in positions:
        prior.program.call(position[:0], position[:0], position, rng)
    expected = pm.draw(model.free_RVs, 1500, random_seed=seed, mode="FAST_COMPILE")
    for (name, ours), theirs in zip(prior.parameters(positions).items(), expected, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-5, name
