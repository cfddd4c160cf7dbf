"""Finding the choices in a statement: the sets of branches of which one must hold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.xtensor.basic import TensorFromXTensor

from pymc_nonempirical.model.constraint import is_fixed
from pymc_nonempirical.model.statement import (
    CONJUNCTIONS,
    DISJUNCTIONS,
    ORDERINGS,
    Grader,
    as_tensor_statement,
)

# "(A or B) and C" inside another "or" is multiplied out, if that makes no more branches than this.
MOST_MULTIPLIED = 16


def choices_in(statement: Variable, grader: Grader) -> list[Variable]:
    """Return gaps (..., branch) such that a statement holds if a branch of each choice does.

    Its parts that offer no choice make one more, of a single branch. The list is empty if none do.
    """
    parts = [
        (part, negated, _branches(part, negated, grader)) for part, negated in _conjuncts(statement)
    ]
    choices = [gaps for *_, gaps in parts if gaps.type.shape[-1] != 1]
    plain = [grader(*part).sum() for *part, gaps in parts if gaps.type.shape[-1] == 1]
    return [*choices, reduce(pt.add, plain)[None]] if choices and plain else choices


def sides_of(statement: Variable, grader: Grader) -> Variable:
    """Return gaps with a choice for each element: its branches, and its negation."""
    sides = [_branches(statement, False, grader), _gap(statement, True, grader)]
    return _side_by_side(sides)


def _parse(statement: Variable, negated: bool) -> tuple[str, list[Variable], Variable, bool]:
    """Look through negations; return "and", "or", "all", "any" or "", and the operands."""
    node = statement.owner
    op = getattr(node.op, "scalar_op", node.op) if node else None
    if type(op) in ORDERINGS and (spelt_out := _as_alternatives(statement, negated)) is not None:
        return _parse(spelt_out, False)
    if node is None or any(operand.dtype != "bool" for operand in node.inputs):
        return "", [], statement, negated
    if isinstance(op, ps.Invert | ps.Identity | ViewOp):
        return _parse(node.inputs[0], negated != isinstance(op, ps.Invert))
    if isinstance(op, TensorFromXTensor):
        plain = as_tensor_statement(node.inputs[0])
        if not isinstance(plain.owner.op, TensorFromXTensor):
            return _parse(plain, negated)
    if isinstance(op, ps.Switch):
        condition, *branches = node.inputs
        then, otherwise = (~branch if negated else branch for branch in branches)
        return _parse((condition & then) | (~condition & otherwise), False)
    if isinstance(op, CONJUNCTIONS + DISJUNCTIONS) and isinstance(node.op, Elemwise | CAReduce):
        words = ("or", "and") if isinstance(node.op, Elemwise) else ("any", "all")
        return words[isinstance(op, CONJUNCTIONS) != negated], node.inputs, statement, negated
    return "", node.inputs, statement, negated


def _as_alternatives(comparison: Variable, negated: bool) -> Variable | None:
    """Restate ``x.max() > c`` as ``(x > c).any()``, and likewise a minimum or one ``abs``."""
    order = 1 if ORDERINGS[type(comparison.owner.op.scalar_op)][0] != negated else -1
    small, large = comparison.owner.inputs[::order]
    holds = pt.lt if ORDERINGS[type(comparison.owner.op.scalar_op)][1] != negated else pt.le
    for side, other, extreme, sign in [
        (large, small, ps.Maximum, 1),
        (small, large, ps.Minimum, -1),
    ]:
        if side.owner and isinstance(getattr(side.owner.op, "scalar_op", None), ps.Neg):
            side, extreme, sign = (
                side.owner.inputs[0],
                ps.Minimum if sign > 0 else ps.Maximum,
                -sign,
            )
            other = -other
        op = getattr(side.owner.op, "scalar_op", None) if side.owner else None
        beyond = lambda term, other=other, sign=sign: holds(*(other, term)[::sign])
        if isinstance(op, extreme) and isinstance(side.owner.op, Elemwise):
            return reduce(pt.or_, map(beyond, side.owner.inputs))
        if isinstance(op, extreme) and not comparison.ndim:
            return beyond(side.owner.inputs[0]).any()
        if isinstance(op, ps.Abs) and sign > 0 and not comparison.ndim:
            return beyond(side.owner.inputs[0]) | beyond(-side.owner.inputs[0])
    return None


def _conjuncts(statement: Variable, negated: bool = False) -> Iterator[tuple[Variable, bool]]:
    word, operands, statement, negated = _parse(statement, negated)
    if word in ("and", "all") or (
        operands and isinstance(statement.owner.op, DimShuffle | MakeVector)
    ):
        for operand in operands:
            yield from _conjuncts(operand, negated)
    else:
        yield statement, negated


def _branches(statement: Variable, negated: bool, grader: Grader) -> Variable:
    """Return the gap of each way in which each element can hold, along a last axis."""
    word, operands, statement, negated = _parse(statement, negated)
    op = statement.owner.op if operands else None
    if isinstance(op, DimShuffle):
        return _branches(operands[0], negated, grader).dimshuffle(*op.new_order, operands[0].ndim)
    if word == "any":
        gaps = _branches(operands[0], negated, grader)
        axis = statement.owner.op.axis
        axes = range(gaps.ndim - 1) if axis is None else axis
        kept = [axis for axis in range(gaps.ndim - 1) if axis not in axes]
        gaps = gaps.transpose(*kept, *axes, gaps.ndim - 1)
        return pt.join_dims(gaps, len(kept))
    # An alternative that the data settle, like `t < 5`, is no choice for the parameters.
    if word == "or" and sum(not is_fixed(operand) for operand in operands) > 1:
        return _side_by_side([_branches(operand, negated, grader) for operand in operands])
    if word == "and":
        parts = [_branches(operand, negated, grader) for operand in operands]
        counts = [part.type.shape[-1] for part in parts]
        if None not in counts and 1 < reduce(int.__mul__, counts) <= MOST_MULTIPLIED:
            return reduce(_both, parts)
    return _gap(statement, negated, grader)


def _gap(statement: Variable, negated: bool, grader: Grader) -> Variable:
    """Return the discrepancy where a statement fails, and minus its margin where it holds."""
    discrepancy, signed = grader(statement, negated), replace(grader, signed=True)
    inside = signed(statement, negated)
    return pt.switch(discrepancy <= 0, pt.switch(inside < 0, inside, 0), discrepancy)[..., None]


def _side_by_side(parts: list[Variable]) -> Variable:
    if len({part.type.shape[:-1] for part in parts}) == 1 and None not in parts[0].type.shape[:-1]:
        return pt.concatenate(parts, axis=-1)
    zeros = sum(pt.zeros_like(part[..., :1]) for part in parts)
    return pt.concatenate([part + zeros for part in parts], axis=-1)


def _both(first: Variable, second: Variable) -> Variable:
    pairs = [
        (first[..., i], second[..., j])
        for i in range(first.type.shape[-1])
        for j in range(second.type.shape[-1])
    ]
    joined = [pt.switch((a > 0) & (b > 0), a + b, pt.maximum(a, b)) for a, b in pairs]
    return pt.stack(joined, axis=-1)
