"""Restating ``pymc.dims`` variables and composite Ops as plain tensors."""

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.xtensor.basic import XOp
from pytensor.xtensor.type import XTensorType, as_xtensor


def as_plain(variable: Variable) -> Variable:
    """Drop the dims of a ``pymc.dims`` variable."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def with_dims_of(original: Variable, tensor: Variable) -> Variable:
    """Give a tensor the dims of a ``pymc.dims`` variable, if that is one."""
    named = isinstance(original.type, XTensorType)
    return as_xtensor(tensor, dims=original.type.dims) if named else tensor


def expanded(node: Apply) -> list[Variable]:
    """Return the outputs of a ``pymc.dims`` Op or an ``OpFromGraph``, made of simpler Ops."""
    if not isinstance(node.op, XOp):
        return node.op.fgraph.bind(dict(zip(node.op.fgraph.inputs, node.inputs, strict=True)))
    # Only this node is rewritten, so that whatever feeds it stays shared with other graphs.
    stand_ins = {i: as_plain(i).type() for i in node.inputs if not isinstance(i, Constant)}
    inputs = [with_dims_of(i, stand_ins[i]) if i in stand_ins else i for i in node.inputs]
    outputs = [as_plain(output) for output in node.clone_with_new_inputs(inputs).outputs]
    outputs = rewrite_graph(outputs, include=["lower_xtensor"], clone=False)
    outputs = graph_replace(outputs, {s: as_plain(i) for i, s in stand_ins.items()}, strict=False)
    return [with_dims_of(*pair) for pair in zip(node.outputs, outputs, strict=True)]
