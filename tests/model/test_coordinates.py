"""Priors that round to a bound or have atoms come out right, and those that cannot are refused."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_nonempirical as pne
from pymc_nonempirical.model.prior import Prior

NEIGHBOURS = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
CAR_SD = np.linalg.inv(4 * (np.diag(NEIGHBOURS.sum(0)) - NEIGHBOURS / 2))[0, 0] ** 0.5
circular = pm.distributions.transforms.circular


def vague_gamma():
    pm.Poisson("y", pm.Gamma("x", 0.001, 0.001), observed=[0] * 10)
    return 0.001 * np.log(0.001 / 10.001)


def vague_precision():
    data, a = np.array([0.3, -1.2, 2.0, 0.7]), 0.001
    pm.Normal("y", 0, tau=pm.Gamma("x", a, a), observed=data)
    marginal = special.gammaln(a + 2) - special.gammaln(a) - (a + 2) * np.log(a + data @ data / 2)
    return marginal + a * np.log(a) - 2 * np.log(2 * np.pi)


def vague_beta():
    pm.Binomial("y", 5, pm.Beta("x", 0.01, 0.01), observed=5)
    return stats.betabinom.logpmf(5, 5, 0.01, 0.01)


def vague_beta_with_dims():
    pne.Constraint("c", pmd.Beta("x", 0.01, 0.02) > 0.5)
    return stats.beta.logsf(0.5, 0.01, 0.02)


def sparse_dirichlet():
    pm.Multinomial("y", 4, pm.Dirichlet("x", np.full(3, 0.01)), observed=[3, 1, 0])
    return stats.dirichlet_multinomial.logpmf([3, 1, 0], np.full(3, 0.01), 4)


def censored():
    pm.Normal("y", pm.Censored("x", pm.Normal.dist(), lower=0, upper=None), observed=0.0)
    return np.log((stats.norm.pdf(0) + stats.norm.pdf(0, 0, 2**0.5)) / 2)


def hurdle():
    pm.Poisson("y", pm.HurdleGamma("x", psi=0.7, alpha=2, beta=1), observed=0)
    return np.log(0.3 + 0.7 / 4)


def constant():
    pm.Normal("y", pm.Normal("x") + pm.DiracDelta("c", 1.0), observed=2.0)
    return stats.norm.logpdf(1, 0, 2**0.5)


def autoregression():
    pne.Constraint("c", pm.CAR("x", np.zeros(3), NEIGHBOURS, alpha=0.5, tau=4.0)[0] > 1.5)
    return stats.norm.logsf(1.5 / CAR_SD)


def angle():
    pne.Constraint("c", pm.Normal("x", 0, 3, default_transform=circular) > 0)
    return np.log(stats.norm.cdf(np.pi / 3) - 0.5)


@pytest.mark.parametrize(
    "build",
    [
        *(vague_gamma, vague_precision, vague_beta, censored, hurdle, constant, angle),
        *(
            pytest.param(build, marks=pytest.mark.slow)
            for build in (vague_beta_with_dims, sparse_dirichlet, autoregression)
        ),
    ],
)
def test_the_evidence_is_right(build, seed):
    with pm.Model():
        expected = build()
        found = pne.evidence(pne.sample(random_seed=seed, progressbar=False))
    assert found.se < 0.06
    assert found.log_z == pytest.approx(expected, abs=4 * found.se + 1e-3)


def test_an_atom_keeps_its_share(seed):
    with pm.Model():
        total = np.exp(censored())
        x = pne.sample(random_seed=seed, progressbar=False)["posterior"]["x"]
    assert (x == 0).mean() == pytest.approx(stats.norm.pdf(0) / 2 / total, abs=4 * 0.5 / 2000**0.5)


def custom(sd):
    random = lambda rng, size: rng.normal(0, sd, size)
    return pm.CustomDist("x", random=random, logp=lambda x: -(x**2) / 2)


def test_a_custom_prior_whose_halves_agree_is_taken():
    with pm.Model() as model:
        custom(1.0)
    assert Prior(model).dimension == 1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: custom(1.25), "'x' has draws that do not follow"),
        (lambda: pm.Normal("x", pm.Normal.dist(0, 3)), "'x' holds a random variable"),
        (lambda: pm.StudentT("x", nu=0.001), "'x' has .* of its draws on a bound"),
        (
            lambda: pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 9)),
            "'x' puts probability on a single value",
        ),
        (
            lambda: pm.Normal(
                "y", pm.Normal("x"), observed=pm.Minibatch(np.ones(9), batch_size=2), total_size=9
            ),
            "Minibatch",
        ),
    ],
)
def test_a_prior_that_cannot_be_right_is_refused(build, reason):
    with pm.Model(), pytest.raises(ValueError, match=reason):
        build()
        pne.sample(max_evaluations=1, progressbar=False)
