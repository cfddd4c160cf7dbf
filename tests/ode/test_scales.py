import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from pymc_nonempirical import ode
from tests.ode.evaluation import function

TIMES = np.array([0.5, 2, 6, 10, 20])
CHAIN = np.array([[-0.7, 0, 0], [0.7, -0.3, 0], [0, 0.3, -0.5]])
UNITS = [[1, 1, 1], [1e-12] * 3, [1e-30] * 3, [1e12] * 3, [1e-12, 1, 1], [1, 1e-12, 1e-24]]


@pytest.fixture(scope="module")
def chain():
    y0, inflow, units = (pt.vector(shape=(3,)) for _ in range(3))
    rhs = lambda t, y: units * (CHAIN @ (y / units) + inflow)
    results = ode.solve(rhs, y0 * units, TIMES), ode.steady_state(rhs, y0 * units)
    return function([y0, inflow, units], [result / units for result in results])


@pytest.mark.parametrize("units", UNITS)
def test_a_decay_through_empty_pools_is_the_same_in_any_units(chain, units):
    path, rest = chain([1, 0, 0], [0, 0, 0], units)
    assert_allclose(path, expm(CHAIN * TIMES[:, None, None])[..., 0], 2e-4)
    assert_allclose(rest, 0, atol=1e-9)


@pytest.mark.parametrize("units", UNITS)
def test_a_system_that_starts_empty_is_the_same_in_any_units(chain, units):
    path, rest = chain([0, 0, 0], [1, 0, 0], units)
    exact = np.linalg.solve(CHAIN, [-1, 0, 0])
    assert_allclose(path, exact - expm(CHAIN * TIMES[:, None, None]) @ exact, 2e-4)
    assert_allclose(rest, exact, 1e-5)


def test_a_slope_that_is_only_rounding_error_does_not_fail_the_solve():
    rate = pt.dscalar()
    rhs = lambda t, y: [-rate * y[0], (0.1 * y[0] + 0.2 * y[0]) - 0.3 * y[0]]
    path = function([rate], ode.solve(rhs, [1, 0], TIMES))(0.3)
    assert_allclose(path, np.exp(-0.3 * TIMES)[:, None] * [1, 0], 1e-4, 1e-14)
