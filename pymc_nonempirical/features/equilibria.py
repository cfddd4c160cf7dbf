"""Equilibria of any right-hand side, their stability, and how they shift."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features import newton
from pymc_nonempirical.features.abscissa import spectral_abscissa
from pymc_nonempirical.features.newton import find_root, jacobian_at
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.derivatives import pushforward, whole_jacobian
from pymc_nonempirical.ode.lowering import lower
from pymc_nonempirical.ode.system import USUAL_SIZE
from pymc_nonempirical.ode.tape import Tape
from pymc_nonempirical.ode.tensors import as_floats
from pymc_nonempirical.ode.vector_field import trace


def equilibrium(
    rhs: Callable, guess: Any, args: Sequence = (), *, tolerance: float = 1e-9
) -> TensorVariable:
    """Find a state at which ``rhs(0, y, *args)`` is zero, stable or not, by Newton's method.

    Parameters
    ----------
    rhs : callable
        As in `pymc_nonempirical.ode.solve`. For coexistence, pass the per-capita rates: the full
        equations also have a root wherever a species is absent.
    guess : tensor_like
        Where to start. It decides between roots, and sets the scale of each state.
    args : tuple
        Further arguments of `rhs`.
    tolerance : float
        The largest residual accepted, relative to the terms of its equation.

    Returns
    -------
    TensorVariable
        The state, or NaN if no root was found. A system with a conserved total has no isolated
        root: use `pymc_nonempirical.ode.steady_state`.
    """
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must be between 0 and 1, but is {tolerance}.")
    field = trace(rhs, guess, args)
    return FindRoot(field.program, float(tolerance))(field.start, field.parameters)


def jacobian(rhs: Callable, state: Any, args: Sequence = ()) -> TensorVariable:
    """Return d rhs[i] / d y[j] at `state` and time 0, by automatic differentiation."""
    field = trace(rhs, state, args)
    return Jacobian(field.program)(field.start, field.parameters)


def stability(rhs: Callable, state: Any, args: Sequence = ()) -> TensorVariable:
    """Return the rate at which small disturbances of an equilibrium die away.

    It is minus the `spectral_abscissa` of the `jacobian`, so positive means stable.

    Parameters
    ----------
    rhs, args
        As in `pymc_nonempirical.ode.solve`: the full equations, not per-capita rates.
    state : tensor_like
        An equilibrium, which is not checked.
    """
    return -spectral_abscissa(jacobian(rhs, state, args))


def press_response(rhs: Callable, state: Any, press: Any, args: Sequence = ()) -> TensorVariable:
    """Return how an equilibrium shifts, to first order, when `press` is added to `rhs` for good.

    Parameters
    ----------
    rhs, state, args
        As in `stability`.
    press : tensor_like
        The sustained change in each equation.
    """
    return -pt.linalg.solve(jacobian(rhs, state, args), as_floats(press), b_ndim=1)


def _functions(program: Any) -> tuple[Callable, str | None]:
    """Return a kernel that gives the addresses which `newton` takes, and its key."""
    is_whole = isinstance(program, Tape)
    _, slope, key = lower(program)
    _, derivative, other_key = lower((whole_jacobian if is_whole else pushforward)(program))

    @subroutine
    def addresses() -> tuple:
        return slope(), derivative() * is_whole, derivative() * (not is_whole)

    return addresses, cache_key(key, other_key, newton)


class FindRoot(CompiledOp):
    """Maps a guess and the packed parameters to a root."""

    __props__ = ("program", "tolerance")
    gufunc_signature = "(n),(p)->(n)"
    public_name = "pne.features.equilibrium"

    def __init__(self, program: Any, tolerance: float) -> None:
        self.program, self.tolerance = program, tolerance
        size = len(program.outputs) if isinstance(program, Tape) else USUAL_SIZE
        self.cost = 15 + size**2 // 4

    def __str__(self) -> str:
        return "FindRoot"

    def make_node(self, guess: TensorVariable, parameters: TensorVariable) -> Apply:
        return Apply(self, [guess, parameters], [guess.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return shapes[:1]

    def compile(self) -> tuple[Callable, str | None]:
        (addresses, key), tolerance = _functions(self.program), self.tolerance

        @subroutine
        def root(guess: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            return find_root(addresses(), guess, parameters, tolerance)

        return root, cache_key(key, tolerance)


class Jacobian(CompiledOp):
    """Maps a state and the packed parameters to the Jacobian."""

    __props__ = ("program",)
    gufunc_signature = "(n),(p)->(n,n)"
    public_name = "pne.features.jacobian"
    cost = 5

    def __init__(self, program: Any) -> None:
        self.program = program

    def __str__(self) -> str:
        return "Jacobian"

    def make_node(self, state: TensorVariable, parameters: TensorVariable) -> Apply:
        matrix = pt.tensor(dtype="float64", shape=state.type.shape * 2)
        return Apply(self, [state, parameters], [matrix])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [(*shapes[0], *shapes[0])]

    def compile(self) -> tuple[Callable, str | None]:
        addresses, key = _functions(self.program)

        @subroutine
        def linearise(state: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            return jacobian_at(addresses(), state, parameters)

        return linearise, key
