import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, expm_frechet

from pymc_nonempirical import ode
from pymc_nonempirical.ode import Dose, Event
from tests.ode.evaluation import function

TIMES = np.array([0, 0.7, 2.1, 2.1, 4.3, 6])
TIGHT = {"rtol": 1e-11, "atol": 1e-13}


def stiff(p, **settings):
    def robertson(t, y):
        slow, fast, fastest = p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
        return [fast - slow, slow - fast - fastest, fastest]

    return ode.solve(robertson, [p[3], 0, 0], 100 * TIMES, **settings) * [1, 1e4, 1]


def forced(p, **settings):
    rhs = lambda t, y: [1e4 * (pt.sin(p[0] * t) - y[0]), y[0] - p[1] * y[1] ** 3]
    return ode.solve(rhs, [0, 1], p[2] + p[3] * TIMES[1:], t0=p[2] / 2, **settings)


def hill(p, **settings):
    rhs = lambda t, y: [p[0] - y[0], y[0] ** p[1] / (p[2] + y[0] ** p[1]) - 1e3 * p[3] * y[1]]
    return ode.solve(rhs, [0, 0], TIMES, **settings) * [1, 1e3]


def dosed(p, **settings):
    doses = [Dose(0, p[0], p[1] + np.array([0, 2.0])), Dose(1, p[0], p[2], duration=p[3])]
    return ode.solve(
        lambda t, y: [-(y[0] ** 2), y[0] - y[1]], [0, 0], TIMES, events=doses, **settings
    )


def bouncing(p, **settings):
    bounce = Event(lambda t, y: p[0] / 9 - y[0], lambda t, y: [y[0], -p[1] * y[1] / 1.2 + t / 50])
    return ode.solve(lambda t, y: [y[1], -p[2]], [p[3], 0], TIMES, events=[bounce], **settings)


def cascade(p, **settings):
    events = [
        Event(lambda t, y: t - p[0], lambda t, y: y * [3, 1]),
        Event(lambda t, y: y[0] - 1.2, lambda t, y: [y[0] / 2, y[1] + p[1] * y[0]]),
        Dose(0, 2, 3 * p[2]),
    ]
    rhs = lambda t, y: [-y[0] / 3, 1e3 * (y[0] - y[1]) * p[3]]
    return ode.solve(rhs, [1, 0], TIMES, events=events, **settings)


def pulsed(p, **settings):
    rhs = lambda t, y: pt.switch((t - p[0]) % (2 * p[1]) < p[2] / 2, p[3], 0) - y
    return ode.solve(rhs, [0], TIMES, **settings)


def switched(p, **settings):
    rhs = lambda t, y: [
        pt.switch(y[0] > p[0], p[1], 3 * p[2]),
        pt.maximum(y[0] - 3, 0) - p[3] * y[1],
    ]
    return ode.solve(rhs, [0, 0], TIMES, **settings)


def tabled(p, **settings):
    rhs = lambda t, y: [1e3 * (pt.interp(t - p[0], [0, 1, 3], p[1] * np.array([0, 2, 1])) - y[0])]
    return ode.solve(
        rhs,
        [p[2]],
        TIMES,
        events=[Event(lambda t, y: t - 2 * p[3], lambda t, y: 9 * y)],
        **settings,
    )


def dense(p, **settings):
    mixing = np.random.default_rng(0).random((20, 20)) * np.geomspace(1, 1e4, 20)
    rhs = lambda t, y: p[0] * (mixing @ y) - p[0] * y * mixing.sum(axis=0) - p[1] * y**2 + p[2]
    return ode.solve(rhs, p[3] * np.ones(20), TIMES, **settings)


def resting(p, **settings):
    rhs = lambda t, y: np.array([-1, 1]) * (1e3 * p[0] * y[0] ** 2 - 1e3 * p[1] * y[1])
    return ode.steady_state(rhs, p[2:], **settings)


@pytest.mark.parametrize(
    "model",
    [
        *(stiff, forced, hill, dosed, bouncing, cascade, pulsed, switched, dense, resting),
        pytest.param(tabled, marks=pytest.mark.slow),
    ],
)
def test_a_gradient_agrees_with_differences_of_tight_solves(model, seed):
    p, rng = pt.vector(shape=(4,)), np.random.default_rng(seed)
    result, tight = model(p), function([p], model(p, **TIGHT))
    weights = result.type()
    gradient = function([p, weights], pytensor.grad((weights * result).sum(), p))
    for point in rng.uniform(0.9, 1.2, (5, 4)):
        chosen = rng.normal(size=tight(point).shape)
        changes = [tight(point + step) - tight(point - step) for step in 1e-5 * np.eye(4)]
        expected = [(chosen * change).sum() / 2e-5 for change in changes]
        assert_allclose(gradient(point, chosen), expected, 1e-3, 1e-3 * np.abs(expected).max())


@pytest.fixture(scope="module")
def linear():
    y0, matrix = pt.vector(shape=(3,)), pt.matrix(shape=(3, 3))
    end = ode.solve(lambda t, y: matrix @ y, y0, 5.0)
    return function([y0, matrix], pytensor.grad(end.sum(), [y0, matrix]))


@pytest.mark.parametrize("start", [[1, 2, 3], [0, 0, 0]])
@pytest.mark.parametrize("fast", [1, 1e6])
def test_a_linear_system_has_its_exact_gradient_even_at_rest(linear, start, fast):
    matrix = np.array([[0.3, 2, 0], [-2, 0, 1], [fast, 0, -fast]])
    by_start, by_matrix = linear(start, matrix)
    exact = 5 * expm_frechet(5 * matrix.T, np.outer(np.ones(3), start), compute_expm=False)
    assert_allclose(by_start, expm(5 * matrix).sum(axis=0), 1e-3, 1e-9)
    assert_allclose(by_matrix, exact, 1e-3, 1e-9)


def test_a_failed_solve_has_no_finite_gradient(linear):
    assert np.isnan(linear([1, 1, 1], 1e4 * np.eye(3))[0]).all()


def test_a_long_run_outgrows_the_first_log():
    rate = pt.dscalar()
    end = ode.solve(lambda t, y: [rate * y[1], -rate * y[0]], [0, 1], 500.0, rtol=1e-8)[0]
    assert_allclose(function([rate], pytensor.grad(end, rate))(1), 500 * np.cos(500), 1e-4)


@pytest.mark.slow
def test_an_operation_without_a_derivative_is_named():
    rate = pt.dscalar()
    with pytest.raises(NotImplementedError, match="no gradient"):
        pytensor.grad(ode.solve(lambda t, y: pt.jv(y, rate), [1], 1).sum(), rate)


@pytest.mark.slow
def test_nuts_agrees_with_quadrature_across_doses(seed):
    level = lambda k: (np.exp(-k * (TIMES[:, None] - [0, 2])) * (TIMES[:, None] >= [0, 2])).sum(1)
    seen = level(0.5) + np.random.default_rng(seed).normal(0, 0.1, len(TIMES))
    with pm.Model():
        rate = pm.Uniform("rate", 0.1, 2)
        states = ode.solve(lambda t, y: -rate * y, [0], TIMES, events=[Dose(0, 1, [0, 2])])
        pm.Normal("seen", states[:, 0], 0.1, observed=seen)
        idata = pm.sample(2000, tune=500, chains=1, random_seed=seed, progressbar=False)
    grid = np.linspace(0.1, 2, 2000)
    weights = np.exp([-50 * ((level(k) - seen) ** 2).sum() for k in grid])
    draws = idata.posterior["rate"].values
    assert "diverging" in idata.sample_stats
    assert abs(draws.mean() - np.average(grid, weights=weights)) < 4 * draws.std() / np.sqrt(400)
