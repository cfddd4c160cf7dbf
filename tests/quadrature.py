"""Answers as integrals of x^0 to x^4, which add over the parts of a posterior.

An array of such `powers` has the five exponents along its first axis.
"""

from functools import cached_property

import numpy as np

from tests.problems import Problem


class LazyProblem(Problem):
    """A `Problem` that is solved on first use.

    ``solve`` returns log Z, and (mean, sd, kurtosis) by name. An unknown kurtosis is NaN.
    """

    def __init__(self, build, solve):
        self.build, self.solve, self.options = build, solve, {}

    @cached_property
    def _answer(self):
        return self.solve()

    @property
    def log_z(self):
        return self._answer[0]

    @property
    def moments(self):
        return {name: (mean, sd) for name, (mean, sd, _) in self._answer[1].items()}

    @property
    def kurtosis(self):
        return {name: kurtosis for name, (*_, kurtosis) in self._answer[1].items()}


def nodes(low, high, panels=200):
    """Return the points and weights of a composite Gauss-Legendre rule."""
    points, weights = np.polynomial.legendre.leggauss(8)
    width = (high - low) / panels
    x = low + width * (np.arange(panels)[:, None] + (points + 1) / 2)
    return x.ravel(), np.tile(weights * width / 2, panels)


def powers(values, weights, axis=None):
    return np.array([np.sum(weights * values**k, axis) for k in range(5)])


def integrals(density, low, high):
    """Return the powers of a smooth density on an interval, or of each of its columns."""
    x, weights = nodes(low, high)
    return powers(x[:, None], weights[:, None] * density(x[:, None]), axis=0).squeeze()


def normal_powers(mean, sd):
    points, weights = np.polynomial.hermite_e.hermegauss(3)  # exact up to the fifth power
    return powers(mean[..., None] + sd[..., None] * points, weights / weights.sum(), axis=-1)


def described(integrated):
    """Return the mean, the standard deviation and the kurtosis."""
    _, mean, second, third, fourth = integrated / integrated[0]
    variance = second - mean**2
    central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return mean, np.sqrt(variance), central / variance**2


def answer(**integrated):
    """Return what `LazyProblem` needs, from powers whose zeroth is Z for the first variable."""
    z = np.ravel(next(iter(integrated.values()))[0])[0]
    return np.log(z), {name: described(each) for name, each in integrated.items()}


def product(factors):
    """Return the powers of each coordinate under a product of densities, from those of each."""
    return factors / factors[0] * factors[0].prod()
