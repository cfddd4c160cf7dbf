import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from pymc_nonempirical import features
from tests.ode.evaluation import function, value

TIMES = np.array([0, 0.5, 2, 3, 7])


@pytest.fixture
def series(seed):
    return np.random.default_rng(seed).normal(size=(5, 2))


def test_trend_is_the_least_squares_slope(series):
    assert_allclose(value(features.trend(series, TIMES)), np.polyfit(TIMES, series, 1)[0])
    assert_allclose(value(features.trend([1, 3, 5])), 2)


def test_monotone_margins():
    columns = np.array([[0, 1, 3, 6], [0, 1, 1, 2], [3, 2, 4, 1]]).T
    assert_allclose(value(features.increasing(columns)), [1, 0, -4])
    assert_allclose(value(features.decreasing(columns)), [-6, -2, -2])


def test_value_at_interpolates_and_is_nan_outside(series):
    when = [-1, 0, 0.7, 3, 7, 8]
    expected = [np.interp(when, TIMES, column, np.nan, np.nan) for column in series.T]
    assert_allclose(value(features.value_at(series, TIMES, when)).T, expected)
    assert_allclose(value(features.response(series, TIMES, 0.5, 3)), series[3] - series[1])


def test_sensitivity_and_precision():
    output = [2, 2.5, 0.5, 2.1]
    assert_allclose(value(features.sensitivity(output, 2, 3)), 0.75 / 0.5)
    assert_allclose(value(features.precision(output, 2, 3)), 0.5 / 0.05)


@pytest.mark.parametrize(
    "feature",
    [
        features.increasing,
        features.oscillation,
        lambda y: features.has_peaks(y, 0),
        lambda y: features.has_peaks(y, 1),
        lambda y: features.trend(y, TIMES),
        lambda y: features.period(y, TIMES),
        lambda y: features.sensitivity(y, 1, 2),
        lambda y: features.settling_time(y, TIMES, 1),
        lambda y: features.recovery_time(y, TIMES, 1),
    ],
)
def test_a_failed_simulation_stays_nan(feature):
    assert np.isnan(value(feature([1, 2, np.nan, 4, 5])))


def test_a_series_of_unknown_length(series):
    def features_of(y, times):
        return [
            *(feature(y, times) for feature in (features.trend, features.period)),
            *(feature(y, 1, 2) for feature in (features.sensitivity, features.precision)),
            features.response(y, times, 1, 4),
            features.settling_time(y, times, 0.5),
            features.increasing(y),
            features.oscillation(y),
        ]

    inputs = pt.matrix(), pt.vector()
    found = function(inputs, features_of(*inputs))(series, TIMES)
    assert_allclose(found, value(features_of(series, TIMES)))


def test_mismatched_times_are_refused(series):
    with pytest.raises(ValueError, match="one time for each"):
        features.trend(series.T, TIMES)
    with pytest.raises(ValueError, match="sorted"):
        features.trend(series, TIMES[::-1])
    with pytest.raises(ValueError, match="two or more"):
        features.increasing(1.0)
    y = pt.vector()
    with pytest.raises(ValueError, match="one time for each"):
        function([y], features.period(y, TIMES))(np.ones(9))
