import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import cil
from pymc_nonempirical.flows.markov import Kernel, MarkovChain, Point
from tests.flows.models import badly_scaled_gaussian
from tests.problems import PROBLEMS, standard_errors
from tests.smc.invariance import same_distribution

STEPS = [pne.AdaptiveMetropolis, pne.Langevin]
BADLY_FITTED = np.array([[2.0, -0.9], [-0.9, 0.6]])


def run(step, seed, draws=2000, **options):
    defaults = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(draws, step=step, random_seed=seed, **defaults | options)


def assert_near(idata, moments):
    """Allow four standard errors at a kurtosis of 9, and demand enough effective draws."""
    effective = min(float(az.ess(idata, var_names=[name])[name].min()) for name in moments)
    errors, ratios = standard_errors(idata, moments)
    assert effective > 100
    assert np.abs(errors).max() < 4 / np.sqrt(effective)
    assert np.abs(ratios - 1).max() < 4 * np.sqrt(2 / effective)


@pytest.fixture(scope="module")
def curved():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pne.Constraint("curved", x[0] + x[1] ** 2 >= 0.5)
    return model


def keeps_the_distribution(step, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20_000, 2))
    starts, exact = np.split(x[x[:, 0] + x[:, 1] ** 2 >= 0.5][:8000], 2)
    step.setup_chain(rng, 0, len(starts))
    moved = np.array([step.step({"x": start})[0]["x"] for start in starts])
    assert (moved != starts).all(axis=1).mean() > 0.5
    return same_distribution(moved, exact)


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_keeps_the_distribution(curved, kind, seed):
    assert keeps_the_distribution(kind(model=curved, covariance=BADLY_FITTED, moves=10), seed)


def test_unadjusted_langevin_does_not(curved, seed):
    step = pne.Langevin(model=curved, adjusted=False, step_size=0.8, moves=10)
    assert not keeps_the_distribution(step, seed)


@pytest.mark.parametrize(("adjusted", "variance"), [(True, 1), (False, 1 / (1 - 0.5 / 2))])
def test_the_bias_of_langevin_on_a_gaussian(adjusted, variance, seed):
    with pm.Model():
        pm.Normal("x", shape=2)
        step = pne.Langevin(adjusted=adjusted, step_size=0.5, adapt=False, moves=4)
        x = run(step, seed, 3000, tune=10).posterior["x"].values
    assert x.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / x.size) * 1.1)


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_learns_a_badly_scaled_gaussian(kind, seed):
    model, mean, covariance = badly_scaled_gaussian(6)
    with model:
        idata = run(kind(), seed)
    assert_near(idata, {"x": (mean, np.sqrt(np.diag(covariance)))})
    scaling = idata.sample_stats["scaling"].values
    assert (scaling == scaling[:, :1]).all()
    wanted = 0.574 if kind is pne.Langevin else 0.27
    assert float(idata.sample_stats["accept"].mean()) == pytest.approx(wanted, abs=0.08)


def test_a_start_is_found_and_processes_give_the_same_draws(curved, seed):
    with curved:
        step = pne.AdaptiveMetropolis()
        draws = [run(step, seed, 200, tune=200, cores=n).posterior["x"].values for n in (1, 2)]
    assert (draws[0][..., 0] + draws[0][..., 1] ** 2 >= 0.5).all()
    assert not np.array_equal(*draws[0])
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize(
    "name",
    [
        "stochastic_constraint",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                *("far_tail", "poisson_tail", "categorical_index", "with_named_dims", "simplex"),
                *("ordered_pair", "likelihood_with_nan", "simulator", "coral_both"),
            )
        ),
    ],
)
def test_adaptive_metropolis_on_other_kinds_of_model(name, seed):
    with PROBLEMS[name].model():
        assert_near(run(pne.AdaptiveMetropolis(moves=8), seed), PROBLEMS[name].moments)


def test_a_noisy_value_is_kept_unless_recomputing_is_asked_for(seed):
    """The estimate's mean is a standard normal density, and its noise grows to the right."""
    rng = np.random.default_rng(seed)

    def estimate(x):
        noise = 0.2 + 1.3 * (x[0] > 0)
        return Point(x, -(x[0] ** 2) / 2 + noise * rng.normal() - noise**2 / 2, x[:0])

    def share_to_the_right(**options):
        chain = MarkovChain(
            Kernel(np.eye(1), 2.4, 0.44, noisy=True, **options), estimate, 2000, rng
        )
        here, right = estimate(np.zeros(1)), 0
        for _ in range(40_000):
            here, _ = chain.move(here)
            right += here.position[0] > 0
        return right / 40_000

    assert share_to_the_right() == pytest.approx(0.5, abs=0.06)
    assert share_to_the_right(recompute_after=1) < 0.42


def test_a_cil_model_is_simulated_once_a_move(seed):
    calls = []

    def simulate(rng, scale, size):
        calls.append(scale)
        return rng.normal(0, scale, (size, 3))

    observed = np.random.default_rng(seed).normal(0, 2, (1000, 3))
    with pm.Model():
        cil.CIL("fit", simulate, pm.Uniform("scale", 0.5, 8), observed=observed, block_size=25)
        step = pne.AdaptiveMetropolis()
        calls.clear()
        stats = run(step, seed, 100, tune=0, chains=1, initvals={"scale": 2.0}).sample_stats
        assert len(calls) == 101
        assert 1 < len(np.unique(stats["lp"])) < 100
        scale = run(step, seed, 1500, chains=1).posterior["scale"].values
        assert abs(scale.mean() - 2) < scale.std() < 0.6
        with pytest.raises(ValueError, match="noisy"):
            pne.Langevin()


@pytest.mark.slow
def test_other_steps_are_still_refused_a_stochastic_constraint(seed):
    with PROBLEMS["stochastic_constraint"].model():
        pne.AdaptiveMetropolis()
        with pytest.raises(ValueError, match="stochastic simulation"):
            run(pm.Metropolis(), seed, 5, tune=0)


@pytest.mark.slow
def test_steps_share_a_model_and_see_new_data(seed):
    with pm.Model():
        centre = pm.Data("centre", np.array([0.0]))
        on = pm.Bernoulli("on", 0.3)
        x = pm.Normal("x", centre[0] + on)
        steps = [pne.Langevin([x]), pne.AdaptiveMetropolis([on], moves=3)]
        pm.set_data({"centre": np.array([5.0])})
        idata = run(steps, seed)
        with pytest.raises(ValueError, match="discrete"):
            pne.Langevin()
    assert_near(idata, {"on": (0.3, 0.21**0.5), "x": (5.3, 1.21**0.5)})


@pytest.mark.slow
def test_langevin_enters_where_the_gradient_is_nan(seed):
    with pm.Model():
        x = pm.Normal("x", initval=1.0)
        # Zero everywhere, but below 0 its gradient is 0 times infinity.
        pm.Potential("flat", 1e-12 * pm.math.sqrt(x * (x > 0)))
        assert_near(run(pne.Langevin(), seed), {"x": (0, 1)})


@pytest.mark.slow
def test_no_valid_start_is_an_error(seed):
    with pm.Model():
        pne.Constraint("negative", pm.Normal("x") ** 2 <= -1)
        with pytest.raises(pne.CalibrationError, match="initvals"):
            run(pne.AdaptiveMetropolis(), seed)


@pytest.mark.parametrize(
    "options",
    [{"moves": 0}, {"scale": -1}, {"covariance": [[1, 2], [2, 1]]}, {"covariance": [1, 1, 1]}],
)
def test_bad_settings_are_named(curved, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pne.AdaptiveMetropolis(model=curved, **options)
