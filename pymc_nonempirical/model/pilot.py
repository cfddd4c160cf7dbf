"""Looking at a model's programs before a run, at the same few draws from its prior every time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import infer_static_shape

from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.prior import Prior, interpreted
from pymc_nonempirical.model.program import UNGATED, Program
from pymc_nonempirical.model.values import lay_out, width_of
from pymc_nonempirical.native.abi import OUT_OF_RANGE

# The draws to look at if a program is compiled, and if it calls Python and may be slow.
MANY, FEW = 400, 40
# Gaps below this are those of an equality under a strict inequality.
NO_GAP = 1e-200


def shapes_of(program: Program, prior: Prior) -> list[tuple[int, ...]]:
    """Return the shapes of a program's outputs, from the first prior draw that gives them."""
    rng = np.random.default_rng(0)
    for position in prior.draws():
        if (shapes := _noting(prior, position, program.shapes, position, rng)) is not None:
            return shapes
    program.raise_failure(position, np.zeros(program.offset), rng)
    raise ValueError("The model could not be evaluated at any draw from its prior.")


def ungated(program: Program, prior: Prior, width: int, positions: np.ndarray) -> np.ndarray:
    """Evaluate all of a program, with the same random numbers every time; NaN where it fails."""
    rng, rows = np.random.default_rng(0), np.full((len(positions), width), np.nan)

    def evaluate(position: np.ndarray, row: np.ndarray) -> None:
        if program.call(position, row[:0], row, rng, UNGATED) == OUT_OF_RANGE:
            raise program.fault()

    for row, position in zip(rows, np.ascontiguousarray(positions), strict=True):
        _noting(prior, position, evaluate, position, row)
    return rows


def try_out(program: Program, prior: Prior, width: int) -> np.ndarray:
    """Return a program's outputs at as many prior draws as it can afford."""
    return ungated(program, prior, width, prior.first_draws(MANY if program.is_native else FEW))


class Pilot(NamedTuple):
    """Looks at graphs of the position under the prior."""

    graphs: Densities
    prior: Prior

    def shapes(self, values: list[Variable]) -> list[tuple[int, ...]]:
        """Return the shapes of some values, without simulating if PyTensor can infer them."""
        inferred = [infer_static_shape(tuple(value.shape))[1] for value in values]
        is_known = not any(None in shape for shape in inferred)
        return inferred if is_known else shapes_of(self._program(values), self.prior)

    def typical_sizes(self, grades: list[Variable]) -> Iterator[np.ndarray]:
        """Yield the median of each grade over the prior draws that violate it."""
        program = self._program(grades)
        shapes = shapes_of(program, self.prior)
        layout = lay_out(dict.fromkeys(range(len(grades)), "float64"), shapes)
        rows = try_out(program, self.prior, width_of(layout))
        for value in layout.values():
            gaps = np.ma.masked_less(np.ma.masked_invalid(value.read(rows)), NO_GAP)
            yield np.ma.filled(np.ma.median(gaps, axis=0), 1.0)

    def interpreted(self, outputs: list[Variable]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Return some cheap values as a function of a position, without waiting for numba."""
        data = self.graphs.data
        function = interpreted([*self.graphs.inputs.values(), *data], outputs)
        layout = list(zip(self.graphs.slices.values(), self.prior.shapes, strict=True))

        @np.errstate(all="ignore")
        def at(position: np.ndarray) -> list[np.ndarray]:
            return function(
                *(position[own].reshape(shape) for own, shape in layout), *data.values()
            )

        return at

    def _program(self, outputs: list[Variable]) -> Program:
        return Program(list(self.graphs.inputs.values()), self.graphs.data, [], outputs)


def _noting(prior: Prior, position: np.ndarray, function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        error.add_note(prior.describe(position))
        raise
