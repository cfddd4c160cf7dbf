"""Guards for the operations that would read stray memory or raise in compiled code.

Each notes its fault (see `native.faults`) and passes on a harmless value.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any
from zlib import crc32

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType, as_scalar
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from pytensor.tensor.type import TensorType
from pytensor.xtensor.indexing import Index, IndexUpdate

from pymc_nonempirical.model.costs import core
from pymc_nonempirical.model.failure import Failures
from pymc_nonempirical.model.lowering import expanded
from pymc_nonempirical.native.checks import FailUnless, WithinRange, out_of_range

_INDEXING = (Subtensor, AdvancedSubtensor, IncSubtensor, AdvancedIncSubtensor)


class Guards:
    """Rebuilds graphs with guards. Each node is rebuilt once, so what they shared stays shared."""

    def __init__(self, finite_inputs: bool = True) -> None:
        #: The exception that the label of each guard stands for, as a type and a text.
        self.labels: dict[int, tuple[type[Exception], str]] = {}
        self._failures = Failures(finite_inputs)
        self._rebuilt: dict[Variable, Variable] = {}

    def __call__(self, variable: Variable) -> Variable:
        for node in toposort([variable], blockers=self._rebuilt):
            if node.outputs[0] not in self._rebuilt:
                self._rebuilt.update(zip(node.outputs, self._guarded(node), strict=True))
        return self._rebuilt.get(variable, variable)

    def _guarded(self, node: Apply) -> Sequence[Variable]:
        op, inputs = node.op, [self._rebuilt.get(i, i) for i in node.inputs]
        if isinstance(op, Index | IndexUpdate | OpFromGraph):
            plain = expanded(node)
            unguarded = set(ancestors(plain, blockers=node.inputs))
            guarded = list(map(self, plain))
            added = set(ancestors(guarded, blockers=inputs)) - unguarded - set(inputs)
            if any(v.owner and isinstance(v.owner.op, _GUARDS) for v in added):
                return guarded
        elif isinstance(op, Scan):
            op = self._loop(op)
        elif hasattr(getattr(core(op), "program", None), "unfreeze"):
            op = self._solver(op)
        elif isinstance(op, _INDEXING):
            inputs = self._indices(node, inputs)
        elif _is_assertion(node):
            return [FailUnless(self._label(op.exc_type, op.msg))(inputs[0], pt.all(inputs[1:]))]
        if op is node.op and all(a is b for a, b in zip(inputs, node.inputs, strict=True)):
            return node.outputs
        return Apply(op, inputs, [output.clone() for output in node.outputs]).outputs

    def _label(self, kind: type[Exception], text: str) -> int:
        self.labels[label := crc32(text.encode())] = kind, text
        return label

    def _indices(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        first = 2 if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor) else 1
        array, axis = inputs[0], 0
        for at in unflatten_index_variables(range(first, len(inputs)), node.op.idx_list):
            is_mask = not isinstance(at, slice) and inputs[at].dtype == "bool"
            if not isinstance(at, slice) and not is_mask:
                label = _describe(node.inputs[at], node.inputs[0])
                inputs[at] = self._index(inputs[at], array, axis, label)
            axis += inputs[at].ndim if is_mask else 1
        return inputs

    def _index(self, index: Variable, array: Variable, axis: int, label: str) -> Variable:
        length = array.type.shape[axis]
        if isinstance(index, Constant) and np.size(index.data):
            ends = int(np.min(index.data)), int(np.max(index.data))
            if length is not None:
                if bad := [end for end in ends if not -length <= end < length]:
                    raise out_of_range(label, bad[-1], length)
                return index
            if set(ends) <= {0, -1} and _is_output_of_a_loop(array):
                # PyTensor keeps only the last state of a loop if it can see this index.
                return index
        tensor = pt.as_tensor_variable(index)
        # An index that has failed is not a wrong one, and its failure is followed elsewhere.
        if (failed := self._failures.of(tensor).mask) is not None:
            tensor = pt.switch(failed, np.zeros((), tensor.dtype), tensor)
        safe = WithinRange(self._label(IndexError, label))(tensor, array.shape[axis])
        return as_scalar(safe) if isinstance(index.type, ScalarType) else safe

    def _loop(self, op: Scan) -> Scan:
        """Guard a loop's body, and let no failure in it end in a number."""
        body, inner = op.fgraph.unfreeze(), Guards(finite_inputs=False)
        outputs = [inner._shown(inner(output)) for output in body.outputs]
        if all(a is b for a, b in zip(outputs, body.outputs, strict=True)):
            return op
        self.labels |= inner.labels
        return op.clone_with_inner_graph(FunctionGraph(body.inputs, outputs, clone=True))

    def _solver(self, op: Any) -> Any:
        """Guard a right-hand side that is a graph. One that was unrolled has no index left."""
        body, inner = core(op).program.unfreeze(), Guards()
        outputs, solver = list(map(inner, body.outputs)), copy(core(op))
        if not inner.labels:
            return op
        self.labels |= inner.labels
        solver.program = FunctionGraph(body.inputs, outputs, clone=True).freeze()
        return solver if core(op) is op else Blockwise(solver)

    def _shown(self, value: Variable) -> Variable:
        failure = self._failures.hidden(value)
        if not failure or not isinstance(value.type, TensorType):
            return value
        if value.dtype.startswith("float"):
            return value.type.filter_variable(self._failures.shown(value))
        label = self._label(FloatingPointError, "A loop's result rests on NaN.")
        return FailUnless(label)(value, ~failure.anywhere)


_GUARDS = (WithinRange, FailUnless, Scan)


def _is_assertion(node: Apply) -> bool:
    """Say whether a node raises at some parameters. One that checks shapes finds a bug."""
    if not isinstance(node.op, CheckAndRaise) or isinstance(node.op, CheckParameterValue):
        return False
    conditions = node.inputs[1:]
    shapes = [v for v in ancestors(conditions) if v.owner and _is_a(v.owner, Shape | Shape_i)]
    sources = (v for v in ancestors(conditions, blockers=shapes) if not v.owner)
    varies = any(not isinstance(source, Constant) for source in sources)
    return varies and isinstance(node.outputs[0].type, TensorType)


def _is_a(node: Apply, kind: Any) -> bool:
    return isinstance(node.op, kind)


def _is_output_of_a_loop(array: Variable) -> bool:
    while array.owner and _is_a(array.owner, Subtensor):
        array = array.owner.inputs[0]
    return bool(array.owner and _is_a(array.owner, Scan))


def _describe(index: Variable, array: Variable) -> str:
    """Describe an index by the nearest variables that have names."""
    named = lambda v: next((f"'{a.name}'" for a in ancestors([v]) if a.name), None)
    source, target = named(index), named(array)
    return f"An index{f' from {source}' if source else ''}{f' into {target}' if target else ''}"
