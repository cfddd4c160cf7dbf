"""When a series crosses a level."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features import noise
from pymc_nonempirical.features.noise import denoise, median
from pymc_nonempirical.features.series import as_series
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.tensors import as_floats

# The most, as a share of its range, by which a noisy series must pass its middle for a crossing
# to count. A wider band would lose the smaller cycles.
WIDEST_BAND = 0.15


def settling_time(y: Any, times: Any, tolerance: Any, target: Any = None) -> TensorVariable:
    """Return the time from which a series stays within `tolerance` of `target`.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times, which must run beyond any deadline that you set.
    tolerance : tensor_like
        Half the width of the band, in the units of `y`.
    target : tensor_like, optional
        The middle of the band. By default it is the last value.

    Returns
    -------
    TensorVariable
        Interpolated between times. A series that ends outside the band gets a time after the
        last, which is later the further out it ends.
    """
    y, times = as_series(y, times)
    target = y[..., -1] if target is None else as_floats(target)
    tolerance = as_floats(tolerance)[..., None]
    return LastCrossing().broadcast(
        (abs(y - target[..., None]) - tolerance) / _unit(tolerance), times
    )


def recovery_time(y: Any, times: Any, level: Any) -> TensorVariable:
    """Return the time from which a series stays at or above `level`; see `settling_time`."""
    y, times = as_series(y, times)
    level = as_floats(level)[..., None]
    return LastCrossing().broadcast((level - y) / _unit(level), times)


def period(y: Any, times: Any) -> TensorVariable:
    """Return the mean time between upward crossings of the middle of a series' range.

    A noisy series is smoothed first, and a crossing counts only if noise cannot explain it.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times, without the initial transient.

    Returns
    -------
    TensorVariable
        With fewer than two crossings it is the span of `times`. It says nothing of amplitude,
        so state `oscillation` too.
    """
    y, times = as_series(y, times)
    y, swing = denoise(y)
    return Period().broadcast(y, times, swing)


def _unit(scale: TensorVariable) -> TensorVariable:
    return pt.switch(pt.eq(scale, 0), 1, abs(scale))


@subroutine
def _crossing(y: np.ndarray, times: np.ndarray, i: int, level: float) -> float:
    """The time at which the segment after point i meets the level."""
    return times[i] + (times[i + 1] - times[i]) * (level - y[i]) / (y[i + 1] - y[i])


@subroutine
def _last_crossing(excess: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The time from which the excess stays at or below zero."""
    last = -1
    for i in range(excess.size):
        if np.isnan(excess[i]):
            return np.asarray(np.nan)
        if excess[i] > 0:
            last = i
    if last == excess.size - 1:
        return np.asarray(times[-1] + (times[-1] - times[0]) * np.log1p(excess[-1]))
    return np.asarray(times[0] if last < 0 else _crossing(excess, times, last, 0.0))


@subroutine
def _typical_range(y: np.ndarray) -> tuple[float, float]:
    """The median extremes of the three thirds of a series, which no one outlier can move."""
    lows, highs = np.empty(3), np.empty(3)
    for k in range(3):
        third = y[k * y.size // 3 : (k + 1) * y.size // 3]
        lows[k], highs[k] = third.min(), third.max()
    return median(lows), median(highs)


@subroutine
def _upward_crossings(y: np.ndarray, times: np.ndarray, level: float, band: float) -> np.ndarray:
    """The times at which a series crosses a level on its way from `band` below to `band` above."""
    found, count, was_low = np.empty(y.size), 0, False
    for i in range(y.size - 1):
        was_low |= y[i] < level - band
        if y[i] < level <= y[i + 1]:
            found[count] = _crossing(y, times, i, level)
        if was_low and y[i + 1] >= level + band:
            count, was_low = count + 1, False
    return found[:count]


@subroutine
def _count_cycles(crossings: np.ndarray) -> int:
    """Count the typical gaps between crossings, of which noise may have hidden or added some."""
    gaps = np.empty(crossings.size - 1)
    for i in range(gaps.size):
        gaps[i] = crossings[i + 1] - crossings[i]
    typical, cycles = median(gaps), 0
    for gap in gaps:
        cycles += round(gap / typical) if typical > 0 else 1
    return cycles


@subroutine
def _period(y: np.ndarray, times: np.ndarray, swing: Any) -> np.ndarray:
    if not np.isfinite(y.sum()):
        return np.asarray(np.nan)
    is_noisy = swing.item() > 0
    low, high = _typical_range(y) if is_noisy else (y.min(), y.max())
    band = min(swing.item() / 2, WIDEST_BAND * (high - low))
    crossings = _upward_crossings(y, times, (low + high) / 2, band)
    if crossings.size < 2 or high - low < swing.item() / 2:
        return np.asarray(times[-1] - times[0])
    cycles = _count_cycles(crossings) if is_noisy else crossings.size - 1
    return np.asarray((crossings[-1] - crossings[0]) / cycles)


class _SeriesToTime(CompiledOp):
    __props__ = ()
    cost = 1

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [()]


class LastCrossing(_SeriesToTime):
    """The time from which a series stays at or below zero."""

    gufunc_signature = "(t),(t)->()"
    public_name = "A settling or recovery time"

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        return [(node.op(lows[0], node.inputs[1]), node.op(highs[0], node.inputs[1]))]

    def compile(self) -> tuple[Callable, str]:
        return _last_crossing, ""


class Period(_SeriesToTime):
    """See `period`."""

    gufunc_signature = "(t),(t),()->()"
    public_name = "pne.features.period"

    def compile(self) -> tuple[Callable, str | None]:
        return _period, cache_key(noise)
