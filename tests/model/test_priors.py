"""A constraint on one variable leaves every kind of prior beside it as PyMC draws it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nonempirical as pne


def transformed():
    pm.ZeroSumNormal("zero_sum", shape=3)
    pm.VonMises("angle", 2.5, 1)
    pm.Uniform("nested", 0, pm.Beta("share", 2, 3))
    pm.MvNormal("pair", [1, 2], [[1, 0.9], [0.9, 1]])


def discrete():
    pm.Bernoulli("flags", [0.1, 0.6])
    pm.Binomial("hits", pm.DiscreteUniform("tries", 1, 6), 0.4)
    pm.Multinomial("split", 4, [0.2, 0.3, 0.5])


def composed():
    pm.TruncatedNormal("clipped", 0, 1, lower=1)
    pm.NormalMixture("mixed", [0.3, 0.7], [-3, 3], 1)
    pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), steps=2)
    pm.CustomDist("custom", dist=lambda size: 2 * pm.Gamma.dist(3, 1, size=size))


def covariance():
    pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Gamma.dist(5, 5))


@pytest.mark.parametrize(
    "priors",
    [
        discrete,
        *(pytest.param(p, marks=pytest.mark.slow) for p in (transformed, composed, covariance)),
    ],
)
def test_priors_are_kept(priors, seed):
    with pm.Model() as model:
        priors()
        expected = pm.draw(model.free_RVs, 4000, random_seed=seed, mode="FAST_COMPILE")
        names = [rv.name for rv in model.free_RVs]
        pne.Constraint("far", pm.Normal("x") >= 3.5)
        idata = pne.sample(random_seed=seed, progressbar=False)
    assert pne.evidence(idata).log_z == pytest.approx(stats.norm.logsf(3.5), abs=0.25)
    for name, draws in zip(names, expected, strict=True):
        ours = idata["posterior"][name]
        assert np.abs((ours.mean(("chain", "draw")) - draws.mean(0)) / draws.std(0)).max() < 0.12, (
            name
        )
        assert ours.std(("chain", "draw")).values == pytest.approx(draws.std(0), rel=0.12), name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_missing_data_and_a_noisy_scan(seed):
    def step(level, rng):
        rng, noise = pt.random.normal(rng=rng, return_next_rng=True)
        return level + noise, rng

    with pm.Model():
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=np.array([1.0, np.nan]))
        start = [x, pt.random.shared_rng(seed=0)]
        path, _ = pytensor.scan(step, outputs_info=start, n_steps=4, return_updates=False)
        pne.Constraint("rose", path[-1] >= 4)
        idata = pne.sample(500, chains=2, random_seed=seed, progressbar=False)
    expected = stats.norm.logpdf(1, 0, 2**0.5) + stats.norm.logsf(4, 0.5, 4.5**0.5)
    assert pne.evidence(idata).log_z == pytest.approx(expected, abs=0.25)
    assert idata["constraints"]["rose"].min() >= 4
