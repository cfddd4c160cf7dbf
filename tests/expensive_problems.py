"""Models whose simulators are Python functions, with answers obtained without SMC.

`CALLS` counts the calls in this process.
"""

from collections import Counter
from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

import pymc_nonempirical as pne
from tests import hard_problems
from tests.problems import PROBLEMS, Problem, weighted

C, CALLS, EXPENSIVE = pne.Constraint, Counter(), {}


def simulator(function):
    """Wrap a function from a vector to a vector."""

    def counted(x):
        CALLS["all"] += 1
        with np.errstate(all="ignore"):
            return np.atleast_1d(np.asarray(function(x), float))

    return pytensor.wrap_py([pt.dvector], [pt.dvector])(counted)


def expensive(solve):
    """Register a model, with a function that returns a `Problem` of the same answer."""

    def register(build):
        EXPENSIVE[build.__name__] = cache(lambda: Problem(build, (p := solve()).log_z, p.moments))
        return build

    return register


def by_importance(log_weight, dimension):
    """Weight two million quasi-random points of the unit cube, which is the prior of ``x``."""

    def solve():
        x = stats.qmc.Sobol(dimension, rng=0).random(2**21)
        weights = np.exp(log_weight(x))
        assert weights.sum() ** 2 / np.square(weights).sum() > 5000
        return Problem(None, np.log(weights.mean()), {"x": weighted(x, weights)})

    return solve


def cover(x):
    r, capacity, start = x
    return (
        capacity * start / (start + (capacity - start) * np.exp(-r * np.array([1, 3, 10, 5, 50])))
    )


@expensive(lambda: PROBLEMS["coral_both"])
def coral():
    r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
    covers = simulator(cover)(pt.stack([r, K, y0]))
    C("slow_start", covers[3] <= 10)
    C("recovery", K - covers[4], upper=1)
    pm.Normal("survey", covers[:3], pm.Uniform("sigma", 0, 20), observed=[4, 4, 10])


def drug_levels(x):
    ka, k, k12, k21, volume = np.exp(x)
    total, times = k + k12 + k21, hard_problems.DRUG_TIMES
    a = (total + np.sqrt(total**2 - 4 * k * k21)) / 2
    b = k * k21 / a
    term = lambda u, v, w: (k21 - u) * np.exp(-u * times) / ((v - u) * (w - u))
    return 100 * ka / volume * (term(a, b, ka) + term(b, a, ka) + term(ka, a, b))


@expensive(lambda: hard_problems.HARD["two_compartments"])
def drug():
    x = pm.Uniform("x", *hard_problems.DRUG_BOUNDS)
    levels = simulator(drug_levels)(x[:5])
    pm.Normal("y", pt.log(levels), pt.exp(x[5]), observed=hard_problems.DRUG_LOG_LEVELS)


def log_gamma_density(x):
    skewed = lambda x, centre: np.log(30) + 30 * (x - centre) - np.exp(30 * (x - centre))
    bell = lambda x, centre: np.log(30 / (2 * np.pi) ** 0.5) - 450 * (x - centre) ** 2
    pair = lambda shape, x: np.logaddexp(shape(x, 1 / 3), shape(x, 2 / 3)) - np.log(2)
    single = skewed(x[2:6], 2 / 3).sum() + bell(x[6:], 2 / 3).sum()
    return pair(skewed, x[0]) + pair(bell, x[1]) + single


@expensive(lambda: hard_problems.HARD["log_gamma"])
def log_gamma():
    """A black box that returns only its log likelihood."""
    pm.Potential("fit", simulator(log_gamma_density)(pm.Uniform("x", 0, 1, shape=10)))


def outbreak(x):
    """Return the daily share of new cases, by the Reed-Frost model."""
    rate, recovery, infected = 0.3 + x[..., 0], 0.1 + 0.4 * x[..., 1], 10 ** (x[..., 2] - 3)
    susceptible, cases = 1 - infected, []
    for _ in range(30):
        cases.append(susceptible * -np.expm1(-rate * infected))
        susceptible, infected = susceptible - cases[-1], (1 - recovery) * infected + cases[-1]
    return np.stack(cases, axis=-1)


REPORTED = [9, 31, 52]


def epidemic_fit(x):
    cases = outbreak(x)
    fit = stats.poisson.logpmf(REPORTED, 1000 * cases[:, [3, 7, 11]]).sum(axis=1)
    return np.where(cases.max(axis=1) < 0.06, fit, -np.inf)


@expensive(by_importance(epidemic_fit, 3))
def epidemic():
    cases = simulator(outbreak)(pm.Uniform("x", shape=3))
    pm.Poisson("reported", 1000 * cases[[3, 7, 11]], observed=REPORTED)
    C("peak", cases.max() < 0.06)


def borehole_flow(x):
    """The borehole function of Harper and Gupta (1983)."""
    low = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045])
    rw, r, tu, hu, tl, hl, length, kw = np.moveaxis(low + (high - low) * x, -1, 0)
    spread = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (spread * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw))


@expensive(by_importance(lambda x: stats.norm.logpdf(150, borehole_flow(x), 5), 8))
def borehole():
    pm.Normal("flow", simulator(borehole_flow)(pm.Uniform("x", shape=8)), 5, observed=[150.0])


def _stepped(x):
    if x[0] + x[1] > 1.5:
        raise FloatingPointError
    return np.floor(8 * x[0]) / 8 + x[1]


def rough_fit(x):
    level = np.floor(8 * x[:, 0]) / 8 + x[:, 1]
    fit = stats.norm.logpdf(1.3, level, 0.1)
    return np.where((x[:, 0] + x[:, 1] <= 1.5) & (x[:, 2] ** 2 + x[:, 1] < 1), fit, -np.inf)


@expensive(by_importance(rough_fit, 3))
def rough():
    """Two simulators, one of which has steps, and fails beside the posterior."""
    x = pm.Uniform("x", shape=3)
    pm.Normal("y", simulator(_stepped)(x[:2]), 0.1, observed=[1.3])
    C("low", simulator(lambda x: x[1] ** 2 + x[0])(x[1:]) < 1)


def _in_pocket(x):
    return np.square(x - 0.2).sum(axis=-1) < 0.04**2


@expensive(by_importance(lambda x: np.where(_in_pocket(x) | (x.sum(axis=1) > 1.55), 0, -np.inf), 2))
def pocket():
    """A twentieth of the mass lies in a small region that no smooth emulator would suspect."""
    C("high", simulator(lambda x: 2 if _in_pocket(x) else x.sum())(pm.Uniform("x", shape=2)) > 1.55)


def _noisy_mean(rng, x, size):
    CALLS["all"] += 1
    return special.logit(x) + 0.2 * rng.normal(size=size)


@expensive(
    by_importance(
        lambda x: (
            stats.norm.logpdf(1, special.logit(x), 0.13**0.5).sum(1) + np.log(2 * np.pi * 0.09)
        ),
        2,
    )
)
def noisy():
    """A Gaussian kernel on a noisy simulation, whose noise then adds to the kernel's width."""
    pm.Simulator("y", _noisy_mean, pm.Uniform("x", shape=2), epsilon=0.3, observed=np.ones(2))
