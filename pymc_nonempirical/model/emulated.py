"""The graphs of a model with emulators in place of its simulators."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pymc_nonempirical.emulation import prediction
from pymc_nonempirical.emulation.prediction import predict
from pymc_nonempirical.model.graphs import Densities, Shape
from pymc_nonempirical.model.simulators import Simulation, Term, inputs_of
from pymc_nonempirical.native.calls import as_pointer
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key

# The name of the constraint that keeps the emulated model where calls seem to work.
WORKS = "the simulator works"


@subroutine
def _predict(slot: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    address, length = numba.carray(as_pointer(slot.item()), 2, np.int64)
    return predict(numba.carray(as_pointer(address), length, np.float64), inputs)


class Prediction(CompiledOp):
    """An emulator's outputs. It finds its table by address, so a new fit needs no compilation."""

    __props__ = ("width",)
    public_name = "An emulator"
    cost = 5

    def __init__(self, width: int) -> None:
        self.width = width

    def make_node(self, slot: Variable, inputs: Variable) -> Apply:
        return Apply(self, [slot, inputs], [pt.dvector(shape=(self.width,))])

    def compile(self) -> tuple[Callable, str | None]:
        return _predict, cache_key(prediction)


class Emulators:
    """The tables that an emulated model reads, which can be swapped between its runs."""

    def __init__(self, simulations: Sequence[Simulation], shapes: Sequence[Shape]) -> None:
        self.simulations, self.shapes = simulations, shapes
        self.tables: Sequence[np.ndarray] = ()
        #: The address and the length of each table.
        self.slots = np.zeros((len(simulations), 2), np.int64)

    def use(self, tables: Sequence[np.ndarray]) -> None:
        self.tables = tables
        self.slots[:] = [(table.ctypes.data, len(table)) for table in tables]


class Emulated(Densities):
    """`Densities` that never call a simulator."""

    def __init__(
        self, model: pm.Model, shapes: Mapping[Variable, Shape], emulators: Emulators
    ) -> None:
        super().__init__(model, shapes)
        self._failing, output_shapes = [], iter(emulators.shapes)
        for simulation, slot in zip(emulators.simulations, emulators.slots, strict=True):
            own = [next(output_shapes) for _ in simulation.outputs]
            ends = np.cumsum([0, *map(prod, own)]).tolist()
            address = self.runtime(np.array(slot.ctypes.data, np.int64))
            flat = Prediction(ends[-1] + 1)(address, inputs_of(self, simulation))
            self._failing.append(flat[-1])
            for output, start, shape in zip(simulation.outputs, ends, own, strict=False):
                value = flat[start : start + prod(shape)].reshape(shape)
                if isinstance(output, Term):
                    self._terms[output.variable] = value
                else:
                    value = value if output.dtype.startswith("float") else pt.round(value)
                    self._rebuilt[output] = output.type.filter_variable(value.astype(output.dtype))

    def implied_statements(self) -> dict[str, Variable]:
        return super().implied_statements() | {WORKS: (pt.stack(self._failing) <= 0.5).all()}
