"""The hard models as nested samplers take them: a compiled prior transform and likelihood.

A bare minus infinity or a plateau would leave such a sampler nothing to climb. So a broken
constraint is a steep slope far below any likelihood, and a doubted one has a negligible slope.
"""

import ctypes
from collections.abc import Callable
from math import lgamma
from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import get_cython_function_address

from tests import hard_problems as hard
from tests import posteriordb
from tests.hard_problems import (
    CONFIDENCE,
    DRUG_LOG_LEVELS,
    DRUG_TIMES,
    HELIX_PHASES,
    HELIX_RATES,
    SHELL_CENTRE,
)
from tests.posteriordb import JITTER

BROKEN, SLIGHT = -1e6, 1e-6
compiled = njit(error_model="numpy")


class Cube(NamedTuple):
    #: The shape of each free variable of the PyMC model, in the order of the parameter vector.
    shapes: dict
    transform: Callable
    log_likelihood: Callable
    #: From the free variables' draws to those of the deterministics that have an answer.
    derive: Callable = lambda draws: {}

    @property
    def dimension(self):
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def named(self, points):
        """Split an array (draw, parameter) into the free variables."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(points, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(-1, *shape) for (name, shape), part in parts}


def _special(name, arguments):
    address = get_cython_function_address("scipy.special.cython_special", name)
    return ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * arguments, ctypes.c_int)(address)


_ndtri, _gammaincinv = _special("ndtri", 1), _special("gammaincinv", 2)


@compiled
def normals(u):
    x = np.empty(len(u))
    for i in range(len(u)):
        x[i] = _ndtri(u[i], 0)
    return x


def box(low, high):
    return compiled(lambda u: low + (high - low) * u)


@compiled
def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


@compiled
def given(margin, log_likelihood):
    return log_likelihood if margin > 0 else BROKEN * (1 - margin)


@compiled
def doubted(margins):
    total = 0.0
    for margin in margins:
        total += np.log(CONFIDENCE) if margin > 0 else np.log(1 - CONFIDENCE)
        total += SLIGHT * margin
    return total


def favoured_branch():
    fit = compiled(lambda x: given(max(x[0] - 4.5, -x[0]), log_normal(5.5, x[0], 0.3)))
    return Cube({"x": ()}, normals, fit)


def two_rare_branches():
    @compiled
    def transform(u):
        x = normals(u)
        x[1] = np.exp(2 * x[1])
        return x

    @compiled
    def fit(x):
        margin = max(x[0] - 6, (np.log(x[1]) - 11) / 2)
        return given(margin, SLIGHT * margin)

    return Cube({"x": (), "c": ()}, transform, fit)


def any_of_a_hundred():
    fit = compiled(lambda x: given(x.max() - 5, log_normal(4.3, x[0], 1.0)))
    return Cube({"x": (100,)}, normals, fit)


def nonlinear_branch():
    fit = compiled(lambda x: given(max(x[0] * x[1] - 12, -x.sum()), log_normal(7, x.sum(), 1.3)))
    return Cube({"x": (2,)}, normals, fit)


def _doubted_along(directions, limits):
    directions = np.ascontiguousarray(directions)
    fit = compiled(lambda x: doubted(directions @ x - limits))
    derive = lambda draws: {"along": draws["x"] @ directions.T}
    return Cube({"x": directions.shape[1:]}, normals, fit, derive)


def doubted_sum():
    return _doubted_along(hard.DIAGONAL, 3.5)


def twenty_doubts():
    return _doubted_along(hard.ROTATION, hard.ROTATED_LIMITS)


def nested_doubts():
    limits = np.array(hard.NESTED_LIMITS)
    return Cube({"x": ()}, normals, compiled(lambda x: doubted(x[0] - limits)))


def _mixture(transform, modes):
    (weight, centre, sd), (other_weight, other_centre, other_sd) = modes

    @compiled
    def fit(x):
        first = np.log(weight) + log_normal(x, centre, sd).sum()
        second = np.log(other_weight) + log_normal(x, other_centre, other_sd).sum()
        return np.logaddexp(first, second)

    return Cube({"x": centre.shape}, transform, fit)


def second_mode():
    return _mixture(box(-5, 5), hard.SECOND_MODE)


def spike():
    return _mixture(box(-0.5, 0.5), hard.SPIKE)


def corner_mode():
    beta_quantile = compiled(lambda u: 0.5 + np.sin(np.arcsin(2 * u - 1) / 3))
    return _mixture(beta_quantile, hard.CORNER_MODE)


def log_gamma():
    skewed = compiled(lambda x, centre: np.log(30) + 30 * (x - centre) - np.exp(30 * (x - centre)))

    @compiled
    def fit(x):
        total = np.logaddexp(skewed(x[0], 1 / 3), skewed(x[0], 2 / 3)) - np.log(4)
        total += np.logaddexp(log_normal(x[1], 1 / 3, 1 / 30), log_normal(x[1], 2 / 3, 1 / 30))
        return total + skewed(x[2:6], 2 / 3).sum() + log_normal(x[6:], 2 / 3, 1 / 30).sum()

    return Cube({"x": (10,)}, box(0.0, 1.0), fit)


def egg_box():
    fit = compiled(lambda x: (2 + np.cos(x[0] / 2) * np.cos(x[1] / 2)) ** 5)
    return Cube({"x": (2,)}, box(0, 10 * np.pi), fit)


def gaussian_shells():
    shell = compiled(lambda offset: log_normal(np.sqrt((offset**2).sum()), 2, 0.1))
    fit = compiled(lambda x: np.logaddexp(shell(x - SHELL_CENTRE), shell(x + SHELL_CENTRE)))
    return Cube({"x": SHELL_CENTRE.shape}, box(-6, 6), fit)


def funnel_neck():
    @compiled
    def transform(u):
        x = normals(u)
        x[0] *= 3
        x[1:] *= np.exp(x[0] / 2)
        return x

    @compiled
    def fit(x):
        margin = 0.01 - np.abs(x[1:]).max()
        return given(margin, SLIGHT * margin)

    return Cube({"v": (), "x": (9,)}, transform, fit)


def gp_pois_regr():
    data = posteriordb.data_of("gp_pois_regr")
    counts, squared = data["k"], np.subtract.outer(data["x"], data["x"]) ** 2
    constant = sum(lgamma(count + 1) for count in counts)

    @compiled
    def transform(u):
        x = normals(u)
        x[0], x[1] = _gammaincinv(25.0, u[0], 0) / 4, 2 * _ndtri((1 + u[1]) / 2, 0)
        return x

    @compiled
    def latent(rho, alpha, z):
        kernel = alpha**2 * np.exp(-squared / (2 * rho**2)) + JITTER * np.eye(len(z))
        return np.linalg.cholesky(kernel) @ np.ascontiguousarray(z)

    @compiled
    def fit(x):
        f = latent(x[0], x[1], x[2:])
        return (counts * f - np.exp(f)).sum() - constant

    derive = lambda draws: {"f": np.array(list(map(latent, *draws.values(), strict=False)))}
    return Cube({"rho": (), "alpha": (), "f_rotated_": counts.shape}, transform, fit, derive)


def two_compartments():
    term = compiled(lambda k21, u, v, w: (k21 - u) * np.exp(-u * DRUG_TIMES) / ((v - u) * (w - u)))

    @compiled
    def fit(x):
        ka, k, k12, k21, volume, sigma = np.exp(x)
        total = k + k12 + k21
        a = (total + np.sqrt(total**2 - 4 * k * k21)) / 2
        b = k * k21 / a
        terms = term(k21, a, b, ka) + term(k21, b, a, ka) + term(k21, ka, a, b)
        value = log_normal(DRUG_LOG_LEVELS, np.log(100 * ka / volume * terms), sigma).sum()
        return -np.inf if np.isnan(value) else value

    return Cube({"x": (6,)}, box(*hard.DRUG_BOUNDS), fit)


def rosenbrock():
    fit = compiled(lambda x: -((1 - x[:-1]) ** 2 + 100 * (x[1:] - x[:-1] ** 2) ** 2).sum())
    return Cube({"x": (10,)}, box(-5, 5), fit)


def hyperbola():
    transform = compiled(lambda u: np.array([1, 0.5]) + 2 * normals(u))
    fit = compiled(lambda x: log_normal(2.0, x[0] * x[1], 0.02))
    return Cube({"a": (), "b": ()}, transform, fit)


def aliased_frequency():
    times, seen = hard.SIGHTINGS, hard.SEEN
    transform = compiled(lambda u: u * np.array([30, 2 * np.pi]))
    fit = compiled(lambda x: log_normal(seen, np.sin(x[0] * times + x[1]), 0.1).sum())
    return Cube({"rate": (), "phase": ()}, transform, fit)


def distant_datum():
    @compiled
    def quantile(u):
        """Student's, for four degrees of freedom."""
        root = np.sqrt(4 * u * (1 - u))
        return 2 * np.sign(u - 0.5) * np.sqrt(np.cos(np.arccos(root) / 3) / root - 1)

    fit = compiled(lambda x: np.log(0.375 / 0.8) - 2.5 * np.log1p(((60 - x[0]) / 0.8) ** 2 / 4))
    return Cube({"x": ()}, quantile, fit)


def helix():
    @compiled
    def fit(x):
        curve = np.sin(HELIX_RATES * x[0] + HELIX_PHASES)
        return log_normal(x[1:], curve, 0.03 * np.exp(x[0] / 2)).sum()

    return Cube({"t": (), "x": (4,)}, normals, fit)
