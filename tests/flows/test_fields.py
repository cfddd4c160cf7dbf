"""The array code of the flows, against finite differences and closed forms."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from pymc_nonempirical.flows.blob import blob_entropy, blob_steps, blob_width
from pymc_nonempirical.flows.cloud import Cloud, Frame
from pymc_nonempirical.flows.flow import Flow
from pymc_nonempirical.flows.surrogate import Surrogate


def slopes(function, points, h=1e-6):
    """Differentiate a function of all the points by each of their coordinates."""
    steps = h * np.eye(points.size).reshape(-1, *points.shape)
    changes = [function(points + step) - function(points - step) for step in steps]
    return np.reshape(changes, points.shape) / (2 * h)


def flowed(field, points, method="svgd"):
    penalised = lambda points, weights: (*field(points), np.empty((len(points), 0)))
    return Flow(method, 1000).follow_gradients(penalised, points, 0).points


@given(st.integers(1, 6), st.integers(0, 1000))
def test_a_frame_whitens_any_scales(dimension, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(40, dimension)).cumsum(axis=1) * 10 ** rng.uniform(-8, 8, dimension)
    frame = Frame.of(points)
    white = frame.whiten(points)
    np.testing.assert_allclose(white.T @ white / 40, np.eye(dimension), atol=1e-9)
    np.testing.assert_allclose(frame.unwhiten(white), points, rtol=1e-6)


def test_the_blob_velocity_is_the_slope_of_its_energy(seed):
    points = np.random.default_rng(seed).normal(size=(20, 2))
    squared = lambda x: np.square(x[:, None] - x).sum(axis=-1)
    entropy = lambda x: -special.logsumexp(-squared(x) / (2 * 0.4**2), axis=1).sum()
    value, gradient = blob_entropy(points, 0.4)
    assert value == pytest.approx(entropy(points))
    np.testing.assert_allclose(gradient, slopes(entropy, points), atol=1e-6)


def test_the_blob_energy_falls(seed):
    field = lambda x: (-(x**4).sum(axis=1), -4 * x**3)
    start = Cloud.at(field, np.random.default_rng(seed).normal(size=(100, 2)))
    [end], frame = islice(blob_steps(field, start, 0), 1), Frame.of(start.points)
    gain = lambda c: (
        c.log_density.sum() + blob_entropy(frame.whiten(c.points), blob_width(100, 2))[0]
    )
    assert gain(end) > gain(start) + 10


@pytest.mark.parametrize("dimension", [1, 5, 20])
def test_svgd_finds_skewed_marginals(dimension, seed):
    """The log of an exponential variable: the best Gaussian has 0.61 of its variance."""
    field = lambda x: ((x - np.exp(x)).sum(axis=1), 1 - np.exp(x))
    points = flowed(field, 3 * np.random.default_rng(seed).normal(size=(300, dimension)))
    np.testing.assert_allclose(points.mean(axis=0), -np.euler_gamma, atol=0.06)
    np.testing.assert_allclose(points.var(axis=0), np.pi**2 / 6, rtol=0.12)


def test_no_particle_enters_a_region_that_fails(seed):
    field = lambda x: (np.where(x[:, 0] > -1, -(x[:, 0] ** 2) / 2, np.nan), -x)
    assert flowed(field, np.random.default_rng(seed).uniform(0, 1, (100, 1))).min() > -1


def test_a_surrogate_has_a_small_error_and_its_own_gradient(seed):
    rng = np.random.default_rng(seed)
    function = lambda x: np.sin(x[:, 0]) - (1e3 * x[:, 1] - x[:, 0]) ** 2 / 4
    seen, fresh = rng.normal(size=(2, 300, 2)) * [1, 1e-3]
    surrogate = Surrogate(seen, function(seen), seen)
    assert surrogate.error(0.8 * fresh, function(0.8 * fresh)) < 0.02
    assert surrogate.error(fresh, function(fresh) + rng.normal(size=300)) > 0.8
    wide = 3 * fresh[:20]
    # A shorter step would measure the rounding in the fit's large coefficients.
    expected = slopes(lambda x: surrogate(x)[0].sum(), wide, 1e-5)
    np.testing.assert_allclose(surrogate(wide)[1], expected, rtol=1e-3, atol=1e-3)
