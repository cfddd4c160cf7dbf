"""The sparse Gaussian that large models anneal from, and the walls that cut it."""

import numpy as np
import pytest
from scipy import sparse, stats

from pymc_nonempirical.native.jit import kernel
from pymc_nonempirical.smc import tangents
from pymc_nonempirical.smc.gaussian import log_gaussian
from pymc_nonempirical.smc.gaussian_fit import Gaussian, fit_gaussian
from pymc_nonempirical.smc.walls import Walls


@kernel
def density_and_gradient(table, point):
    gradient = np.empty(len(point))
    return log_gaussian(table, point, gradient), gradient


@pytest.mark.parametrize(
    ("low", "high"), [(-np.inf, 1.3), (-np.inf, -35), (0.4, np.inf), (-0.5, 0.7), (-6.3, -5.9)]
)
def test_a_cut_gaussian_is_a_truncated_normal(low, high):
    # The second coordinate has mean 0.5 x the first, and lies between limits that move with it.
    gaussian = Gaussian(np.arange(2), sparse.csr_array([[0, 0], [0.5, 0]]), np.zeros(2), np.ones(2))
    sides = [(row, c) for row, c in [([2, -2], 2 * low), ([-3, 3], -3 * high)] if np.isfinite(c)]
    matrix, offsets = (np.array(each, float) for each in zip(*sides, strict=True))
    table = gaussian.table(Walls(np.zeros(len(sides), int), sparse.csr_array(matrix), offsets))

    def exact(x):
        second = stats.truncnorm(low + x[0] / 2, high + x[0] / 2, x[0] / 2)
        return stats.norm.logpdf(x[0]) + second.logpdf(x[1])

    point = np.array([0.11, 0.11 + np.clip(0, low + 0.1, high - 0.1)])
    found, gradient = density_and_gradient(table, point)
    slopes = [(exact(point + h) - exact(point - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert found == pytest.approx(exact(point), abs=1e-8)
    assert gradient == pytest.approx(slopes, abs=1e-4)


def test_a_parent_is_found_however_far_back_it_lies(seed):
    first, noise = np.random.default_rng(seed).normal(size=(2, 1000, 700))
    fitted = fit_gaussian(np.hstack([first, 0.8 * first + 0.6 * noise]), 1000, np.arange(1400))
    assert fitted.slopes[700:, :700].diagonal() == pytest.approx(0.8, abs=0.1)


def test_tangents_enclose_a_curved_wall_closely(seed):
    gap_at = lambda x: x[..., 0] + np.exp(x[..., 1]) * x[..., 2]
    normal_at = lambda x: np.array([1, np.exp(x[1]) * x[2], np.exp(x[1]), 0])
    drawn = np.random.default_rng(seed).normal([-1, 0, 0, 0], [0.1, 0.1, 1, 1], (100_000, 4))
    inside, found = drawn[gap_at(drawn) <= 0], np.zeros(1, tangents.TANGENT)
    tangents.fit_tangent(inside[:1000], inside[:1000].mean(axis=0), gap_at, normal_at, found[0])
    walls = tangents.enclosing(found, np.zeros(1, int), inside[:1000])
    is_cut_off = lambda x: (walls.matrix @ x.T)[0] + walls.offsets > 0
    assert is_cut_off(inside).mean() < 1e-4
    assert is_cut_off(drawn[gap_at(drawn) > 0]).mean() > 0.7
