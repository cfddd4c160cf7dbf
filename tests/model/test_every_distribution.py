"""Each distribution that PyMC exports is right as a prior, or is refused by name."""

import inspect

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import Distribution

from pymc_nonempirical.model import prior_checks
from pymc_nonempirical.model.compiled import CompiledModel

COV, W = np.array([[1, 0.6], [0.6, 2]]), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
MEAN, SHARES, CUTS = np.array([1.0, -1]), np.array([0.2, 0.3, 0.5]), np.array([-1.0, 1])
normal = lambda: pm.Normal.dist(1, 2)
pair = lambda: pm.MvNormal.dist(MEAN, COV)
#: The arguments of each, as a dict or as a function that makes them inside a model.
ARGUMENTS = {
    "AR": lambda: {"rho": [0.5], "sigma": 1.5, "init_dist": normal(), "steps": 2},
    "AsymmetricLaplace": {"kappa": 2, "mu": 1, "b": 1.5},
    "Bernoulli": {"p": 0.3},
    "Beta": {"alpha": 2, "beta": 0.3},
    "BetaBinomial": {"alpha": 2, "beta": 3, "n": 7},
    "Binomial": {"n": 7, "p": 0.3},
    "CAR": {"mu": np.ones(3), "W": W, "alpha": 0.5, "tau": 4.0},
    "Categorical": {"p": SHARES},
    "Cauchy": {"alpha": 1, "beta": 2},
    "Censored": lambda: {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 3},
    "ChiSquared": {"nu": 0.2},
    "DiracDelta": {"c": 1.5},
    "Dirichlet": {"a": [0.2, 2, 3]},
    "DirichletMultinomial": {"n": 5, "a": [1.0, 2, 3]},
    "DiscreteUniform": {"lower": -2, "upper": 4},
    "DiscreteWeibull": {"q": 0.7, "beta": 1.3},
    "EulerMaruyama": lambda: {
        "dt": 0.5,
        "sde_fn": lambda x, a: (-a * x, 1.5),
        "sde_pars": (0.5,),
        "init_dist": normal(),
        "steps": 2,
    },
    "ExGaussian": {"mu": 1, "sigma": 2, "nu": 3},
    "Exponential": {"lam": 2},
    "Flat": {},
    "GARCH11": {"omega": 1.0, "alpha_1": 0.3, "beta_1": 0.4, "initial_vol": 2.0, "steps": 2},
    "Gamma": {"alpha": 0.3, "beta": 2},
    "GaussianRandomWalk": lambda: {"mu": 1, "sigma": 2, "init_dist": normal(), "steps": 2},
    "Geometric": {"p": 0.3},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfFlat": {},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "HurdleGamma": {"psi": 0.7, "alpha": 2, "beta": 3},
    "HurdleLogNormal": {"psi": 0.7, "mu": 0.5, "sigma": 0.6},
    "HurdleNegativeBinomial": {"psi": 0.7, "mu": 3, "alpha": 2},
    "HurdlePoisson": {"psi": 0.7, "mu": 3},
    "HyperGeometric": {"N": 20, "k": 8, "n": 6},
    "ICAR": {"W": W},
    "Interpolated": {"x_points": np.arange(4.0), "pdf_points": np.array([0.1, 1, 0.3, 0.5])},
    "InverseGamma": {"alpha": 0.3, "beta": 2},
    "KroneckerNormal": {"mu": np.ones(4), "covs": [COV, 2 * COV], "sigma": 0.5},
    "Kumaraswamy": {"a": 2, "b": 3},
    "LKJCholeskyCov": lambda: {"n": 3, "eta": 2, "sd_dist": pm.Gamma.dist(5, 5)},
    "LKJCorr": {"n": 3, "eta": 2},
    "Laplace": {"mu": 1, "b": 2},
    "LogNormal": {"mu": 1, "sigma": 1000},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 1, "sigma": 2},
    "MatrixNormal": {"mu": np.ones((2, 2)), "rowcov": COV, "colcov": COV[::-1, ::-1]},
    "Mixture": lambda: {"w": [0.3, 0.7], "comp_dists": [normal(), pm.Laplace.dist(-2, 1)]},
    "Moyal": {"mu": 1, "sigma": 2},
    "Multinomial": {"n": 5, "p": SHARES},
    "MvGaussianRandomWalk": lambda: {"mu": MEAN, "cov": COV, "init_dist": pair(), "steps": 1},
    "MvNormal": {"mu": MEAN, "cov": COV},
    "MvStudentT": {"nu": 4, "mu": MEAN, "scale": COV},
    "MvStudentTRandomWalk": lambda: {
        "nu": 4,
        "mu": MEAN,
        "scale": COV,
        "init_dist": pair(),
        "steps": 1,
    },
    "NegativeBinomial": {"mu": 3, "alpha": 2},
    "Normal": {"mu": 1, "sigma": 2},
    "NormalMixture": {"w": [0.3, 0.7], "mu": [-2, 1], "sigma": [1, 2]},
    "OrderedLogistic": {"eta": 0.5, "cutpoints": CUTS},
    "OrderedMultinomial": {"eta": 0.5, "cutpoints": CUTS, "n": 5},
    "OrderedProbit": {"eta": 0.5, "cutpoints": CUTS},
    "Pareto": {"alpha": 2, "m": 3},
    "Poisson": {"mu": 3},
    "PolyaGamma": {"h": 1, "z": 2},
    "RandomWalk": lambda: {"init_dist": normal(), "innovation_dist": normal(), "steps": 2},
    "Rice": {"nu": 2, "sigma": 1.5},
    "Simulator": {"fn": lambda rng, size: rng.normal(size=size)},
    "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": {"a": 2, "b": 4, "mu": 1, "sigma": 2},
    "StickBreakingWeights": {"alpha": 2, "K": 2},
    "StudentT": {"nu": 3, "mu": 1, "sigma": 2},
    "Triangular": {"lower": -1, "upper": 3, "c": 0},
    "Truncated": lambda: {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 3},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0, "upper": 3},
    "Uniform": {"lower": -1, "upper": 3},
    "VonMises": {"mu": 2.5, "kappa": 1.5},
    "Wald": {"mu": 2, "lam": 3, "alpha": 1},
    "Weibull": {"alpha": 0.3, "beta": 2},
    "Wishart": {"nu": 4, "V": COV},
    "ZeroInflatedBinomial": {"psi": 0.7, "n": 7, "p": 0.4},
    "ZeroInflatedNegativeBinomial": {"psi": 0.7, "mu": 3, "alpha": 2},
    "ZeroInflatedPoisson": {"psi": 0.7, "mu": 3},
    "ZeroSumNormal": {"sigma": 2, "shape": 3},
}
# PolyaGamma needs a package that is not installed with PyMC.
REFUSED = {"PolyaGamma", "Simulator"}
NOT_DISTRIBUTIONS = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
TESTED_ELSEWHERE = {"CustomDist", "DensityDist", "Lognormal", "WishartBartlett"}


def test_none_is_left_out():
    exported = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    is_one = lambda kind: issubclass(kind, Distribution) or hasattr(kind, "dist")
    names = {name for name, kind in exported.items() if inspect.isclass(kind) and is_one(kind)}
    assert names - NOT_DISTRIBUTIONS - TESTED_ELSEWHERE <= ARGUMENTS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", ARGUMENTS)
def test_draws_follow_the_density(name, seed):
    with pm.Model() as model:
        arguments = ARGUMENTS[name]
        getattr(pm, name)("x", **arguments() if callable(arguments) else arguments)
        pm.Potential("nothing", pt.zeros(()))
    if name in REFUSED:
        with pytest.raises(ValueError, match="prior of 'x'"):
            CompiledModel(model, var_names=[])
        return
    compiled, rng = CompiledModel(model, var_names=[]), np.random.default_rng(seed)
    draws = compiled.draw(8000, rng)
    assert len(draws) == 8000
    # An improper prior has a proper stand-in, and the likelihood makes up the difference.
    log_prior = lambda positions: compiled.evaluate(positions, rng)["log_prior"]
    prior_checks.check_balance("x", slice(None), draws, log_prior)

    if compiled.target.normalised:
        # Over as many draws from p as from q, q / (p + q) averages 1/2 if p integrates to 1.
        centres, width = draws[:300], 0.3 * np.subtract(*np.quantile(draws, [0.75, 0.25], axis=0))
        points = centres[rng.integers(300, size=8000)] + width * rng.normal(size=draws.shape)
        kernel = lambda at: np.exp(-(((at[:, None] - centres) / width) ** 2).sum(-1) / 2).mean(1)
        both = np.vstack([draws[300:], points[300:]])
        q, p = kernel(both) / np.prod(width * (2 * np.pi) ** 0.5), np.exp(log_prior(both))
        share = q / (p + q)
        assert share.mean() == pytest.approx(0.5, abs=0.01)
