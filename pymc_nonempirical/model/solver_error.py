"""Give a statement the benefit of a solver's error, by interval arithmetic on its graph.

An Op whose result is approximate sets ``is_approximate``. It, and any other Op of this package
that errors pass through, has a method ``bounds(node, lows, highs)``, which returns a lower and an
upper bound for each of its leading outputs. The bounds of a boolean are "certainly" and
"possibly". The result of an Op with no rule counts as exact, so it widens nothing.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor
from pytensor.xtensor.indexing import Index
from pytensor.xtensor.reduction import XReduce
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.vectorization import XElemwise

Bounds = tuple[Any, Any]

# Scalar operations that never fall as any operand rises.
_RISING = (
    *(ps.Add, ps.Maximum, ps.Minimum, ps.Clip, ps.AND, ps.OR, ps.Identity, ps.Second, ps.Cast),
    *(ps.Exp, ps.Exp2, ps.Expm1, ps.Log1p, ps.Sigmoid, ps.Softplus, ps.Tanh, ps.Sinh, ps.Erf),
    *(ps.ArcTan, ps.ArcSinh, ps.Sign, ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven),
)
_RISING_FROM_ZERO = (ps.Sqrt, ps.Log, ps.Log2, ps.Log10)
# Whether a monotone scalar operation rises with each of its operands.
_DIRECTIONS = {
    **dict.fromkeys([ps.Sub, ps.GT, ps.GE], (True, False)),
    **dict.fromkeys([ps.LT, ps.LE], (False, True)),
    **dict.fromkeys([ps.Neg, ps.Invert, ps.Erfc], (False,)),
}
# Operations that never fall as their first operand rises; any others say where or how many.
_RISING_IN_FIRST = (
    *(DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, Alloc, Repeat, Split),
    *(ExtractDiag, SortOp, ViewOp, CheckAndRaise, XTensorFromTensor, TensorFromXTensor),
    *(Index, Transpose),
)


def allow_for_solver_error(statement: Variable) -> Variable:
    """Return a statement that holds wherever this one may hold of the exact solution.

    Its logic is unchanged, and so is any side of a comparison that no solver feeds.
    """
    known: dict[Variable, Bounds] = {}
    for node in toposort([statement], blockers=_draws(statement)):
        if is_solution(node.outputs[0]) or not known.keys().isdisjoint(node.inputs):
            operands = [known.get(variable, (variable, variable)) for variable in node.inputs]
            known.update(zip(node.outputs, _bounds(node, operands), strict=False))
    return known[statement][1] if statement in known else statement


def has_solver_error(variable: Variable) -> bool:
    """Say whether a solver feeds a variable."""
    return any(map(is_solution, ancestors([variable], blockers=_draws(variable))))


def is_solution(variable: Variable) -> bool:
    """Say whether a variable comes straight from a solver."""
    return variable.owner is not None and getattr(_core(variable.owner), "is_approximate", False)


def is_draw(variable: Variable) -> bool:
    """Say whether a variable comes straight from a random generator."""
    node = variable.owner
    return node is not None and any(isinstance(given.type, RandomType) for given in node.inputs)


def _draws(variable: Variable) -> list[Variable]:
    """Return the random variables, which are exact whatever their parameters are."""
    return list(filter(is_draw, ancestors([variable])))


def _core(node: Apply) -> Any:
    return getattr(node.op, "core_op", node.op)


def _bounds(node: Apply, operands: list[Bounds]) -> list[Bounds]:
    op, (lows, highs) = _core(node), map(list, zip(*operands, strict=True))
    if hasattr(op, "bounds"):
        return op.bounds(node, lows, highs)
    if isinstance(op, Elemwise | XElemwise):
        return _elementwise(node, operands) if len(node.outputs) == 1 else []
    if isinstance(op, Dot):
        return [_product_of_matrices(node, operands)]
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
        data = 2
    elif isinstance(op, Join | MakeVector):
        data = len(operands)
    elif isinstance(op, _RISING_IN_FIRST) or _accumulates_upward(node, op):
        data = 1
    else:
        return []
    if all(low is high for low, high in operands[:data]):
        return []
    ends = (node.op.make_node(*end[:data], *node.inputs[data:]).outputs for end in (lows, highs))
    return list(zip(*ends, strict=True))


def _accumulates_upward(node: Apply, op: Any) -> bool:
    if isinstance(op, CAReduce | XReduce):
        step = op.scalar_op if isinstance(op, CAReduce) else op.binary_op
        return isinstance(step, _RISING) or node.inputs[0].dtype == "bool"
    return isinstance(op, CumOp) and op.mode == "add"


def _elementwise(node: Apply, operands: list[Bounds]) -> list[Bounds]:
    op, at = node.op.scalar_op, node.op
    # The same helpers must serve `pymc.dims` variables, whose Ops are of another class.
    lift = lambda scalar_op: type(node.op)(scalar_op)
    least, most, choose = lift(ps.minimum), lift(ps.maximum), lift(ps.switch)
    (low, high), *others = operands
    is_logic = node.outputs[0].dtype == "bool"
    if isinstance(op, _RISING) or (isinstance(op, ps.Mul) and is_logic):
        return [_monotone(at, operands, [True] * len(operands))]
    if type(op) in _DIRECTIONS:
        return [_monotone(at, operands, _DIRECTIONS[type(op)])]
    if isinstance(op, _RISING_FROM_ZERO):
        return [(at(most(low, least(high, 0))), at(high))]
    if isinstance(op, ps.EQ | ps.NEQ | ps.XOR):
        [(other_low, other_high)] = others
        certainly = (high <= other_low) & (low >= other_high)
        possibly = (low <= other_high) & (high >= other_low)
        return [(certainly, possibly) if isinstance(op, ps.EQ) else (~possibly, ~certainly)]
    if isinstance(op, ps.Switch):
        if low is high or any(map(_is_nan, node.inputs[1:])):
            # A test that guards against failure is taken as it stands.
            return [tuple(at(node.inputs[0], *ends) for ends in zip(*others, strict=True))]
        (then_low, then_high), (else_low, else_high) = others
        if is_logic and low.dtype == "bool":
            return [
                ((low & then_low) | (~high & else_low), (high & then_high) | (~low & else_high))
            ]
        lower = least(at(low, then_low, else_low), at(high, then_low, else_low))
        return [(lower, most(at(low, then_high, else_high), at(high, then_high, else_high)))]
    if isinstance(op, ps.Abs | ps.Sqr):
        return [(at(most(most(low, -high), 0)), at(most(-low, high)))]
    if not isinstance(op, ps.Mul | ps.TrueDiv | ps.Reciprocal | ps.Pow | ps.Sin | ps.Cos):
        return []

    choices = [[lower] if lower is upper else [lower, upper] for lower, upper in operands]
    if isinstance(op, ps.Pow) and low is not high:
        # A power turns at zero, and a fractional one starts there.
        nearest, exponent = least(most(low, 0), high), node.inputs[1]
        choices[0] = [choose(exponent % 1 > 0, nearest, low), nearest, high]
    corners = [at(*corner) for corner in product(*choices)]
    lower, upper = reduce(least, corners), reduce(most, corners)
    if isinstance(op, ps.TrueDiv | ps.Reciprocal) and len(choices[-1]) > 1:
        # A divisor that may be zero bounds nothing. Every statement about the quotient would pass.
        has_pole = (choices[-1][0] <= 0) & (choices[-1][1] >= 0)
        return [tuple(choose(has_pole, node.outputs[0], end) for end in (lower, upper))]
    if isinstance(op, ps.Mul) and sum(len(ends) > 1 for ends in choices) > 1:
        # Nor does a factor that may be infinite, as in y log y near zero.
        is_bounded = upper - lower < np.inf
        return [tuple(choose(is_bounded, end, node.outputs[0]) for end in (lower, upper))]
    return [(lower, upper)]


def _monotone(at: Any, operands: list[Bounds], rises: Sequence[bool]) -> Bounds:
    ordered = [ends if up else ends[::-1] for ends, up in zip(operands, rises, strict=True)]
    lows, highs = zip(*ordered, strict=True)
    return at(*lows), at(*highs)


def _product_of_matrices(node: Apply, operands: list[Bounds]) -> Bounds:
    middles = [low if low is high else (low + high) / 2 for low, high in operands]
    reach = node.op(*(pt.maximum(abs(low), abs(high)) for low, high in operands))
    centre, radius = node.op(*middles), reach - node.op(*map(abs, middles))
    return centre - radius, centre + radius


def _is_nan(variable: Variable) -> bool:
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and bool(np.isnan(variable.data).all())
