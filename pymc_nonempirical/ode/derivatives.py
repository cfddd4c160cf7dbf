"""Automatic differentiation of a program, be it a tape or a graph.

On a tape, the rule for each operation is PyTensor's own. Every function here raises
`NotImplementedError` where an operation has no derivative.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor import gradient
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined

from pymc_nonempirical.ode.tape import (
    EXTRA,
    PARAMETERS,
    STATE,
    TIME,
    UNTOUCHED,
    WEIGHTS,
    Compute,
    Load,
    Recorder,
    Tape,
)

_LINEAR = (ps.Add, ps.Sub, ps.Neg)
# Their derivatives are finite wherever their values are.
_REGULAR = (*_LINEAR, ps.Mul, ps.TrueDiv, ps.Sqr, ps.Exp)


class FiniteOrZero(ps.UnaryScalarOp):
    """Drops a term of a derivative at a singular point, as of a root at 0 or a branch not taken."""

    def impl(self, x: float) -> float:
        return x if math.isfinite(x) else 0.0

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return cotangents


_finite_or_zero = FiniteOrZero()


def sparse_jacobian(tape: Tape, safe: tuple = _REGULAR) -> tuple[Recorder, list[dict[int, int]]]:
    """Return, for each output, the registers of its derivatives by state; time has the index -1."""
    recorder = Recorder(tape.instructions)
    one = recorder.record(1.0)
    return recorder, _forward(recorder, tape, lambda index: {index: one}, safe)


def whole_jacobian(tape: Tape) -> Tape:
    """Return the Jacobian by state, row by row. It leaves the zeros untouched."""
    # No term is dropped, since an infinite slope decides whether a state is stable.
    recorder, rows = sparse_jacobian(tape, (ps.ScalarOp,))
    return recorder.tape([row.get(j, UNTOUCHED) for row in rows for j in range(len(rows))])


def pushforward(program: Any) -> Any:
    """Return the change in a program's result along ``extra``: a change in time, then in state."""
    if isinstance(program, Tape):
        recorder = Recorder(program.instructions)
        rows = _forward(recorder, program, lambda i: {0: recorder.record(Load(EXTRA, 1 + i))})
        return recorder.tape([recorder.total(*row.values()) for row in rows])
    graph = program.unfreeze()
    (t, y, parameters), extra = graph.inputs, pt.dvector()
    along = [extra[0], pt.specify_shape(extra[1:], y.type.shape)]
    change = _or_refuse(
        gradient.pushforward, graph.outputs[0], [t, y], along, disconnected_outputs="ignore"
    )
    return FunctionGraph([t, y, parameters, extra], [change]).freeze()


def pullback(program: Any, size: int | None) -> Any:
    """Return the gradient of ``weights . result`` by time, the `size` states and the parameters."""
    if isinstance(program, Tape):
        return _backward(program, size or 0)
    graph = program.unfreeze()
    [result], inputs = graph.outputs, graph.inputs
    weights = pt.tensor(dtype="float64", shape=result.type.shape)
    fitted = weights if result.type.shape[0] else weights[: inputs[STATE].shape[0]]
    by_time, *others = _or_refuse(
        gradient.pullback, result, inputs[:EXTRA], fitted, disconnected_inputs="ignore"
    )
    inputs = [*inputs, pt.dvector()][:WEIGHTS]
    return FunctionGraph([*inputs, weights], [pt.concatenate([by_time[None], *others])]).freeze()


def _or_refuse(differentiate: Callable, *arguments: Any, **options: Any) -> Any:
    try:
        return differentiate(*arguments, **options)
    except (gradient.NullTypeGradError, MethodNotDefined) as error:
        raise NotImplementedError(str(error)) from error


def _forward(
    recorder: Recorder, tape: Tape, seed: Callable, safe: tuple = _REGULAR
) -> list[dict[int, int]]:
    """Carry tangents, as registers by direction, from time and the states to the outputs."""
    tangents: list[dict[int, int]] = []
    for step in tape.instructions:
        terms = defaultdict(list)
        if isinstance(step, Load) and step.source in (TIME, STATE):
            tangents.append(seed(-1 if step.source == TIME else step.element))
            continue
        for place, operand in enumerate(step.registers if isinstance(step, Compute) else ()):
            if tangents[operand] and (partial := _partial(recorder, step, place)) is not None:
                for direction, tangent in tangents[operand].items():
                    terms[direction].append(_chain(recorder, step, partial, tangent, safe))
        tangents.append({direction: recorder.total(*each) for direction, each in terms.items()})
    return [tangents[register] for register in tape.outputs]


def _backward(tape: Tape, size: int) -> Tape:
    recorder, terms, found = Recorder(tape.instructions), defaultdict(list), {}
    offsets = {TIME: 0, STATE: 1, PARAMETERS: 1 + size}
    is_active: list[bool] = []
    for step in tape.instructions:
        if isinstance(step, Compute):
            is_active.append(any(is_active[register] for register in step.registers))
        else:
            is_active.append(isinstance(step, Load) and step.source in offsets)
    # A weight of zero reaches a branch that is not taken, where any operand may be NaN.
    has_branches = any(isinstance(getattr(s, "op", None), ps.Switch) for s in tape.instructions)
    safe = _LINEAR if has_branches else _REGULAR
    for index, register in enumerate(tape.outputs):
        terms[register].append(recorder.record(Load(WEIGHTS, index)))
    for register, step in reversed(list(enumerate(tape.instructions))):
        if not (is_active[register] and terms[register]):
            continue
        weight = recorder.total(*terms[register])
        if isinstance(step, Load):
            found[offsets[step.source] + step.element] = weight
        for place, operand in enumerate(step.registers if isinstance(step, Compute) else ()):
            if is_active[operand] and (partial := _partial(recorder, step, place)) is not None:
                terms[operand].append(_chain(recorder, step, partial, weight, safe))
    return recorder.tape([found.get(i, UNTOUCHED) for i in range(max(found, default=-1) + 1)])


def _chain(recorder: Recorder, step: Any, partial: int, factor: int, safe: tuple) -> int:
    term = recorder.product(partial, factor)
    return term if isinstance(step.op, safe) else recorder.arithmetic(_finite_or_zero, term)


def _partial(recorder: Recorder, step: Any, place: int) -> int | None:
    """Record an operation's derivative by one operand. None stands for zero."""
    if isinstance(step.op, ps.Add) and step.dtypes[place].startswith("float"):
        return recorder.record(1.0)
    operands, partial, nodes = _rule(step.op, step.dtypes, place)
    if partial is None:
        return None
    known = dict(zip(operands, step.registers, strict=True))
    register_of = lambda v: recorder.record(float(v.data)) if isinstance(v, Constant) else known[v]
    for node in nodes:
        registers, dtypes = list(map(register_of, node.inputs)), [v.dtype for v in node.inputs]
        known[node.outputs[0]] = recorder.compute(node.op, registers, dtypes)
    return None if recorder.instructions[register_of(partial)] == 0.0 else register_of(partial)


@cache
def _rule(op: Any, dtypes: tuple[str, ...], place: int) -> tuple[list, Variable | None, list]:
    """Return stand-ins for the operands, a partial derivative, and the nodes that compute it."""
    node = op.make_node(*(ps.get_scalar_type(dtype)() for dtype in dtypes))
    if not all(v.dtype.startswith("float") for v in (node.inputs[place], *node.outputs)):
        return [], None, []
    one = ps.constant(1.0, dtype="float64")
    partial = _or_refuse(op.pullback, node.inputs, node.outputs, [one])[place]
    if isinstance(partial.type, gradient.DisconnectedType):
        return [], None, []
    nodes = list(toposort([partial], blockers=node.inputs))
    if not all(isinstance(each.op, ps.ScalarOp) and each.nout == 1 for each in nodes) or not (
        isinstance(partial.type, ps.ScalarType)
    ):
        raise NotImplementedError(f"{op} has no derivative.")
    return node.inputs, partial, nodes
