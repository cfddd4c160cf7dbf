"""Models with answers obtained without SMC: closed forms and quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import lgamma

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy import integrate, stats

import pymc_nonempirical as pne

C = pne.Constraint


@dataclass
class Problem:
    build: Callable[[], None]
    log_z: float | None
    # name: (mean, standard deviation)
    moments: dict
    options: dict = field(default_factory=dict)

    def model(self):
        with pm.Model() as model:
            self.build()
        return model


PROBLEMS = {}


def problem(log_z, **moments):
    def register(build):
        PROBLEMS[build.__name__] = Problem(build, log_z, moments)
        return build

    return register


def by_quadrature(density, low, high, name="x"):
    x = np.linspace(low, high, 400_001)
    return {"log_z": np.log(integrate.trapezoid(density(x), x)), name: weighted(x, density(x))}


def weighted(values, weights):
    mean = np.average(values, weights=weights, axis=0)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights, axis=0))


def tail(bound):
    return stats.truncnorm.mean(bound, np.inf), stats.truncnorm.std(bound, np.inf)


def order_statistics(distribution, count):
    x = np.linspace(*distribution.ppf([1e-9, 1 - 1e-9]), 20_001)
    density = lambda k: stats.beta.pdf(distribution.cdf(x), k + 1, count - k) * distribution.pdf(x)
    return tuple(np.transpose([weighted(x, density(k)) for k in range(count)]))


normal = stats.norm


@problem(normal.logsf(5.612), x=tail(5.612))
def far_tail():
    C("far", pm.Normal("x") >= 5.612)


band = stats.truncnorm(6 / 2**0.5, 6.5 / 2**0.5, scale=2**0.5)


@problem(-11.630, a=(band.mean() / 2, np.sqrt(0.5 + band.var() / 4)))
def thin_band():
    C("band", pm.Normal("a") + pm.Normal("b"), lower=6, upper=6.5)


@problem(30 * normal.logsf(1), x=tail(1))
def thirty_tails():
    C("all", pm.Normal("x", shape=30) >= 1)


def _sorted(units):
    x = pm.Normal("x", shape=10)
    C("first", x[0] >= 0)
    C("rising", units * x[1:] >= units * x[:-1])


@problem(-22.036, x=order_statistics(stats.halfnorm, 10))
def sorted_half_normals():
    _sorted(np.linspace(1, 2, 9))


@problem(-22.036, x=order_statistics(stats.halfnorm, 10))
def sorted_in_mixed_units():
    _sorted(np.array([1, 1, 1, 1e6, 1, 1, 1, 1, 1.0]))


two_sided = by_quadrature(lambda x: normal.pdf(x) * ((x <= -4) | (x >= 4.2)), -9, 9)


@problem(**two_sided)
def two_tails():
    x = pm.Normal("x")
    C("either", (x <= -4) | (x >= 4.2))


@problem(**two_sided)
def two_tails_in_mixed_units():
    x = pm.Normal("x")
    C("either", ~((x > -4) & (1e6 * x < 4.2e6)))


tail_with_data = by_quadrature(lambda x: normal.pdf(x) * normal.pdf(1 - x), 2, 9)


@problem(**tail_with_data)
def constraint_and_data():
    x = pm.Normal("x")
    C("high", x >= 2)
    pm.Normal("y", x, 1, observed=1.0)


@problem(**tail_with_data)
def constraint_and_potential():
    x = pm.Normal("x")
    C("high", x >= 2)
    pm.Potential("y", pm.logp(pm.Normal.dist(x, 1), 1.0))


counts = np.arange(12, 60)
many = {"log_z": stats.poisson.logsf(11, 3), "n": weighted(counts, stats.poisson.pmf(counts, 3))}


@problem(**many)
def poisson_tail():
    C("many", pm.Poisson("n", 3) >= 12)


@problem(**many)
def poisson_tail_strict():
    C("many", pm.Poisson("n", 3) > 11)


@problem(normal.logsf(4), x=tail(4))
def staircase():
    C("steps", pt.floor(pm.Normal("x")) >= 4)


fits = normal.pdf(1 - np.arange(3))


@problem(np.log(fits.mean()), k=weighted(np.arange(3), fits))
def categorical_index():
    k = pm.Categorical("k", np.ones(3) / 3)
    pm.Normal("y", pt.as_tensor([0.0, 1, 2])[k], 1, observed=1.0)


@problem(**by_quadrature(lambda x: normal.pdf(x - 2) * normal.pdf(1 - np.sqrt(x)), 0, 10))
def likelihood_with_nan():
    pm.Normal("y", pt.sqrt(pm.Normal("x", 2)), 1, observed=1.0)


@problem(normal.logpdf(0), x=(0, 1e-5))
def sharp_likelihood():
    pm.Normal("y", pm.Normal("x"), 1e-5, observed=0.0)


conjugate = {"log_z": normal.logpdf(1, 0, 2**0.5), "x": (0.5, 0.5**0.5)}


@problem(**conjugate)
def with_initval():
    pm.Normal("y", pm.Normal("x", initval=3), 1, observed=1.0)


@problem(**conjugate)
def with_named_dims():
    pm.modelcontext(None).add_coord("site", ["a"])
    x = pmd.Normal("x", dims="site")
    pmd.Normal("y", x, 1, observed=pmd.as_xtensor(np.ones(1), dims=["site"]))


@problem(None, x=order_statistics(normal(0, 0.5**0.5), 2))
def ordered_pair():
    x = pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    pm.Normal("y", x, 1, observed=np.zeros(2))


@problem(**by_quadrature(lambda x: normal.pdf(x) * normal.sf(3 - x), -6, 9))
def stochastic_constraint():
    C("noisy", pm.Normal("x") + pm.Normal.dist() >= 3)


# Further kinds.


@problem(-lgamma(9), x=order_statistics(stats.expon, 8))
def eight_ordered():
    pm.Exponential("x", 1, shape=8, transform=pm.distributions.transforms.ordered)


first_share = by_quadrature(stats.beta(2, 7).pdf, 0.8, 1)
rest, rest_sd = 1 - first_share["x"][0], first_share["x"][1]
split = stats.beta([3, 4], [4, 3])
others_sd = np.sqrt(
    (rest**2 + rest_sd**2) * (split.var() + split.mean() ** 2) - (rest * split.mean()) ** 2
)


@problem(first_share["log_z"], p=(np.r_[1 - rest, rest * split.mean()], np.r_[rest_sd, others_sd]))
def simplex():
    C("dominant", pm.Dirichlet("p", [2.0, 3, 4])[0] >= 0.8)


effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def _schools_marginal(tau):
    variance = errors**2 + tau[:, None] ** 2
    precision = 1 / 25 + (1 / variance).sum(1)
    misfit = (effects**2 / variance).sum(1) - (effects / variance).sum(1) ** 2 / precision
    scale = np.sqrt(25 * precision * (2 * np.pi * variance).prod(1))
    return stats.halfnorm.pdf(tau, scale=5) * np.exp(-misfit / 2) / scale


@problem(**by_quadrature(_schools_marginal, 0, 40, "tau"))
def centred_hierarchy():
    """The eight schools of Rubin (1981)."""
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=8)
    pm.Normal("y", theta, errors, observed=effects)


def _simulate(rng, x, size):
    return rng.normal(x, 1, size)


abc = by_quadrature(
    lambda x: normal.pdf(x) * normal.pdf(2, x, 1.25**0.5) * 0.5 * (2 * np.pi) ** 0.5, -6, 8
)


@problem(**abc)
def simulator():
    pm.Simulator("y", _simulate, pm.Normal("x"), epsilon=0.5, observed=np.array([2.0]))


# It takes microseconds. `expensive_problems` has one that is emulated.
PROBLEMS["simulator"].options = {"cost": 2e-5}


@problem(normal.logsf(3), x=tail(3))
def opaque_boolean():
    C("flat", pt.isnan(pt.sqrt(3 - pm.Normal("x"))))


clash = normal(0, (1 + 1e4) ** -0.5)


@problem(
    normal.logpdf(0, 0, (1 + 1e-4) ** 0.5) + clash.logsf(2),
    x=tuple(clash.std() * np.array([2 / clash.std() + clash.std() / 2, clash.std() / 2])),
)
def data_against_constraint():
    x = pm.Normal("x")
    C("high", x >= 2)
    pm.Normal("y", x, 0.01, observed=0.0)


@problem(**by_quadrature(lambda x: normal.pdf(x) * normal.sf(x, -4, 0.5), -9, 3))
def uncertain_limit():
    C("low", pm.Normal("x"), upper=pm.Normal("limit", -4, 0.5))


@problem(**by_quadrature(lambda x: normal.pdf(x) * np.where(x >= 1.5, 0.9, 0.1), -8, 8))
def doubted_statement():
    C("high", pm.Normal("x") >= 1.5, confidence=0.9)


# The coral study of Vollert et al. (2025); answers by quadrature.


def coral():
    r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
    cover = lambda t: K * y0 / (y0 + (K - y0) * pm.math.exp(-r * t))
    C("slow_start", cover(5) <= 10)
    C("recovery", K - cover(50), upper=1)
    pm.Normal(
        "survey", cover(np.array([1, 3, 10])), pm.Uniform("sigma", 0, 20), observed=[4, 4, 10]
    )


NO_DATA = {"likelihood": False}
for name, options, log_z, means, sds in [
    (
        "slow_start",
        NO_DATA | {"constraints": ["slow_start"]},
        -0.4331,
        (0.1841, 69.9705, 1.9757, 10),
        (0.1261, 5.7745, 1.3691, 5.7735),
    ),
    (
        "recovery",
        NO_DATA | {"constraints": ["recovery"]},
        -0.3757,
        (0.3277, 69.9429, 2.5746, 10),
        (0.1001, 5.7742, 1.4274, 5.7735),
    ),
    (
        "constraints",
        NO_DATA,
        -1.0927,
        (0.2817, 69.826, 1.6388, 10),
        (0.0942, 5.7749, 1.1775, 5.7735),
    ),
    (
        "data",
        {"constraints": []},
        -8.8528,
        (0.1356, 69.9298, 2.9032, 2.9457),
        (0.065, 5.7754, 1.0894, 3.1316),
    ),
    ("both", {}, -10.1142, (0.2088, 69.2011, 1.9069, 3.8937), (0.0658, 5.7637, 0.9467, 3.4717)),
]:
    moments = dict(zip(("r", "K", "y0", "sigma"), zip(means, sds, strict=True), strict=True))
    PROBLEMS[f"coral_{name}"] = Problem(coral, log_z, moments, options)


def standard_errors(idata, moments):
    """Return (error of the mean, ratio of standard deviations), in units of the true one."""
    errors, ratios = [], []
    for name, (mean, sd) in moments.items():
        draws = idata.posterior[name]
        errors.append(np.ravel((draws.mean(("chain", "draw")).values - mean) / sd))
        ratios.append(np.ravel(draws.std(("chain", "draw")).values / sd))
    return np.concatenate(errors), np.concatenate(ratios)


def assert_matches(idata, problem):
    errors, ratios = standard_errors(idata, problem.moments)
    assert np.abs(errors).max() < 0.1
    assert np.abs(ratios - 1).max() < 0.1
    if problem.log_z is not None:
        assert abs(pne.evidence(idata).log_z - problem.log_z) < 0.25
