"""Tell a series from its noise, so that noise makes no peaks and no cycles."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ode.compiled_op import CompiledOp
from pymc_nonempirical.smc.native import subroutine

# In a shorter series, noise cannot be told from a coarse grid.
SHORTEST = 30
# Noise below this share of a series' range is left alone: it is a tenth of the least peak.
NEGLIGIBLE = 1e-3
# Sixth differences keep noise, and remove a wave of five points a cycle or more.
_WEIGHTS = np.array([1.0, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)
# The median magnitude of a standard normal variable.
_MEDIAN = 0.6745


@subroutine
def _noise_level(y: np.ndarray) -> float:
    """Estimate the standard deviation of independent noise; 0 if there is none to speak of."""
    if y.size < SHORTEST:
        return 0.0
    sizes, floor = np.empty(y.size - _WEIGHTS.size + 1), NEGLIGIBLE * (y.max() - y.min()) * _MEDIAN
    rough = 0
    for i in range(sizes.size):
        difference = 0.0
        for j in range(_WEIGHTS.size):
            difference += _WEIGHTS[j] * y[i + j]
        sizes[i] = abs(difference)
        rough += sizes[i] > floor
    if not (floor > 0 and 2 * rough > sizes.size):
        return 0.0
    # The median, by bisection to 1%: sorting takes seconds to compile.
    low, high = floor, sizes.max()
    while high > 1.01 * low:
        middle, above = np.sqrt(low) * np.sqrt(high), 0
        for size in sizes:
            above += size > middle
        low, high = (middle, high) if 2 * above > sizes.size else (low, middle)
    return high / _MEDIAN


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
    noise, best, best_weight, reach = _noise_level(y), y.copy(), 1.0, 1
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
    return best, np.asarray(2 * noise * np.sqrt(2 * np.log(y.size) * best_weight))


class Denoise(CompiledOp):
    """Maps a series to itself without its noise, and the largest swing that noise may still make.

    A series with no noise is returned unchanged, with a swing of 0.
    """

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
