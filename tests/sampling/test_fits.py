"""Differential equations with sharp data, which are fitted first and walked on coarse solves."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.program import UNGATED
from pymc_nonempirical.native.coarseness import coarsened
from pymc_nonempirical.sampling import review
from pymc_nonempirical.smc import coarse_walks
from tests.problems import Problem, assert_matches, weighted

# Evenly spaced times cannot tell a frequency from its aliases, each of which is a narrow mode.
TIMES, NOISE, FREQUENCY = np.arange(1, 17) * 0.5, 0.01, 2.3
ALIASES = np.abs(FREQUENCY + 4 * np.pi * np.arange(-1, 2))
DATA = 1.5 * np.cos(FREQUENCY * TIMES) + NOISE * np.random.default_rng(0).standard_normal(16)
BASELINE, PRIOR = np.vander(TIMES / 4 - 1, 4), stats.uniform(1, 15)
SHARP = 0.03


def oscillator(least=0.0):
    """Return the problem whose frequency is known to be above some value."""

    def build():
        frequency, linear = pm.Uniform("frequency", 1, 16), pm.Normal("linear", 0, 2, shape=5)
        spring = lambda t, y: [y[1], -(frequency**2) * y[0]]
        path = pne.ode.solve(spring, [linear[0], 0], TIMES)
        pm.Normal("seen", path[:, 0] + BASELINE @ linear[1:], NOISE, observed=DATA)
        pne.Constraint("fast", frequency > least)

    # Given the frequency, the model is linear and Gaussian.
    grid = np.add.outer(ALIASES[least < ALIASES], np.linspace(-0.005, 0.005, 101)).ravel()
    covariance = lambda design: 4 * design @ design.T + NOISE**2 * np.eye(len(TIMES))
    designs = (np.column_stack([np.cos(frequency * TIMES), BASELINE]) for frequency in grid)
    log_density = [stats.multivariate_normal.logpdf(DATA, cov=covariance(x)) for x in designs]
    log_density += PRIOR.logpdf(grid)
    log_z = logsumexp(log_density) + np.log(grid[1] - grid[0])
    return Problem(build, log_z, {"frequency": weighted(grid, np.exp(log_density - log_z))})


def run(problem, seed):
    return pne.sample(model=problem.model(), random_seed=seed, progressbar=False)


@pytest.mark.parametrize("least", [pytest.param(0.0, marks=pytest.mark.slow), 5.0])
def test_narrow_modes_get_their_weights(least, seed):
    idata = run(problem := oscillator(least), seed)
    assert_matches(idata, problem)
    assert np.isnan(idata["smc"]["log_z_data"]).all(), "It was annealed from the prior."
    removed = pne.diagnose(idata).constraints.loc["fast", "prior_removed"]
    assert removed == pytest.approx(PRIOR.cdf(least), abs=0.1)


@pytest.mark.slow
def test_under_sample_smc(seed):
    with (problem := oscillator()).model():
        options = {"chains": 4, "cores": 1, "random_seed": seed, "progressbar": False}
        assert_matches(pm.sample_smc(1000, kernel=pne.SMCFeatures, **options), problem)


def test_coarse_solves_that_are_wrong_leave_no_bias(monkeypatch, seed):
    monkeypatch.setattr(coarse_walks, "CHOICES", (4,))
    monkeypatch.setattr(coarse_walks, "is_close", lambda errors: True)
    monkeypatch.setattr(coarse_walks, "FEWEST_STEPS", 1)
    with pm.Model() as model:
        rate = pm.Normal("rate", 2, 0.01)
        grown = pne.ode.solve(lambda t, y: rate * y, [1.0], [4.0])
        pm.LogNormal("seen", np.log(grown[0, 0]), SHARP, observed=np.exp(8))
    sd = (0.01**-2 + 16 / SHARP**2) ** -0.5
    log_z = stats.norm.logpdf(0, 0, np.hypot(0.04, SHARP)) - 8
    with coarsened(4):
        error = np.log(grown.eval({rate: 2.0}, mode="FAST_COMPILE").item()) - 8
    assert abs(error) > 0.5 * SHARP
    idata = pne.sample(model=model, random_seed=seed, progressbar=False)
    assert_matches(idata, Problem(None, log_z, {"rate": (2, sd)}))


def test_weak_data_are_reached_from_the_prior(seed):
    with pm.Model():
        rate = pm.Normal("rate", 0, 1, shape=6)
        pm.Normal("seen", pne.ode.solve(lambda t, y: rate, np.zeros(6), 1), 1, observed=np.ones(6))
        idata = pne.sample(random_seed=seed, progressbar=False)
    exact = 6 * stats.norm.logpdf(1, 0, np.sqrt(2))
    assert_matches(idata, Problem(None, exact, {"rate": (0.5, np.sqrt(0.5))}))
    assert np.isfinite(idata["smc"]["log_z_data"]).any()


def test_residuals_follow_each_distribution():
    times, seen = np.array([1.0, 2.0]), np.array([3, 5])
    with pm.Model() as model:
        rate = pm.Normal("rates", shape=6).mean()
        mean = pne.ode.solve(lambda t, y: rate * y, [2.0], times)[:, 0]
        pm.LogNormal("logs", np.log(mean), 0.3, observed=seen)
        pm.Poisson("counts", mean, observed=seen)
        pm.NegativeBinomial("clumped", mu=mean, alpha=4, observed=seen)
        pm.Gamma("skewed", mu=mean, sigma=0.7, observed=seen)
        pm.Normal("direct", rate, 1, observed=0.9)
    compiled = CompiledModel(model, hamiltonian=True, var_names=[])
    out, rng = np.zeros(2 + compiled.target.residuals), np.random.default_rng(0)
    compiled.evaluator.density.call(np.full(6, 0.4), out[:0], out, rng, UNGATED)
    mean = 2 * np.exp(0.4 * times)
    scales = np.sqrt([[0.09] * 2, mean + 0.25, mean + mean**2 / 4 + 0.25, [0.49] * 2])
    misses = np.array([np.log(seen / mean), *[seen - mean] * 3])
    rest = np.log(scales).sum() - stats.norm.logpdf(0.9, 0.4)
    np.testing.assert_allclose(out[2:], [*(misses / scales).ravel(), rest], atol=1e-4)


@pytest.mark.parametrize(("correlation", "tries_again"), [(0.0, False), (1.0, True)])
def test_draws_that_hardly_move_end_the_run_with_a_warning(
    correlation, tries_again, monkeypatch, seed
):
    monkeypatch.setattr(review, "HARDLY_MOVED", correlation)
    with pm.Model():
        rate = pm.Normal("rate", 0, 1, shape=6)
        solved = pne.ode.solve(lambda t, y: rate, np.zeros(6), 1)
        pm.Normal("seen", solved, 0.001, observed=np.ones(6))
        with pytest.warns(pne.CalibrationWarning, match="under-mixed"):
            idata = pne.sample(200, max_steps=1, random_seed=seed, progressbar=False)
    assert (idata["sample_stats"]["attempts"] > 1).all() == tries_again
