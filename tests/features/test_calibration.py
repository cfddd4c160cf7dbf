"""Calibrate a model in which each feature is rare, and compare with a closed form.

In each model the feature holds exactly when a standard normal x exceeds `EDGE`, so the posterior
is that tail: one prior draw in 3.5 million, far beyond what rejection could find.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.stats import norm, truncnorm

import pymc_nonempirical as pne
from pymc_nonempirical import features

EDGE = 5.0
TIMES = np.linspace(0, 10, 401)


def ratio(x):
    """Positive, and above 1 exactly when x is above the edge."""
    return pt.exp((x - EDGE) / 8)


def second_wave(x):
    # Two equal Gaussians part when they are two standard deviations apart.
    bumps = pt.exp(-((TIMES - 5 - ratio(x)) ** 2) / 2) + pt.exp(-((TIMES - 5 + ratio(x)) ** 2) / 2)
    return features.has_peaks(bumps, 2, prominence=0, exactly=False) > 0


def staircase(x):
    # A ripple on a slope has peaks once its amplitude exceeds 1.
    times = np.linspace(0, 20, 2001)
    return features.oscillation(times + ratio(x) * np.sin(times), cycles=3) > 0


def smaller_second_peak(x):
    wave = lambda centre: np.exp(-4 * (TIMES - centre) ** 2)
    found = features.peaks(ratio(x) * wave(3) + wave(7), TIMES, 2)
    return found.height[1] < found.height[0]


def brusselator(x):
    # The Hopf bifurcation is at b = 2.
    b = 2 * ratio(x)
    rhs = lambda t, y: [1 - (b + 1) * y[0] + y[0] ** 2 * y[1], b * y[0] - y[0] ** 2 * y[1]]
    return features.stability(rhs, features.equilibrium(rhs, [1.5, 1.5])) < 0


def fold(x):
    rhs = lambda t, y: 2 / 27**0.5 / ratio(x) + y - y**3
    return features.bistability(rhs, -3, 3, separation=0.1) > 0


def press(x):
    # Pressing the first state moves the second by ratio - 1.
    rhs = lambda t, y: [-y[0], ratio(x) * y[0] - y[2] - y[1], y[0] - y[2]]
    return features.press_response(rhs, np.zeros(3), [1, 0, 0])[1] > 0


def decay(x):
    return pne.ode.solve(lambda t, y: -ratio(x) * y, 1, TIMES)[:, 0]


def pulse(x):
    return 1 + ratio(x) * TIMES * np.exp(1 - TIMES)


STATEMENTS = {
    "trend": lambda x: features.trend(ratio(x) * TIMES + np.cos(TIMES - 5), TIMES) > 1,
    "increasing": lambda x: features.increasing(ratio(x) * TIMES + np.sin(TIMES)) > 0,
    "decreasing": lambda x: features.decreasing(np.sin(TIMES) - ratio(x) * TIMES) > 0,
    "value_at": lambda x: features.value_at(decay(x), TIMES, 1.01) < np.exp(-1.01),
    "response": lambda x: features.response(TIMES * (2 * ratio(x) - TIMES), TIMES, 0.5, 1.5) > 0,
    "has_peaks": second_wave,
    "peak_height": smaller_second_peak,
    "peak_time": lambda x: features.peaks(TIMES * decay(x), TIMES).time[0] < 1,
    "oscillation": staircase,
    "period": lambda x: features.period(pt.sin(2 * np.pi * ratio(x) * TIMES), TIMES) < 1,
    "settling_time": lambda x: features.settling_time(decay(x), TIMES, np.exp(-8), 0) < 8,
    "recovery_time": lambda x: features.recovery_time(1 - decay(x), TIMES, -np.expm1(-8)) < 8,
    "equilibrium": lambda x: features.equilibrium(lambda t, y: ratio(x) - y**3, 2)[0] > 1,
    "stability": brusselator,
    "bistability": fold,
    "press_response": press,
    "sensitivity": lambda x: features.sensitivity(pulse(x), 1, 2) > 1,
    "precision": lambda x: features.precision(1 + TIMES / 100 / ratio(x), 1, 2) > 10,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATEMENTS)
def test_a_rare_feature_is_calibrated(name, seed):
    with pm.Model():
        pne.Constraint(name, STATEMENTS[name](pm.Normal("x")))
        idata = pne.sample(500, chains=2, random_seed=seed, progressbar=False)
    tail, x = truncnorm(EDGE, np.inf), idata.posterior["x"].values
    # Four standard errors, if a quarter of the draws are effective.
    assert x.mean() == pytest.approx(tail.mean(), abs=4 * tail.std() / np.sqrt(x.size / 4))
    assert x.min() == pytest.approx(EDGE, abs=0.01)
    assert pne.evidence(idata).log_z == pytest.approx(norm.logsf(EDGE), abs=0.5)
