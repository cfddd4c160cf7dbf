"""Peaks and oscillations of a time series."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features.noise import denoise
from pymc_nonempirical.features.series import as_series
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp
from pymc_nonempirical.ode.tensors import as_floats


class Peaks(NamedTuple):
    """Peaks in order of time, along the first axis.

    Attributes
    ----------
    height : TensorVariable
        The value of the series.
    time : TensorVariable
        The top of the parabola through the highest point and its neighbours.
    prominence : TensorVariable
        How far the series must fall before it can reach higher ground or an end, as in
        `scipy.signal.peak_prominences`. It is between -2 and 0 for a peak that is missing.
    """

    height: TensorVariable
    time: TensorVariable
    prominence: TensorVariable


def peaks(y: Any, times: Any = None, count: int = 1) -> Peaks:
    """Return the most prominent peaks of a series. Its ends are not peaks.

    A noisy series is smoothed first.

    A shoulder, where the series flattens without turning, stands in for a missing peak, so that
    the sampler has a slope to follow. Its prominence is negative, and nears 0 as it flattens;
    with no shoulder, the last point stands in, below -1. So beside any constraint on heights or
    times, require that the peaks exist, with `has_peaks` or a bound on their prominence.

    Parameters
    ----------
    y : tensor_like
        The series.
    times : tensor_like, optional
        Its times; by default 0, 1, 2, ...
    count : int
        How many peaks to return.
    """
    y, times = as_series(y, times)
    found = FindPeaks(_whole(count, "count", 1)).broadcast(denoise(y)[0], times)
    return Peaks(*(pt.moveaxis(part, -1, 0) for part in found))


def has_peaks(
    y: Any, count: int, *, prominence: Any = None, exactly: bool = True
) -> TensorVariable:
    """Return a margin that is positive if a series has `count` peaks.

    Parameters
    ----------
    y : tensor_like
        The series.
    count : int
        The number of peaks.
    prominence : tensor_like, optional
        How prominent a peak must be to count, in the units of `y`. By default it is 1% of the
        series' range, plus 1e-5 of its magnitude so that a solver's error does not count, plus
        the largest swing that the series' own noise may make.
    exactly : bool
        If False, further peaks are allowed.
    """
    count, y = _whole(count, "count", 0 if exactly else 1), as_floats(y)
    ranked = pt.sort(peaks(y, count=count + exactly).prominence, axis=0)
    if prominence is None:
        prominence = 0.01 * (y.max(axis=0) - y.min(axis=0)) + 1e-5 * abs(y).max(axis=0)
        prominence += denoise(as_series(y)[0])[1]
    margins = ranked - as_floats(prominence)
    if not exactly:
        return margins[0]
    return pt.minimum(-margins[0], margins[1]) if count else -margins[0]


def oscillation(y: Any, cycles: int = 3) -> TensorVariable:
    """Return the swing, from trough to crest, that a series makes at least `cycles` times.

    With fewer peaks it is negative, and graded as in `peaks`.

    Parameters
    ----------
    y : tensor_like
        The series. For a lasting oscillation, pass only its later part.
    cycles : int
        The number of peaks that must be this prominent.
    """
    return peaks(y, count=_whole(cycles, "cycles", 1)).prominence.min(axis=0)


def _whole(number: Any, name: str, least: int) -> int:
    if not isinstance(number, Integral) or int(number) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {number!r}.")
    return int(number)


@subroutine
def _bases(y: np.ndarray, backward: bool) -> np.ndarray:
    """For each point, the lowest value on the way to higher ground on one side."""
    bases, stack, depth = np.empty(y.size), np.empty(y.size, np.intp), 0
    for step in range(y.size):
        i = y.size - 1 - step if backward else step
        bases[i] = y[i]
        while depth and y[stack[depth - 1]] <= y[i]:
            depth -= 1
            bases[i] = min(bases[i], bases[stack[depth]])
        stack[depth] = i
        depth += 1
    return bases


@subroutine
def _score_shoulders(y: np.ndarray, times: np.ndarray, scores: np.ndarray) -> None:
    """Score each point where a rise or fall slackens: minus its slope over the slopes around."""
    size = y.size - 1
    slope, around = np.empty(size), np.empty(size)
    for i in range(size):
        slope[i] = (y[i + 1] - y[i]) / (times[i + 1] - times[i])
    # A fall at the start, or a rise at the end, may be the side of a peak just out of view.
    steepest = np.inf if slope[0] < 0 else 0.0
    for i in range(size):
        steepest = 0.0 if i and slope[i] * slope[i - 1] < 0 else steepest
        around[i] = steepest = max(steepest, abs(slope[i]))
    steepest = np.inf if slope[-1] > 0 else 0.0
    for i in range(size - 1, -1, -1):
        steepest = 0.0 if i < size - 1 and slope[i] * slope[i + 1] < 0 else steepest
        steepest = max(steepest, abs(slope[i]))
        here, flank = abs(slope[i]), min(around[i], steepest)
        dips = (i == 0 or here < abs(slope[i - 1])) and (i == size - 1 or here <= abs(slope[i + 1]))
        if dips and here < flank < np.inf:
            scores[i] = -here / flank


@subroutine
def _summit_time(y: np.ndarray, times: np.ndarray, i: int) -> float:
    """The middle of a flat top that starts at point i, or the vertex of a parabola."""
    end = i
    while y[end + 1] == y[i]:
        end += 1
    before, after = times[i] - times[i - 1], times[i + 1] - times[i]
    if end > i or before == 0 or after == 0:
        return (times[i] + times[end]) / 2
    rise, fall = (y[i] - y[i - 1]) / before, (y[i] - y[i + 1]) / after
    return times[i] - before / 2 + (before + after) / 2 * rise / (rise + fall)


@subroutine
def _score_top(y: np.ndarray, times: np.ndarray, scores: np.ndarray) -> float:
    """From -2 to -1 as the most prominent peak flattens, which it does before it splits in two."""
    top, steepest = 0, 0.0
    for i in range(y.size - 1):
        top = i if scores[i] > scores[top] else top
        steepest = max(steepest, abs(y[i + 1] - y[i]) / (times[i + 1] - times[i]))
    if scores[top] <= 0:
        return -2.0
    before, after = times[top] - times[top - 1], times[top + 1] - times[top]
    bend = ((y[top] - y[top - 1]) / before + (y[top] - y[top + 1]) / after) / (before + after)
    sharpness = bend * scores[top] / steepest**2
    return 1 / (1 + sharpness) - 2 if sharpness >= 0 else -2.0


@subroutine
def _find_peaks(y: np.ndarray, times: np.ndarray, count: int) -> tuple:
    height, time, prominence = np.empty(count), np.empty(count), np.empty(count)
    valid = y.size > 1
    for value in y:
        valid = valid and np.isfinite(value)
    if not valid:
        for part in (height, time, prominence):
            part.fill(np.nan)
        return height, time, prominence

    scores = np.full(y.size, -1.0)
    _score_shoulders(y, times, scores)
    left, right = _bases(y, False), _bases(y, True)
    top = 0
    for i in range(1, y.size):
        if y[i] > y[i - 1]:
            top = i
        elif y[i] < y[i - 1] and top:
            scores[top] = y[top] - max(left[top], right[top])
            top = 0

    chosen = np.zeros(y.size, np.bool_)
    for _ in range(count):
        best, best_score = -1, -1.0
        for i in range(y.size):
            if scores[i] > best_score and not chosen[i]:
                best, best_score = i, scores[i]
        if best < 0:
            break
        chosen[best] = True
    k = 0
    for i in range(y.size):
        if chosen[i]:
            height[k], prominence[k] = y[i], scores[i]
            time[k] = _summit_time(y, times, i) if scores[i] > 0 else times[i]
            k += 1
    for missing in range(k, count):
        height[missing], time[missing] = y[-1], times[-1]
        prominence[missing] = _score_top(y, times, scores) if missing == k else prominence[k]
    return height, time, prominence


class FindPeaks(CompiledOp):
    """Maps a series and its times to the fields of `Peaks`."""

    __props__ = ("count",)
    gufunc_signature = "(t),(t)->(k),(k),(k)"
    public_name = "A feature of peaks"
    cost = 2

    def __init__(self, count: int) -> None:
        self.count = count

    def make_node(self, y: TensorVariable, times: TensorVariable) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(self.count,)) for _ in Peaks._fields]
        return Apply(self, [y, times], outputs)

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [(self.count,)] * len(node.outputs)

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        height, time, prominence = node.outputs
        error = (highs[0] - lows[0]).max(axis=-1, keepdims=True) / 2
        # The grade of a missing peak has no unit, and a ripple within the error earns no credit.
        less, more = (pt.switch(prominence > least, 2 * error, 0.0) for least in (0, 2 * error))
        return [
            (height - error, height + error),
            (time, time),
            (prominence - less, prominence + more),
        ]

    def compile(self) -> tuple[Callable, str]:
        count = self.count

        @subroutine
        def find_peaks(y: np.ndarray, times: np.ndarray) -> tuple:
            return _find_peaks(y, times, count)

        return find_peaks, str(count)
