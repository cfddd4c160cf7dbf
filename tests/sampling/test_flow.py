from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_nonempirical as pne
from examples import lorenz
from tests.flows import models
from tests.problems import PROBLEMS, standard_errors

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
gaussian, banana = cache(models.badly_scaled_gaussian), cache(models.banana)


def flow(model, seed, particles=200, **options):
    options = {"progressbar": False, "cores": 1} | options
    return pne.sample_flow(particles, model=model, random_seed=seed, **options)


def stat(idata, name):
    return idata.sample_stats[name].item()


def assert_near(idata, moments):
    """Allow four standard errors of as many independent draws, at a kurtosis of 9."""
    errors, ratios = standard_errors(idata, moments)
    error = idata.posterior.sizes["draw"] ** -0.5
    assert np.abs(errors).max() < 4 * error
    assert np.abs(ratios - 1).max() < 4 * np.sqrt(2) * error


@pytest.mark.parametrize(
    ("method", "dimension"),
    [("svgd", 2), slow("svgd", 20), slow("svgd", 50), slow("blob", 1), ("blob", 2)],
)
def test_the_flow_alone_finds_a_badly_scaled_gaussian(method, dimension, seed):
    model, mean, covariance = gaussian(dimension)
    idata = flow(model, seed, method=method, correct=False)
    points, sd = idata.posterior["x"].values[0], np.sqrt(np.diag(covariance))
    assert stat(idata, "converged") and not stat(idata, "corrected")
    assert np.abs((points.mean(axis=0) - mean) / sd).max() < 0.05
    found = np.atleast_2d(np.cov(points.T, bias=True))
    assert np.abs((found - covariance) / np.outer(sd, sd)).max() < 0.1


@pytest.mark.parametrize("method", ["svgd", "blob"])
def test_the_flow_alone_finds_a_banana(method, seed):
    model, mean, sd = banana()
    errors, ratios = standard_errors(
        flow(model, seed, method=method, correct=False), {"x": (mean, sd)}
    )
    assert np.abs(errors).max() < 0.1
    assert np.abs(ratios - 1).max() < 0.1


def test_good_particles_pass_their_test_unchanged(seed):
    model, *_ = gaussian(2)
    tested, untested = flow(model, seed, cores=2), flow(model, seed, correct=False)
    assert stat(tested, "shift") < 0.15 and not stat(tested, "corrected")
    np.testing.assert_array_equal(tested.posterior["x"], untested.posterior["x"])


def test_a_flow_cut_short_is_mended_or_warned_of(seed):
    model, mean, sd = banana()
    idata = flow(model, seed, 1001, max_steps=1)
    assert stat(idata, "corrected") and not stat(idata, "converged")
    assert_near(idata, {"x": (mean, sd)})
    with pytest.warns(pne.CalibrationWarning, match="max_steps"):
        flow(model, seed, max_steps=1, correct=False)


@pytest.mark.parametrize("method", ["svgd", slow("blob")])
def test_the_constrained_coral_model(method, seed, tmp_path):
    problem = PROBLEMS["coral_both"]
    idata = flow(problem.model(), seed, 1000, method=method)
    assert_near(idata, problem.moments)
    assert stat(idata, "corrected") and stat(idata, "violating_share") < 0.5
    assert idata["constraints"]["slow_start"].max() <= 10
    assert idata["constraints"]["recovery"].max() <= 1
    idata.to_netcdf(tmp_path / "flow.nc")
    with xr.open_datatree(tmp_path / "flow.nc") as saved:
        assert stat(saved, "steps") == stat(idata, "steps")
    with pytest.raises(ValueError, match="no evidence"):
        pne.evidence(idata)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("far_tail", "thin_band", "thirty_tails", "likelihood_with_nan", "sharp_likelihood"),
        *("with_named_dims", "ordered_pair", "stochastic_constraint", "simplex", "simulator"),
        *("centred_hierarchy", "data_against_constraint", "doubted_statement"),
    ],
)
def test_other_kinds_of_model(name, seed):
    assert_near(flow(PROBLEMS[name].model(), seed, 500), PROBLEMS[name].moments)


@pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])
def bend(x):
    return np.asarray(x[1] - x[0] ** 2 / 2)


@pytest.mark.parametrize("cores", [1, slow(2)])
def test_a_python_op_flows_on_a_surrogate(cores, seed):
    with pm.Model() as model:
        pm.Normal("y", bend(pm.Normal("x", 0, [1, 3], shape=2)), 0.5, observed=0.0)
    idata = flow(model, seed, correct=False, cores=cores)
    errors, ratios = standard_errors(idata, {"x": banana()[1:]})
    assert np.abs(errors).max() < 0.1 and np.abs(ratios - 1).max() < 0.1
    assert stat(idata, "gradients") == 0 and stat(idata, "evaluations") < 4000
    with pytest.raises(ValueError, match="surrogate=False"):
        flow(model, seed, surrogate=False)


@pytest.mark.slow
def test_a_flow_agrees_with_smc_on_lorenz(seed):
    observed = lorenz.simulate(
        np.random.default_rng(seed), *lorenz.TRUTH.values(), size=40 * lorenz.BLOCK_SIZE
    )
    with lorenz.build_model(observed) as model:
        smc = pne.sample(400, particles=400, chains=1, cores=1, max_steps=12, random_seed=seed)
    idata = flow(model, seed, 100)
    assert stat(idata, "corrected") and stat(idata, "surrogate_error") > 1
    moments = {k: (v.values.mean(), v.values.std()) for k, v in smc.posterior.data_vars.items()}
    assert_near(idata, moments)


def test_progress_is_shown(seed, capsys):
    flow(gaussian(2)[0], seed, correct=False, progressbar=True)
    assert "done" in capsys.readouterr().out


@pytest.mark.slow
def test_a_constraint_that_cannot_hold_is_named(seed):
    with pm.Model() as model:
        pne.Constraint("negative", pm.Normal("x") ** 2 <= -1)
    with pytest.raises(pne.CalibrationError, match="'negative'"):
        flow(model, seed)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: gaussian(2)[0], {"method": "stein"}, "Unknown method"),
        (lambda: gaussian(2)[0], {"particles": 5}, "at least 32"),
        (lambda: gaussian(2)[0], {"particles": 10**5, "method": "blob"}, "up to 5,000"),
        (lambda: gaussian(50)[0], {"method": "blob"}, "collapses beyond 5"),
        (lambda: gaussian(50)[0], {"particles": 80}, "at least 101"),
        slow(lambda: gaussian(50)[0], {"surrogate": True}, "beyond 20"),
        (PROBLEMS["poisson_tail"].model, {}, r"discrete variables \['n'\]"),
        (PROBLEMS["coral_both"].model, {"correct": False}, "Only exact moves"),
    ],
)
def test_what_cannot_be_right_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        flow(model(), 0, **options)
