import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nonempirical as pne
from tests.problems import PROBLEMS


def test_moving_a_bound_matches_the_closed_form(seed):
    model, bounds = PROBLEMS["constraint_and_data"].model(), np.array([-3, 2.5])
    result = pne.sensitivity("high", lower=bounds, model=model, random_seed=seed)
    free = stats.norm(0.5, 0.5**0.5)
    log_z = stats.norm.logpdf(1, 0, 2**0.5) + free.logsf(bounds)
    mean = stats.truncnorm.mean((bounds - 0.5) / free.std(), np.inf, 0.5, free.std())
    assert result["evidence"]["log_z"].values == pytest.approx(log_z, abs=0.05)
    assert result["summary"]["x"].sel(statistic="mean").values == pytest.approx(mean, abs=0.05)
    assert pne.sample(50, model=model, progressbar=False)["posterior"]["x"].min() >= 2


def test_a_strict_bound_stays_strict(seed):
    model = PROBLEMS["poisson_tail_strict"].model()
    result = pne.sensitivity("many", lower=[5], model=model, random_seed=seed)
    assert result["evidence"]["log_z"].item() == pytest.approx(stats.poisson.logsf(5, 3), abs=0.05)


def test_dropping_each_constraint(seed):
    result = pne.sensitivity(
        model=PROBLEMS["coral_both"].model(), likelihood=False, random_seed=seed
    )
    expected = {"as stated": -1.0927, "without slow_start": -0.3757, "without recovery": -0.4331}
    assert result["evidence"]["log_z"].to_series().to_dict() == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
def test_a_model_with_cases_of_its_own(seed):
    with pm.Model(coords={"case": ["a", "b", "c"]}):
        pne.Constraint("high", pm.Normal("x", dims="case")[0] > 0)
        means = pne.sensitivity(random_seed=seed)["summary"]["x"].sel(statistic="mean")
    assert means.sel(model_case="a").values == pytest.approx([(2 / np.pi) ** 0.5, 0], abs=0.07)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"upper": [1]}, "Name one constraint"),
        ({"constraint": "band", "upper": 7}, "list"),
        ({"constraint": "band", "upper": [5]}, "lower bound above"),
        ({"constraint": "other"}, "no constraint named"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(ValueError, match=message):
        pne.sensitivity(model=PROBLEMS["thin_band"].model(), **arguments)
