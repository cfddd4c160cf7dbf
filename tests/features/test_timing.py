import numpy as np
from numpy.testing import assert_allclose

from pymc_nonempirical import features
from tests.ode.evaluation import value

TIMES = np.linspace(0, 10, 1001)


def test_settling_time_of_decays_goes_on_rising_past_the_end():
    rates = np.array([2, 0.5, 0.2, 0.1])
    found = value(features.settling_time(np.exp(-np.outer(TIMES, rates)), TIMES, 0.1, target=0))
    assert_allclose(found[:2], np.log(10) / rates[:2], 1e-4)
    assert 10 < found[2] < found[3]


def test_recovery_time_is_the_last_crossing():
    assert_allclose(value(features.recovery_time([5, 0, 4, 1, 5], range(5), 3)), 3.5)
    assert value(features.recovery_time([5, 4, 5], [2, 3, 4], 3)) == 2
    assert value(features.recovery_time([1, 1, -1], [2, 3, 4], 0)) > 4


def test_period():
    assert_allclose(
        value(features.period(np.exp(np.sin(2 * np.pi * TIMES / 1.7)), TIMES)), 1.7, 1e-4
    )
    assert value(features.period(TIMES, TIMES)) == 10
