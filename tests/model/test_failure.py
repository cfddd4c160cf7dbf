"""A failed value never passes, whatever it goes through; and a bad index is an error."""

import numpy as np
import psutil
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

import pymc_nonempirical as pne
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.statement import Grader
from tests.model.test_program import SMALL, python_op

NAN = np.nan
# Statements about a vector that hold at [1, 2, 3], and would at [1, NaN, 3] if NaN were lost.
LOSSY = {
    "count": lambda y: (y > 2).sum() <= 1,
    "mean of a comparison": lambda y: pt.mean(y > 5) < 0.5,
    "switch": lambda y: pt.switch(y > 5, 1.0, 0.0).sum() < 0.5,
    "argmax": lambda y: pt.argmax(y) >= 1,
    "argmin as an index": lambda y: pt.arange(3.0)[pt.argmin(y)] < 5,
    "statement at an argmax": lambda y: (pt.arange(3.0) < y[0] + 5)[pt.argmax(y)],
    "failed row": lambda y: pt.eye(2)[(y > 5).astype(int)][1].sum() > 0,
    "stacked lookup": lambda y: pt.stack([y[0] < 0, pt.arange(3.0)[pt.argmax(y)] < 5]).any(),
    "cast": lambda y: y.astype("int64").sum() < 10**19 / 2,
    "sort": lambda y: pt.sort(y)[0] < 2,
    "argsort": lambda y: pt.argsort(y)[0] < 1,
    "searchsorted": lambda y: pt.searchsorted(pt.arange(3.0), y).sum() > 0,
    "mask": lambda y: (y[y > 5] < 0).all(),
    "masked sum": lambda y: y[y > 0].sum() < 10,
    "masked bounds": lambda y: ((y[y > 5] < 9) & (y[y > 5] > 0)).all(),
    "running count": lambda y: pt.cumsum(y > 5)[-1] < 1,
    "clip": lambda y: pt.clip(1.0, y[1] - 5, y[1]) > 0,
    "isinf": lambda y: ~pt.isinf(y).any(),
    "weights": lambda y: pt.dot(y > 5, np.ones(3)) < 1,
    "set_subtensor": lambda y: pt.zeros(4)[1:].set(y > 5).sum() < 1,
    "equal counts": lambda y: pt.eq((y > 5).sum(), 0),
    "python": lambda y: python_op(lambda v: 0.0)(y[1]) < 1,
    "composite": lambda y: _composite(y) < 1,
    "dims": lambda y: ((pmd.as_xtensor(y, dims=["t"]) > 5).sum("t") < 1).values,
}
# These hold at both.
KEPT = {
    "true alternative": lambda y: ((y > 5).sum() < 1) | (y[0] > 0),
    "any": lambda y: (y > 2).any(),
    "unselected branch": lambda y: pt.switch(y[0] > 0, 0.0, (y > 5).sum()) < 1,
    "unselected element": lambda y: (y > 5).astype(float)[0] < 1,
    "beside a lookup": lambda y: pt.stack([y[0] > 0, pt.arange(3.0)[pt.argmax(y)] < 5]).any(),
    "beside a product": lambda y: pt.zeros(2)[1].set(pt.dot(y > 5, np.ones(3)))[0] < 1,
    "unselected row": lambda y: pt.eye(2)[(y > 5).astype(int)][0].sum() > 0,
    "isnan": lambda y: pt.switch(pt.isnan(y), 0.0, y).sum() > 0,
    "isfinite": lambda y: pt.isfinite(y).sum() >= 2,
    "nan_to_num": lambda y: pt.nan_to_num(y).sum() > 0,
    "guarded count": lambda y: (~pt.isnan(y) & (y > 0)).sum() >= 2,
    "early running count": lambda y: pt.cumsum(y > 5)[0] < 1,
    "missing data": lambda y: pt.switch(pt.constant([1, NAN, 1]) > 0, y, 0).sum() > 0,
    "shape": lambda y: (y > 5).shape[0] + y[0] > 0,
}


def _composite(y):
    inner = y.type()
    return pytensor.OpFromGraph([inner], [(inner > 5).sum()])(y)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*LOSSY, *KEPT])
def test_failure_follows_the_value(name):
    x = pt.tensor(shape=(3,))
    grade = Grader().total((LOSSY | KEPT)[name](pt.sqrt(x)))
    at = pytensor.function([x], grade, mode="FAST_COMPILE")
    assert at([1, 4, 9]) == 0
    assert (at([1, -1, 9]) == 0) == (name in KEPT)


def in_a_loop(y):
    step = lambda level, y: level + pt.switch(y > 5, 1.0, 0.0)
    start = pt.constant(0.0, dtype="float64")
    return pytensor.scan(step, None, start, y, n_steps=3, return_updates=False)[-1]


@pytest.mark.parametrize(
    "use",
    [
        lambda y: pm.Potential("p", pt.switch(y > 5, -1.0, 0.0)),
        lambda y: pm.Normal("z", (y > 5).astype(float), observed=0.0),
        lambda y: pm.Censored("z", pm.Normal.dist(), None, y + 5, observed=0.0),
        lambda y: pm.CustomDist("z", y, logp=lambda z, y: pt.switch(y > z, 0, -1.0), observed=5.0),
        lambda y: pne.Constraint("c", in_a_loop(y) < 1),
        lambda y: pne.Constraint("c", Assert("NaN")(pt.isnan(y) * 1.0, y >= 0) < 2),
        lambda y: pne.Constraint("c", pt.linalg.svd(y * pt.eye(2), compute_uv=False)[0] < 9),
        lambda y: pne.Constraint("c", y > 5, confidence=0.9),
    ],
    ids=["potential", "mean", "bound", "custom", "loop", "assert", "svd", "doubted"],
)
def test_a_failure_has_no_weight_and_is_counted(use, seed):
    with pm.Model():
        use(pt.sqrt(pm.Normal("x")))
        with pytest.warns(pne.CalibrationWarning, match="evaluations failed"):
            idata = pne.sample(random_seed=seed, **SMALL)
    assert idata["posterior"]["x"].min() >= 0


def test_an_assertion_leaks_no_memory(seed):
    with pm.Model() as model:
        curve = pt.cumsum(pm.Normal("x") * np.ones(10_000))
        pm.Normal("y", Assert("too large")(curve, curve[-1] < 0).mean(), 500, observed=0.0)
    compiled, rng = CompiledModel(model), np.random.default_rng(seed)
    compiled.evaluate(np.ones((10, 1)), rng)
    before = psutil.Process().memory_info().rss
    assert np.isneginf(compiled.evaluate(np.ones((2000, 1)), rng)["log_likelihood"]).all()
    assert psutil.Process().memory_info().rss - before < 20e6


def looked_up(k):
    step = lambda level, k: level + pt.arange(3.0)[k]
    start = pt.constant(0.0, dtype="float64")
    return pytensor.scan(step, None, start, k, n_steps=2, return_updates=False)[-1]


@pytest.mark.parametrize(
    ("mean", "named"),
    [
        (lambda: pm.Normal("effect", shape=3)[pm.Data("group", [1, 3])], "'group' into 'effect'"),
        (lambda: pt.arange(3.0)[pm.DiscreteUniform("k", 1, 3, shape=2)], "from 'k' is 3"),
        (lambda: pt.arange(9.0)[pm.LogNormal("age", 0, 5).astype("int64")], "from 'age'"),
        (lambda: pt.zeros(3)[pm.Poisson("k", 2)].set(1.0).sum(), "from 'k'"),
        (lambda: looked_up(pm.DiscreteUniform("k", 1, 3)), "is 3"),
        (lambda: pm.Normal("x", pt.arange(3.0)[pm.Poisson("k", 2)]), "from 'k'"),
    ],
    ids=["data", "discrete", "rounded", "assignment", "loop", "prior"],
)
def test_an_index_out_of_range_is_an_error(mean, named, seed):
    with pm.Model(), pytest.raises(IndexError, match=f"{named}.*out of range"):
        pm.Normal("y", mean(), observed=[1.0, 1.0])
        pne.sample(random_seed=seed, **SMALL)


def test_a_bad_index_in_a_deterministic_is_found_before_the_run():
    with pm.Model(), pytest.raises(IndexError, match="out of range"):
        pm.Deterministic("picked", pt.arange(3.0)[pm.Poisson("k", 2)])
        pne.sample(max_evaluations=1, **SMALL)
