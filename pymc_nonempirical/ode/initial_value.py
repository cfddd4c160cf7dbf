"""Initial value problems as PyTensor expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ode.events import Dose, Event, schedule, sort_events
from pymc_nonempirical.ode.ops import ScaledSolve, Settings, Solve
from pymc_nonempirical.ode.tensors import as_floats, as_state, as_tensor
from pymc_nonempirical.ode.times import check_budget, check_times
from pymc_nonempirical.ode.vector_field import slope_of, system_of, trace

MAX_STEPS = 20_000
_MIN_RTOL = 100 * np.finfo(float).eps
# The fewest steps in a run whose forcing cannot be examined: a twentieth of the default budget.
BLIND_STEPS = 1000
# As shares of the horizon. The early times show how large each state becomes. The last three are
# irrational fractions, so that a period is unlikely to divide both gaps.
_RUN_TO_REST = np.r_[np.logspace(-14, -1, 14), 2 / np.pi, np.exp(1) / np.pi, 1]
# A state that moves by no more than this many tolerances is at rest.
_REST_IN_TOLERANCES = 100


def solve(
    rhs: Callable,
    y0: Any,
    times: Any,
    args: Sequence = (),
    *,
    t0: Any = 0.0,
    events: Sequence[Dose | Event] = (),
    rtol: float = 1e-6,
    atol: Any = None,
    hold: Any = None,
    max_step: float = np.inf,
    max_steps: int = MAX_STEPS,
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
    events : sequence of Dose or Event
        Jumps in the state. At the very time of one, the state after it is reported.
    rtol : float
        Relative tolerance of each step.
    atol : float or array_like, optional
        Absolute tolerance, for all states or for each. By default it follows the size of each
        state, so that the result does not depend on the units.
    hold : int, sequence of int or boolean tensor_like, optional
        States whose slope is taken as zero, so that only `events` change them.
    max_step : float
        The longest step. A pulse that depends on time alone is found without it.
    max_steps : int
        The number of steps between two breakpoints or doses after which the solver gives up.

    Returns
    -------
    TensorVariable
        Shape (time, state), or (state,) for a scalar time. It is NaN throughout if the solution
        blows up or `max_steps` is too few.

    Examples
    --------
    >>> decay = solve(lambda t, y, rate: -rate * y, [1.0], [0, 1], args=(0.5,))
    >>> decay.eval().round(3).tolist()
    [[1.0], [0.607]]
    """
    limits: dict[str, Any] = {
        "rtol": rtol,
        "atol": atol,
        "max_step": max_step,
        "max_steps": max_steps,
    }
    times = as_tensor(times)
    states, _ = _solve(rhs, y0, times, args, t0=t0, events=events, hold=hold, **limits)
    return states if times.ndim else states[0]


def steady_state(
    rhs: Callable,
    y0: Any,
    args: Sequence = (),
    *,
    horizon: float = 1e8,
    rtol: float = 1e-6,
    atol: Any = None,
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
    times = as_tensor(settings.get("t0", 0.0) + horizon * _RUN_TO_REST)
    states, used = _solve(rhs, y0, times, args, rtol=rtol, atol=atol, **settings)
    last = states[-1]
    tolerance = used + rtol * abs(last)
    at_rest = pt.all(abs(states[-3:] - last) <= _REST_IN_TOLERANCES * tolerance)
    return pt.switch(at_rest, last, np.nan)


def _solve(
    rhs: Callable,
    y0: Any,
    times: TensorVariable,
    args: Sequence,
    *,
    t0: Any = 0.0,
    events: Any = (),
    rtol: float,
    atol: Any,
    hold: Any = None,
    max_step: float = np.inf,
    max_steps: int = MAX_STEPS,
) -> tuple[TensorVariable, TensorVariable]:
    """Return the states, and the absolute tolerances that they were solved to."""
    start, t0, (doses, events) = as_state(y0), as_tensor(t0), sort_events(events)
    check_times(times, t0)
    [size], infused = start.type.shape, list[int]()
    if size is None and (doses or events):
        raise ValueError("With events, y0 must have a known length. Use pt.specify_shape.")
    rhs, tolerances = rhs if hold is None else _holding(rhs, hold), _tolerances(atol, size)
    if doses:
        table, infused = schedule(doses, size, t0)
    if infused:
        rhs, events = _with_pumps(rhs, events, size, infused)
        start = pt.concatenate([start, np.zeros(len(infused))])
        tolerances += tuple(tolerances[state] for state in infused if len(tolerances) > 1)
    field = trace(rhs, start, args, events)
    system, opaque = system_of(field)
    _tolerances(atol, None if infused else system.size)
    settings = Settings(*_limits(rtol, max_step, max_steps, opaque), bool(doses), tolerances)
    check_budget(times, t0, settings.max_step, settings.max_steps)
    op = (ScaledSolve if atol is None else Solve)(system, settings)
    parameters = pt.concatenate([field.parameters, table]) if doses else field.parameters
    node = op.make_node(field.start, pt.atleast_1d(as_floats(times)), as_floats(t0), parameters)
    states, used = node.outputs[0], op.absolute_tolerance(node.outputs)
    return (states[:, :size], used[:size]) if infused else (states, used)


def _with_pumps(
    rhs: Callable, events: Sequence[Event], size: int, infused: list[int]
) -> tuple[Callable, list[Event]]:
    """Restate a system whose states are followed by the rates of infusion into some of them."""

    def pumped(t: TensorVariable, y: TensorVariable, *args: Any) -> TensorVariable:
        slope = slope_of(rhs, t, y[:size], args)[infused].inc(y[size:])
        return pt.concatenate([slope, np.zeros(len(infused))])

    def restated(event: Event) -> Event:
        changed = lambda t, y, args: slope_of(event.then, t, y[:size], args, "then")
        return Event(
            lambda t, y, *args: event.when(t, y[:size], *args),
            lambda t, y, *args: pt.concatenate([changed(t, y, args), y[size:]]),
            event.at_start,
        )

    return pumped, list(map(restated, events))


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


def _limits(
    rtol: float, max_step: float, max_steps: int, opaque: bool
) -> tuple[float, float, int, int]:
    """Return rtol, the longest step, and the fewest and the most steps."""
    if not _MIN_RTOL <= rtol < 1:
        raise ValueError(f"rtol must be between {_MIN_RTOL:.1e} and 1, but is {rtol}.")
    if not (max_step > 0 and 1 <= max_steps < np.inf):
        raise ValueError("max_step must be positive, and max_steps a positive whole number.")
    min_steps = min(BLIND_STEPS, int(max_steps) // 2) if opaque and max_step == np.inf else 0
    return float(rtol), float(max_step), min_steps, int(max_steps)


def _tolerances(atol: Any, size: int | None) -> tuple[float, ...]:
    if atol is None:
        return ()
    atol = np.atleast_1d(np.asarray(atol, dtype=float))
    fits = atol.ndim == 1 and (atol.size == 1 or size in (None, atol.size))
    if not (fits and atol.size and np.all((atol > 0) & np.isfinite(atol))):
        raise ValueError(f"atol must be a positive number, or one for each state, but is {atol}.")
    return tuple(atol.tolist())
