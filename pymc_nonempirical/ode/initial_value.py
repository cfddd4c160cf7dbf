"""Initial value problems as PyTensor expressions."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.native.calls import call
from pymc_nonempirical.native.jit import graph_function, subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.error_bounds import ErrorBounds
from pymc_nonempirical.ode.lowering import lower
from pymc_nonempirical.ode.tensors import as_floats, as_tensor
from pymc_nonempirical.ode.times import check_budget, check_times
from pymc_nonempirical.ode.vector_field import slope_of, trace, trace_forcing

_DRIVER = "pymc_nonempirical.ode.driver"
_MIN_RTOL = 100 * np.finfo(float).eps
# The fewest steps in a run whose forcing cannot be examined: a twentieth of the default budget.
BLIND_STEPS = 1000
# As shares of the horizon. The early times show how large each state becomes. The last three are
# irrational fractions, so that a period is unlikely to divide both gaps.
_RUN_TO_REST = np.r_[np.logspace(-14, -1, 14), 2 / np.pi, np.e / np.pi, 1]
# A state that moves by no more than this many tolerances is at rest.
_REST_IN_TOLERANCES = 100


def solve(
    rhs: Callable,
    y0: Any,
    times: Any,
    args: Sequence = (),
    *,
    t0: Any = 0.0,
    rtol: float = 1e-6,
    atol: Any = None,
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
    atol : float or array_like, optional
        Absolute tolerance, for all states or for each. By default it follows the size of each
        state, so that the result does not depend on the units.
    hold : int, sequence of int or boolean tensor_like, optional
        States that stay at their value in `y0`.
    max_step : float
        The longest step. A pulse that depends on time alone is found without it.
    max_steps : int
        The number of steps between two breakpoints after which a method gives up.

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
    import_module(_DRIVER)
    field = trace(rhs if hold is None else _holding(rhs, hold), y0, args)
    times, t0 = as_tensor(times), as_tensor(t0)
    check_times(times, t0)
    survey, opaque = trace_forcing(field)
    settings = _settings(rtol, atol, max_step, max_steps, field.start, opaque)
    check_budget(times, t0, settings.max_step, settings.max_steps)
    op = (ScaledSolve if atol is None else Solve)(field.program, survey, settings)
    # Larger systems tend to be stiffer too.
    op.cost = 5 + 2 * (field.start.type.shape[0] or 7) ** 2
    inputs = field.start, pt.atleast_1d(as_floats(times)), as_floats(t0), field.parameters
    states = op.make_node(*inputs).outputs[0]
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
    times = settings.get("t0", 0.0) + horizon * _RUN_TO_REST
    states = solve(rhs, y0, times, args, rtol=rtol, atol=atol, **settings)
    last, node = states[-1], states.owner
    tolerance = node.op.absolute_tolerance(node) + rtol * abs(last)
    at_rest = pt.all(abs(states[-3:] - last) <= _REST_IN_TOLERANCES * tolerance)
    return pt.switch(at_rest, last, np.nan)


class Settings(NamedTuple):
    """Those of `solve`. An empty `atol` stands for the default."""

    rtol: float
    atol: tuple[float, ...]
    max_step: float
    min_steps: int
    max_steps: int


class Solve(CompiledOp):
    """Maps the initial state, the times, t0 and the packed parameters to the trajectory."""

    __props__ = ("program", "survey", "settings")
    gufunc_signature = "(n),(t),(),(p)->(t,n)"
    public_name = "pne.ode.solve"
    is_approximate = True

    def __init__(self, program: Any, survey: Any, settings: Settings) -> None:
        self.program, self.survey, self.settings = program, survey, settings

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

    def absolute_tolerance(self, node: Apply) -> TensorVariable:
        """Return the tolerance that a solve used, for all states or for each."""
        return pt.as_tensor(np.array(self.settings.atol))

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        """Return bounds on the exact solution, given bounds on the inputs."""
        rtol, atol = pt.constant(self.settings.rtol, dtype="float64"), self.absolute_tolerance(node)
        starts = node.inputs[0], lows[0], highs[0]
        return [tuple(ErrorBounds().broadcast(node.outputs[0], *starts, rtol, atol))]

    def compile(self) -> tuple[Callable, str | None]:
        run, key = self.compile_run()

        @graph_function
        def solve_ode(y0: Any, times: Any, t0: Any, parameters: Any) -> np.ndarray:
            return run(y0, times, t0, parameters)[0]

        return solve_ode, key

    def compile_run(self) -> tuple[Callable, str | None]:
        """Return a function that gives the trajectory and the absolute tolerances, and its key."""
        driver = import_module(_DRIVER)
        integrate = driver.entry
        rhs, key = lower(self.program)
        survey, survey_key = (_no_survey, "") if self.survey is None else lower(self.survey)
        rtol, _, max_step, min_steps, max_steps = self.settings
        atol = np.array(self.settings.atol, dtype=float)

        @graph_function
        def run(y0: Any, times: Any, t0: Any, parameters: Any) -> tuple:
            out, used = np.empty((times.size, y0.size)), np.zeros(y0.size)
            arguments = (
                rhs(), survey(), y0, times, t0.item(), parameters,
                rtol, atol, max_step, min_steps, max_steps, out, used,
            )  # fmt: skip
            if not call(integrate(), arguments):
                out.fill(np.nan)
            return out, used

        return run, cache_key(key, survey_key, self.settings, driver)


class ScaledSolve(Solve):
    """A solve that chooses its absolute tolerances, and returns them too."""

    gufunc_signature = "(n),(t),(),(p)->(t,n),(n)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        [states] = super().make_node(*inputs).outputs
        return Apply(self, inputs, [states.type(), inputs[0].type()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [*super().infer_shape(node, shapes), shapes[0]]

    def absolute_tolerance(self, node: Apply) -> TensorVariable:
        return node.outputs[1]

    def compile(self) -> tuple[Callable, str | None]:
        return self.compile_run()


@subroutine
def _no_survey() -> int:
    return 0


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


def _settings(
    rtol: float, atol: Any, max_step: float, max_steps: int, y0: Any, opaque: bool
) -> Settings:
    if not _MIN_RTOL <= rtol < 1:
        raise ValueError(f"rtol must be between {_MIN_RTOL:.1e} and 1, but is {rtol}.")
    if not (max_step > 0 and 1 <= max_steps < np.inf):
        raise ValueError("max_step must be positive, and max_steps a positive whole number.")
    min_steps = min(BLIND_STEPS, int(max_steps) // 2) if opaque and max_step == np.inf else 0
    given = () if atol is None else _absolute_tolerances(atol, y0)
    return Settings(float(rtol), given, float(max_step), min_steps, int(max_steps))


def _absolute_tolerances(atol: Any, y0: Any) -> tuple[float, ...]:
    atol = np.atleast_1d(np.asarray(atol, dtype=float))
    fits = atol.ndim == 1 and (atol.size == 1 or y0.type.shape[0] in (None, atol.size))
    if not (fits and atol.size and np.all((atol > 0) & np.isfinite(atol))):
        raise ValueError(f"atol must be a positive number, or one for each state, but is {atol}.")
    return tuple(atol.tolist())
