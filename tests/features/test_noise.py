import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from pymc_nonempirical import features, ode
from tests.ode.evaluation import value

TIMES, COPIES = np.linspace(0, 100, 1001), 20
CYCLE = np.sin(2 * np.pi * TIMES / 10)[:, None] * np.ones(COPIES)
WAVES = (np.exp(-((TIMES - 30) ** 2) / 50) + 0.6 * np.exp(-((TIMES - 70) ** 2) / 50))[:, None]
NOISY_CYCLES = {
    "white": lambda rng: rng.normal(CYCLE, 0.2),
    "loud": lambda rng: rng.normal(CYCLE, 0.6),
    "correlated": lambda rng: CYCLE + lfilter([0.1], [1, -0.8], rng.normal(0 * CYCLE), axis=0),
    "outliers": lambda rng: CYCLE + 0.2 * rng.standard_t(3, CYCLE.shape),
    "multiplicative": lambda rng: rng.lognormal(2 * CYCLE, 0.3),
    "counts": lambda rng: rng.poisson(30 * np.exp(5 * (CYCLE - 1))),
}


@pytest.mark.parametrize("name", NOISY_CYCLES)
def test_period_of_a_noisy_cycle(name, seed):
    y = NOISY_CYCLES[name](np.random.default_rng(seed))
    # One cycle more or fewer would make it 10% out.
    assert_allclose(value(features.period(y, TIMES)), 10, 0.03)


@pytest.mark.parametrize(
    "add_noise", [lambda rng, y: rng.normal(y, 0.1), lambda rng, y: rng.poisson(100 * y) / 100]
)
def test_noise_makes_no_peaks_and_hides_none(add_noise, seed):
    y = add_noise(np.random.default_rng(seed), WAVES * np.ones(COPIES))
    one, two, three = value([features.has_peaks(y, count) for count in (1, 2, 3)])
    assert (two > 0).all()
    assert (np.maximum(one, three) < 0).all()
    height, time, _ = value(list(features.peaks(y, TIMES, 2)))
    assert_allclose(height.T - [1, 0.6], 0, atol=0.1)
    assert_allclose(time.T - [30, 70], 0, atol=2.5)


def test_noise_neither_is_an_oscillation_nor_swells_one(seed):
    noise = np.random.default_rng(seed).normal(0, 0.2, CYCLE.shape)
    assert_allclose(value(features.oscillation(CYCLE + noise)), 2, 0.1)
    assert (value(features.oscillation(noise)) < 0.2).all()


def test_trend_is_within_its_standard_error(seed):
    y = np.random.default_rng(seed).normal(0.01 * TIMES[:, None] * np.ones(COPIES), 0.2)
    error = 0.2 / np.sqrt(TIMES.size * TIMES.var())
    assert_allclose(value(features.trend(y, TIMES)), 0.01, atol=4.5 * error)


@pytest.mark.parametrize("points", [2, 3, 3.3, 5])
def test_a_cycle_on_a_coarse_grid_is_not_noise(points):
    steps = np.arange(100)
    y = np.cos(2 * np.pi * steps / points)
    assert_allclose(value(features.period(y, steps)), points, 0.01)
    assert value(features.oscillation(y)) > 1.49


def test_deterministic_dynamics_are_not_noise_however_rough():
    rate = pt.constant(3.9, dtype="float64")
    step = lambda x, rate: rate * x * (1 - x)
    chaos = pytensor.scan(step, None, rate / 10, rate, n_steps=100, return_updates=False)
    swing, y = value([features.oscillation(chaos), chaos])
    assert swing > 0.9 * np.ptp(y)
    times = np.sort(np.random.default_rng(0).uniform(0, 300, 100))
    spring = ode.solve(lambda t, y: [rate * y[1], -rate * y[0]], [1, 0], times)[:, 0]
    assert value(features.oscillation(spring)) > 1.9
