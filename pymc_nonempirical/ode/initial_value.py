"""Initial value problems as PyTensor expressions."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ode.compiled_op import CompiledOp, cache_key
from pymc_nonempirical.ode.lowering import lower
from pymc_nonempirical.ode.tensors import as_floats, as_tensor
from pymc_nonempirical.ode.times import check_budget, check_times
from pymc_nonempirical.ode.vector_field import slope_of, trace

_SOLVER = "pymc_nonempirical.ode.cyrk"
_MIN_RTOL = 100 * np.finfo(float).eps


def solve(
    rhs: Callable,
    y0: Any,
    times: Any,
    args: Sequence = (),
    *,
    t0: Any = 0.0,
    rtol: float = 1e-6,
    atol: Any = 1e-10,
    hold: Any = None,
    max_step: float = np.inf,
    max_steps: int = 20_000,
) -> TensorVariable:
    """Solve ``dy/dt = rhs(t, y, *args)``, whether or not it is stiff.

    Parameters
    ----------
    rhs : callable
        Written in PyTensor; returns a vector or a list. It may use model variables and
        `pm.Data` directly, as well as through `args`.
    y0 : tensor_like
        The state at `t0`.
    times : tensor_like
        When to report the state: sorted, and none before `t0`. Repeats are allowed.
    args : tuple
        Further arguments of `rhs`, of any shape.
    t0 : tensor_like
        The initial time.
    rtol : float
        Relative tolerance of each step.
    atol : float or array_like
        Absolute tolerance, for all states or for each. Keep it well below the smallest value
        that matters.
    hold : int, sequence of int or boolean tensor_like, optional
        States that stay at their value in `y0`.
    max_step : float
        The longest step. Set it below the length of any brief pulse in `rhs`.
    max_steps : int
        The number of steps after which a method gives up.

    Returns
    -------
    TensorVariable
        Shape (time, state), or (state,) for a scalar time. It is NaN throughout if the solution
        blows up or `max_steps` is too few. It has no gradient.

    Examples
    --------
    >>> decay = solve(lambda t, y, rate: -rate * y, [1.0], [0, 1], args=(0.5,))
    >>> decay.eval().round(3).tolist()
    [[1.0], [0.607]]
    """
    import_module(_SOLVER)
    field = trace(rhs if hold is None else _holding(rhs, hold), y0, args)
    times, t0 = as_tensor(times), as_tensor(t0)
    check_times(times, t0)
    op = Solve(field.program, *_settings(rtol, atol, max_step, max_steps, field.start))
    check_budget(times, t0, op.max_step, op.max_steps)
    # Larger systems tend to be stiffer too.
    op.cost = 5 + 2 * (field.start.type.shape[0] or 7) ** 2
    states = op(field.start, pt.atleast_1d(as_floats(times)), as_floats(t0), field.parameters)
    return states if times.ndim else states[0]


def steady_state(
    rhs: Callable,
    y0: Any,
    args: Sequence = (),
    *,
    horizon: float = 1e8,
    rtol: float = 1e-6,
    atol: Any = 1e-10,
    **settings: Any,
) -> TensorVariable:
    """Return the state at which a system comes to rest from `y0`.

    Conserved totals are kept, and the start decides between alternative stable states. To find
    an equilibrium that may be unstable, use `pymc_nonempirical.features.equilibrium`.

    Parameters
    ----------
    rhs, y0, args, rtol, atol, **settings
        As in `solve`.
    horizon : float
        How long to run. Steps grow geometrically at rest, so a long horizon costs little.

    Returns
    -------
    TensorVariable
        Shape (state,). It is NaN if the solve fails, or if any state moves by more than 100
        tolerances over the last third of the run.
    """
    if not 0 < horizon < np.inf:
        raise ValueError(f"horizon must be positive and finite, but is {horizon}.")
    # Irrational fractions, so that a period is unlikely to divide both gaps.
    elapsed = horizon * np.array([2 / np.pi, np.e / np.pi, 1])
    t0 = settings.get("t0", 0.0)
    states = solve(rhs, y0, t0 + elapsed, args, rtol=rtol, atol=atol, **settings)
    last = states[-1]
    at_rest = pt.all(abs(states - last) <= 100 * (np.asarray(atol) + rtol * abs(last)))
    return pt.switch(at_rest, last, np.nan)


class Solve(CompiledOp):
    """Maps the initial state, the times, t0 and the packed parameters to the trajectory."""

    __props__ = ("program", "rtol", "atol", "max_step", "max_steps")
    gufunc_signature = "(n),(t),(),(p)->(t,n)"
    public_name = "pne.ode.solve"

    def __init__(
        self, program: Any, rtol: float, atol: tuple[float, ...], max_step: float, max_steps: int
    ) -> None:
        self.program, self.rtol, self.atol = program, rtol, atol
        self.max_step, self.max_steps = max_step, max_steps

    def make_node(self, *inputs: TensorVariable) -> Apply:
        y0, times, *_ = inputs
        return Apply(
            self, inputs, [pt.tensor(dtype="float64", shape=times.type.shape + y0.type.shape)]
        )

    def __str__(self) -> str:
        return "Solve"

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        y0, times, *_ = shapes
        return [(*times, *y0)]

    def compile(self) -> tuple[Callable, str | None]:
        solver = import_module(_SOLVER)
        integrate = solver.integrate
        address, key = lower(self.program)
        rtol, atol = self.rtol, np.array(self.atol)
        max_step, max_steps = self.max_step, self.max_steps

        @numba_njit
        def solve_ode(y0: Any, times: Any, t0: Any, parameters: Any) -> np.ndarray:
            return integrate(
                address(), y0, times, t0.item(), parameters, rtol, atol, max_step, max_steps
            )

        return solve_ode, cache_key(key, solver, rtol, self.atol, max_step, max_steps)


def _holding(rhs: Callable, hold: Any) -> Callable:
    held = pt.atleast_1d(as_tensor(hold))
    if held.type.shape == (0,):
        return rhs
    if held.ndim != 1 or held.dtype.startswith("float"):
        raise TypeError("hold must be the indices of states, or one boolean for each state.")

    def held_rhs(t: TensorVariable, y: TensorVariable, *args: Any) -> TensorVariable:
        slope = slope_of(rhs, t, y, args)
        if held.dtype == "bool":
            return pt.switch(held, 0.0, slope)
        return slope[held].set(0.0)

    return held_rhs


def _settings(rtol: float, atol: Any, max_step: float, max_steps: int, y0: Any) -> tuple:
    atol = np.atleast_1d(np.asarray(atol, dtype=float))
    if not _MIN_RTOL <= rtol < 1:
        raise ValueError(f"rtol must be between {_MIN_RTOL:.1e} and 1, but is {rtol}.")
    fits = atol.ndim == 1 and (atol.size == 1 or y0.type.shape[0] in (None, atol.size))
    if not (fits and np.all((atol > 0) & np.isfinite(atol))):
        raise ValueError(f"atol must be a positive number, or one for each state, but is {atol}.")
    if not (max_step > 0 and 1 <= max_steps < np.inf):
        raise ValueError("max_step must be positive, and max_steps a positive whole number.")
    return float(rtol), tuple(atol.tolist()), float(max_step), int(max_steps)
