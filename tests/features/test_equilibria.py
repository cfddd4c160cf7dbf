import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from pymc_nonempirical import features
from tests.ode.evaluation import function, value


def test_lotka_volterra_against_closed_forms(seed):
    rng = np.random.default_rng(seed)
    r, a = pt.vector(shape=(4,)), pt.matrix(shape=(4, 4))
    rhs = lambda t, n: n * (r + a @ n)
    state = features.equilibrium(lambda t, n: r + a @ n, np.ones(4))
    outputs = [features.jacobian(rhs, state), features.stability(rhs, state)]
    compute = function([r, a], [state, *outputs, features.press_response(rhs, state, state * r)])
    for _ in range(20):
        growth, matrix = rng.normal(size=4), rng.normal(size=(4, 4))
        n = -np.linalg.solve(matrix, growth)
        jacobian = n[:, None] * matrix
        expected = n, jacobian, -np.linalg.eigvals(jacobian).real.max(), n
        for found, true in zip(compute(growth, matrix), expected, strict=True):
            assert_allclose(found, true, 1e-6)
    assert np.isnan(compute(np.ones(4), np.zeros((4, 4)))[0]).all()


def test_equations_that_cannot_be_unrolled(seed):
    matrix = np.eye(3) + 0.2 * np.random.default_rng(seed).random((3, 3))
    given = pt.matrix(shape=(3, 3))
    rhs = lambda t, y: pt.linalg.solve(given, pt.sort(y) ** 2) - 1
    state = features.equilibrium(rhs, [1.0, 2, 3])
    ordered = np.cumsum(matrix, axis=0)
    found, jacobian = function([given], [state, features.jacobian(rhs, state)])(ordered)
    assert_allclose(found, np.sqrt(ordered.sum(axis=1)))
    assert_allclose(jacobian, np.linalg.solve(ordered, np.diag(2 * found)), atol=1e-12)


@pytest.fixture(scope="module")
def root():
    guess, level, unit = pt.vector(shape=(2,)), pt.scalar(), pt.scalar()
    rhs = lambda t, y: [unit * (pt.arctan(y[0] / unit) - level), y[1] ** 2 - level - 1]
    return function([guess, level, unit], features.equilibrium(rhs, guess))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("level", [0, 0.5])
def test_damping_finds_a_root_in_any_unit(root, level, unit):
    expected = [np.tan(level), -np.sqrt(level + 1)]
    assert_allclose(root([20 * unit, -3], level, unit) / [unit, 1], expected, 1e-10, 1e-12)


@pytest.mark.parametrize("level", [1.6, -1.0001, np.nan])
def test_no_root_gives_nan(root, level):
    assert np.isnan(root([1, 1], level, 1)).all()


def test_an_infinite_slope_is_not_taken_for_stability():
    assert not value(features.stability(lambda t, y: pt.sqrt(y) - y, 0.0)) > 0


def test_a_vanishing_tail_is_not_a_root():
    assert np.isnan(value(features.equilibrium(lambda t, y: pt.exp(-y), 1.0)))


def test_bistability_rises_towards_the_fold():
    tilt = pt.scalar()
    rhs = lambda t, y: tilt + y - y**3
    margin = function([tilt], features.bistability(rhs, -3, 3, separation=0.1))
    fold = 2 / 27**0.5
    margins = [margin(fold * factor) for factor in (4, 2, 1.2, 1.01, 0.99)]
    assert np.all(np.diff(margins) > 0)
    assert margins[-2] < 0 < margins[-1]
    assert_allclose(margin(0), 2 / 0.1 - 1, 1e-5)


def test_an_unstable_state_does_not_count_as_an_alternative():
    assert value(features.bistability(lambda t, y: y * (1 - y), 0, 2, separation=0.1)) < 0
