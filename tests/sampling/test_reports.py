"""Reports are true through either entry point, and errors come before the run where they can."""

import os

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nonempirical as pne
from tests.model.test_program import SMALL, python_model

KERNEL = {"kernel": pne.SMCFeatures, "progressbar": False, "compute_convergence_checks": False}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("cores", [1, 2])
def test_sample_smc_warns_as_sample_does(cores, seed):
    with pm.Model(), pytest.warns(pne.CalibrationWarning) as caught:
        x = pm.Normal("x")
        pne.Constraint("high", x >= 2)
        pne.Constraint("real", pt.sqrt(2.05 - x) < 9)
        pm.Normal("y", x, 0.2, observed=0.0)
        idata = pm.sample_smc(200, chains=2, cores=cores, random_seed=seed, **KERNEL)
    assert {problem.kind for problem in pne.diagnose(idata).problems} >= {"failures", "conflict"}
    assert {str(w.message) for w in caught} >= set(map(str, pne.diagnose(idata).problems))


@pytest.mark.parametrize("where", ["transform", "default_transform"])
def test_angles_come_out_of_sample_smc_as_they_were_drawn(where, seed):
    with pm.Model():
        a = pm.Uniform("a", 0, 2 * np.pi, **{where: pm.distributions.transforms.circular})
        pm.Deterministic("twice", 2 * a)
        pm.Normal("y", a, 0.5, observed=2 * np.pi - 1)
        draws = pm.sample_smc(2000, chains=1, random_seed=seed, **KERNEL)["posterior"]
    expected = stats.truncnorm(-np.inf, 2, 2 * np.pi - 1, 0.5)
    assert draws["a"].mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    np.testing.assert_allclose(draws["twice"], 2 * draws["a"])


def test_a_constraint_that_excludes_nothing_has_no_conflict(seed):
    with pm.Model():
        pne.Constraint("c", (p := pm.Uniform("p", 0, 1)) >= 0)
        pm.Binomial("y", 100, p, observed=0)
        assert pne.diagnose(pne.sample(random_seed=seed, progressbar=False)).ok


def test_one_that_no_prior_draw_breaks_may_have_one(seed):
    with pm.Model(), pytest.warns(pne.CalibrationWarning, match="conflict"):
        pne.Constraint("c", (x := pm.Normal("x")) <= 5)
        pm.Normal("y", x, 0.2, observed=10.0)
        pne.sample(random_seed=seed, progressbar=False)


@pytest.mark.parametrize(
    ("build", "options", "reason"),
    [
        (lambda x: pm.Deterministic("draw", x), {}, "name 'draw'"),
        (lambda x: pm.Normal("chain"), {}, "name 'chain'"),
        (lambda x: pne.Constraint("bound", x > 1), {}, "name 'bound'"),
        (lambda x: pm.Normal("z", dims="draw"), {}, "name 'draw'"),
        (lambda x: pm.Deterministic("path", x * np.arange(5), dims="year"), {}, "5 elements"),
        (lambda x: None, {"idata_kwargs": {"dims": {"x": ["year"]}}}, "do not fit"),
        (lambda x: None, {"idata_kwargs": {"log_likelihood": ["z"]}}, "can hold only"),
    ],
)
def test_what_would_spoil_the_result_is_refused_before_the_run(build, options, reason):
    with pm.Model(coords={"year": range(4)}) as model, pytest.raises(ValueError, match=reason):
        model._coords["draw"], model._dim_lengths["draw"] = (0, 1), pt.constant(2)
        build(pm.Normal("x"))
        pne.sample(max_evaluations=1, **SMALL | options)


def test_the_log_likelihood_needs_no_stored_variables(seed):
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), pm.HalfNormal("s"), observed=1.0)
        options = {"var_names": ["x"], "idata_kwargs": {"log_likelihood": True}}
        idata = pne.sample(random_seed=seed, **SMALL | options)
    assert list(idata["posterior"].data_vars) == ["x"]
    np.testing.assert_allclose(idata["log_likelihood"]["y"], idata["sample_stats"]["data_logp"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_worker_leaves_the_work_done(nothing_left_behind):
    parent = os.getpid()
    model = python_model(lambda x: os._exit(1) if x > 2.5 and os.getpid() != parent else x)
    with pytest.raises(pne.CalibrationError, match="worker was killed") as caught:
        pne.sample(model=model, cores=2, **SMALL)
    assert "unfinished" in caught.value.partial.children


def test_finished_chains_are_results_in_partial(seed):
    with pm.Model():
        pne.Constraint("c", (x := pm.Normal("x")) > 4)
        pm.Deterministic("twice", 2 * x)
        options = SMALL | {"chains": 3, "cores": 1, "random_seed": seed}
        whole = pne.sample(**options)
        with pytest.raises(pne.UnfinishedError) as caught:
            pne.sample(
                max_evaluations=int(whole["sample_stats"]["evaluations"].sum() * 0.85), **options
            )
    partial, first_two = caught.value.partial, whole.isel(chain=slice(2), missing_dims="ignore")
    assert partial["unfinished"]["finished"].values.tolist() == [True, True, False]
    assert partial["finished"]["posterior"].dataset.equals(first_two["posterior"].dataset)
    assert pne.evidence(partial["finished"]) == pne.evidence(first_two)
