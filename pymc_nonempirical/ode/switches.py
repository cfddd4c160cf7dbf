"""Where a slope jumps, and what decides when: a gradient must allow for both."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor.extra_ops import SearchsortedOp

from pymc_nonempirical.ode.forcing import ORDERINGS, core_op, inlined, rounds, scalar_op


def first_switch(slope: Variable, t: Variable, y: Variable, other: Variable) -> Variable | None:
    """Compare the branches that a slope takes at two points, or return None if it has none.

    `other` holds the second time and then its state. The result is 1 if any branch differs, and
    then a quantity that passes through a fixed level where the first of them changes.
    """
    slope, moving, found = inlined(slope), {t, y}, []
    for node in toposort([slope]):
        if moving.intersection(node.inputs):
            moving.update(node.outputs)
            is_real = any(v in moving and _is_float(v) for v in node.inputs)
            found += [(node, *switch)] if is_real and (switch := _switch_of(node)) else []
    if not found:
        return None
    there = {t: other[0], y: pt.specify_shape(other[1:], y.type.shape)}
    moved = graph_replace([v for _, *pair in found for v in pair], there, strict=False)
    differs, passing = pt.constant(False), pt.constant(np.float64(0))
    for index, (node, branch, quantity) in reversed(list(enumerate(found))):
        other_branch, other_quantity = moved[2 * index : 2 * index + 2]
        changed, rises = pt.neq(branch, other_branch), other_quantity > quantity
        if isinstance(core_op(node), SearchsortedOp):
            knots = node.inputs[0].ravel()
            quantity -= knots[pt.minimum(pt.minimum(branch, other_branch), knots.size - 1)]
        # With a common sign, elements that change together cannot cancel.
        own = pt.switch(changed, pt.switch(rises, quantity, -quantity), 0.0).sum()
        differs, passing = differs | changed.any(), pt.switch(changed.any(), own, passing)
    return pt.stack([differs.astype("float64"), passing.astype("float64")])


def _is_float(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith("float")


def _switch_of(node: Apply) -> tuple[Any, Any] | None:
    """Return the branch that an operation takes, and the quantity that decides it."""
    op, inputs = scalar_op(node), node.inputs
    if isinstance(core_op(node), SearchsortedOp):
        return node.outputs[0], inputs[1]
    if isinstance(op, ORDERINGS):
        return node.outputs[0], inputs[0] - inputs[1]
    if isinstance(op, ps.Mod | ps.IntDiv):
        return pt.floor(inputs[0] / inputs[1]), inputs[0] / inputs[1]
    return (node.outputs[0], inputs[0]) if rounds(node) or isinstance(op, ps.Sign) else None
