import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_nonempirical as pne
from examples import ecosystem
from tests.benchmarks import scipy_simulators
from tests.examples.case_studies import check_moments, reference

PARAMETERS = ["growth", "strength", "start", "noise"]


@pytest.mark.slow
def test_quick_run(tmp_path):
    runs = ecosystem.main(["--quick", "--output", str(tmp_path)])
    assert len(list(tmp_path.glob("*.png"))) == 3
    draws = runs["data and constraints"].posterior.to_dataset().isel(chain=0)
    matrices = np.zeros((draws.sizes["draw"], 4, 4))
    matrices[:, *ecosystem.LINKS] = ecosystem.SIGNS[ecosystem.LINKS] * draws["strength"].values
    rest = -np.linalg.solve(matrices, draws["growth"].values[..., None])
    assert rest.min() > 0
    assert np.linalg.eigvals(rest * matrices).real.max() < 0


@pytest.mark.slow
def test_share_of_the_prior_that_coexists(shared, seed):
    model = ecosystem.build_model()
    idata = pne.sample(model=model, likelihood=False, random_seed=seed, progressbar=False)
    expected = reference(shared, "four_species")["constraints"]["log_z"]
    assert pne.evidence(idata).log_z == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "constraints"), [("data", []), ("both", None)])
def test_reference_answers(shared, seed, case, constraints):
    answer, model = reference(shared, "four_species")[case], ecosystem.build_model()
    idata = pne.sample(model=model, constraints=constraints, random_seed=seed, progressbar=False)
    assert pne.evidence(idata).log_z == pytest.approx(answer["log_z"], abs=0.25)
    check_moments(idata, PARAMETERS, answer)


@pytest.mark.slow
def test_a_scipy_simulator_gives_the_same_posterior(seed):
    def run(solve):
        with pm.Model():
            growth = pm.Uniform("growth", -1, 1, shape=1)
            start = pm.Uniform("start", 0.25, 1, shape=1)
            rhs = lambda t, n, growth: n * (growth - 0.3 * n)
            foxes = solve(rhs, start, ecosystem.YEARS, args=(growth,))[:, 0]
            pm.Normal("survey", foxes, 0.3, observed=ecosystem.SURVEYS[:, 0])
            pne.Constraint("few", foxes[-1] < 1.5)
            return pne.sample(300, chains=2, random_seed=seed, progressbar=False)

    compiled, python = run(pne.ode.solve), run(scipy_simulators.solve)
    for name in ("growth", "start"):
        ours, theirs = compiled.posterior[name].values, python.posterior[name].values
        assert_allclose(theirs.mean(), ours.mean(), atol=4 * ours.std() * np.sqrt(8 / ours.size))
        assert_allclose(theirs.std(), ours.std(), rtol=0.25)
    assert pne.evidence(python).log_z == pytest.approx(pne.evidence(compiled).log_z, abs=0.4)
