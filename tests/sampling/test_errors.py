import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nonempirical as pne
from tests.problems import PROBLEMS

IMPOSSIBLE = {
    "contradictory": lambda x: [x >= 1, x <= 0],
    "equality": lambda x: [pt.eq(x, 0)],
    "no volume": lambda x: [abs(x - 1) <= 0],
    "no volume at zero": lambda x: [abs(x) <= 0],
    "beyond the range": lambda x: [pt.tanh(x) > 1],
    "always nan": lambda x: [pt.sqrt(-1 - x**2) > 0],
}


@pytest.mark.parametrize("case", IMPOSSIBLE)
def test_an_impossible_constraint_is_named(case, seed, nothing_left_behind):
    with pm.Model():
        statements = IMPOSSIBLE[case](pm.Normal("x"))
        for index, statement in enumerate(statements):
            pne.Constraint(f"claim{index}", statement)
        with pytest.raises(pne.CalibrationError) as caught:
            pne.sample(random_seed=seed, progressbar=False)
    assert all(f"'claim{index}'" in str(caught.value) for index in range(len(statements)))
    assert set(caught.value.partial.children) == {"unfinished", "smc"}


def test_a_likelihood_that_is_always_zero(seed):
    with pm.Model():
        pm.Potential("never", pt.switch(pm.Normal("x") > 30, 0, -np.inf))
        with pytest.raises(pne.CalibrationError, match=r"likelihood is zero.*Constraint"):
            pne.sample(random_seed=seed, progressbar=False)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.CustomDist("improper", logp=lambda x: -(x**2)),
        lambda: pm.Normal("improper", shape=3, transform=pm.distributions.transforms.simplex),
    ],
)
def test_a_prior_that_cannot_be_drawn_from(prior):
    with pm.Model():
        prior(), pm.Normal("fine")
        with pytest.raises(ValueError, match="'improper' cannot be drawn from"):
            pne.sample()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": ["slow"]}, r"no constraint named \['slow'\].*slow_start"),
        ({"efort": 2}, "Unknown setting `efort`. Did you mean `effort`"),
        ({"preset": "abc"}, "smc-features"),
        ({"preset": "smc-eem"}, "has no likelihood"),
        ({"draws": 0}, "`draws`"),
        ({"draws": 10**10}, "the limit is"),
        ({"chains": 1.5}, "`chains`"),
        ({"keep": 1}, "`keep`"),
        ({"max_time": -1}, "`max_time`"),
        ({"var_names": ["k"]}, "var_names"),
        ({"executor": 4}, "get_executor"),
        ({"idata_kwargs": {"colour": 1}}, "colour"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pne.sample(model=PROBLEMS["coral_both"].model(), **options)


def test_the_step_is_not_for_pm_sample():
    calls = r"(?s)pne\.sample\(\).*pm\.sample_smc\(kernel=pne\.SMCFeatures\)"
    with PROBLEMS["far_tail"].model(), pytest.raises(TypeError, match=calls):
        pm.sample(step=pne.SMCFeatures())
