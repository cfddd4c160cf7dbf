"""Taking a boolean tensor apart into a graded measure of how far it is from true."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor
from pytensor.xtensor.reduction import XReduce
from pytensor.xtensor.type import XTensorType
from pytensor.xtensor.vectorization import XElemwise

from pymc_nonempirical.model.failure import Failures, nan_where
from pymc_nonempirical.smc.level import TINY

# Comparison: (whether the left side should be the smaller, whether it is strict).
ORDERINGS = {ps.LT: (True, True), ps.LE: (True, False), ps.GT: (False, True), ps.GE: (False, False)}
CONJUNCTIONS = (ps.AND, ps.Mul, ps.Minimum)
DISJUNCTIONS = (ps.OR, ps.Add, ps.Maximum)
REARRANGEMENTS = (Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, Alloc, Join)


def aligned(variable: Variable, dims: tuple[str, ...]) -> Variable:
    """Return a ``pymc.dims`` variable as a tensor that broadcasts along ``dims``."""
    own = variable.type.dims
    return as_tensor_statement(variable).dimshuffle(
        [own.index(d) if d in own else "x" for d in dims]
    )


def as_tensor_statement(variable: Variable) -> Variable:
    """Restate the logic of a ``pymc.dims`` statement with tensor Ops, so one grader serves both."""
    node = variable.owner
    if not isinstance(variable.type, XTensorType):
        return variable
    if node is None or variable.dtype != "bool":
        return variable.values
    if isinstance(node.op, XElemwise):
        return Elemwise(node.op.scalar_op)(*(aligned(i, variable.type.dims) for i in node.inputs))
    if isinstance(node.op, XReduce):
        [operand] = node.inputs
        reduction = pt.all if isinstance(node.op.binary_op, CONJUNCTIONS) else pt.any
        axes = [operand.type.dims.index(dim) for dim in node.op.dims]
        return reduction(as_tensor_statement(operand), axis=axes)
    return node.inputs[0] if isinstance(node.op, XTensorFromTensor) else variable.values


def at_least_tiny(holds: Variable, gap: Variable) -> Variable:
    """Return 0 where it holds, and elsewhere the gap, made positive. NaN stays NaN."""
    return pt.switch(holds, 0.0, pt.switch(gap < TINY, TINY, gap))


def _unchanged(variable: Variable) -> Variable:
    return variable


@dataclass(frozen=True)
class Grader:
    """Grades statements elementwise. NaN makes a comparison false, also under a negation.

    A *discrepancy* is exactly 0 where the statement holds, and positive or NaN elsewhere. With
    ``signed``, the grade is instead the distance to the nearest limit, negative inside.
    """

    signed: bool = False
    #: Applied to each side of each comparison.
    side: Callable[[Variable], Variable] = _unchanged
    #: Applied to the grade of each alternative of an "or", to bring them to a common unit.
    alternative: Callable[[Variable], Variable] = _unchanged
    failures: Failures = field(default_factory=Failures)

    def __call__(self, statement: Variable, negated: bool = False) -> Variable:
        node = statement.owner
        op = node.op if node else None
        logical = node is not None and all(i.type.dtype == "bool" for i in node.inputs[:1])
        if isinstance(op, Elemwise):
            return self._elementwise(statement, negated)
        if isinstance(op, CAReduce) and logical:
            every = isinstance(op.scalar_op, CONJUNCTIONS) != negated
            grade = self.reduce(self(node.inputs[0], negated), every, op.axis)
            return self._unless_lost(statement, grade)
        if isinstance(op, DimShuffle):
            return self(node.inputs[0], negated).dimshuffle(op.new_order)
        if isinstance(op, MakeVector):
            return pt.stack([self(part, negated) for part in node.inputs])
        if isinstance(op, ViewOp | TensorFromXTensor):
            return self(as_tensor_statement(node.inputs[0]), negated)
        if isinstance(op, REARRANGEMENTS):
            graded = range(len(node.inputs)) if isinstance(op, Join) else [0]
            is_part = lambda i, part: i in graded and part.dtype == "bool"
            parts = (self(x, negated) if is_part(i, x) else x for i, x in enumerate(node.inputs))
            return self._unless_lost(statement, op(*parts))
        return self._opaque(~statement if negated else statement)

    def total(self, statement: Variable) -> Variable:
        """Grade "every element of a statement holds"."""
        return self._unless_lost(statement, self.reduce(self(statement), every=True))

    def reduce(self, grade: Variable, every: bool, axis: tuple[int, ...] | None = None) -> Variable:
        """Grade "every element holds", or else "some element holds"."""
        if not every:
            return self.any_of(grade, axis)
        return grade.max(axis=axis) if self.signed else grade.sum(axis=axis)

    def compare(self, small: Variable, large: Variable, strict: bool) -> Variable:
        """Grade "one side is below the other"."""
        gap = small.astype("float64") - large.astype("float64")
        holds = small < large if strict else small <= large
        return gap if self.signed else at_least_tiny(holds, gap)

    def differ(self, left: Variable, right: Variable) -> Variable:
        """Grade "two whole numbers are equal"."""
        return abs(left.astype("float64") - right.astype("float64"))

    def any_of(self, grade: Variable, axis: tuple[int, ...] | None) -> Variable:
        """Grade "some element holds"."""
        return self._option(grade).min(axis=axis)

    def either(self, grades: list[Variable], exclusive: bool = False) -> Variable:
        """Grade "one of these holds", where with ``exclusive`` no two can."""
        return reduce(pt.minimum, map(self._option, grades))

    def flat(self, holds: Variable) -> Variable:
        """Grade a statement that has no slope."""
        return pt.switch(holds, -1.0 if self.signed else 0.0, 1.0).astype("float64")

    def _elementwise(self, statement: Variable, negated: bool) -> Variable:
        op, inputs = statement.owner.op.scalar_op, statement.owner.inputs
        if type(op) in ORDERINGS:
            left_smaller, strict = (flag != negated for flag in ORDERINGS[type(op)])
            small, large = map(self.side, inputs if left_smaller else inputs[::-1])
            return self._unless_failed(inputs, self.compare(small, large, strict))
        if isinstance(op, ps.EQ | ps.NEQ):
            left, right = map(self.side, inputs)
            if isinstance(op, ps.NEQ) != negated:
                return self._opaque(abs(left.astype("float64") - right.astype("float64")) > 0)
            if all(np.dtype(side.dtype).kind in "iub" for side in inputs):
                return self._unless_failed(inputs, self.differ(left, right))
            return self._opaque(pt.eq(left, right))

        if any(operand.dtype != "bool" for operand in inputs):
            return self._opaque(~statement if negated else statement)
        if isinstance(op, ps.Invert | ps.Identity):
            return self(inputs[0], negated != isinstance(op, ps.Invert))
        if isinstance(op, ps.XOR):
            return self(pt.switch(inputs[0], ~inputs[1], inputs[1]), negated)
        if isinstance(op, ps.Switch):
            condition, *branches = inputs
            then, otherwise = (~branch if negated else branch for branch in branches)
            return self.either([self(condition & then), self(~condition & otherwise)], True)
        if not isinstance(op, CONJUNCTIONS + DISJUNCTIONS):
            return self._opaque(~statement if negated else statement)

        grades = [self(operand, negated) for operand in inputs]
        if isinstance(op, CONJUNCTIONS) == negated:
            return self.either(grades)
        return reduce(pt.maximum if self.signed else pt.add, grades)

    def _unless_lost(self, statement: Variable, grade: Variable) -> Variable:
        """Fail where a NaN has chosen the elements to grade, as in ``y[y > 0] < 1``."""
        return nan_where(self.failures.hidden(statement).whole, grade)

    def _option(self, grade: Variable) -> Variable:
        return self.alternative(pt.switch(pt.isnan(grade), np.inf, grade))

    def _opaque(self, holds: Variable) -> Variable:
        return self._unless_failed([holds], self.flat(holds))

    def _unless_failed(self, operands: list[Variable], grade: Variable) -> Variable:
        for operand in operands:
            grade = nan_where(self.failures.hidden(operand).mask, grade)
        return grade
