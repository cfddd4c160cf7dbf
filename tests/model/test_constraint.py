import cloudpickle
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import Distribution

import pymc_nonempirical as pne


def sample(model, seed, **options):
    return pne.sample(200, chains=2, model=model, random_seed=seed, progressbar=False, **options)


@pytest.fixture
def model():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        shift = pm.Normal("shift")
        x = pm.Normal("x", dims="site")
        pne.Constraint(
            "high", x + shift, lower=pm.Data("floor", [3.0, 4.0], dims="site"), dims="site"
        )
    return model


def assert_honoured(idata, floor, shift=None):
    total = idata["posterior"]["x"] + (idata["posterior"]["shift"] if shift is None else shift)
    assert total.min(("chain", "draw")).values == pytest.approx(floor, abs=0.1)
    assert (total >= floor).all()
    np.testing.assert_allclose(idata["constraints"]["high"], total)
    assert list(idata["constraints"]["high"]["site"]) == ["north", "south"]


@pytest.mark.parametrize(
    "clone", [pm.Model.copy, lambda m: cloudpickle.loads(cloudpickle.dumps(m))]
)
def test_a_copy_follows_its_own_data(model, clone, seed):
    copy = clone(model)
    pm.set_data({"floor": [5.0, 2.0]}, model=copy)
    assert_honoured(sample(copy, seed), [5, 2])
    assert_honoured(sample(model, seed), [3, 4])


@pytest.mark.parametrize("change", [pm.do, pm.observe])
def test_do_and_observe(model, change, seed):
    assert_honoured(sample(change(model, {"shift": 1.5}), seed), [3, 4], shift=1.5)


def test_nested_models(seed):
    with pm.Model() as outer:
        x = pm.Normal("x")
        with pm.Model("inner"):
            pne.Constraint("far", x >= 5.612)
    idata = sample(outer, seed, constraints=["inner::far"])
    assert idata["constraints"]["inner::far"].min() >= 5.612


def test_named_dims_are_aligned_and_graded(seed):
    with pm.Model(coords={"a": [0, 1], "b": list("xyz")}) as model:
        x = pmd.Normal("x", dims=("a", "b"))
        pne.Constraint("high", (x > pmd.Data("floor", [2.0, 2.5, 3.0], dims="b")).all("a"))
    idata = sample(model, seed)
    assert idata["posterior"]["x"].min(("chain", "draw", "a")).values == pytest.approx(
        [2, 2.5, 3], abs=0.02
    )
    assert idata["constraints"]["high"].dims == ("chain", "draw", "b")


def test_graphviz_and_printing(model):
    with model:
        pne.Constraint("noisy", model["x"] + pm.Normal.dist() > 0)
    source = pm.model_to_graphviz(model).source
    assert all(edge in source for edge in ("x -> high", "floor -> high", "x -> noisy"))
    assert "high" in model.str_repr()


def test_other_samplers_see_a_wall(model):
    wall = model.compile_logp(model["high"], mode="FAST_COMPILE")
    assert wall({"shift": 2.0, "x": [1.0, 2.0]}) == 0
    assert wall({"shift": 2.0, "x": [1.0, 1.9]}) == -np.inf
    assert wall({"shift": np.nan, "x": [1.0, 2.0]}) == -np.inf
    slope = model.compile_dlogp(mode="FAST_COMPILE")({"shift": 2.0, "x": [2.0, 3.0]})
    assert slope == pytest.approx([-2, -2, -3])


def test_other_samplers_are_refused_a_stochastic_constraint():
    with pm.Model():
        pne.Constraint("noisy", pm.Normal("x") + pm.Normal.dist() > -9)
        with pytest.raises(ValueError, match=r"'noisy' holds a stochastic simulation.*pne\.sample"):
            pm.sample(
                5, tune=5, chains=1, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
            )


def test_the_unnamed_distribution():
    holds = pne.Constraint.dist(
        np.array([1.0, 2.0, 3.0, np.nan]) + pm.Normal.dist(0, 1e-9), lower=1.5, upper=2.5
    )
    assert issubclass(pne.Constraint, Distribution)
    assert pm.draw(holds, mode="FAST_COMPILE").tolist() == [0, 1, 0, 0]
    fixed = pne.Constraint.dist(pt.as_tensor([1.0, 2.0, np.nan]), upper=1)
    assert pm.logp(fixed, 1).eval(mode="FAST_COMPILE").tolist() == [0, -np.inf, -np.inf]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, y: {"value": x, "lower": np.nan}, "NaN"),
        (lambda x, y: {"value": x <= np.array([1, np.nan])}, "NaN"),
        (lambda x, y: {"value": x, "lower": [0, 2], "upper": 1}, "lower bound above"),
        (lambda x, y: {"value": x, "lower": [0, 1, 2]}, "shape"),
        (lambda x, y: {"value": x > 0, "dims": "elsewhere"}, "elsewhere"),
        (lambda x, y: {"value": x > 0, "dims": "three"}, "along 'three'"),
        (lambda x, y: {"value": x.sum() > 0, "dims": "three"}, "0 dimensions"),
        (lambda x, y: {"value": x}, "neither bounds nor a comparison"),
        (lambda x, y: {"value": x > 0, "upper": 1}, "both a comparison and bounds"),
        (lambda x, y: {"value": x == 0}, r"pt\.eq.*pt\.neq"),
        (lambda x, y: {"value": y > 0}, "only on observed data"),
        (lambda x, y: {"value": x > 0, "confidence": 90}, "confidence"),
    ],
)
def test_a_bad_statement_is_refused_by_name(arguments, message):
    with pm.Model(coords={"three": range(3)}):
        x = pm.Normal("x", shape=2)
        y = pm.Normal("y", x, observed=[1, 2])
        with pytest.raises((ValueError, TypeError), match=f"'bad'.*{message}"):
            pne.Constraint("bad", **arguments(x, y))


def test_changes_to_the_model_are_checked_again(model, seed):
    with pytest.raises(ValueError, match=r"'high'.*only on observed data"):
        with (observed := pm.observe(model, {"shift": 0.0, "x": [5.0, 5.0]})):
            pm.Normal("other")
        sample(observed, seed)
    pm.set_data({"floor": [np.nan, 1.0]}, model=model)
    with pytest.raises(ValueError, match=r"'high'.*NaN"):
        sample(model, seed)
