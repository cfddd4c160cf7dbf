import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_nonempirical as pne
from tests.problems import PROBLEMS


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"year": np.arange(12)}) as model:
        slope = pm.HalfNormal("slope")
        years = pm.Data("years", np.arange(1.0, 13), dims="year")
        trend = pm.Deterministic("trend", slope * years, dims="year")
        pne.Constraint("low", trend, upper=6, dims="year")
        pm.Normal("count", trend, 2, observed=0.5 * np.arange(1, 13), dims="year")
    return model


@pytest.fixture(scope="module")
def idata(model, seed):
    return pne.sample(500, model=model, random_seed=seed, progressbar=False)


@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (1, 333), (3, 1001)])
def test_the_layout_is_always_the_same(model, chains, draws, seed):
    idata = pne.sample(draws, chains=chains, model=model, random_seed=seed, progressbar=False)
    assert idata["posterior"]["trend"].sizes == {"chain": chains, "draw": draws, "year": 12}
    assert idata["constraints"]["low"].equals(idata["posterior"]["trend"])
    assert idata["constraint_bounds"]["low"].sel(bound="upper").values.tolist() == [6] * 12
    assert idata["sample_stats"]["log_marginal_likelihood"].dims == ("chain",)
    assert {variable.dims for variable in idata["smc"].data_vars.values()} == {("chain", "stage")}
    assert idata["observed_data"]["count"].dims == idata["constant_data"]["years"].dims == ("year",)


@pytest.mark.filterwarnings("ignore")
def test_arviz_and_pymc_take_the_result(model, idata, seed):
    free = pne.sample(
        model=model,
        constraints=[],
        random_seed=seed,
        progressbar=False,
        idata_kwargs={"log_likelihood": True},
    )
    idata = idata.copy()
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert list(idata["log_likelihood"].data_vars) == ["count"]
    assert az.summary(idata, var_names="slope", round_to="none")["mean"].item() == pytest.approx(
        0.5 - 0.8 * 2 / 650**0.5, abs=0.01
    )
    assert np.isfinite(az.loo(idata).elpd)
    assert len(az.compare({"constrained": idata, "free": free})) == 2
    for plot in (az.plot_trace, az.plot_rank):
        assert plot(idata, var_names="slope").viz["figure"].item().axes
    predicted = pm.sample_posterior_predictive(idata, model, random_seed=seed, progressbar=False)
    assert predicted["posterior_predictive"]["count"].shape == (4, 500, 12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "route", ["sample", "no constraints", "sample_smc", "one chain of sample_smc"]
)
@pytest.mark.parametrize(("save", "engine"), [("to_netcdf", "h5netcdf"), ("to_zarr", "zarr")])
def test_results_save_and_load(model, idata, route, save, engine, tmp_path, seed):
    options = {"model": model, "random_seed": seed, "progressbar": False}
    if route == "no constraints":
        idata = pne.sample(100, constraints=[], **options)
    elif route != "sample":
        idata = pm.sample_smc(
            100, pne.SMCFeatures, chains=1 if "one" in route else 3, cores=1, **options
        )
    getattr(idata, save)(tmp_path / "result")
    with xr.open_datatree(tmp_path / "result", engine=engine) as loaded:
        assert loaded["posterior"].equals(idata["posterior"])
        assert set(loaded.children) == set(idata.children)
        assert pne.evidence(loaded) == pne.evidence(idata)
        assert (
            pne.diagnose(loaded)
            .variables.sort_index()
            .equals(pne.diagnose(idata).variables.sort_index())
        )


def test_choosing_what_is_stored(model, seed):
    options = {"var_names": ["slope"], "idata_kwargs": {"include_transformed": True}}
    posterior = pne.sample(50, model=model, random_seed=seed, progressbar=False, **options)[
        "posterior"
    ]
    assert list(posterior.data_vars) == ["slope", "slope_log__"]
    np.testing.assert_allclose(np.log(posterior["slope"]), posterior["slope_log__"])


@pytest.mark.parametrize("name", ["coral_both", "coral_constraints", "stochastic_constraint"])
def test_a_seed_fixes_the_draws_on_any_number_of_cores(name, seed):
    problem = PROBLEMS[name]
    options = {"model": problem.model(), "progressbar": False} | problem.options
    one, three, other = (
        pne.sample(cores=c, random_seed=s, **options)
        for c, s in [(1, seed), (3, seed), (1, seed + 1)]
    )
    assert one["posterior"].equals(three["posterior"])
    assert pne.evidence(one) == pne.evidence(three) != pne.evidence(other)


def test_progress_in_a_terminal(model, capsys):
    pne.sample(100, model=model)
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("Temperature", "Constraints met", "Acceptance", "100%"))


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
def test_the_constrained_prior_ignores_the_data(model, seed):
    idata = pne.sample_constrained_prior(4000, model=model, random_seed=seed)
    assert "posterior" not in idata.children
    assert idata["prior"]["slope"].mean() == pytest.approx(stats.truncnorm.mean(0, 0.5), abs=0.01)
    noise = idata["prior_predictive"]["count"] - idata["prior"]["trend"]
    assert noise.std() == pytest.approx(2, abs=0.05)
    assert np.exp(pne.evidence(idata).log_z) == pytest.approx(stats.halfnorm.cdf(0.5), abs=0.03)
