"""The Ops of a solve and of its gradient."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.native.jit import graph_function
from pymc_nonempirical.native.linking import external_address
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.error_bounds import ErrorBounds
from pymc_nonempirical.ode.solver import entries
from pymc_nonempirical.ode.system import (
    USUAL_SIZE,
    System,
    derivatives_table,
    differentiate,
    system_table,
)

# A gradient takes about as long as this many solves.
GRADIENT_COST = 5


class Settings(NamedTuple):
    """Those of `solve`. An empty `atol` stands for the default."""

    rtol: float
    max_step: float
    min_steps: int
    max_steps: int
    has_doses: bool
    atol: tuple[float, ...]


@cache
def _kernel(module: str, name: str) -> tuple[int, Callable[[], int]]:
    """Compile one of the solver's kernels, and return its address for Python and for numba.

    Linked in instead, it would be optimised again for each model.
    """
    address = getattr(import_module(f"pymc_nonempirical.ode.solver.{module}"), name).address
    return address, external_address(name, address)


class _OfSystem(CompiledOp):
    __props__ = ("system", "settings")
    public_name = "pne.ode.solve"

    def __init__(self, system: System, settings: Settings) -> None:
        self.system, self.settings = system, settings
        # Larger systems tend to be stiffer too.
        self.cost = 5 + 2 * (system.size or USUAL_SIZE) ** 2

    def __str__(self) -> str:
        return type(self).__name__


class Solve(_OfSystem):
    """Maps the initial state, the times, t0 and the packed parameters to the trajectory."""

    gufunc_signature = "(n),(t),(),(p)->(t,n)"
    is_approximate = True

    def make_node(self, *inputs: TensorVariable) -> Apply:
        y0, times, *_ = inputs
        return Apply(
            self, inputs, [pt.tensor(dtype="float64", shape=times.type.shape + y0.type.shape)]
        )

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        y0, times, *_ = shapes
        return [(*times, *y0)]

    def absolute_tolerance(self, outputs: list) -> TensorVariable:
        """Return the tolerance that a solve used, for all states or for each."""
        return pt.as_tensor(np.array(self.settings.atol))

    def bounds(self, node: Apply, lows: list, highs: list) -> list[tuple]:
        """Return bounds on the exact solution, given bounds on the inputs."""
        rtol = pt.constant(self.settings.rtol, dtype="float64")
        starts, atol = (node.inputs[0], lows[0], highs[0]), self.absolute_tolerance(node.outputs)
        return [tuple(ErrorBounds().broadcast(node.outputs[0], *starts, rtol, atol))]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        if isinstance(cotangents[0].type, DisconnectedType):
            return [variable.zeros_like() for variable in inputs]
        try:
            differentiate(self.system)
        except NotImplementedError as error:
            raise NotImplementedError(
                f"pne.ode.solve has no gradient here, because a part of the equations has none: "
                f"{error} Use pne.sample, or pm.sample(step=pne.AdaptiveMetropolis())."
            ) from error
        op = SolveGradient(self.system, self.settings)
        op.cost *= GRADIENT_COST
        return op(*inputs, self.absolute_tolerance(outputs), cotangents[0].astype("float64"))

    def perform(self, node: Apply, inputs: list, output_storage: list) -> None:
        addresses = _kernel("driver", "integrate")[0], system_table(self.system).entries.ctypes.data
        y0, times, t0, parameters = (np.array(value, float, order="C") for value in inputs)
        *settings, atol = self.settings
        results = entries.solve(
            *addresses, y0, times, t0.item(), parameters, (*settings,), np.array(atol)
        )
        for storage, result in zip(output_storage, results, strict=False):
            storage[0] = result

    def compile(self) -> tuple[Callable, str | None]:
        run, key = self.compile_run()

        @graph_function
        def solve_ode(y0: Any, times: Any, t0: Any, parameters: Any) -> np.ndarray:
            return run(y0, times, t0, parameters)[0]

        return solve_ode, key

    def compile_run(self) -> tuple[Callable, str | None]:
        """Return a function that gives the trajectory and the absolute tolerances, and its key."""
        kernel, (_, table, key) = _kernel("driver", "integrate")[1], system_table(self.system)
        settings, atol = self.settings[:-1], np.array(self.settings.atol, dtype=float)

        @graph_function
        def run(y0: Any, times: Any, t0: Any, parameters: Any) -> tuple:
            return entries.solve(
                kernel(), table(), y0, times, t0.item(), parameters, settings, atol
            )

        return run, cache_key(key, self.settings)


class ScaledSolve(Solve):
    """A solve that chooses its absolute tolerances, and returns them too."""

    gufunc_signature = "(n),(t),(),(p)->(t,n),(n)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        [states] = super().make_node(*inputs).outputs
        return Apply(self, inputs, [states.type(), inputs[0].type()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [*super().infer_shape(node, shapes), shapes[0]]

    def absolute_tolerance(self, outputs: list) -> TensorVariable:
        return outputs[1]

    def compile(self) -> tuple[Callable, str | None]:
        return self.compile_run()


class SolveGradient(_OfSystem):
    """Maps a solve's inputs, its absolute tolerances and a cotangent to the inputs' gradients."""

    gufunc_signature = "(n),(t),(),(p),(a),(t,n)->(n),(t),(),(p)"
    public_name = "The gradient of pne.ode.solve"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, inputs, [variable.type() for variable in inputs[:4]])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return shapes[:4]

    def perform(self, node: Apply, inputs: list, output_storage: list) -> None:
        tables = system_table(self.system), derivatives_table(self.system)
        addresses = _kernel("adjoint", "pull_back")[0], *(t.entries.ctypes.data for t in tables)
        y0, times, t0, *others = (np.array(value, float, order="C") for value in inputs)
        results = entries.gradient(*addresses, self.settings[:-1], y0, times, t0.item(), *others)
        for storage, result in zip(output_storage, results, strict=True):
            storage[0] = result

    def compile(self) -> tuple[Callable, str | None]:
        kernel, settings = _kernel("adjoint", "pull_back")[1], self.settings[:-1]
        _, table, key = system_table(self.system)
        _, derivatives, other_key = derivatives_table(self.system)

        @graph_function
        def differentiate_ode(
            y0: Any, times: Any, t0: Any, parameters: Any, atol: Any, cotangent: Any
        ) -> tuple:
            inputs = y0, times, t0.item(), parameters, atol, cotangent
            return entries.gradient(kernel(), table(), derivatives(), settings, *inputs)

        return differentiate_ode, cache_key(key, other_key, settings)
