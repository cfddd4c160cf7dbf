import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from pymc_nonempirical import ode
from pymc_nonempirical.ode import Dose, Event
from tests.ode.evaluation import function, value

TIMES = np.arange(0, 25, 0.5)


def superposed(rate, at, amount, duration):
    """The level in one compartment at `TIMES`, as the sum of each dose's own."""
    since = TIMES[:, None] - at
    given = np.clip(since, 0, duration)
    with np.errstate(invalid="ignore"):
        kept = np.where(duration > 0, -np.expm1(-rate * given) / (rate * duration), since >= 0)
    return (amount * kept * np.exp(-rate * np.maximum(since - given, 0))).sum(axis=1)


@pytest.fixture(scope="module")
def dosed():
    rate, at, amount, duration = pt.dscalar(), *pt.dvectors(3)
    level = ode.solve(lambda t, y: -rate * y, [0], TIMES, events=[Dose(0, amount, at, duration)])
    return function([rate, at, amount, duration], level[:, 0])


QUARTERS = st.integers(0, 110).map(lambda n: n / 4)


@given(
    st.sampled_from([0.3, 2, 1e5]),
    st.sampled_from([1e-12, 1, 1e9]),
    st.lists(st.tuples(QUARTERS, st.floats(0.5, 2), st.sampled_from([0, 0.01, 3])), max_size=6),
)
def test_any_doses_add_up_in_any_unit(dosed, rate, unit, doses):
    at, amount, duration = np.reshape(doses, (-1, 3)).T
    level = dosed(rate, at, unit * amount, duration) / unit
    assert_allclose(level, superposed(rate, at, amount, duration), 1e-4, 1e-8)


@pytest.mark.parametrize("bad", [(-1, 1, 0), (np.nan, 1, 0), (1, np.nan, 0), (1, 1, -1)])
def test_a_bad_dose_at_run_time_gives_nan(dosed, bad):
    assert np.isnan(dosed(1, *np.transpose([bad]))).all()


def test_a_schedule_in_data_may_be_resized():
    at = pytensor.shared(np.array([1.0, 2.0]))
    total = function([], ode.solve(lambda t, y: 0 * y, [0, 0], 9, events=[Dose(-1, 2, at)]))
    assert total().tolist() == [0, 4]
    at.set_value(np.array([9.0, 3.0, 3.0, 10.0]))
    assert total().tolist() == [0, 6]


def test_a_ball_bounces_when_it_should():
    bounce = Event(lambda t, y: -y[0], lambda t, y: [y[0], -0.8 * y[1]])
    height = value(ode.solve(lambda t, y: [y[1], -2], [0, 3], TIMES[:25], events=[bounce]))[:, 0]
    flights = 3 * 0.8 ** np.arange(20)
    since = TIMES[:25, None] - (np.cumsum(flights) - flights)
    assert_allclose(height, np.maximum(since * (flights - since), 0).sum(axis=1), atol=1e-9)


def test_a_stiff_system_resets_as_scipy_finds():
    rhs = lambda t, y: [1e4 * (y[1] ** 2 - y[0]), 1 - 0.3 * y[1]]
    t, y, expected = 0, [0, 0], []
    when = lambda t, y: y[0] - 4
    when.terminal, when.direction = True, 1
    while len(expected) < len(TIMES):
        left = TIMES[len(expected) :]
        run = solve_ivp(rhs, (t, 25), y, "LSODA", left, events=when, rtol=1e-11, atol=1e-13)
        expected += list(np.transpose(run.y))
        if run.status:
            t, y = run.t_events[0][0], run.y_events[0][0] * [0.5, 0.1]
    reset = Event(when, lambda t, y: y * [0.5, 0.1])
    assert_allclose(value(ode.solve(rhs, [0, 0], TIMES, events=[reset])), expected, 1e-4)


@pytest.fixture(scope="module")
def managed():
    """A cull at a set time, and a floor below which a species is lost."""
    y0, at = pt.vector(shape=(2,)), pt.dscalar()
    cull = Event(lambda t, y: t - at, lambda t, y: y * [0.5, 0.01])
    floor = Event(lambda t, y: 0.1 - y, lambda t, y: pt.switch(y <= 0.1, 0, y), at_start=True)
    states = ode.solve(lambda t, y: y * [-0.1, 0.1], y0, TIMES, events=[cull, floor])
    return function([y0, at], states)


@pytest.mark.parametrize("at", [0, 0.1, 3.5, 24.5, 30])
@pytest.mark.parametrize("y0", [[1, 1], [0.05, 50], [50, 0.099]])
def test_events_happen_on_the_dot_and_set_each_other_off(managed, y0, at):
    free = lambda t: y0 * np.exp(np.outer(t, [-0.1, 0.1]))
    culled = free(TIMES) * np.where(TIMES[:, None] >= at, [0.5, 0.01], 1)
    lowest = np.minimum(y0, np.where(TIMES[:, None] >= at, free([at]) * [0.5, 0.01], np.inf))
    expected = np.where(np.minimum(lowest, culled) < 0.1, 0, culled)
    assert_allclose(managed(y0, at), expected, 1e-5)


@pytest.mark.parametrize(
    ("when", "count"),
    [
        (lambda t, y: pt.sin(2 * np.pi * t) - 0.999, 100),
        (lambda t, y: t % 7 - 6.99, 14),
        (lambda t, y: [t - 3, t - 50, y[1] - 2], 2),
        (lambda t, y: t - np.array([0, 10, 10, 100, 101]), 3),
        (lambda t, y: pt.sin(t) - 0.9 * y[1], 16),
        (lambda t, y: 1e-4 - (y[2] - 61.3) ** 2, 1),
        (lambda t, y: y[1], 0),
    ],
)
def test_no_rise_is_missed_while_the_states_allow_long_steps(when, count):
    tally = Event(when, lambda t, y: y[0].inc(1))
    assert value(ode.solve(lambda t, y: [0, 0, 1], [0, 1, 0], 100, events=[tally]))[0] == count


def test_a_dose_sets_off_events_in_their_order_beside_an_infusion():
    over = lambda t, y, limit: y[0] - limit
    events = [
        Event(over, lambda t, y, _: y[1].inc(1)),
        Event(over, lambda t, y, _: y * [0, 10, 1]),
        Dose(0, [1, 5], [1, 2]),
        Dose(2, 8, 0, duration=4),
    ]
    states = ode.solve(
        lambda t, y, _: 0 * y, [0, 1, 0], [1, 2], (3,), events=events, atol=[1e-9] * 3
    )
    assert_allclose(value(states), [[1, 1, 2], [0, 20, 4]])


def test_events_without_end_give_nan():
    flip = Event(lambda t, y: [y[0], -y[0] - 0.5], lambda t, y: pt.switch(y >= 0, -1, 1))
    assert np.isnan(value(ode.solve(lambda t, y: [1], [-1], 2, events=[flip]))).all()


def test_a_steady_state_follows_its_doses():
    rest = ode.steady_state(lambda t, y: [-y[0], y[0]], [0, 0], events=[Dose(0, 2, [0, 5], 1)])
    assert_allclose(value(rest), [0, 4], atol=1e-8)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (Dose(2, 1, 1), "there are 2"),
        (Dose("gut", 1, 1), "index"),
        (Dose(0, [1, 2], [1, 2, 3]), "one length"),
        (Dose(0, np.nan, 1), "finite"),
        (Dose(0, 1, 1, -1), "negative"),
        (Dose(0, 1, [1, -2]), "before t0"),
        (Event(lambda t, y: y[0] > 1, lambda t, y: y), "not a comparison"),
        (Event(lambda t, y: t, lambda t, y: y[0]), "then returned shape"),
        (Event(lambda t, y: t, lambda t, y: None), "then returned None"),
        ((0, 1, 1), "ode.Dose and ode.Event"),
    ],
)
def test_mistakes_are_caught_when_the_model_is_built(event, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ode.solve(lambda t, y: -y, [1, 2], [1, 2], events=[event])
