"""Checks of a time grid, as far as its values are known when the model is built."""

from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable


def check_times(times: TensorVariable, t0: TensorVariable | None = None) -> None:
    """Raise unless the times are finite, sorted and no earlier than `t0`."""
    if times.ndim > 1 or (t0 is not None and t0.ndim):
        raise ValueError("times must be a vector or a scalar, and t0 a scalar.")
    values, start = known_value(times), known_value(t0)
    if not all(np.isfinite(known).all() for known in (values, start) if known is not None):
        raise ValueError("Times must be finite. For the long run, use ode.steady_state.")
    if values is None:
        return
    values = np.atleast_1d(values)
    if len(drops := np.flatnonzero(values[1:] < values[:-1])):
        raise ValueError(
            f"times must be sorted, but {values[drops[0] + 1]} follows {values[drops[0]]}. "
            "Use np.unique(times), and index the result."
        )
    if start is not None and np.any(values < start):
        raise ValueError(
            f"times start at {values[0]}, before t0={start}. Set t0 to the time of y0."
        )


def check_budget(times: TensorVariable, t0: TensorVariable, max_step: float, steps: int) -> None:
    """Raise if even the longest steps allowed cannot reach the last time."""
    values, start = known_value(times), known_value(t0)
    if values is not None and start is not None and np.any(values - start > max_step * steps):
        raise ValueError(
            f"max_steps={steps:,} steps of at most max_step={max_step:g} cannot reach time "
            f"{np.max(values):g}, so every solve would fail. Raise one of them, or end sooner."
        )


def known_value(variable: TensorVariable | None, default: Any = None) -> Any:
    """Return the value of a constant or of data, and the default for anything else."""
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    return variable.data if isinstance(variable, Constant) else default
