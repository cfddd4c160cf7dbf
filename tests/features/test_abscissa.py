import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import ortho_group

from pymc_nonempirical import features
from pymc_nonempirical.features.hurwitz import abscissa, by_polynomial
from tests.features.food_webs import random_jacobians
from tests.ode.evaluation import value


@pytest.mark.parametrize("size", [1, 2, 3, 8, 22, 50, 90])
@pytest.mark.parametrize("decades", [1, 3, 8])
def test_agrees_with_lapack_on_food_webs(size, decades, seed):
    matrices = random_jacobians(np.random.default_rng(seed), 60, size, decades)
    expected = np.linalg.eigvals(matrices).real.max(axis=-1)
    assert_allclose([abscissa(matrix) for matrix in matrices], expected, 1e-5)


def test_the_fast_route_answers_for_most_webs(seed):
    matrices = random_jacobians(np.random.default_rng(seed), 200, 22, 2)
    assert np.isfinite([by_polynomial(matrix) for matrix in matrices]).mean() > 0.9


@pytest.mark.parametrize("size", [6, 22, 50])
@pytest.mark.parametrize("margin", [1e-2, 1e-5, 1e-9, -1e-9, -1e-5, -1e-2])
def test_known_spectrum_near_the_boundary_in_wild_units(size, margin, seed):
    """Lightly damped pairs are the worst case for a polynomial."""
    rng = np.random.default_rng(seed)
    for _ in range(20):
        real = np.r_[margin, margin - 10 ** rng.uniform(-4, 0, size // 2 - 1)]
        blocks = [[[a, b], [-b, a]] for a, b in zip(real, rng.random(size // 2), strict=True)]
        rotation, units = ortho_group.rvs(size, random_state=rng), 10 ** rng.uniform(-6, 6, size)
        matrix = units[:, None] * (rotation @ block_diag(*blocks) @ rotation.T) / units
        assert_allclose(abscissa(matrix), margin, 1e-4)


@given(st.integers(1, 30), st.integers(-200, 200), st.sampled_from([-1.0, 0.0, 1.0]))
def test_repeated_eigenvalues_at_any_scale(size, exponent, sign):
    jordan = (sign * np.eye(size) + np.eye(size, k=1)) * 10.0**exponent
    assert_allclose(abscissa(jordan), sign * 10.0**exponent, 1e-5)


def test_stacks_and_failures():
    stack = [[[0, 1], [-1, 0]], [[-1, 9], [0, -2]], [[np.nan, 0], [0, -1]], [[np.inf, 0], [0, 1]]]
    assert_allclose(value(features.spectral_abscissa(stack)), [0, -1, np.nan, np.nan])
    with pytest.raises(ValueError, match="square"):
        features.spectral_abscissa(np.ones((2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "decades"), [(22, 2), (22, 8), (35, 6), (50, 3), (50, 8), (80, 3)]
)
def test_the_guard_lets_no_wrong_answer_through(size, decades, seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        matrices = random_jacobians(rng, 400, size, decades)
        found = np.array([by_polynomial(matrix) for matrix in matrices])
        vouched = np.isfinite(found)
        assert_allclose(
            found[vouched], np.linalg.eigvals(matrices[vouched]).real.max(axis=-1), 1e-4
        )
