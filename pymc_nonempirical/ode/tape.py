"""Unroll a small tensor graph into scalar arithmetic, which needs no memory allocation.

Each tensor becomes an array of register numbers. An Op that only moves elements about is run on
those numbers by its own ``perform``; an Op that computes appends instructions.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

# Beyond this, loops and BLAS are about as fast and compile much sooner.
MAX_INSTRUCTIONS = 6000
# A graph that is mostly scalar already gains nothing from loops, however long it is.
INSTRUCTIONS_PER_NODE = 4
# The inputs of a tape, by their place. The last two are free for each function to give a meaning.
TIME, STATE, PARAMETERS, EXTRA, WEIGHTS = range(5)
# Stands for an output that a function leaves as it finds it.
UNTOUCHED = -1
# Up to this whole power, multiplying is faster than calling ``pow``.
_HIGHEST_PRODUCT = 8

REARRANGING_OPS = (
    AdvancedSubtensor,
    Alloc,
    DimShuffle,
    ExtractDiag,
    Reshape,
    SpecifyShape,
    Split,
    Subtensor,
    ViewOp,
)


class Load(NamedTuple):
    """Read one element of an input."""

    source: int
    element: int


class Compute(NamedTuple):
    """Apply a scalar Op to earlier registers, which it sees as having these dtypes."""

    op: Any
    registers: tuple[int, ...]
    dtypes: tuple[str, ...]


class Tape(NamedTuple):
    """Instruction i, which may be a plain number, fills register i."""

    instructions: tuple[Load | Compute | float, ...]
    outputs: tuple[int, ...]


def unroll(inputs: Sequence[Variable], output: Variable) -> Tape | None:
    """Return the graph as a tape, or None if it is too large or not fixed in structure."""
    if any(None in variable.type.shape for variable in inputs):
        return None
    recorder = _Unroller()
    try:
        loaded = [recorder.load(i, variable.type.shape) for i, variable in enumerate(inputs)]
        [result] = recorder.run(inputs, [output], loaded)
        outputs = tuple(recorder.registers(result).ravel().tolist())
    except _CannotUnroll:
        return None
    return recorder.tape(outputs)


class _CannotUnroll(Exception):
    pass


class _Registers(NamedTuple):
    """A tensor whose value is not known until the tape runs."""

    numbers: np.ndarray


class Recorder:
    """Writes a tape, or extends one, without repeating an instruction."""

    def __init__(self, instructions: Sequence[Load | Compute | float] = ()) -> None:
        self.instructions = list(instructions)
        self._registers = {step: number for number, step in enumerate(instructions)}

    def record(self, instruction: Load | Compute | float) -> int:
        """Return the register that holds an instruction's result."""
        register = self._registers.setdefault(instruction, len(self.instructions))
        if register == len(self.instructions):
            self.instructions.append(instruction)
        return register

    def compute(self, op: Any, registers: Sequence[int], dtypes: Sequence[str]) -> int:
        """Record an operation, in a simpler form where it has one."""
        registers = tuple(map(int, registers))
        known = [self.instructions[register] for register in registers]
        if isinstance(op, ps.Second | ps.Identity):
            return registers[-1]
        if "float64" in dtypes:
            if isinstance(op, ps.Add | ps.Sub | ps.Neg) and all(type(k) is float for k in known):
                return self.record(float(op.impl(*known)))
            if isinstance(op, ps.Mul) and 1.0 in known:
                rest = [r for r, k in zip(registers, known, strict=True) if k != 1.0]
                return self.product(*rest)
            if isinstance(op, ps.Pow) and known[1] in range(_HIGHEST_PRODUCT + 1):
                return self.product(*[registers[0]] * int(known[1]))  # type: ignore[arg-type]
            if isinstance(op, ps.Pow) and getattr(known[0], "op", None) == ps.exp:
                exponent = self.product(*known[0].registers, registers[1])  # type: ignore[union-attr]
                return self.arithmetic(ps.exp, exponent)
        return self.record(Compute(op, registers, tuple(dtypes)))

    def arithmetic(self, op: Any, *registers: int, dtype: str = "float64") -> int:
        """Record an operation whose operands are all of one dtype."""
        return self.compute(op, registers, (dtype,) * len(registers))

    def product(self, *registers: int) -> int:
        """Record a product of any number of factors."""
        if len(registers) > 1:
            return self.arithmetic(ps.mul, *registers)
        return registers[0] if registers else self.record(1.0)

    def total(self, *registers: int) -> int:
        """Record a sum of any number of terms."""
        if len(registers) > 1:
            return self.arithmetic(ps.add, *registers)
        return registers[0] if registers else self.record(0.0)

    def tape(self, outputs: Sequence[int]) -> Tape:
        """Return what has been recorded, as a function with these outputs."""
        return Tape(tuple(self.instructions), tuple(outputs))


class _Unroller(Recorder):
    allowed = MAX_INSTRUCTIONS

    def record(self, instruction: Load | Compute | float) -> int:
        if len(self.instructions) > self.allowed:
            raise _CannotUnroll
        return super().record(instruction)

    def load(self, source: int, shape: tuple[int, ...]) -> _Registers:
        numbers = [self.record(Load(source, i)) for i in range(int(np.prod(shape)))]
        return _Registers(np.array(numbers, dtype=int).reshape(shape))

    def registers(self, value: Any) -> np.ndarray:
        if isinstance(value, _Registers):
            return value.numbers
        if not np.ndim(value):
            return np.array(self.record(float(value)))
        return np.vectorize(lambda number: self.record(float(number)), otypes=[int])(value)

    def run(self, inputs: Sequence[Variable], outputs: Sequence[Variable], given: list) -> list:
        values = dict(zip(inputs, given, strict=True))
        value_of = lambda v: v.data if isinstance(v, Constant) else values[v]
        for node in toposort(outputs, blockers=inputs):
            self.allowed += INSTRUCTIONS_PER_NODE
            results = self.apply(node, [value_of(variable) for variable in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [value_of(output) for output in outputs]

    def apply(self, node: Apply, values: list) -> list:
        op = node.op
        if isinstance(op, OpFromGraph):
            return self.run(op.inner_inputs, op.inner_outputs, values)
        if not any(isinstance(value, _Registers) for value in values):
            return _perform(node, values)
        if isinstance(op, Shape | Shape_i):
            return _perform(node, [values[0].numbers])
        if not all(_is_real_tensor(output) for output in node.outputs):
            raise _CannotUnroll
        if isinstance(op, Blockwise) and op.batch_ndim(node) == 0:
            return self.apply(op.core_op.make_node(*node.inputs), values)
        return [_Registers(np.asarray(result, dtype=int)) for result in self.expand(node, values)]

    def expand(self, node: Apply, values: list) -> list:
        op = node.op
        if isinstance(op, REARRANGING_OPS):
            return _rearrange(node, [self.registers(values[0])], values[1:])
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
            return [self.update(node, *map(self.registers, values[:2]), indices=values[2:])]
        if not isinstance(op, Elemwise | CAReduce | Dot | Join | MakeVector):
            raise _CannotUnroll
        operands = [self.registers(value) for value in values]
        if isinstance(op, Join):
            return _rearrange(node, operands, [])
        if isinstance(op, MakeVector):
            return [operands]
        if isinstance(op, Dot):
            return [[[self.dot(row, column) for column in operands[1].T] for row in operands[0]]]
        if isinstance(op, CAReduce):
            return [self.fold(node, operands[0])]
        if len(node.outputs) > 1:
            raise _CannotUnroll
        dtypes = tuple(variable.dtype for variable in node.inputs)
        compute = lambda *numbers: self.compute(op.scalar_op, numbers, dtypes)
        if not node.outputs[0].ndim:
            return [compute(*operands)]
        return [np.vectorize(compute, otypes=[int])(*operands)]

    def dot(self, left: np.ndarray, right: np.ndarray) -> int:
        # A constant stoichiometric matrix is mostly zeros.
        zero = self.record(0.0)
        pairs = [pair for pair in zip(left, right, strict=True) if zero not in pair]
        return self.total(*(self.product(*pair) for pair in pairs))

    def fold(self, node: Apply, operand: np.ndarray) -> np.ndarray:
        if operand.size == 0:
            raise _CannotUnroll
        axes = range(operand.ndim) if node.op.axis is None else node.op.axis
        moved = np.moveaxis(operand, list(axes), range(len(axes)))
        dtype = node.outputs[0].dtype
        combine = lambda *pair: self.arithmetic(node.op.scalar_op, *pair, dtype=dtype)
        slices = moved.reshape(-1, *moved.shape[len(axes) :])
        return reduce(np.vectorize(combine, otypes=[int]), slices)

    def update(
        self, node: Apply, target: np.ndarray, new: np.ndarray, *, indices: list
    ) -> np.ndarray:
        if node.op.set_instead_of_inc:
            return _rearrange(node, [target, new], indices)[0]
        result = target.flatten()
        for i, register in enumerate(new.flat):
            # Adding a single 1 shows where, and how often, this element lands.
            probe = np.eye(1, new.size, i).reshape(new.shape)
            [hits] = _rearrange(node, [np.zeros(target.shape), probe], indices)
            for place in np.repeat(np.arange(hits.size), hits.ravel().astype(int)):
                result[place] = self.arithmetic(ps.add, result[place], register)
        return result.reshape(target.shape)


def _is_real_tensor(variable: Variable) -> bool:
    return isinstance(variable.type, pt.TensorType) and "complex" not in variable.dtype


def _rearrange(node: Apply, data: list[np.ndarray], settings: list) -> list:
    """Run an Op on register numbers, as float64 because its own dtype may not hold them."""
    if any(isinstance(setting, _Registers) for setting in settings):
        raise _CannotUnroll
    retyped = [variable.type.clone(dtype="float64")() for variable in node.inputs[: len(data)]]
    twin = node.op.make_node(*retyped, *node.inputs[len(data) :])
    return _perform(twin, [array.astype(float) for array in data] + settings)


def _perform(node: Apply, values: list) -> list:
    if type(node.op).perform is Op.perform:
        raise _CannotUnroll
    storage: list[list] = [[None] for _ in node.outputs]
    node.op.perform(node, values, storage)
    return [cell[0] for cell in storage]
