"""Default settings on models that hide their mass, and on posteriordb."""

import pytest

import pymc_nonempirical as pne
from tests.hard_problems import HARD, misses
from tests.posteriordb import POSTERIORS

# These tests judge the answer, whether or not a warning comes with it.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pymc_nonempirical.CalibrationWarning"),
]


def run(problem, seed):
    idata = pne.sample(model=problem.model(), random_seed=seed, progressbar=False)
    return misses(idata, problem)


@pytest.mark.parametrize("name", HARD)
def test_right_in_nineteen_of_twenty_seeds(name, seed, request):
    if name in POSTERIORS:
        request.getfixturevalue("shared")
    wrong = {}
    for each in range(1000 * seed, 1000 * seed + 20):
        try:
            if max((found := run(HARD[name], each)).values()) > 1:
                wrong[each] = found
        except pne.CalibrationError as error:
            wrong[each] = error
        assert len(wrong) <= 1, wrong


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", POSTERIORS)
def test_posteriordb_moments(name, seed):
    found = run(POSTERIORS[name], seed)
    assert max(found.values()) <= 1, found
