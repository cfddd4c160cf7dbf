"""Large models under constraints. Each is built with or without its statement.

``state(name, statement)`` receives the statement, so that a peer can be given none or a Potential.
"""

import runpy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests import posteriordb
from tests.benchmarks.harness import SHARED


class Large(NamedTuple):
    build: Callable
    #: log Z, then the means and sds of the named variables, one after the other; None if unknown.
    answer: tuple | None
    names: list[str]

    def model(self, state):
        with pm.Model() as model:
            self.build(state)
        return model


def by_quadrature(name, size):
    return runpy.run_path(str(SHARED / "reference" / "large_models.py"))[name](size)


def population(size):
    y, answer = by_quadrature("population", size)

    def build(state):
        x = pm.GaussianRandomWalk("x", sigma=0.2, init_dist=pm.Normal.dist(1, 1), steps=size - 1)
        pm.Normal("y", x, 0.5, observed=y)
        state("floor", x >= 0)

    return Large(build, answer, ["x"])


def monotone(size):
    y, answer = by_quadrature("monotone", size)

    def build(state):
        x = pm.Normal("x", 0, 2, shape=size)
        pm.Normal("y", x, 0.3, observed=y)
        state("rising", pt.diff(x) >= 0)

    return Large(build, answer, ["x"])


def groups(size, centred=True):
    (y, s), answer = by_quadrature("groups", size)

    def build(state):
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        if centred:
            b = pm.Normal("b", mu, tau, shape=size)
        else:
            b = pm.Deterministic("b", mu + tau * pm.Normal("z", shape=size))
        pm.Normal("y", b, s, observed=y)
        state("negative", b <= 0)

    return Large(build, answer, ["mu", "tau", "b"])


def non_centred_groups(size):
    return groups(size, centred=False)


def ball(size):
    """Normal variables inside a ball that holds a billionth of their mass."""
    limit = stats.chi2.ppf(1e-9, size)
    sd = np.sqrt(stats.chi2.cdf(limit, size + 2) / 1e-9)
    build = lambda state: state("inside", (pm.Normal("x", shape=size) ** 2).sum() <= limit)
    return Large(build, (np.log(1e-9), np.zeros(size), np.full(size, sd)), ["x"])


def signed_means(size):
    """Independent means that are known to be positive, some of them against their data."""
    y = np.linspace(-1, 2, size)
    cut = stats.truncnorm(-y / 2**0.5, np.inf, y / 2, 0.5**0.5)
    log_z = np.sum(stats.norm.logpdf(y, 0, 2**0.5) + special.log_ndtr(y / 2**0.5))

    def build(state):
        pm.Normal("y", x := pm.Normal("x", shape=size), observed=y)
        state("positive", x > 0)

    return Large(build, (log_z, cut.mean(), cut.std()), ["x"])


def capped_scales(size):
    """Log-normal variables under caps, which are curved walls in the sampler's coordinates."""
    caps = np.linspace(-1, 2, size)
    below = lambda power: np.exp(power**2 / 2) * special.ndtr(caps - power) / special.ndtr(caps)
    build = lambda state: state("capped", pm.LogNormal("x", shape=size) < np.exp(caps))
    answer = special.log_ndtr(caps).sum(), below(1), np.sqrt(below(2) - below(1) ** 2)
    return Large(build, answer, ["x"])


def autoregression(size):
    rng, x = np.random.default_rng(0), np.ones(size)
    for t in range(1, size):
        x[t] = abs(0.08 + 0.85 * x[t - 1] + 0.25 * rng.normal())
    y = x + 0.25 * rng.normal(size=size)

    def build(state):
        rho, sigma = pm.Normal("rho", [0, 0.5], 0.5), pm.HalfNormal("sigma")
        first = pm.Normal.dist(1, 1)
        x = pm.AR("x", rho, sigma, constant=True, init_dist=first, steps=size - 1)
        pm.Normal("y", x, 0.25, observed=y)
        state("floor", x >= 0)

    return Large(build, None, ["rho", "sigma", "x"])


def radon(size=386):
    """In each of the first so many counties, radon is no higher upstairs than in the basement."""
    data, count = posteriordb.data_of("radon_all"), size
    is_kept = data["county_idx"] <= count
    data = {name: data[name][is_kept] for name in ("county_idx", "floor_measure", "log_radon")}
    county = data["county_idx"] - 1

    def build(state):
        effects = []
        for name in ("level", "floor"):
            mean, sd = pm.Normal(f"{name}_mean", 0, 10), pm.HalfNormal(f"{name}_sd")
            effects.append(pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_z", shape=count)))
        mean = effects[0][county] + effects[1][county] * data["floor_measure"]
        pm.Normal("log_radon", mean, pm.HalfNormal("sigma"), observed=data["log_radon"])
        state("lower_upstairs", effects[1] <= 0)

    return Large(
        build, None, ["level_mean", "level_sd", "floor_mean", "floor_sd", "level", "floor"]
    )


def logistic(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(size, 10)) + 0.5 * rng.normal(size=(size, 1))
    y = rng.random(size) < special.expit(x @ np.linspace(0, 1, 10) ** 4 - 0.5)

    def build(state):
        slopes = pm.Normal("slopes", shape=10)
        pm.Bernoulli("y", logit_p=pm.Normal("intercept") + x @ slopes, observed=y)
        state("positive", slopes >= 0)

    return Large(build, None, ["slopes", "intercept"])


def weak_groups(size):
    """A centred hierarchy whose data allow the groups to be all alike: a funnel with a neck."""
    y = -0.5 + np.hypot(0.3, 1) * np.random.default_rng(0).normal(size=size)
    mu, tau = (a.reshape(-1, 1) for a in np.mgrid[-2:1:0.01, 0.001:2:0.002])
    spread, shrinkage = 1 + tau**2, tau**2 / (1 + tau**2)
    squares = size * (y.var() + (y.mean() - mu) ** 2)
    log_weights = stats.norm.logpdf(mu) + stats.halfnorm.logpdf(tau)
    log_weights -= (size * np.log(2 * np.pi * spread) + squares / spread) / 2
    expect = lambda values: special.softmax(log_weights).ravel() @ values.ravel()
    # Given mu and tau, a group's mean is this intercept plus the shrinkage times its datum.
    intercept = mu * (1 - shrinkage)
    mean = np.r_[expect(mu), expect(tau), expect(intercept) + expect(shrinkage) * y]
    of_groups = expect(intercept**2 + shrinkage) + expect(shrinkage**2) * y**2
    square = np.r_[expect(mu**2), expect(tau**2), of_groups + 2 * expect(intercept * shrinkage) * y]

    def build(state):
        pm.Normal(
            "y", pm.Normal("b", pm.Normal("mu"), pm.HalfNormal("tau"), shape=size), observed=y
        )

    log_z = special.logsumexp(log_weights) + np.log(0.01 * 0.002)
    return Large(build, (log_z, mean, np.sqrt(square - mean**2)), ["mu", "tau", "b"])
