import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_nonempirical as pne
from tests.problems import PROBLEMS

AWKWARD = r"_cost in $\bad{$ of a species with a very long name indeed"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"year": [0, 5, 10], "species": ["cat", AWKWARD]}) as model:
        slope = pm.HalfNormal("slope", dims="species")
        trend = pm.Deterministic(
            "trend", np.array([[0], [5], [10]]) * slope, dims=("year", "species")
        )
        pne.Constraint(AWKWARD, trend, upper=[6, 7], dims=("year", "species"))
        pm.Normal("count", trend, 2, observed=[[0, 1], [2, 3], [4, 5]], dims=("year", "species"))
    return model


@pytest.fixture(scope="module")
def runs(model, seed):
    return {
        "prior": pne.sample_constrained_prior(model=model, random_seed=seed),
        AWKWARD: pne.sample(250, model=model, random_seed=seed, progressbar=False),
    }


def texts(figure):
    figure.canvas.draw()
    return " ".join(text.get_text() for text in figure.findobj(plt.Text))


def test_a_forecast_draws_the_medians_the_data_and_the_bounds(runs):
    figure = pne.plots.forecast(runs, "trend", data="count", constraints=[AWKWARD])
    _, median, data, bound = (line.get_ydata() for line in figure.axes[1].lines)
    assert median == pytest.approx(
        runs[AWKWARD]["posterior"]["trend"][..., 1].median(("chain", "draw")).values
    )
    assert (list(data), list(bound)) == ([1, 3, 5], [7, 7, 7])
    assert r"_cost in \$\bad{\$" in texts(figure)


def test_marginals_are_densities(runs):
    figure = pne.plots.marginals(runs, "slope")
    assert [np.trapezoid(*line.get_data()[::-1]) for line in figure.axes[0].lines] == pytest.approx(
        [1, 1], abs=0.03
    )
    assert "slope[cat]" in texts(figure)


def test_a_far_mode_that_is_left_out_is_noted(seed):
    x = np.random.default_rng(seed).normal(size=(1, 1000))
    noted = lambda: texts(pne.plots.marginals(xr.Dataset({"x": (("chain", "draw"), x)})))
    assert "not shown" not in noted()
    x[0, :10], x[0, 10:15] = 100, np.nan
    assert "1.5% not shown" in noted()


@pytest.mark.parametrize(
    ("draw", "panels"),
    [
        (lambda runs: pne.plots.pairs(runs, "slope"), 3),
        (lambda runs: pne.plots.margins(runs), 1),
        (lambda runs: pne.plots.annealing(runs[AWKWARD]), 7),
    ],
)
def test_other_figures_keep_names_as_text(runs, draw, panels):
    figure = draw(runs)
    assert len(figure.axes) == panels
    assert r"\$\bad{\$" in texts(figure)


@pytest.mark.parametrize("bound", [{"upper": [5, 7]}, {}])
def test_sensitivity_curves(model, bound, seed):
    result = pne.sensitivity(AWKWARD, model=model, draws=100, random_seed=seed, **bound)
    figure = pne.plots.sensitivity(result, "slope")
    drawn = figure.axes[0].lines[0].get_data()[bool(bound)]
    assert drawn == pytest.approx(result["evidence"]["log_z"].values)
    assert "slope[cat]" in texts(figure)


@pytest.mark.parametrize("plot", ["annealing", "margins"])
def test_a_missing_group_says_how_to_get_it(plot, seed):
    model = PROBLEMS["coral_both"].model()
    idata = pm.sample_smc(
        50, pne.SMCFeatures, model=model, chains=1, random_seed=seed, progressbar=False
    )
    getattr(pne.plots, plot)(idata)
    del idata["smc"], idata["constraint_margins"]
    with pytest.raises(ValueError, match=r"Run `pne\.sample`"):
        getattr(pne.plots, plot)(idata)


def test_bad_requests(runs):
    with pytest.raises(ValueError, match=r"pm\.Deterministic"):
        pne.plots.forecast(runs, "absent")
    with pytest.raises(ValueError, match="no variable"):
        pne.plots.marginals(runs, "absent")
    with pytest.raises(ValueError, match="var_names"):
        pne.plots.marginals(xr.Dataset({"x": (("chain", "draw", "k"), np.ones((1, 5, 999)))}))
