"""The yardsticks themselves: answers against figures found separately, and the limits."""

import numpy as np
import pytest
import xarray as xr

from tests.hard_problems import HARD, SPIKE, misses
from tests.posteriordb import POSTERIORS

# The project's reference figures.
LOG_Z = {
    "favoured_branch": -14.87,
    "two_rare_branches": -17.73,
    "second_mode": -34.54,
    "spike": 4.615,
    "rosenbrock": -43.108,
    "log_gamma": 0,
}


@pytest.mark.parametrize("name", LOG_Z)
def test_evidence_agrees_with_the_reference(name):
    assert HARD[name].log_z == pytest.approx(LOG_Z[name], abs=0.005)


def test_moments_agree_with_the_reference():
    assert HARD["funnel_neck"].moments["v"][1] == pytest.approx(0.96, abs=0.005)
    last = np.array(HARD["rosenbrock"].moments["x"])[:, -1]
    assert last == pytest.approx([0.558, 0.875], abs=0.001)


@pytest.mark.usefixtures("shared")
def test_the_gaussian_process_agrees_with_posteriordb():
    for name, (mean, sd) in POSTERIORS["gp_pois_regr"].moments.items():
        found = HARD["gp_pois_regr"].moments[name]
        assert np.abs((found[0] - mean) / sd).max() < 0.04
        assert found[1] == pytest.approx(sd, rel=0.04)


def test_exact_draws_are_right_and_each_kind_of_error_is_not(seed):
    rng, problem = np.random.default_rng(seed), HARD["spike"]
    weights, _, sds = zip(*SPIKE, strict=True)
    scales = rng.choice(sds, (4, 4000, 1), p=np.divide(weights, sum(weights)))
    exact = scales * rng.normal(size=(4, 4000, 10))

    def missed(x, log_z=problem.log_z):
        idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("chain", "draw", "i"), x)})})
        return {name for name, miss in misses(idata, problem, log_z).items() if miss > 1}

    assert missed(exact) == set()
    assert missed(exact + 0.002) == {"mean"}
    assert missed(exact / scales * min(sds)) == {"sd"}
    assert missed(exact, problem.log_z + 0.3) == missed(exact, np.nan) == {"log_z"}
    # Within the limit only because the tails are heavy.
    assert missed(exact / exact.std(axis=(0, 1)) * 1.2 * problem.moments["x"][1]) == set()
