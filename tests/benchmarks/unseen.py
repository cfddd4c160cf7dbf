"""Ordinary models, without constraints, that the sampler was not tuned on.

Each function adds its variables to the current model, and returns the true mean and standard
deviation of ``x``, and the true log evidence: in closed form or by quadrature.
"""

import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_nonempirical as pne
from tests.problems import weighted


def on_a_grid(log_density, *axes):
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    values = log_density(*points.T)
    log_z = special.logsumexp(values) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    return *weighted(points, np.exp(values - values.max())), log_z


def regression(columns=40, rows=200):
    """Many dimensions: correlated predictors."""
    rng = np.random.default_rng(11)
    design = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = design @ rng.normal(size=columns) + 3 * rng.normal(size=rows)
    pm.Normal("y", design @ pm.Normal("x", shape=columns), 3, observed=y)
    precision = np.eye(columns) + design.T @ design / 9
    mean = np.linalg.solve(precision, design.T @ y / 9)
    log_z = (
        stats.norm.logpdf(y, design @ mean, 3).sum()
        - (mean @ mean + np.linalg.slogdet(precision)[1]) / 2
    )
    return mean, np.sqrt(np.diag(np.linalg.inv(precision))), log_z


def sixteen_modes():
    """Several modes, of unequal weight: only squares are observed."""
    pm.Normal("y", pm.Normal("x", 0.3, 1.5, shape=4) ** 2, 0.3, observed=np.full(4, 4.0))
    one = lambda x: stats.norm.logpdf(x, 0.3, 1.5) + stats.norm.logpdf(4, x**2, 0.3)
    mean, sd, log_z = on_a_grid(one, np.linspace(-4, 4, 20_001))
    return mean, sd, 4 * log_z


def thin_ring():
    """A thin curved region."""
    x = pm.Normal("x", [1.0, 0.0], 2)
    pm.Normal("y", (x**2).sum() ** 0.5, 0.02, observed=3.0)
    density = lambda a, b: (
        stats.norm.logpdf(a, 1, 2)
        + stats.norm.logpdf(b, 0, 2)
        + stats.norm.logpdf(3, np.hypot(a, b), 0.02)
    )
    return on_a_grid(density, *[np.linspace(-3.3, 3.3, 1401)] * 2)


def gamma_poisson():
    """Hierarchical: twelve rates with a common scale."""
    counts = np.array([0, 1, 1, 2, 3, 3, 5, 7, 8, 12, 15, 26])
    rates = pm.Gamma("rates", 2, pm.LogNormal("x"), shape=12)
    pm.Poisson("y", rates, observed=counts)
    density = lambda x: (
        stats.lognorm.logpdf(x, 1)
        + stats.nbinom.logpmf(counts[:, None], 2, x / (1 + x)).sum(axis=0)
    )
    return on_a_grid(density, np.linspace(0.01, 3, 5001))


def change_point():
    """Discrete: when a rate changed."""
    counts = np.random.default_rng(12).poisson(np.where(np.arange(60) < 25, 4, 2.5))
    x, rates = pm.DiscreteUniform("x", 1, 59), pm.Exponential("rates", 0.3, shape=2)
    pm.Poisson("y", pm.math.switch(np.arange(60) < x, rates[0], rates[1]), observed=counts)
    side = lambda total, n: np.log(0.3) + special.gammaln(total + 1) - (total + 1) * np.log(n + 0.3)
    before = np.cumsum(counts)
    constant = -np.log(59) - special.gammaln(counts + 1).sum()
    density = lambda k: side(before[k - 1], k) + side(before[-1] - before[k - 1], 60 - k) + constant
    return on_a_grid(density, np.arange(1, 60))


def drug_in_plasma():
    """An ODE: absorption and clearance, which has a closed form to check against."""
    times = np.array([0.5, 1, 2, 4, 8, 12])
    exact = lambda a, c: (
        10 * a / (a - c) * (np.exp(-c * times[:, None]) - np.exp(-a * times[:, None]))
    )
    y = exact(1.1, 0.25)[:, 0] + np.random.default_rng(13).normal(0, 0.5, 6)
    x = pm.Uniform("x", [0.6, 0.05], [3, 0.55])
    rates = lambda t, amount, x: [-x[0] * amount[0], x[0] * amount[0] - x[1] * amount[1]]
    pm.Normal("y", pne.ode.solve(rates, [10.0, 0.0], times, args=(x,))[:, 1], 0.5, observed=y)
    density = lambda a, c: (
        stats.norm.logpdf(y[:, None], exact(a, c), 0.5).sum(axis=0) - np.log(2.4 * 0.5)
    )
    return on_a_grid(density, np.linspace(0.6, 3, 601), np.linspace(0.05, 0.55, 601))


MODELS = [regression, sixteen_modes, thin_ring, gamma_poisson, change_point, drug_in_plasma]
