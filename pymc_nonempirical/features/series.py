"""Levels, trends and responses of a time series."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_nonempirical.model.solver_error import has_solver_error
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp
from pymc_nonempirical.ode.tensors import as_floats, as_tensor
from pymc_nonempirical.ode.times import check_times

_MISMATCH = "There must be one time for each entry along the first axis of the series."


def as_series(y: Any, times: Any = None) -> tuple[TensorVariable, TensorVariable]:
    """Return the series with time on its last axis, and the times, by default 0, 1, 2, ..."""
    y = as_floats(y)
    length = y.type.shape[0] if y.ndim else 0
    if length is not None and length < 2:
        raise ValueError(
            f"A series needs two or more times on its first axis, but has shape {y.type.shape}."
        )
    if times is None:
        times = pt.arange(y.shape[0]) if length is None else np.arange(length)
    times = as_tensor(times)
    check_times(times)
    if times.ndim != 1 or len({length, *times.type.shape} - {None}) > 1:
        raise ValueError(f"{_MISMATCH} Their shapes are {times.type.shape} and {y.type.shape}.")
    if None in (length, *times.type.shape):
        times = CheckAndRaise(ValueError, _MISMATCH)(times, pt.eq(times.shape[0], y.shape[0]))
    return pt.moveaxis(y, 0, -1), as_floats(times)


def trend(y: Any, times: Any = None) -> TensorVariable:
    """Return the least-squares slope of a series: its long-term trend, wiggles allowed.

    Parameters
    ----------
    y : tensor_like
        The series.
    times : tensor_like, optional
        Its times. Without them the slope is per step.
    """
    y, times = as_series(y, times)
    centred = times - times.mean()
    return ((y - y[..., 0, None]) * centred).sum(axis=-1) / (centred**2).sum()


def increasing(y: Any) -> TensorVariable:
    """Return a margin that is positive if the series `y` rises at every step.

    It is the smallest step if none is downward, and otherwise minus the total of all falls.
    """
    y = as_series(y)[0]
    steps = pt.diff(y)
    margin = pt.maximum(steps.min(axis=-1), 0) + pt.minimum(steps, 0).sum(axis=-1)
    # The least rise is never below the margin. But a solver's error excuses it only once, where
    # step by step it would excuse a long, slow fall.
    return pt.minimum(margin, LeastRise().broadcast(y, y)) if has_solver_error(y) else margin


def decreasing(y: Any) -> TensorVariable:
    """Return a margin that is positive if the series `y` falls at every step; see `increasing`."""
    return increasing(-as_floats(y))


def value_at(y: Any, times: Any, when: Any) -> TensorVariable:
    """Interpolate a series linearly.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times.
    when : tensor_like
        One time or several, which may be random. Outside the range of `times` the value is NaN.

    Returns
    -------
    TensorVariable
        The axes of `when`, then the other axes of `y`.
    """
    y, (_, times), when = as_floats(y), as_series(y, times), as_floats(when)
    right = pt.clip((times < when[..., None]).sum(axis=-1), 1, times.shape[0] - 1)
    gap = times[right] - times[right - 1]
    share = (when - times[right - 1]) / pt.switch(gap > 0, gap, 1)
    share = pt.switch((when >= times[0]) & (when <= times[-1]), share, np.nan)
    return y[right - 1] + pt.shape_padright(share, y.ndim - 1) * (y[right] - y[right - 1])


def response(y: Any, times: Any, start: Any, end: Any) -> TensorVariable:
    """Return the change in a series from `start` to `end`, whose sign is its direction.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times.
    start, end : tensor_like
        When the perturbation came, and when its effect was seen.
    """
    return value_at(y, times, end) - value_at(y, times, start)


def sensitivity(output: Any, before: Any, after: Any) -> TensorVariable:
    """Return the output's largest relative excursion, per relative change in the input.

    A system is called sensitive above 1 (Vollert et al., equation 9, after Ma et al. 2009).

    Parameters
    ----------
    output : tensor_like
        A series that starts at its steady state under the old input.
    before, after : tensor_like
        The old and the new input.
    """
    return _relative_excursions(output, before, after).max(axis=-1)


def precision(output: Any, before: Any, after: Any) -> TensorVariable:
    """Return the relative change in the input, per relative change left in the output.

    A system is called precise above 10 (equation 10). The arguments are those of `sensitivity`.
    """
    return 1 / _relative_excursions(output, before, after)[..., -1]


def _relative_excursions(output: Any, before: Any, after: Any) -> TensorVariable:
    output, before, after = as_series(output)[0], as_floats(before), as_floats(after)
    stimulus = abs((after - before) / before)
    # A slice of a series whose length is not static would not broadcast.
    rest = output[..., 0, None]
    return abs((output - rest) / rest) / stimulus[..., None]


@subroutine
def _least_rise(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    highest, least = -np.inf, np.inf
    for i in range(1, later.size):
        highest = np.maximum(highest, earlier[i - 1])
        least = np.minimum(least, later[i] - highest)
    return np.asarray(least)


class LeastRise(CompiledOp):
    """The least by which a point of the second series exceeds any earlier point of the first."""

    __props__ = ()
    gufunc_signature = "(t),(t)->()"
    public_name = "pne.features.increasing of a solution"
    cost = 1

    def make_node(self, earlier: TensorVariable, later: TensorVariable) -> Apply:
        return Apply(self, [earlier, later], [pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [()]

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        return [(node.op(highs[0], lows[1]), node.op(lows[0], highs[1]))]

    def compile(self) -> tuple[Callable, str]:
        return _least_rise, ""
