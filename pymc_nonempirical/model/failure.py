"""Following a failed value through the operations that would lose its NaN.

A comparison turns NaN into False, and a count, an ``argmax`` or a ``switch`` then makes a number
of that. `Failures` builds, beside such a graph, the graph of which elements rest on a NaN. It
builds nothing where NaN shows by itself, which is nearly everywhere.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.tensor.type import TensorType
from pytensor.xtensor.basic import XOp, XTypeCastOp
from pytensor.xtensor.type import XTensorType

from pymc_nonempirical.model.costs import core, is_random, runs_in_python
from pymc_nonempirical.model.lowering import as_plain, expanded

_UNCHANGED = (ViewOp, SpecifyShape, CheckAndRaise, XTypeCastOp)
_REARRANGING = (
    *(DimShuffle, Subtensor, AdvancedSubtensor, Reshape, Alloc, Repeat, Split, ExtractDiag),
    *(IncSubtensor, AdvancedIncSubtensor, Join, MakeVector),
)
# Scalar operations that make no NaN out of numbers or infinities.
_TOTAL = (
    *(ps.Exp, ps.Sigmoid, ps.Softplus, ps.Tanh, ps.Floor, ps.Ceil, ps.Neg, ps.Abs, ps.Sqr, ps.Cast),
    *(ps.Maximum, ps.Minimum, ps.Identity, ps.Second, ps.Switch, ps.Clip),
)
# On booleans, the value of one operand that settles the result whatever the others are.
_DECISIVE = {
    **dict.fromkeys([ps.AND, ps.Mul, ps.Minimum], False),
    **dict.fromkeys([ps.OR, ps.Add, ps.Maximum], True),
}


class Failure(NamedTuple):
    """Which elements of a value have failed. None stands for "never"."""

    #: A boolean tensor of the value's shape.
    each: Any = None
    #: A boolean scalar, for a failure that may have changed the shape or left no elements.
    whole: Any = None

    def __bool__(self) -> bool:
        return self.each is not None or self.whole is not None

    @property
    def mask(self) -> Any:
        """A boolean that broadcasts to the value's shape."""
        return _either([self.each, self.whole])

    @property
    def anywhere(self) -> Any:
        return _either([None if self.each is None else self.each.any(), self.whole])


def _either(masks: Iterable[Any]) -> Any:
    masks = [mask for mask in masks if mask is not None]
    return reduce(or_, masks) if masks else None


def _is_array(variable: Variable) -> bool:
    return isinstance(variable.type, TensorType | XTensorType)


def _is_float(variable: Variable) -> bool:
    return _is_array(variable) and np.dtype(variable.dtype).kind in "fc"


def _spread(mask: Any, like: Variable) -> Any:
    return None if mask is None else pt.second(as_plain(like), mask)


class Failures:
    """The failures of the values in some graphs. A NaN in data is not a failure by itself.

    Parameters
    ----------
    finite_inputs : bool
        Whether the graphs' inputs are known not to be NaN, as those of a loop's body are not.
    """

    def __init__(self, finite_inputs: bool = True) -> None:
        self._finite_inputs = finite_inputs
        self._hidden: dict[Variable, Failure] = {}
        self._varying: set[Variable] = set()
        self._may_be_nan: set[Variable] = set()

    def hidden(self, variable: Variable) -> Failure:
        """Return where a value has failed without being NaN."""
        if variable not in self._hidden:
            for node in toposort([variable], blockers=self._hidden):
                self._visit(node)
            self._meet(variable)
        return self._hidden[variable]

    def of(self, variable: Variable) -> Failure:
        """Return where a value has failed, visibly or not."""
        hidden = self.hidden(variable)
        if variable not in self._may_be_nan or variable not in self._varying:
            return hidden
        return hidden._replace(each=_either([hidden.each, pt.isnan(as_plain(variable))]))

    def anywhere(self, variables: Iterable[Variable]) -> Any:
        """Return a scalar that says whether any of some values has failed, or None if none can."""
        return _either(self.of(variable).anywhere for variable in variables)

    def shown(self, variable: Variable) -> Variable:
        """Return a tensor with NaN wherever it has failed."""
        return nan_where(self.hidden(variable).mask, as_plain(variable))

    def total(self, variable: Variable) -> Variable:
        """Return the sum of a value's elements, which is NaN if any has failed."""
        return nan_where(self.hidden(variable).anywhere, as_plain(variable).astype("float64").sum())

    def _meet(self, root: Variable) -> None:
        if root in self._hidden:
            return
        self._hidden[root] = Failure()
        is_data = isinstance(root, Constant | SharedVariable)
        if not (is_data and _is_array(root)) and not isinstance(root, Constant):
            self._varying.add(root)
        if _is_float(root):
            data = is_data and (root.data if isinstance(root, Constant) else root.get_value())
            if np.isnan(data).any() if is_data else not self._finite_inputs:
                self._may_be_nan.add(root)

    def _visit(self, node: Apply) -> None:
        for operand in node.inputs:
            self._meet(operand)
        failures = [Failure()] * len(node.outputs)
        if not self._varying.isdisjoint(node.inputs):
            self._varying.update(node.outputs)
            if any(map(self._hidden.get, node.inputs)) or self._may_hide(node):
                failures = self._through(node)
        if not self._may_be_nan.isdisjoint(node.inputs) or not self._is_total(node):
            self._may_be_nan.update(filter(_is_float, node.outputs))
        self._hidden.update(zip(node.outputs, failures, strict=True))

    def _is_total(self, node: Apply) -> bool:
        op = getattr(node.op, "scalar_op", node.op)
        if isinstance(op, ps.Add | ps.Sub | ps.Mul):
            return sum(operand in self._varying for operand in node.inputs) <= 1 and (
                isinstance(node.op, Elemwise)
            )
        return isinstance(op, _TOTAL + _UNCHANGED + _REARRANGING)

    def _may_hide(self, node: Apply) -> bool:
        """Say whether a NaN may go into a node and a number come out."""
        if self._may_be_nan.isdisjoint(node.inputs):
            return isinstance(node.op, OpFromGraph) and not is_random(node)
        op = core(node.op)
        return (
            isinstance(getattr(op, "scalar_op", op), ps.Switch | ps.Clip | SortOp | OpFromGraph)
            or not all(map(_is_float, filter(_is_array, node.outputs)))
            or runs_in_python(node)
        )

    def _through(self, node: Apply) -> list[Failure]:
        op, first = node.op, node.inputs[0]
        if isinstance(op, _UNCHANGED):
            return [self.hidden(first)]
        if isinstance(op, Shape | Shape_i):
            return [Failure(whole=self.hidden(first).whole)]
        if isinstance(op, XOp | OpFromGraph) and not is_random(node):
            return list(map(self.hidden, expanded(node)))
        if isinstance(op, _REARRANGING):
            return self._rearranged(node)
        if isinstance(op, Elemwise) and len(node.outputs) == 1:
            return [self._elementwise(node)]
        is_ordering = isinstance(op, SortOp | ArgSortOp | Argmax)
        if is_ordering or isinstance(op, CAReduce | CumOp):
            failure = self.of(first) if is_ordering else self._going_into(node, first)
            each = None if failure.each is None else _along_axes(node, failure.each)
            return [failure._replace(each=each)]
        # Any element of any operand may matter to any element of the result.
        loses = self._may_hide(node)
        failures = [self.of(i) if loses else self.hidden(i) for i in node.inputs]
        return [Failure(whole=_either(f.anywhere for f in failures))] * len(node.outputs)

    def _going_into(self, node: Apply, operand: Variable) -> Failure:
        return self.hidden(operand) if _is_float(node.outputs[0]) else self.of(operand)

    def _rearranged(self, node: Apply) -> list[Failure]:
        op, inputs = node.op, node.inputs
        moved = 2 if isinstance(op, IncSubtensor | AdvancedIncSubtensor) else 1
        moved = len(inputs) if isinstance(op, Join | MakeVector) else moved
        parts, settings = list(map(self.hidden, inputs[:moved])), inputs[moved:]
        if moved > 1:
            parts = list(map(_confined, parts, inputs, strict=False))
        rows, whole = None, self.anywhere(settings)
        if _takes_rows(node):
            rows, whole = self.of(settings[0])
            rows = None if rows is None else pt.shape_padright(rows, inputs[0].ndim - 1)
            rows = _spread(rows, node.outputs[0])
        whole = _either([*(part.whole for part in parts), whole])
        if all(part.each is None for part in parts):
            return [Failure(rows, whole)] * len(node.outputs)
        counts = [
            _spread(np.False_ if part.each is None else part.each, operand).astype(operand.dtype)
            for part, operand in zip(parts, inputs, strict=False)
        ]
        outputs = op.make_node(*counts, *settings).outputs
        return [Failure(_either([output.astype("bool"), rows]), whole) for output in outputs]

    def _elementwise(self, node: Apply) -> Failure:
        op, inputs, [output] = node.op.scalar_op, node.inputs, node.outputs
        if isinstance(op, ps.Switch):
            branches = [self.hidden(branch).mask for branch in inputs[1:]]
            chosen = None
            if any(mask is not None for mask in branches):
                chosen = pt.switch(inputs[0], *(np.False_ if m is None else m for m in branches))
            condition = self.of(inputs[0])
            whole = _either([condition.whole, _if_empty(map(self.hidden, inputs[1:]), output)])
            return Failure(_spread(_either([condition.each, chosen]), output), whole)
        if isinstance(op, ps.Second):
            each, whole = self.hidden(inputs[1])
            return Failure(_spread(each, output), _either([whole, self.hidden(inputs[0]).whole]))

        failures = [self._going_into(node, operand) for operand in inputs]
        if isinstance(op, ps.Clip):
            failures[1:] = map(self.of, inputs[1:])
        elif _tests_for_nan(node):
            failures = list(map(self.hidden, inputs))
        elif type(op) in _DECISIVE and all(operand.dtype == "bool" for operand in inputs):
            masks = [failure.mask for failure in failures]
            settles = (_settles(*pair, op) for pair in zip(inputs, masks, strict=True))
            each = _either(masks)
            each = None if each is None else each & ~_either(settles)
            return Failure(each, _if_empty(failures, output))
        each, whole = map(_either, zip(*failures, strict=True))
        return Failure(_spread(each, output), whole)


def nan_where(mask: Any, value: Variable) -> Variable:
    """Return a value with NaN where a mask, if there is one, is true."""
    return value if mask is None else pt.switch(mask, np.array(np.nan, value.dtype), value)


def _confined(failure: Failure, part: Variable) -> Failure:
    """Put a failure on a part's own elements, if its shape is certain, to spare the other parts."""
    if failure.whole is None or not all(part.type.shape):
        return failure
    return Failure(_spread(failure.mask, part))


def _takes_rows(node: Apply) -> bool:
    """Recognise ``table[indices]``, where a failed index spoils only the row that it chooses."""
    is_plain = isinstance(node.op, AdvancedSubtensor) and tuple(node.op.idx_list) == (0,)
    return is_plain and node.inputs[1].dtype != "bool"


def _if_empty(failures: Iterable[Failure], output: Variable) -> Any:
    """Keep the failures of whole operands where no element is left to carry them."""
    whole = _either(failure.whole for failure in failures)
    return None if whole is None or None not in output.type.shape else whole & pt.eq(output.size, 0)


def _settles(operand: Variable, failed: Any, op: ps.ScalarOp) -> Variable:
    decisive = operand if _DECISIVE[type(op)] else ~operand
    return decisive if failed is None else decisive & ~failed


def _along_axes(node: Apply, failed: Variable) -> Variable:
    """Return which results of a reduction, a running total or a sorting rest on failed elements."""
    op, operand = node.op, node.inputs[0]
    if isinstance(op, CumOp):
        return pt.cumsum(failed.astype("int32"), axis=op.axis) > 0
    if isinstance(op, SortOp | ArgSortOp):
        return _spread(failed.any(axis=op.axis, keepdims=True), operand)
    reached = failed.any(axis=op.axis)
    if operand.dtype == node.outputs[0].dtype == "bool" and isinstance(op, CAReduce):
        return reached & ~_settles(operand, failed, op.scalar_op).any(axis=op.axis)
    return reached


def _tests_for_nan(node: Apply) -> bool:
    """Recognise ``isnan``, ``x != x``, and the comparisons with infinity in ``nan_to_num``."""
    op = node.op.scalar_op
    if isinstance(op, ps.EQ | ps.NEQ):
        left, right = node.inputs
        while right.owner and isinstance(right.owner.op, DimShuffle):
            right = right.owner.inputs[0]
        return left is node.inputs[1] or (
            isinstance(right, Constant) and bool(np.isinf(right.data).all())
        )
    return isinstance(op, ps.IsNan)
