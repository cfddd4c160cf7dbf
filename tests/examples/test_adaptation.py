import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pymc_nonempirical as pne
from examples import adaptation
from tests.benchmarks.scipy_simulators import adaptation_output
from tests.examples.case_studies import check_moments, reference
from tests.ode.evaluation import function


def test_simulation_agrees_with_scipy(seed):
    log_rates = pt.vector(shape=(12,))
    simulate = function([log_rates], adaptation.simulate(log_rates))
    for point in np.random.default_rng(seed).uniform(-3, 4, (20, 12)):
        assert_allclose(simulate(point), adaptation_output(point), 1e-4, 1e-8)


def test_reactions_conserve_each_protein(seed):
    rng = np.random.default_rng(seed)
    A, A_on, B, B_on, E1, E4, C1, C2, C3, C4 = adaptation.reactions(
        0, rng.random(10), rng.random(12)
    )
    totals = [A + A_on + C1 + C2 + C3, B + B_on + C2 + C3 + C4, E1 + C1, E4 + C4]
    assert_allclose(totals, 0, atol=1e-14)


@pytest.mark.slow
def test_quick_run(tmp_path):
    runs = adaptation.main(["--quick", "--output", str(tmp_path)])
    assert len(list(tmp_path.glob("*.png"))) == 4
    for point in runs["adaptive"].posterior["log_rates"].values[0, ::10]:
        output = adaptation_output(point)
        change = abs(output / output[0] - 1)
        assert change.max() > 1 - 1e-3
        assert change[-1] < 0.1 + 1e-3


@pytest.mark.slow
def test_reference_answers(shared, seed):
    answer = reference(shared, "adaptation")
    idata = pne.sample(model=adaptation.build_model(), random_seed=seed, progressbar=False)
    assert np.exp(pne.evidence(idata).log_z) == pytest.approx(answer["probability"], rel=0.2)
    check_moments(idata, ["log_rates"], answer, answer["accepted"])
