"""Finding the walls of a statement: the comparisons, element by element, that must all hold."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from scipy import sparse

from pymc_nonempirical.model.choices import conjuncts
from pymc_nonempirical.model.constraint import fixed_value
from pymc_nonempirical.model.statement import ORDERINGS

# Walls are flat if a matrix predicts their gaps to this share, with at most so many entries.
ROUNDING, MOST_ENTRIES = 1e-9, 2 * 10**7

Side = Callable[[Variable], Variable]


def gaps_of(statement: Variable, side: Side) -> list[Variable] | None:
    """Return vectors that are all 0 or less where a statement holds, if it is such a statement."""
    gaps = []
    for part, negated in conjuncts(statement):
        op = _scalar_op(part, Elemwise)
        if type(op) not in ORDERINGS:
            return None
        small, large = part.owner.inputs[:: 1 if ORDERINGS[type(op)][0] != negated else -1]
        if _is_infinite(small, -1) or _is_infinite(large, 1):
            continue
        for low in _extremes(small, 1, large):
            gaps += [(side(low) - side(high)).ravel() for high in _extremes(large, -1, small)]
    return [gap.astype("float64") for gap in gaps]


def _scalar_op(variable: Variable, kind: Any) -> object:
    return (
        variable.owner.op.scalar_op
        if variable.owner and isinstance(variable.owner.op, kind)
        else None
    )


def _is_infinite(side: Variable, sign: int) -> bool:
    fixed = fixed_value(side)
    return fixed is not None and bool((fixed == sign * np.inf).all())


def _extremes(value: Variable, sign: int, other: Variable) -> Iterator[Variable]:
    """Yield the terms of which a value is the largest, or for a sign of -1 the smallest."""
    op, inputs = _scalar_op(value, Elemwise), value.owner.inputs if value.owner else []
    extreme, is_single = ps.Maximum if sign > 0 else ps.Minimum, all(other.type.broadcastable)
    if isinstance(op, extreme) or (is_single and isinstance(_scalar_op(value, CAReduce), extreme)):
        for operand in inputs:
            yield from _extremes(operand, sign, other)
    elif isinstance(op, ps.Neg):
        yield from (-term for term in _extremes(inputs[0], -sign, other))
    elif isinstance(op, ps.Abs) and sign > 0:
        yield from (inputs[0], -inputs[0])
    elif is_single and value.owner and isinstance(value.owner.op, DimShuffle):
        yield from _extremes(inputs[0], sign, other)
    elif sign < 0 and (steps := _steps_of_a_trend(value, other)) is not None:
        yield steps
    else:
        yield value


def _steps_of_a_trend(margin: Variable, bound: Variable) -> Variable | None:
    """Recognise `features.increasing`, which from 0 upwards is the least of its steps."""
    if not isinstance(_scalar_op(margin, Elemwise), ps.Add) or len(margin.owner.inputs) != 2:
        return None
    rise, falls = margin.owner.inputs
    fixed, is_sum = fixed_value(bound), isinstance(_scalar_op(falls, CAReduce), ps.Add)
    if fixed is None or fixed.size > 1 or fixed.item() < 0 or not is_sum:
        return None
    fall = falls.owner.inputs[0]
    for term, kind in [(rise, ps.Maximum), (fall, ps.Minimum)]:
        if (
            not isinstance(_scalar_op(term, Elemwise), kind)
            or fixed_value(term.owner.inputs[1]) != 0
        ):
            return None
    least = list(_extremes(rise.owner.inputs[0], -1, pt.constant(0.0)))
    return least[0] if len(least) == 1 and least[0].ndim == fall.ndim else None


def as_matrix(
    gaps_at: Callable[[np.ndarray], np.ndarray], points: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray] | None:
    """Return the matrix and offsets of gaps that are linear at some points, or else None."""
    origin = np.zeros(points.shape[1])
    with np.errstate(all="ignore"):
        offsets, seen = gaps_at(origin), np.array(list(map(gaps_at, points)))
        is_limit = offsets != -np.inf
        # Three points on a line rule out most curved walls before the costly part.
        halfway = (gaps_at(points[0] / 2) - (offsets + seen[0]) / 2)[is_limit]
        size = (np.abs(seen).max(axis=0) + np.abs(offsets))[is_limit]
        if not (np.abs(halfway) <= ROUNDING * size).all():
            return None
        # A long step keeps the slope from drowning in the offset's rounding.
        steps, columns, entries = 2.0 ** np.ceil(np.log2(np.abs(points).max(axis=0) + 1)), [], 0
        for j, step in enumerate(steps):
            origin[j] = step
            slopes, origin[j] = np.where(is_limit, gaps_at(origin) - offsets, 0) / step, 0
            columns.append((rows := np.flatnonzero(slopes), slopes[rows]))
            if (entries := entries + len(rows)) > MOST_ENTRIES:
                return None
        rows, slopes = map(np.concatenate, zip(*columns, strict=True))
        starts = np.cumsum([0, *(len(own) for own, _ in columns)])
        matrix = sparse.csc_array((slopes, rows, starts), (len(offsets), len(steps))).tocsr()
        errors = (points @ matrix.T + offsets - seen)[:, is_limit]
    return (
        (matrix, np.where(is_limit, offsets, -1.0))
        if (np.abs(errors) <= ROUNDING * size).all()
        else None
    )
