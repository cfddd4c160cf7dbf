"""Long scalar formulas as one Op, which compiles in milliseconds and has a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.native.jit import graph_function, kernel
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.derivatives import pullback
from pymc_nonempirical.ode.lowering import lower
from pymc_nonempirical.ode.solver.calling import call_with, copy, new_context
from pymc_nonempirical.ode.vector_field import close


def tabulate(function: Callable, width: int) -> Callable[[Any], TensorVariable]:
    """Compile a function from a vector of this length to a list of scalars.

    The result applies it along the last axis of a tensor. It must use no other variables.
    """
    row = pt.tensor(dtype="float64", shape=(width,))
    results = [pt.as_tensor(result).astype("float64") for result in function(row)]
    inputs = [pt.dscalar(), row, pt.tensor(dtype="float64", shape=(0,))]
    op = Tabulate(close(inputs, pt.stack(results)), width, len(results))

    def apply(rows: Any) -> TensorVariable:
        rows = pt.as_tensor(rows)
        return op(rows[None])[0] if rows.ndim == 1 else op.broadcast(rows)

    return apply


@kernel
def _each_row(address: int, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Call a C function on a copy of each row, since the arrays may not be contiguous."""
    row, weight = np.empty(rows.shape[1]), np.empty(weights.shape[1])
    context = new_context(row.size, row[:0], 0, 0)
    for index in range(len(rows)):
        copy(rows[index], row)
        copy(weights[index], weight)
        call_with(address, out[index], 0.0, row, context, weight, weight)
    return out


class Tabulate(CompiledOp):
    """Applies a program to each row of a matrix."""

    __props__ = ("program", "width", "results")
    gufunc_signature = "(r,n)->(r,m)"
    public_name = "A model's formulas"
    cost = 1

    def __init__(self, program: Any, width: int, results: int) -> None:
        self.program, self.width, self.results = program, width, results

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, rows: TensorVariable) -> Apply:
        shape = rows.type.shape[0], self.results
        return Apply(self, [rows], [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [(shapes[0][0], self.results)]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        # The program's gradient starts with that by time, which is not an input here.
        op = TabulateGradient(pullback(self.program, self.width), self.width, 1 + self.width)
        return [op(inputs[0], cotangents[0].astype("float64"))[:, 1:]]

    def perform(self, node: Apply, inputs: list, output_storage: list) -> None:
        arrays = [np.array(value, float, order="C") for value in inputs]
        out = np.zeros((len(arrays[0]), self.results))
        address = lower(self.program, adding=len(inputs) > 1).address
        output_storage[0][0] = _each_row(address, arrays[0], arrays[-1], out)

    def compile(self) -> tuple[Callable, str | None]:
        (_, address, key), results = lower(self.program), self.results

        @graph_function
        def formulas(rows: np.ndarray) -> np.ndarray:
            return _each_row(address(), rows, rows[:, :0], np.zeros((len(rows), results)))

        return formulas, cache_key(key, results)


class TabulateGradient(Tabulate):
    """Applies the gradient of a program to each row of a matrix and of its weights."""

    gufunc_signature = "(r,n),(r,m)->(r,k)"
    pullback = CompiledOp.pullback

    def make_node(self, rows: TensorVariable, *weights: TensorVariable) -> Apply:
        return Apply(self, [rows, *weights], [super().make_node(rows).outputs[0].type()])

    def compile(self) -> tuple[Callable, str | None]:
        (_, address, key), results = lower(self.program, adding=True), self.results

        @graph_function
        def gradient(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return _each_row(address(), rows, weights, np.zeros((len(rows), results)))

        return gradient, cache_key(key, results)
