import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pymc_nonempirical import features
from tests.ode.evaluation import function, value
from tests.ode.test_solver_error import TIMES as SOLVED
from tests.ode.test_solver_error import judge, rise_and_decay

TIMES = np.array([0, 1, 1.5, 4, 5, 7])
FINE = np.linspace(0, 7, 70_001)


@pytest.fixture(scope="module")
def measured():
    y, level = pt.vector(shape=TIMES.shape), pt.dscalar()
    results = [
        features.crossing_time(y, TIMES, level),
        features.crossing_time(-y, TIMES, -level, "down"),
        features.time_above(y, TIMES, level),
        features.area_under_curve(y, TIMES),
        features.area_under_curve(y, TIMES, 1.2, 4.5),
    ]
    return function([y, level], results)


@given(st.lists(st.integers(-3, 3), min_size=6, max_size=6), st.sampled_from([-0.7, 0.4, 2.5]))
def test_each_agrees_with_a_fine_grid(measured, y, level):
    up, down, above, area, window = measured(y, level)
    fine = np.interp(FINE, TIMES, y)
    crossings = FINE[1:][(fine[:-1] < level) & (fine[1:] >= level)]
    assert up == down
    assert up == pytest.approx(crossings[0], abs=2e-4) if crossings.size else up > 7
    assert above == pytest.approx(7 * np.mean(fine > level), abs=1e-3)
    assert area == pytest.approx(7 * fine.mean(), abs=1e-3)
    assert window == pytest.approx(3.3 * fine[12_000:45_001].mean(), abs=1e-3)


def test_a_missed_crossing_is_graded_and_a_failure_stays_nan(measured):
    near, far, above = (
        measured([y0, 1, top, 1, 1, 1], 2)[0] for y0, top in ((0, 1.9), (0, 1.2), (3, 1))
    )
    assert 7 < near < far
    assert measured([0, 1, 2, 3, 4, 5], 0)[0] == 0
    assert above > 7
    assert np.isnan(measured([0, 3, 3, 3, np.nan, 3], 2)).all()


def test_columns_have_their_own_times_and_a_gradient():
    rate = pt.vector(shape=(2,))
    found = features.crossing_time(TIMES[:, None] * rate, TIMES, [3, 6])
    times, gradient = function([rate], [found, pytensor.grad(found.sum(), rate)])([1, 3])
    assert_allclose([times, gradient], [[3, 2], [-3, -6 / 9]])


@pytest.mark.parametrize(
    ("first", "second", "sign"), [(2, 3, 1), (3, 2, -1), (2, 9, 1), (8, 9, -1)]
)
def test_an_event_precedes_another_only_if_it_happens(first, second, sign):
    assert np.sign(value(features.precedes(TIMES - first, TIMES - second, TIMES))) == sign


def test_the_solvers_error_excuses_no_false_statement():
    rates = np.array([0.1, np.log(2), 3])
    half = lambda *args: features.crossing_time(rise_and_decay(*args)[0], SOLVED, 0.5)
    assert judge(lambda *args: half(*args) > 2, rates=rates).tolist() == [True, False, False]
    high = lambda *args: features.time_above(rise_and_decay(*args)[1], SOLVED, 0.5)
    assert judge(lambda *args: high(*args) < 0.8, rates=rates).tolist() == [False, False, True]


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 5, np.nan])), max_size=5))
def test_an_ordinal_margin_is_positive_if_every_pair_is_in_order(observations):
    values, ranks = np.transpose([(2, 0), (7, 5), *observations])
    is_sorted = (values[:, None] < values)[ranks[:, None] < ranks].all()
    assert (value(features.ordinal(values, ranks)) > 0) == is_sorted


def test_categories_may_be_words_with_an_order():
    seen = pd.Series(
        pd.Categorical(["strong", "faint", None, "faint"], ["faint", "strong"], ordered=True)
    )
    assert value(features.ordinal([5, 1, 9, 2], seen)) == 3
    assert value(features.ordinal([0, 1, 9, 2], seen)) == -2
    with pytest.raises(TypeError, match="have an order"):
        features.ordinal([1, 2], ["faint", "strong"])
    with pytest.raises(ValueError, match="shape"):
        features.ordinal([1, 2, 3], [0, 1])
