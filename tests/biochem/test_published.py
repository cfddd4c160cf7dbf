"""The formats' own suites, and published models. The quick tests take a sample of each suite."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pymc_nonempirical import biochem
from pymc_nonempirical.biochem.network import UnsupportedError
from tests.biochem import suites
from tests.ode.evaluation import value

# By a case's tag, the word with which it may be refused.
REFUSALS = {
    **dict.fromkeys(["EventWithDelay", "CSymbolDelay"], "delay"),
    **{"AlgebraicRule": "algebraic", "FastReaction": "fast", "EventPriority": "priority"},
    "fbc:Objective": "fbc",
}
# AMICI's, at the nominal values.
LOG_LIKELIHOODS = {
    "Boehm_JProteomeRes2014": -138.222,
    "Brannmark_JBC2010": -141.889,
    "Crauste_CellSystems2017": -190.965,
    "Elowitz_Nature2000": 63.203,
}


def every(quick):
    return pytest.mark.parametrize("step", [quick, pytest.param(1, marks=pytest.mark.slow)])


@every(23)
def test_sbml_cases_are_right_or_refused_by_name(shared, step):
    folder, wrong = shared / "data/biochem/sbml-test-suite/semantic", {}
    for case, _, tags in pd.read_csv(folder / "index.csv", dtype=str).to_numpy()[::step]:
        try:
            if (error := suites.semantic_error(folder / case)) > 1:
                wrong[case] = error
        except UnsupportedError as refusal:
            assert any(REFUSALS[tag] in str(refusal) for tag in REFUSALS.keys() & tags.split()), (
                case
            )
    assert not wrong


@pytest.mark.slow
@pytest.mark.parametrize("number", range(1, 40))
def test_a_stochastic_case_has_no_miss_that_recurs(shared, number, seed):
    folder = shared / f"data/biochem/sbml-test-suite/stochastic/{number:05}"
    misses = suites.stochastic_misses(folder, 10_000, seed)
    if number == 3:
        # Its kurtosis reaches 96, so an exact simulator fails the test of the sd half of the time.
        # `test_gillespie` compares it with its whole distribution instead.
        misses = {miss for miss in misses if miss[0] != "sd"}
    assert not (misses and misses & suites.stochastic_misses(folder, 10_000, seed + 1000))


@every(6)
def test_petab_cases_are_right(shared, step):
    folders = sorted(shared.glob("data/biochem/petab-test-suite/v?/0*"))[::step]
    assert folders
    assert not [folder for folder in folders if not (suites.petab_errors(folder) <= 1).all()]


@pytest.mark.parametrize("name", LOG_LIKELIHOODS)
def test_a_published_problem_has_its_likelihood(shared, name):
    model = biochem.read_petab(shared / f"data/biochem/petab/{name}/{name}.yaml")
    [found] = suites.at_point(model, [suites.log_likelihood(model)], model.nominal)
    assert found == pytest.approx(LOG_LIKELIHOODS[name], abs=0.01)


@pytest.mark.slow
def test_the_yeast_cell_cycle_agrees_with_libroadrunner(shared):
    path, times = shared / "data/biochem/pybnf/yeast_alpha.xml", np.linspace(0, 500, 251)
    model, peer = biochem.read_model(path), pytest.importorskip("roadrunner").RoadRunner(str(path))
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-13
    theirs = np.array(peer.simulate(times=times, selections=[f"[{s}]" for s in model.species]))
    solved = model.solve(times)
    ours = np.transpose(value([solved[name] for name in model.species]))
    scale = np.maximum(abs(theirs).max(axis=0), 1e-9)
    assert_allclose(ours / scale, theirs / scale, atol=1e-3)
