import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from pymc_nonempirical import ode
from pymc_nonempirical.ode.tape import Tape

STOICHIOMETRY = np.array([[1, 0, -1], [0, 0, 0], [2, -1, 0]])
EXPRESSIONS = [
    lambda y, a: a @ y + y @ a - pt.dot(STOICHIOMETRY, y),
    lambda y, a: (a * y).sum(axis=0) + (a * y).max(axis=1) + y.prod() + y.mean() + y.min(),
    lambda y, a: y[[0, 0, 2]].inc(y * a[0]) + y[1:].inc(y[0]) + y[::2].set(a[1, 1]),
    lambda y, a: pt.roll(y, 1) + y[::-1] + y[[2, 2, 0]] + pt.zeros_like(y)[1].set(y[2]),
    lambda y, a: pt.switch((y > 0.5) & ~(y > 0.9), y**2, -(y ** a[0])) + (y > 0.3).sum(),
    lambda y, a: pt.exp(y) * pt.sigmoid(y) / pt.sqrt(y) + pt.clip(y, 0.3, 0.6) + abs(y - 1),
    lambda y, a: pt.diagonal(pt.outer(y, y).T + a) + pt.concatenate([y[:1], pt.diff(y)]),
    lambda y, a: (10 * y).astype(int) // 3 + y % 0.3 + ((y > 0.1) + (y > 0.2)),
]


def test_unrolled_arithmetic_agrees_with_pytensor(seed):
    """Three states stand still, and the rest integrate functions of them for one unit of time."""
    rng = np.random.default_rng(seed)
    start, matrix = pt.vector(shape=(3,)), pt.matrix(shape=(3, 3))
    slopes = lambda y: pt.concatenate([pt.zeros(3), *(f(y, matrix) for f in EXPRESSIONS)])
    y0 = pt.concatenate([start, np.zeros(3 * len(EXPRESSIONS))])
    states = ode.solve(lambda t, y: slopes(y[:3]), y0, [1.0])
    assert isinstance(states.owner.op.system.slope, Tape)
    both = pytensor.function([start, matrix], [states[0] - y0, slopes(start)], mode="FAST_COMPILE")
    for _ in range(10):
        assert_allclose(*both(rng.uniform(size=3), rng.uniform(size=(3, 3))), 1e-9, 1e-12)


@pytest.mark.slow
def test_a_large_system_is_not_unrolled():
    size = 120
    diffusion = np.eye(size, k=1) + np.eye(size, k=-1) - 2 * np.eye(size)
    values, vectors = np.linalg.eigh(diffusion)
    matrix = pt.matrix(shape=diffusion.shape)
    states = ode.solve(lambda t, y: matrix @ y, vectors[:, -1], [500.0])
    assert not isinstance(states.owner.op.system.slope, Tape)
    expected = np.exp(500 * values[-1]) * vectors[:, -1]
    assert_allclose(states.eval({matrix: diffusion})[0], expected, 1e-4)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 13, 17])
def test_states_of_any_number_with_whole_and_other_powers(size):
    powers = np.resize([2.0, 1.5, 3.0, 12.0, 13.0], size)
    given = pt.vector(shape=(size,))
    solved = ode.solve(lambda t, y: -(y**given), np.ones(size), [0.3, 2.0], rtol=1e-8)
    exact = (1 + (powers - 1) * np.array([[0.3], [2.0]])) ** (1 / (1 - powers))
    assert_allclose(solved.eval({given: powers}, mode="FAST_COMPILE"), exact, rtol=1e-6)
