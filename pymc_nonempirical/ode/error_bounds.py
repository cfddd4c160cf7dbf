"""How far the exact solution may lie from the computed one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp

# The error of a solution, in tolerances of one step. A state that has levelled off was measured to
# stray by up to 5. The solver tests only the root mean square over the states, so one state of n
# may stray sqrt(n) times as far.
ERROR_IN_TOLERANCES = 10
# The share by which that error grows at each crest or trough. An undamped oscillation forgets
# nothing, and its amplitude was measured to drift by 2 to 3 tolerances between two turns.
DRIFT_PER_TURN = 0.5


@subroutine
def _own_error(
    path: np.ndarray, start: float, relative: float, absolute: float, out: np.ndarray
) -> None:
    """Estimate the error that one solve has added to one state, at each time."""
    extreme, last_turn, direction, amplitude, growth = start, 0.0, 0.0, 0.0, 1.0
    for row in range(path.size):
        state = path[row]
        error = absolute + growth * relative * max(abs(state), amplitude)
        # A state that has not moved at all is exact.
        out[row] = 0.0 if state == start else error
        if (state - extreme) * direction > 0:
            extreme = state
        elif abs(state - extreme) > 2 * error:
            if direction:
                # A state that swings through zero keeps its error as it passes.
                swings = (extreme < 0) != (last_turn < 0)
                amplitude = min(abs(extreme), abs(last_turn)) if swings else 0.0
                last_turn, growth = extreme, growth + DRIFT_PER_TURN
            direction, extreme = 1.0 if state > extreme else -1.0, state


@subroutine
def _error_bounds(
    states: np.ndarray,
    y0: np.ndarray,
    y0_low: np.ndarray,
    y0_high: np.ndarray,
    rtol: Any,
    atol: np.ndarray,
) -> tuple:
    bounds = np.empty((2, *states.shape))
    factor = ERROR_IN_TOLERANCES * np.sqrt(y0.size)
    relative = factor * rtol.item()
    for i in range(y0.size):
        errors, inherited = bounds[0, :, i], (y0_high[i] - y0_low[i]) / 2
        _own_error(states[:, i], y0[i], relative, factor * atol[i % atol.size], errors)
        for row in range(len(states)):
            state, error = states[row, i], errors[row]
            if inherited:
                # The error of an earlier solve fades as the state does.
                error += inherited * (abs(state / y0[i]) if abs(state) < abs(y0[i]) else 1.0)
            bounds[0, row, i], bounds[1, row, i] = state - error, state + error
    return bounds[0], bounds[1]


class ErrorBounds(CompiledOp):
    """Maps a solution, its start, bounds on that start, rtol and atol to a lower and upper bound.

    It is one Op, and not a graph, so that it is compiled once for all models.
    """

    __props__ = ()
    gufunc_signature = "(t,n),(n),(n),(n),(),(a)->(t,n),(t,n)"
    public_name = "pne.ode.solve"
    cost = 0

    def make_node(self, states: TensorVariable, *others: TensorVariable) -> Apply:
        return Apply(self, [states, *others], [states.type(), states.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [shapes[0], shapes[0]]

    def compile(self) -> tuple[Callable, str]:
        return _error_bounds, ""
