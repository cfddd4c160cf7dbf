import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.special import i0e

from pymc_nonempirical import ode
from tests.ode.evaluation import function, value

YEAR, BELL = 365.0, np.sqrt(2 * np.pi)
OFFSETS = np.array([0, 40.5, 200])
# Each forcing of the time `t` since its onset, and its integral over the year.
PULSES = {
    "switch": (lambda t: pt.switch((t >= 0) & (t < 5), 0.2, 0), 1),
    "abs": (lambda t: abs(t) < 0.01, 0.02),
    "square": (lambda t: t**2 < 1e-4, 0.02),
    "product": (lambda t: t * (t - 0.02) < 0, 0.02),
    "remainder": (lambda t: t % 73 < 0.01, 0.05),
    "floor": (lambda t: pt.eq(pt.floor(10 * t), 3), 0.1),
    "list": (lambda t: ((t >= OFFSETS) & (t < OFFSETS + 0.01)).sum(), 0.03),
    "sine": (lambda t: pt.cos(2 * np.pi * t / 73) > 0.9999, YEAR * np.arccos(0.9999) / np.pi),
    "triangle": (lambda t: pt.maximum(0, 1 - 10 * abs(t)), 0.1),
    "bump": (lambda t: pt.exp(-0.5 * (t / 0.01) ** 2), 0.01 * BELL),
    "two edges": (lambda t: pt.sigmoid(500 * t) * pt.sigmoid(500 * (0.2 - t)), 0.2),
    "sharp wave": (lambda t: pt.exp(1e4 * (pt.cos(2 * np.pi * t / 73) - 1)), YEAR * i0e(1e4)),
}


@pytest.fixture(scope="module")
def amount_given():
    """One compiled solve serves every pulse, and a branch that is not taken cuts nothing."""

    def rhs(t, y, chosen, onset):
        forcings = [forcing(t - onset) for forcing, _ in PULSES.values()]
        return [sum(pt.switch(pt.eq(chosen, i), f, 0.0) for i, f in enumerate(forcings))]

    chosen, onset = pt.dscalar(), pt.dscalar()
    return function([chosen, onset], ode.solve(rhs, [0.0], YEAR, (chosen, onset))[0])


@pytest.mark.parametrize("name", PULSES)
def test_a_brief_pulse_is_found_wherever_a_parameter_puts_it(name, amount_given, seed):
    for onset in np.random.default_rng(seed).uniform(1, 70, 20):
        assert_allclose(amount_given(list(PULSES).index(name), onset), PULSES[name][1], 1e-4)


def test_doses_into_a_stiff_system_at_times_on_and_between_breakpoints():
    rate, times = pt.dscalar(), np.array([0, 8, 8, 9, 10, 10, 32, 33.5, 226, 240])
    rhs = lambda t, y: [pt.switch((t % 24 >= 8) & (t % 24 < 10), 1, 0) - rate * y[0]]
    solve = function([rate], ode.solve(rhs, [0.0], times)[:, 0])
    since = lambda hour: np.maximum(times[:, None] - hour - 24 * np.arange(10), 0)
    for k in (0.1, 1e4):
        exact = (np.exp(-k * since(10)) - np.exp(-k * since(8))).sum(axis=1)
        assert_allclose(k * solve(k), exact, 1e-4, 1e-8)
    assert np.isnan(solve(-100.0)).all()


def test_a_table_may_have_a_spike_and_more_knots_than_the_budget_has_steps(seed):
    knots, levels = pytensor.shared(np.zeros(2)), pytensor.shared(np.zeros(2))
    rhs = lambda t, y: [pt.interp(t, knots, levels)]
    total = function([], ode.solve(rhs, [0.0], YEAR, max_steps=500))
    spike = np.array([0, 100, 100.01, 100.02, YEAR]), np.array([0, 0, 7.0, 0, 0])
    long = np.linspace(0, YEAR, 1000), np.random.default_rng(seed).random(1000)
    for x, y in (spike, long):
        knots.set_value(x)
        levels.set_value(y)
        assert_allclose(total(), trapezoid(y, x), 1e-5)


def test_the_step_is_bounded_where_the_state_sets_the_time_of_a_pulse():
    rhs = lambda t, y: [1.0 * (abs(t - y[1]) < 0.5), 0]
    assert_allclose(value(ode.solve(rhs, [0, 100], YEAR))[0], 1, 1e-3)


@pytest.mark.parametrize("forcing", [lambda t: 1, lambda t: pt.exp(-t), lambda t: 2 + pt.sin(t)])
def test_plain_forcing_costs_no_search_and_no_extra_steps(forcing):
    op = ode.solve(lambda t, y: forcing(t) * y, [1.0], [1.0]).owner.op
    assert op.system.survey is None
    assert not op.settings.min_steps
