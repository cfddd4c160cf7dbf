"""Tell a series from its noise, so that noise makes no peaks and no cycles."""

import math
from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.model.solver_error import is_draw, is_solution
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp

# Sixth differences keep noise, and all but remove a wave of six points a cycle or more.
_ORDER = 6
_WEIGHTS = np.array([1.0, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)
# Noise is measured in blocks of this many differences, as it often grows with the signal. A jump
# disturbs only six of them, and so leaves their median alone.
BLOCK = 24
# In a shorter series, noise cannot be told from a coarse grid.
SHORTEST = BLOCK + _ORDER
# Noise below this share of a series' range is left alone: it is a tenth of the least peak.
NEGLIGIBLE = 1e-3
# Differences that recur with this correlation, at a lag of up to `_LONGEST_LAG` points, are those
# of a cycle on a coarse grid. At the best such lag any sine correlates by more than 0.95.
_RECURRENCE, _LONGEST_LAG = 0.9, 32
# The median magnitude of a standard normal variable.
_MEDIAN = 0.6745


def denoise(y: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Return a series without its noise, and the largest swing that noise may still make.

    Time is on the last axis. A series with no noise is returned unchanged, with a swing of 0.
    """
    sources = [v for v in ancestors([y]) if is_draw(v) or is_solution(v)]
    if any(map(_may_hold_noise, ancestors([y], blockers=sources))):
        return Denoise().broadcast(y)
    return y, pt.constant(0.0, dtype="float64")


def _may_hold_noise(variable: Variable) -> bool:
    """Noise needs a source: many draws or given numbers, or code that cannot be seen."""
    node = variable.owner
    if node is None or is_draw(variable):
        if isinstance(variable.type, RandomType):
            return False
        shape = getattr(variable.type, "shape", ())
        return None in shape or math.prod(shape) >= SHORTEST
    is_foreign = not type(node.op).__module__.startswith(("pytensor.", "pymc_nonempirical."))
    return is_foreign or isinstance(node.op, FromFunctionOp)


@subroutine
def median(values: np.ndarray) -> float:
    """Sort a few values in place, and return the middle one. NumPy's takes seconds to compile."""
    for i in range(1, values.size):
        value, j = values[i], i
        while j and values[j - 1] > value:
            values[j] = values[j - 1]
            j -= 1
        values[j] = value
    return values[(values.size - 1) // 2]


@subroutine
def _recurs(differences: np.ndarray) -> bool:
    """Whether the differences repeat, at a lag so long that those of noise would be independent."""
    for lag in range(_ORDER + 1, min(_LONGEST_LAG, differences.size // 2) + 1):
        shared, total = 0.0, 0.0
        for i in range(lag, differences.size):
            shared += 2 * differences[i] * differences[i - lag]
            total += differences[i] ** 2 + differences[i - lag] ** 2
        if abs(shared) > _RECURRENCE * total:
            return True
    return False


@subroutine
def _noise_levels(y: np.ndarray) -> tuple[float, float]:
    """Estimate the sd of independent noise: over the whole series, and where it is loud."""
    span = y.max() - y.min()
    if y.size < SHORTEST or not 0 < span < np.inf:
        return 0.0, 0.0
    differences, sizes = np.zeros(y.size - _ORDER), np.empty(2 * BLOCK)
    for i in range(differences.size):
        for j in range(_ORDER + 1):
            differences[i] += _WEIGHTS[j] * y[i + j] / span
    blocks, squares, fourths = differences.size // BLOCK, 0.0, 0.0
    for block in range(blocks):
        start, end = block * differences.size // blocks, (block + 1) * differences.size // blocks
        rough = 0
        for i in range(start, end):
            sizes[i - start] = abs(differences[i])
            rough += sizes[i - start] > NEGLIGIBLE * _MEDIAN
        # Noise disturbs nearly every point, and the corners of a clean series only a few.
        if 4 * rough >= 3 * (end - start):
            variance = (median(sizes[: end - start]) / _MEDIAN) ** 2
            squares, fourths = squares + variance, fourths + variance**2
    if not squares or _recurs(differences):
        return 0.0, 0.0
    return span * np.sqrt(squares / blocks), span * np.sqrt(fourths / squares)


@subroutine
def _running_mean(y: np.ndarray, reach: int) -> np.ndarray:
    means, total, low, high = np.empty(y.size), 0.0, 0, 0
    for i in range(y.size):
        while high < min(i + reach + 1, y.size):
            total, high = total + y[high], high + 1
        while low < i - reach:
            total, low = total - y[low], low + 1
        means[i] = total / (high - low)
    return means


@subroutine
def _smooth(y: np.ndarray, reach: int) -> np.ndarray:
    """Take a triangular mean, and add that of the residuals to restore the peaks (twicing)."""
    fit, residuals = _running_mean(_running_mean(y, reach), reach), np.empty(y.size)
    for i in range(y.size):
        residuals[i] = y[i] - fit[i]
    correction = _running_mean(_running_mean(residuals, reach), reach)
    for i in range(y.size):
        fit[i] += correction[i]
    return fit


@subroutine
def _denoise(y: np.ndarray) -> tuple:
    (noise, loudest), best, best_weight, reach = _noise_levels(y), y.copy(), 1.0, 1
    # Mallows' Cp, in units of the noise's variance: the residuals, and twice a point's own weight.
    best_risk = 2.0
    while noise > 0 and 8 * reach < y.size:
        fit, width = _smooth(y, reach), 2 * reach + 1
        weight = 2 / width - (2 * width**2 + 1) / (3 * width**3)
        risk = 2 * weight
        for i in range(y.size):
            risk += ((y[i] - fit[i]) / noise) ** 2 / y.size
        if risk < best_risk:
            best, best_risk, best_weight = fit, risk, weight
        reach += (reach + 1) // 2
    # The range of n normal variables is about 2 sqrt(2 log n) standard deviations.
    return best, np.asarray(2 * loudest * np.sqrt(2 * np.log(y.size) * best_weight))


class Denoise(CompiledOp):
    """See `denoise`."""

    __props__ = ()
    gufunc_signature = "(t)->(t),()"
    public_name = "A feature of peaks or cycles"
    cost = 1

    def make_node(self, y: TensorVariable) -> Apply:
        return Apply(self, [y], [y.type(), pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [shapes[0], ()]

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        change = node.outputs[0] - node.inputs[0]
        return [(lows[0] + change, highs[0] + change)]

    def compile(self) -> tuple[Callable, str]:
        return _denoise, ""
