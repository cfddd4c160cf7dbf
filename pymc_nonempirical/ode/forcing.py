"""Find where the parts of a right-hand side that depend on time alone, its forcing, change.

The result is a graph that examines one interval of time. Between breakpoints most forcing is
monotone, so its values at the ends of the interval bound it. The rest is bounded by interval
arithmetic (Moore 1966), which cannot overlook a pulse, however brief.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp, SearchsortedOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from pymc_nonempirical.ode.tape import REARRANGING_OPS

# A curve may pass its values at the ends of an interval by their difference, and by this share of
# their size, before the interval is split. Without it, the splitting would not end at a peak.
OVERSHOOT = 0.01
# The share of an interval at which to split it, when nothing says where its breakpoint is.
HALF = 0.5

ORDERINGS = (ps.LT, ps.LE, ps.GT, ps.GE)
_TO_WHOLE = (ps.Floor, ps.Ceil, ps.Trunc, ps.Cast)
_TO_NEAREST = (ps.RoundHalfToEven, ps.RoundHalfAwayFromZero)
# These turn where their first argument is zero.
_FOLDS = (ps.Abs, ps.Sqr, ps.Pow, ps.Cosh)
# These make the edges of smooth pulses, which are steepest where their argument is zero.
_EDGES = (ps.Sigmoid, ps.Tanh, ps.Erf, ps.Erfc, ps.ArcTan, ps.Exp, ps.Softplus)
_SUMS = (ps.Add, ps.Sub, ps.Neg, ps.Identity, ps.Second, ps.Cast, ps.Switch)
_PIECEWISE_LINEAR = (*_SUMS, ps.Abs, ps.Maximum, ps.Minimum, ps.Clip, ps.Mod)
_MOVES = (*REARRANGING_OPS, ScalarFromTensor, TensorFromScalar, CheckAndRaise)
_UPDATES = (IncSubtensor, AdvancedIncSubtensor)


class Form(IntEnum):
    """What a quantity can do between two breakpoints."""

    CONSTANT, LINEAR, MONOTONE, WAVE, ANY = range(5)


class Course(NamedTuple):
    """A quantity over an interval of time.

    Attributes
    ----------
    form : Form
    before, start, end : Variable
        Its values at the start of the previous interval, and at the ends of this one.
    low, high : Variable
        Bounds, which hold if the interval needs no splitting.
    split : Variable or None
        The share of the interval at which to split it, or infinity.
    cycling : Variable or None
        The same, for whatever may sharpen a wave into pulses: it splits at half a period.
    """

    form: Form
    before: Any
    start: Any
    end: Any
    low: Any
    high: Any
    split: Any = None
    cycling: Any = None


class Survey(NamedTuple):
    """What is known of a right-hand side's forcing.

    Attributes
    ----------
    verdict : Variable or None
        Where to split the interval, whether a curve turned at its start, and a zero to make the
        length that of the times. It is None if no interval needs examining.
    opaque : bool
        Whether time is compared with the state, or passes through an operation about which nothing
        is known.
    """

    verdict: Any
    opaque: bool


def survey(
    outputs: Sequence[Variable], t: Variable, y: Variable, times: Variable, finest: Variable
) -> Survey:
    """Examine the interval from ``times[1]`` to ``times[2]``, which follows one from ``times[0]``.

    Smooth curves are not examined on an interval shorter than `finest`.
    """
    surveyor = _Surveyor(t, times, finest)
    outputs = list(map(inlined, outputs))
    of_state, forcings = {y}, list(outputs)
    # A delay is time plus a function of the state: where it crosses a level is not known ahead.
    delays: set[Variable] = set()
    for node in toposort(outputs):
        if of_state.intersection(node.inputs):
            of_state.update(node.outputs)
            forcings += node.inputs
            forms = {surveyor.courses[v].form for v in node.inputs if v in surveyor.courses}
            op, is_delay = scalar_op(node), not delays.isdisjoint(node.inputs)
            is_timed = bool(forms - {Form.CONSTANT})
            if is_delay or (is_timed and isinstance(op, ps.Add | ps.Sub)):
                delays.update(node.outputs)
            surveyor.opaque |= isinstance(op, ORDERINGS) and (is_delay or is_timed)
            # An inner graph may do anything with the time that it is given.
            surveyor.opaque |= bool(forms) and not _is_known(node)
        else:
            surveyor.visit(node)
    split = _earliest([surveyor.course(v).split for v in dict.fromkeys(forcings)])
    if split is None or surveyor.is_one_ramp(forcings):
        return Survey(None, surveyor.opaque)
    turned = reduce(pt.or_, surveyor.turns, pt.constant(False))
    return Survey(pt.stack([split, turned.astype("float64"), np.float64(0)]), surveyor.opaque)


class _Surveyor:
    def __init__(self, t: Variable, times: Any, finest: Variable) -> None:
        before, start, end = times[0], times[1], times[2]
        self.courses = {t: Course(Form.LINEAR, before, start, end, start, end)}
        self.is_long = end - start > finest
        self.turns: list[Variable] = []
        self.opaque = False
        self.is_monotone = True

    def is_one_ramp(self, forcings: list[Variable]) -> bool:
        """Whether the forcing is one smooth, monotone number, which no step can pass over."""
        timed = {variable for variable in forcings if variable in self.courses}
        return self.is_monotone and len(timed) == 1 and all(timed.pop().type.broadcastable)

    def course(self, variable: Variable) -> Course:
        return self.courses.get(variable) or Course(Form.CONSTANT, *[variable] * 5)

    def derived(self, variable: Variable) -> Course:
        """Follow a new expression of quantities that have been visited."""
        for node in toposort([variable], blockers=self.courses):
            if node.outputs[0] not in self.courses:
                self.visit(node, watched=False)
        return self.course(variable)

    def visit(self, node: Apply, watched: bool = True) -> None:
        if not any(variable in self.courses for variable in node.inputs):
            return
        operands = [self.course(variable) for variable in node.inputs]
        form = _form(node, operands)
        self.opaque |= not _is_known(node)
        own = self.breakpoints(node, operands)
        is_smooth = not own or isinstance(scalar_op(node), _EDGES)
        self.is_monotone &= is_smooth and form <= Form.MONOTONE
        split = _earliest([*_inherited_splits(node, operands), *own])
        cycling = _earliest([operand.cycling for operand in operands])
        if isinstance(scalar_op(node), ps.Sin | ps.Cos) and form is Form.WAVE:
            cycling = _earliest([cycling, _halve(operands[0].high - operands[0].low > np.pi)])
        for index, output in enumerate(node.outputs):
            values = [_apply(node, [operand[i] for operand in operands])[index] for i in (1, 2, 3)]
            if form > Form.MONOTONE and _is_known(node):
                low, high = _enclose(node, operands, index)
            else:
                low, high = (values[1],) * 2 if form is Form.CONSTANT else _hull(values[1:])
            before, start, end = values
            waves = cycling if form is Form.WAVE else None
            course = Course(form, before, start, end, low, high, split, waves)
            if form is Form.ANY and watched:
                course = course._replace(split=_earliest([split, self.watch(course, cycling)]))
            self.courses[output] = course

    def watch(self, curve: Course, cycling: Variable | None) -> Variable:
        """Note where a curve turns, and split an interval whose ends may hide a bump."""
        rise, earlier = curve.end - curve.start, curve.start - curve.before
        self.turns.append(pt.any(((earlier > 0) & (rise <= 0)) | ((earlier < 0) & (rise >= 0))))
        low, high = _hull([curve.start, curve.end])
        slack = abs(rise) + OVERSHOOT * pt.maximum(abs(low), abs(high))
        hidden = (curve.high > high + slack) | (curve.low < low - slack)
        return _earliest([_halve(hidden & self.is_long), cycling])

    def breakpoints(self, node: Apply, operands: list[Course]) -> list[Variable]:
        """Return the splits at which this operation itself jumps, bends or is steepest."""
        form, op, inputs = max(operand.form for operand in operands), scalar_op(node), node.inputs
        if form is Form.CONSTANT:
            return []
        if isinstance(core_op(node), SearchsortedOp):
            return [_next_knot(node, operands)]
        if isinstance(op, (*ORDERINGS, ps.EQ, ps.NEQ)):
            return [_crossing(self.derived(inputs[0] - inputs[1]), op)]
        if isinstance(op, ps.Sign) or (op and node.outputs[0].dtype == "bool"):
            return [_crossing(operands[0], ps.eq)]
        if isinstance(op, ps.Mod | ps.IntDiv):
            return [_next_whole(self.derived(inputs[0] / inputs[1]), pt.floor)]
        if rounds(node):
            offset = 0.5 if isinstance(op, _TO_NEAREST) else 0.0
            return [_next_whole(operands[0], node.op, offset)]
        # What is left is continuous, and on a curve of any form it is watched instead.
        if form is Form.ANY:
            return []
        if isinstance(op, ps.Maximum | ps.Minimum | ps.Clip):
            gaps = [self.derived(inputs[0] - other) for other in inputs[1:]]
            return [_crossing(gap, ps.ge) for gap in gaps]
        return [_crossing(operands[0], ps.ge)] if isinstance(op, _FOLDS + _EDGES) else []


def _form(node: Apply, operands: list[Course]) -> Form:
    op, core = scalar_op(node), core_op(node)
    forms = [operand.form for operand in operands if operand.form is not Form.CONSTANT]
    is_whole = not getattr(node.outputs[0].type, "dtype", "").startswith("float")
    if not forms or is_whole or rounds(node) or isinstance(op, ps.Sign | ps.IntDiv):
        return Form.CONSTANT
    form, alone = max(forms), len(forms) == 1
    if isinstance(core, (*_MOVES, Join, MakeVector)) or isinstance(op, ps.Switch):
        return form
    if isinstance(op, ps.Sin | ps.Cos):
        return Form.WAVE if form < Form.WAVE else Form.ANY
    scales = isinstance(op, ps.Mul) or (
        isinstance(op, ps.TrueDiv) and operands[1].form is Form.CONSTANT
    )
    adds = isinstance(core, (Sum, *_UPDATES)) or (isinstance(core, Dot) and alone)
    if form is Form.LINEAR and (adds or isinstance(op, _PIECEWISE_LINEAR) or (scales and alone)):
        return Form.LINEAR
    if form is Form.WAVE and (adds or scales or isinstance(op, _SUMS)):
        return Form.WAVE
    return Form.MONOTONE if op and alone and form <= Form.MONOTONE else Form.ANY


def _enclose(node: Apply, operands: list[Course], index: int) -> tuple[Variable, Variable]:
    """Bound an operation's result from the bounds of its operands."""
    op, first = scalar_op(node), operands[0]
    at = lambda values: _apply(node, values)[index]
    choices = [[o.start] if o.form is Form.CONSTANT else [o.low, o.high] for o in operands]
    if isinstance(core_op(node), Dot):
        middles = [(o.low + o.high) / 2 for o in operands]
        reach = at([pt.maximum(abs(o.low), abs(o.high)) for o in operands])
        radius = reach - at([abs(middle) for middle in middles])
        return at(middles) - radius, at(middles) + radius
    if op is None or isinstance(op, ps.Add):
        return at([choice[0] for choice in choices]), at([choice[-1] for choice in choices])
    if isinstance(op, _FOLDS) and first.form is not Form.CONSTANT:
        choices[0].append(pt.clip(0.0, first.low, first.high))
    low, high = _hull([at(corner) for corner in product(*choices)])
    if isinstance(op, ps.Sin | ps.Cos):
        crest = np.pi / 2 if isinstance(op, ps.Sin) else 0.0
        cycle = lambda phase, origin: pt.floor((phase - origin) / (2 * np.pi))
        passes = lambda origin: cycle(first.low, origin) < cycle(first.high, origin)
        return pt.switch(passes(crest + np.pi), -1.0, low), pt.switch(passes(crest), 1.0, high)
    return low, high


def _inherited_splits(node: Apply, operands: list[Course]) -> list[Variable | None]:
    """Return the operands' splits, less those of a forcing that is switched off."""
    op, splits = scalar_op(node), [operand.split for operand in operands]

    def unless(split: Any, other: Course, value: bool) -> Variable | None:
        if split is None or other.form is not Form.CONSTANT:
            return split
        is_off = pt.all(pt.neq(other.start, 0) if value else pt.eq(other.start, 0))
        is_off = is_off if other.split is None else is_off & (other.split > 1)
        return pt.switch(is_off, np.inf, split)

    if isinstance(op, ps.Switch):
        condition = operands[0]
        return [splits[0], unless(splits[1], condition, False), unless(splits[2], condition, True)]
    if isinstance(op, ps.Mul | ps.AND) and len(operands) == 2:
        return [unless(splits[0], operands[1], False), unless(splits[1], operands[0], False)]
    return splits


def _crossing(gap: Course, comparison: Any) -> Variable:
    """Split where the comparison of a quantity with zero may change."""
    if isinstance(comparison, ORDERINGS):
        holds = Elemwise(comparison)
        return _split(pt.neq(holds(gap.low, 0), holds(gap.high, 0)), gap, 0.0)
    return _split((gap.low <= 0) & (gap.high >= 0) & (gap.low < gap.high), gap, 0.0)


def _next_whole(course: Course, rounding: Any, offset: float = 0.0) -> Variable:
    level = pt.floor(course.start + offset) + (course.end > course.start) - offset
    return _split(rounding(course.low) < rounding(course.high), course, level)


def _next_knot(node: Apply, operands: list[Course]) -> Variable:
    knots, course, *sorter = operands
    place = lambda value: _apply(node, [knots.start, value, *(s.start for s in sorter)])[0]
    table = knots.start.ravel()
    ahead = pt.clip(place(course.start) - (course.end < course.start), 0, table.size - 1)
    return _split(pt.neq(place(course.low), place(course.high)), course, table[ahead])


def _split(changes: Variable, course: Course, level: Any) -> Variable:
    """Estimate by the secant where a level is met, which is exact for a linear quantity."""
    rise = course.end - course.start
    share = (level - course.start) / pt.switch(pt.eq(rise, 0), np.nan, rise)
    return _least(pt.switch(changes, pt.switch((share >= 0) & (share <= 1), share, HALF), np.inf))


def _halve(needed: Variable) -> Variable:
    return pt.switch(pt.any(needed), np.float64(HALF), np.inf)


def _least(values: Any) -> Variable:
    if None in values.type.shape:
        # A table of doses may be empty.
        values = pt.concatenate([values.ravel(), [np.inf]])
    return values.astype("float64").min() if values.ndim else values.astype("float64")


def _earliest(splits: Sequence[Variable | None]) -> Any:
    known = [split for split in dict.fromkeys(splits) if split is not None]
    return reduce(pt.minimum, known) if known else None


def _hull(values: Sequence[Variable]) -> tuple[Variable, Variable]:
    return reduce(pt.minimum, values), reduce(pt.maximum, values)


def _apply(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    return node.op.make_node(*inputs).outputs


def core_op(node: Apply) -> Any:
    return getattr(node.op, "core_op", node.op)


def scalar_op(node: Apply) -> Any:
    return node.op.scalar_op if isinstance(node.op, Elemwise) else None


def rounds(node: Apply) -> bool:
    op = scalar_op(node)
    keeps_fractions = isinstance(op, ps.Cast) and node.outputs[0].dtype.startswith("float")
    return isinstance(op, _TO_WHOLE + _TO_NEAREST) and not keeps_fractions


def _is_known(node: Apply) -> bool:
    arithmetic = (Elemwise, CAReduce, CumOp, Dot, SearchsortedOp)
    return isinstance(
        core_op(node), (*arithmetic, *_MOVES, *_UPDATES, Join, MakeVector, Shape, Shape_i)
    )


def inlined(output: Variable) -> Variable:
    """Open every `OpFromGraph`, so that what it does with time can be seen."""
    for node in toposort([output]):
        if isinstance(node.op, OpFromGraph):
            opened = node.op.fgraph.bind(dict(zip(node.op.fgraph.inputs, node.inputs, strict=True)))
            return inlined(clone_replace(output, dict(zip(node.outputs, opened, strict=True))))
    return output
