"""Forecasts inside a model, against SciPy and against rejection in NumPy."""

import numpy as np
import pymc as pm
import pytest

import pymc_nonempirical as pne
from pymc_nonempirical import ecosystem as eco
from tests.ecosystem import webs
from tests.ecosystem.test_model import assert_matches, rk4_paths, sample
from tests.ecosystem.webs import SIGNS

slow = pytest.mark.slow


def test_a_scenario_as_a_tensor(small):
    model, idata = small
    path = eco.simulate([0.5, 2], scenario=eco.Suppress("cat", 0.5, until=1), model=model)
    growth, links, rest = (
        webs.flat(idata, k)[0] for k in ("growth_rate", "interaction", "equilibrium")
    )
    found = path.eval(
        {model["growth_rate"]: growth, model["interaction"]: links}, mode="FAST_COMPILE"
    )
    matrix = model.ecosystem.network.matrix(links)
    held = webs.scipy_path(growth, matrix, rest * [0.5, 1, 1, 1], [0.5, 1], [0])
    np.testing.assert_allclose(
        found, [held[0], webs.scipy_path(growth, matrix, held[1], [1])[0]], 1e-4
    )


def after_the_cats(seed, times):
    """Return prior draws, those that coexist, and their abundances over the start without cats."""
    growth, matrices = webs.prior_draws(SIGNS, 150_000, np.random.default_rng(seed))
    kept = webs.coexists(growth, matrices)
    rest = webs.root(growth[kept], matrices[kept])[:, 1:]
    with np.errstate(all="ignore"):
        paths = rk4_paths(growth[kept, 1:], matrices[kept, 1:, 1:], rest, times, 20)[0]
    return growth, matrices, kept, paths / rest


@slow
@pytest.mark.parametrize("when", ["after", "within"])
def test_a_past_intervention(when, seed):
    growth, matrices, kept, ratios = after_the_cats(seed, np.linspace(0, 2, 41))
    ratios = ratios[-1:] if when == "after" else ratios
    rats, grass = ratios[..., 0].max(axis=0), ratios[..., 2].min(axis=0)
    kept[kept] = (rats >= 2) & (rats <= 5) & (grass <= 0.7)
    with eco.build_model(webs.small_web()) as model:
        changes = {"rat": (2, 5), "grass": (None, 0.7)}
        eco.observe_intervention(eco.Eradicate("cat"), changes, **{when: 2})
    assert_matches(sample(model, seed), growth, matrices, kept)


@slow
def test_abundances_that_stay_bounded(seed):
    growth, matrices, kept, ratios = after_the_cats(seed, np.linspace(0, 2, 81))
    kept[kept] = ratios.max(axis=(0, 2)) <= 3
    plans = {"nothing": [], "no cats": eco.Eradicate("cat")}
    with eco.build_model(webs.small_web()) as model:
        eco.require_bounded(plans, 2, most=3)
        pm.Deterministic("rats", eco.simulate(2, scenario=plans["no cats"])[1])
        idata = sample(model, seed)
        result = eco.forecast(idata, plans["no cats"], 2)
    assert_matches(idata, growth, matrices, kept)
    assert result.ratio.max() < 3.001
    np.testing.assert_allclose(idata.posterior["rats"], result.abundance[:, :, -1, 1], rtol=1e-3)
    assert "bounded under the plans" in pne.diagnose(idata).constraints.index


def test_bad_statements():
    owls = eco.Introduce("owl", 1, network=eco.Network("rat *-> owl"))
    cull = eco.Eradicate("cat")
    with eco.build_model(webs.small_web()):
        for call, message in [
            (lambda: eco.observe_intervention(cull, {"rat": (2, None)}), "`after` or `within`"),
            (lambda: eco.observe_intervention(cull, {"rat": 2}, after=1), r"\(lower, upper\)"),
            (lambda: eco.observe_intervention(cull, {"rats": (2, 3)}, after=1), "Did you mean"),
            (lambda: eco.observe_intervention(cull, {"rat": (3, 2)}, after=1), "Swap"),
            (lambda: eco.require_bounded({"owls": owls}), "no parameters for the newcomer"),
            (lambda: eco.require_bounded({"nothing": []}), "no action"),
            (lambda: eco.require_bounded(cull, most=0.5), "above 1"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                call()
