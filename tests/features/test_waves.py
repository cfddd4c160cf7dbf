import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import find_peaks

from pymc_nonempirical import features
from tests.ode.evaluation import function, value

TIMES = np.linspace(0, 12, 241)


def bump(centre):
    return np.exp(-((TIMES - centre) ** 2) / 2)


@pytest.fixture(scope="module")
def three_peaks():
    y = pt.vector()
    return function([y], list(features.peaks(y, count=3)))


@given(st.lists(st.integers(0, 6), min_size=2, max_size=25))
def test_prominences_agree_with_scipy(three_peaks, y):
    expected = np.sort(find_peaks(y, prominence=0)[1]["prominences"])[-3:]
    *_, found = three_peaks(y)
    assert_allclose(np.sort(found[found > 0]), expected)
    assert found.min() >= -2


def test_peaks_come_in_order_of_time_and_between_grid_points():
    found = features.peaks(0.5 * bump(2.02) + bump(9.43), TIMES, 2)
    assert_allclose(value(found.time), [2.02, 9.43], atol=1e-3)
    assert_allclose(value(found.height), [0.5, 1], 1e-3)


def test_margin_rises_steadily_as_a_second_peak_emerges():
    series = np.stack([bump(4) + 0.5 * bump(4 + gap) for gap in np.arange(2.2, 4, 0.2)], axis=1)
    margins = value(features.has_peaks(series, 2, prominence=0, exactly=False))
    assert np.all(np.diff(margins) > 0)
    assert list(margins > 0) == [len(find_peaks(y)[0]) == 2 for y in series.T]
    assert margins[0] < 0 < margins[-1]


@pytest.mark.parametrize("count", range(4))
def test_has_peaks_counts_only_prominent_ones(count):
    y = bump(3) + bump(8) + 1e-3 * np.sin(40 * TIMES)
    assert (value(features.has_peaks(y, count)) > 0) == (count == 2)


def test_oscillation_is_the_swing():
    assert_allclose(value(features.oscillation(2 * np.sin(np.pi * TIMES))), 4, 1e-3)
    assert value(features.oscillation(bump(3) + bump(8))) < 0
    with pytest.raises(ValueError, match="cycles"):
        features.oscillation(TIMES, 0)
