"""When a series first crosses a level, how long it stays above one, and the area under it.

Each takes the series to be straight between its times, and has a gradient.
"""

from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features.series import as_series
from pymc_nonempirical.ode.tensors import as_floats
from pymc_nonempirical.ode.times import known_value


def crossing_time(
    y: Any, times: Any, level: Any = 0, direction: Literal["up", "down"] = "up"
) -> TensorVariable:
    """Return the first time at which a series passes from one side of a level to the other.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times, which must run beyond any deadline that you set.
    level : tensor_like
    direction : {"up", "down"}
        A series that starts beyond the level must come back before it can cross.

    Returns
    -------
    TensorVariable
        Interpolated between times. A series that does not cross gets a time after the last, which
        is later the further it is from crossing.
    """
    if direction not in ("up", "down"):
        raise ValueError(f'direction must be "up" or "down", but is {direction!r}.')
    (y, times), level = as_series(y, times), as_floats(level)[..., None]
    excess = y - level if direction == "up" else level - y
    before, after = excess[..., :-1], excess[..., 1:]
    # To leave the level is to cross it only at the start.
    was_below = (before < 0) | (pt.eq(before, 0) & (after > 0) & pt.eq(times[:-1], times[0]))
    # As floats, since PyTensor cannot differentiate past the `argmax` of booleans.
    crosses = (was_below & (after >= 0)).astype("float64")
    step = pt.argmax(crosses, axis=-1)
    low, high = (
        pt.take_along_axis(end, step[..., None], axis=-1)[..., 0] for end in (before, after)
    )
    share = pt.clip(-low / pt.switch(high > low, high - low, 1), 0, 1)
    found = times[step] + share * (times[step + 1] - times[step])

    shortfall = (pt.maximum(before, 0) + pt.maximum(-after, 0)).min(axis=-1)
    unit = pt.switch(pt.eq(level[..., 0], 0), abs(excess).max(axis=-1), abs(level[..., 0]))
    lateness = np.finfo("float32").eps + pt.log1p(shortfall / pt.switch(unit > 0, unit, 1))
    late = times[-1] + (times[-1] - times[0]) * lateness
    # By the step found, so that a solver's error cannot make the crossing itself uncertain.
    has_crossed = (
        pt.argmax(pt.concatenate([pt.zeros_like(crosses[..., :1]), crosses], -1), axis=-1) > 0
    )
    return pt.switch(pt.isnan(excess.sum(axis=-1)), np.nan, pt.switch(has_crossed, found, late))


def precedes(first: Any, second: Any, times: Any) -> TensorVariable:
    """Return the time by which one event comes before another, which is positive if it does.

    The first must happen within `times`, and the second later or not at all.

    Parameters
    ----------
    first, second : tensor_like
        Series whose first rise through 0 marks each event, such as ``y - 2`` or ``0.5 - y``.
    times : tensor_like
        Their times.
    """
    end = as_series(first, times)[1][-1]
    return pt.minimum(crossing_time(second, times), end) - crossing_time(first, times)


def time_above(y: Any, times: Any, level: Any) -> TensorVariable:
    """Return the total time for which a series is above a level.

    It gives no slope while the series is wholly on one side. If that is usual under the prior,
    state ``y.max() > level`` or ``y.min() < level`` too.
    """
    (y, times), level = as_series(y, times), as_floats(level)[..., None]
    over, under = pt.maximum(y - level, 0), pt.maximum(level - y, 0)
    over, under = (side[..., :-1] + side[..., 1:] for side in (over, under))
    share = pt.minimum(over / pt.switch(over + under > 0, over + under, 1), 1)
    return (share * pt.diff(times)).sum(axis=-1)


def area_under_curve(y: Any, times: Any, start: Any = None, end: Any = None) -> TensorVariable:
    """Return the integral of a series by the trapezoid rule.

    Parameters
    ----------
    y, times : tensor_like
        The series and its times. Put a time just before each bolus, as well as one at it.
    start, end : tensor_like, optional
        The window, which may be random. If it does not lie within `times`, the area is NaN.
    """
    y, times = as_series(y, times)
    if start is None and end is None:
        return ((y[..., :-1] + y[..., 1:]) * pt.diff(times)).sum(axis=-1) / 2
    start = times[0] if start is None else as_floats(start)
    end = times[-1] if end is None else as_floats(end)
    if start.ndim or end.ndim or known_value(start, -np.inf) > known_value(end, np.inf):
        raise ValueError("start and end must be single times, in that order.")
    left, right = (pt.clip(edge, start, end) for edge in (times[:-1], times[1:]))
    length = pt.diff(times)
    share = pt.clip(((left + right) / 2 - times[:-1]) / pt.switch(length > 0, length, 1), 0, 1)
    area = (((1 - share) * y[..., :-1] + share * y[..., 1:]) * (right - left)).sum(axis=-1)
    return pt.switch((times[0] <= start) & (start <= end) & (end <= times[-1]), area, np.nan)
