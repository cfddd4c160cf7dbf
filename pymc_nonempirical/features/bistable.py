"""Alternative stable states."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features.equilibria import stability
from pymc_nonempirical.features.timing import settling_time
from pymc_nonempirical.ode.initial_value import solve
from pymc_nonempirical.ode.tensors import as_floats

# Eight times a decade, as fractions of the horizon.
_GRID = np.r_[0, np.logspace(-12, 0, 97)]


def bistability(
    rhs: Callable,
    first: Any,
    second: Any,
    args: Sequence = (),
    *,
    separation: Any,
    horizon: float = 1e6,
    **settings: Any,
) -> TensorVariable:
    """Return a margin that is positive if two starts lead to two distinct stable states.

    Where both lead to one state, the margin lies between -1 and 0. It rises with the time that
    they take to meet, counted in that state's own relaxation times: a system that is nearly
    bistable lingers where its second state is about to appear.

    Parameters
    ----------
    rhs, args, **settings
        As in `pymc_nonempirical.ode.solve`. The system must have no conserved total.
    first, second : tensor_like
        Two starts, well to either side of the states in mind.
    separation : tensor_like
        The states are distinct if some component differs by more than this. Give one positive
        number, or one for each component.
    horizon : float
        How long to run.
    """
    if not 0 < horizon < np.inf:
        raise ValueError(f"horizon must be positive and finite, but is {horizon}.")
    if "hold" in settings:
        raise ValueError("A held state has no rate of return. Make it an argument of `rhs`.")
    times, separation = horizon * _GRID, as_floats(separation)
    paths = [solve(rhs, start, times, args, **settings) for start in (first, second)]
    gap = (abs(paths[0] - paths[1]) / separation).max(axis=1)
    rate = pt.minimum(*(stability(rhs, path[-1], args) for path in paths))
    drift = pt.maximum(*((abs(path[-3:] - path[-1]) / separation).max() for path in paths))

    lingering = settling_time(gap, times, tolerance=1, target=0) * rate
    margin = pt.switch(gap[-1] > 1, gap[-1] - 1, -1 / (1 + lingering))
    # A state that relaxes more slowly than the run is long has not been shown to be stable.
    unsettled = (rate * horizon <= 1) | (drift > 0.01)
    return pt.switch(unsettled, -1, margin)
