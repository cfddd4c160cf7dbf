"""Trace a user's ``rhs(t, y, *args)`` into a closed program and one vector of parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import Subtensor

from pymc_nonempirical.ode.events import Event
from pymc_nonempirical.ode.forcing import survey
from pymc_nonempirical.ode.switches import first_switch
from pymc_nonempirical.ode.system import System
from pymc_nonempirical.ode.tape import Tape, unroll
from pymc_nonempirical.ode.tensors import as_floats, as_state, as_tensor, current_shapes, fix_shape


class VectorField(NamedTuple):
    """A traced right-hand side, with its events.

    Attributes
    ----------
    start : TensorVariable
        The initial state, with its static shape where that can be known.
    parameters : TensorVariable
        Everything that the functions need from the model, as one vector.
    inputs : list
        The time, the state, and a stand-in for the parameters.
    slope : TensorVariable
        A function of those inputs.
    program : Tape or FrozenFunctionGraph
        The same, closed. Equal programs compare equal.
    triggers : list
        Vectors, with whether each may fire at the start.
    then : Tape, FrozenFunctionGraph or None
        The state after the events, given a flag for each element of the triggers.
    """

    start: TensorVariable
    parameters: TensorVariable
    inputs: list
    slope: TensorVariable
    program: Any
    triggers: list
    then: Any


def _returned(name: str, function: Callable, t: Any, y: TensorVariable, args: Sequence) -> Any:
    """Call one of the user's functions, and return a tensor or a list of scalars."""
    if not isinstance(args, list | tuple):
        raise TypeError("args must be a tuple. For one argument, write args=(value,).")
    is_array = lambda arg: isinstance(arg, list | Variable) or getattr(arg, "ndim", False)
    result = function(t, y, *(as_tensor(arg) if is_array(arg) else arg for arg in args))
    if isinstance(result, np.ndarray):
        result = result.tolist()
    if result is None:
        raise TypeError(f"{name} returned None. It must return a vector or a list.")
    if not isinstance(result, list | tuple):
        return as_tensor(result)
    entries = [entry.squeeze() if entry.ndim else entry for entry in map(as_tensor, result)]
    if any(entry.ndim for entry in entries):
        raise ValueError(
            f"{name} returned a list whose entries are not all scalars, so its shape is not that "
            "of the state. Join vectors with pt.concatenate."
        )
    return entries


def slope_of(
    rhs: Callable, t: Any, y: TensorVariable, args: Sequence, name: str = "rhs"
) -> TensorVariable:
    """Call the user's function, and check that it returns one number for each state."""
    result = _returned(name, rhs, t, y, args)
    result = list(map(as_floats, result)) if isinstance(result, list) else result
    slope = pt.atleast_1d(as_floats(result))
    _check_shape(slope.type.shape, y.type.shape, name)
    return slope


def _triggers_of(event: Event, t: Any, y: TensorVariable, args: Sequence) -> list:
    """Return vectors of static length. Entries stay apart, so that each can be surveyed."""
    result = _returned("when", event.when, t, y, args)
    parts = result if isinstance(result, list) else [result]
    if not parts or any(part.dtype == "bool" for part in parts):
        raise TypeError(
            "when must return a number that rises through 0, not a comparison. For y[0] > 2, "
            "write y[0] - 2. For y[0] < 2, write 2 - y[0]."
        )
    vectors = [as_floats(part).ravel() for part in parts]
    at_start = {t: as_floats(0), y: pt.zeros(y.type.shape)}
    is_open = lambda vector: None in vector.type.shape
    shapes = current_shapes([clone_replace(v, at_start) if is_open(v) else v for v in vectors])
    if (None,) in shapes:
        raise ValueError("when must return a fixed number of values. Use pt.specify_shape.")
    return list(map(pt.specify_shape, vectors, shapes, strict=False))


def trace(rhs: Callable, start: Any, args: Sequence, events: Sequence[Event] = ()) -> VectorField:
    """Trace ``rhs(t, y, *args)`` and some events, for states shaped like `start`."""
    start = as_state(start)
    t, y = pt.dscalar("t"), start.type("y")
    slope = slope_of(rhs, t, y, args)
    if y.type.shape == (None,) and slope.type.shape != (None,):
        return trace(rhs, fix_shape(start, slope.type.shape), args, events)

    triggers = [_triggers_of(event, t, y, args) for event in events]
    ends = np.cumsum([0, *(sum(v.type.shape[0] for v in own) for own in triggers)]).tolist()
    fired, after = pt.tensor("fired", dtype="float64", shape=ends[-1:]), y
    for event, first, last in zip(events, ends, ends[1:], strict=False):
        changed = pt.specify_shape(slope_of(event.then, t, after, args, "then"), y.type.shape)
        after = pt.switch(fired[first:last].max() > 0, changed, after)

    outputs = [slope, after, *(vector for own in triggers for vector in own)]
    outer = _outer_variables(outputs, {t, y, fired})
    shapes = current_shapes(outer)
    settled = [_settled_shape(*pair, y.type.shape[0]) for pair in zip(outer, shapes, strict=True)]
    parameters, inner, unpacked = _pack(list(map(fix_shape, outer, settled, strict=False)))
    closed, after, *vectors = clone_replace(outputs, dict(zip(outer, unpacked, strict=True)))
    try:
        program = close([t, y, inner], closed)
        then = close([t, y, inner, fired], after) if events else None
        if isinstance(program, Tape):
            shape = (len(program.outputs),)
        else:
            [shape] = current_shapes([clone_replace(slope, {t: as_floats(0), y: start})])
    except (AssertionError, IndexError, ValueError) as error:
        raise ValueError(
            f"The shapes in rhs do not fit a state of shape {y.type.shape}: {error}"
        ) from error
    _check_shape(shape, y.type.shape, "rhs")
    flags = [event.at_start for event, own in zip(events, triggers, strict=True) for _ in own]
    flagged = list(zip(vectors, flags, strict=True))
    return VectorField(start, parameters, [t, y, inner], closed, program, flagged, then)


def close(inputs: list[Variable], output: Variable) -> Any:
    """Return a graph as a tape if it can be unrolled, and else frozen."""
    return unroll(inputs, output) or FunctionGraph(inputs, [output]).freeze()


def system_of(field: VectorField) -> tuple[System, bool]:
    """Return all the programs of a solve, and whether any forcing is opaque."""
    (t, y, parameters), [size] = field.inputs, field.start.type.shape
    vectors = [vector for vector, _ in field.triggers]
    finest, times = pt.dscalar("finest"), pt.tensor("times", dtype="float64", shape=(3,))
    verdict, opaque = survey([field.slope, *(v >= 0 for v in vectors)], t, y, times, finest)
    other = pt.tensor("other", dtype="float64", shape=(size and 1 + size,))
    switches = first_switch(field.slope, t, y, other)
    return System(
        size,
        field.program,
        None if verdict is None else close([finest, times, parameters], verdict),
        None if switches is None else close([*field.inputs, other], switches),
        close(field.inputs, pt.concatenate(vectors)) if vectors else None,
        field.then,
        tuple(bool(flag) for vector, flag in field.triggers for _ in range(*vector.type.shape)),
    ), opaque


def _check_shape(slope: tuple, state: tuple, name: str) -> None:
    if len(slope) != 1 or (None not in slope + state and slope != state):
        raise ValueError(
            f"{name} returned shape {slope}, but the state has shape {state}. It must return one "
            f"{'slope' if name == 'rhs' else 'value'} for each state, as a vector or a list."
        )


def _outer_variables(outputs: list[Variable], inputs: set[Variable]) -> list[TensorVariable]:
    """Find the largest parts that depend on neither time nor state: they are computed once."""
    changing = set(inputs)
    for node in toposort(outputs):
        if changing.intersection(node.inputs):
            changing.update(node.outputs)

    found, seen, pending = [], set(), outputs[::-1]
    while pending:
        variable = pending.pop()
        if variable in seen or variable in inputs:
            continue
        seen.add(variable)
        node = variable.owner
        is_tensor = isinstance(variable.type, pt.TensorType)
        if variable in changing or (node and (not is_tensor or _is_fixed_view(node))):
            pending.extend(reversed(node.inputs))
        elif isinstance(variable.type, RandomType):
            raise ValueError(
                "rhs draws a random number that depends on t or y, which an ODE solver cannot "
                "follow. Make the random variable outside rhs."
            )
        elif _has_inputs(variable):
            if not is_tensor or "complex" in variable.dtype:
                raise TypeError(f"rhs can only use real, dense tensors, but uses {variable}.")
            found.append(variable)
    return found


def _has_inputs(variable: Variable) -> bool:
    return any(v.owner is None and not isinstance(v, Constant) for v in ancestors([variable]))


def _is_fixed_view(node: Any) -> bool:
    """Such a view is free on the tape, so ``k[0], k[1], ...`` are passed as the one vector k."""
    if not isinstance(node.op, DimShuffle | Subtensor):
        return False
    # A row of a trajectory is far smaller than the trajectory.
    is_row = isinstance(node.op, Subtensor) and node.outputs[0].ndim > 0
    return not is_row and all(isinstance(index, Constant) for index in node.inputs[1:])


def _settled_shape(variable: TensorVariable, current: tuple, states: int | None) -> tuple:
    """`pm.set_data` may resize a table of doses, say, but not an axis that runs over states."""
    from_data = any(
        isinstance(v, SharedVariable) and getattr(v, "ndim", 0) for v in ancestors([variable])
    )
    return tuple(
        static if from_data and now != states else now
        for static, now in zip(variable.type.shape, current, strict=True)
    )


def _pack(variables: list[TensorVariable]) -> tuple[TensorVariable, TensorVariable, list]:
    """Return one vector of all values, a stand-in for it, and each value as read from that.

    Lengths that are not static lead the vector.
    """
    lengths = [v.shape[i] for v in variables for i, n in enumerate(v.type.shape) if n is None]
    scalars = [v for v in variables if v.ndim == 0]
    arrays = [v for v in variables if v.ndim > 0]
    leading = as_floats([as_floats(scalar) for scalar in lengths + scalars])
    flat = [as_floats(array).ravel() for array in arrays]
    packed = pt.concatenate([leading, *flat] if lengths + scalars or not flat else flat)
    if not lengths:
        packed = pt.specify_shape(packed, sum(math.prod(v.type.shape) for v in variables))
    inner = packed.type("parameters")

    read_lengths = (inner[i].astype("int64") for i in range(len(lengths)))
    read = {v: inner[len(lengths) + i] for i, v in enumerate(scalars)}
    offset: Any = len(lengths) + len(scalars)
    for array in arrays:
        shape = [next(read_lengths) if n is None else n for n in array.type.shape]
        end = offset + math.prod(shape)
        read[array] = pt.specify_shape(inner[offset:end].reshape(shape), array.type.shape)
        offset = end
    return packed, inner, [read[v].astype(v.dtype) for v in variables]
