"""Stack many entries of one array by a single look-up.

PyTensor compiles each index apart, and takes minutes to join a hundred of them.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor

from pymc_nonempirical.native import CompiledOp


def _column(value: TensorVariable) -> tuple[Any, Any]:
    """Return x and i if a value is ``x[..., i]``, and else None twice."""
    if value.owner and isinstance(value.owner.op, Subtensor):
        source, *indices = value.owner.inputs
        *leading, last = indices_from_subtensor(indices, value.owner.op.idx_list)
        if leading == [slice(None)] * (source.ndim - 1) and isinstance(last, Constant):
            return source, int(last.data)
    return None, None


def stack_last(values: Sequence[TensorVariable]) -> TensorVariable:
    """Broadcast some tensors, and stack them along a new last axis."""
    if len({value.type.shape for value in values}) > 1:
        try:
            values = pt.broadcast_arrays(*values)
        except ValueError as error:
            shapes = {value.type.shape for value in values}
            raise ValueError(f"The values in `parameters` have unlike shapes: {shapes}.") from error
    blocks = []
    for source, run in groupby(values, key=lambda value: _column(value)[0]):
        if source is None:
            blocks.append(pt.stack(list(run), axis=-1))
        else:
            blocks.append(source[..., [_column(value)[1] for value in run]])
    return pt.concatenate(blocks, axis=-1)


@node_rewriter([Join])
def _stack_trajectories(fgraph: Any, node: Apply) -> list[TensorVariable] | None:
    """Restate a user's `pt.stack` of many species."""
    axis = node.op.axis
    is_expanded = lambda op: (
        isinstance(op, DimShuffle) and op.is_expand_dims and op.augment == (axis,)
    )
    if not all(part.owner and is_expanded(part.owner.op) for part in node.inputs):
        return None
    values = [part.owner.inputs[0] for part in node.inputs]
    ops = [
        getattr(source.owner, "op", None)
        for source, _ in map(_column, values)
        if source is not None
    ]
    if sum(isinstance(getattr(op, "core_op", op), CompiledOp) for op in ops) < 2:
        return None
    stacked = pt.moveaxis(stack_last(values), -1, axis)
    return [node.outputs[0].type.filter_variable(stacked)]


optdb.register(
    "stack_nonempirical_trajectories",
    dfs_rewriter(_stack_trajectories),
    "fast_run",
    position=0.05,
    overwrite_existing=True,
)
