import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import graph_replace
from pytensor.xtensor import as_xtensor

import pymc_nonempirical as pne
from pymc_nonempirical import features, ode
from pymc_nonempirical.model.constraint import constraints_of, with_bound
from pymc_nonempirical.model.statement import Grader
from tests.ode.evaluation import function

TIMES, RATES = np.arange(51.0), np.linspace(0.1, 5, 50)


def rise_and_decay(rate, unit=1.0):
    rhs = lambda t, y: [rate * (unit - y[0]), -rate * y[1]]
    y = ode.solve(rhs, pt.stack([0.0, unit]), TIMES) / unit
    return [y[:, 0], y[:, 1]]


def judge(state, edit=lambda node: node, rates=RATES, unit=1.0):
    """Return whether a constraint holds at each rate, having checked that its margin agrees."""
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0.1, 5)
        made = state(rate, pt.constant(unit, dtype="float64"))
        value, bounds = made if isinstance(made, tuple) else (made, {})
        pne.Constraint("c", value, **bounds)
    given = pt.dscalar()
    statement = graph_replace(edit(constraints_of(model)["c"]).inputs[1], {rate: given})
    grades = function([given], [Grader()(statement).sum(), Grader(signed=True)(statement).max()])
    discrepancy, excess = np.array([grades(rate) for rate in rates]).T
    assert (excess[discrepancy == 0] <= 0).all()
    return discrepancy == 0


TRUE = {
    "increasing": lambda up, down: features.increasing(up) >= 0,
    "strictly decreasing": lambda up, down: features.decreasing(down) > 0,
    "differences": lambda up, down: pt.diff(up) >= 0,
    "positive": lambda up, down: down >= 0,
    "bounds": lambda up, down: (up, {"lower": 0, "upper": 1}),
    "negated": lambda up, down: ~((down < 0) | (up > 1)).any(),
    "counted": lambda up, down: (down < 0).sum() <= 0,
    "product": lambda up, down: (1 - up) * down >= 0,
    "root": lambda up, down: pt.sqrt(down) <= 1,
    "logarithm": lambda up, down: pt.log(down) <= 0,
    "ratio": lambda up, down: features.precision(1 + up, 1, 2) >= 1,
    "extreme": lambda up, down: up.max() <= 1,
    "no peak": lambda up, down: features.has_peaks(up, 0) > 0,
}
FALSE = {
    "overshoot": lambda up, down: up.max() >= 1.0001,
    "below zero": lambda up, down: down.min() <= -1e-8,
    "negated": lambda up, down: ~(down > -1e-8).all(),
    "slow fall": lambda up, down: features.increasing(up + down - 1e-5 * TIMES) >= 0,
    "entropy": lambda up, down: (abs(down) * pt.log(abs(down))).min() <= -1,
    "exact start": lambda up, down: up[0] > 0,
    "ripple": lambda up, down: features.has_peaks(up[-10:], 1, exactly=False) > 0,
}


@pytest.mark.parametrize("unit", [1, 1e-12])
@pytest.mark.parametrize("name", TRUE)
def test_what_is_true_of_the_exact_solution_holds(name, unit):
    assert judge(lambda *args: TRUE[name](*rise_and_decay(*args)), unit=unit).all()


@pytest.mark.parametrize("unit", [1, 1e-12])
@pytest.mark.parametrize("name", FALSE)
def test_what_is_false_by_more_than_the_error_fails(name, unit):
    assert not judge(lambda *args: FALSE[name](*rise_and_decay(*args)), unit=unit).any()


def test_the_computed_solution_does_break_those_statements():
    rate = pt.dscalar()
    solve = function([rate], rise_and_decay(rate, pt.constant(1.0, dtype="float64")))
    up, down = np.stack([solve(rate) for rate in RATES], axis=1)
    assert up.max() > 1
    assert down.min() < 0


def test_the_allowance_passes_through_named_dims_and_deterministics():
    def state(rate, unit):
        pm.modelcontext(None).add_coord("time", TIMES)
        down = pm.Deterministic("down", rise_and_decay(rate, unit)[1])
        return (2 * as_xtensor(down, dims=("time",))).min("time") >= 0

    assert judge(state).all()


@pytest.mark.parametrize("form", [lambda y: y >= -1, lambda y: (y, {"lower": -1, "upper": 2})])
def test_a_moved_bound_keeps_the_allowance(form):
    state = lambda *args: form(rise_and_decay(*args)[1])
    assert judge(state, lambda node: with_bound("c", node, "lower", 0.0)).all()
    assert not judge(state, lambda node: with_bound("c", node, "lower", 0.01)).any()


@pytest.mark.parametrize("name", ["increasing", "positive", "negated", "root"])
def test_a_failed_solve_is_not_excused(name):
    assert not judge(lambda *args: TRUE[name](*rise_and_decay(*args)), rates=[-1e4, np.nan]).any()


def test_error_that_builds_up_over_cycles_is_allowed_for():
    def radius(rate, unit):
        y = ode.solve(lambda t, y: [rate * y[1], -rate * y[0]], [1, 0], np.linspace(0, 50, 201))
        return (y**2).sum(axis=1)

    assert judge(lambda *args: (radius(*args), {"lower": 1, "upper": 1})).all()
    assert not judge(lambda *args: radius(*args).max() >= 1.01).any()


@pytest.mark.slow
def test_the_sampler_loses_nothing_and_reports_no_negative_margin(seed):
    with pm.Model():
        up, down = rise_and_decay(pm.Uniform("rate", 0.1, 5))
        pne.Constraint("rises", features.increasing(up) >= 0)
        pne.Constraint("positive", down >= 0)
        idata = pne.sample(200, chains=2, cores=1, random_seed=seed, progressbar=False)
    assert abs(pne.evidence(idata).log_z) < 1e-9
    assert all((margin >= 0).all() for margin in idata["constraint_margins"].values())
