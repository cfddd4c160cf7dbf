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

from pymc_nonempirical.ode.forcing import survey
from pymc_nonempirical.ode.tape import unroll
from pymc_nonempirical.ode.tensors import as_floats, as_state, as_tensor, current_shapes, fix_shape


class VectorField(NamedTuple):
    """A traced right-hand side.

    Attributes
    ----------
    program : Tape or FrozenFunctionGraph
        Maps time, state and parameters to the slope. Equal programs compare equal.
    start : TensorVariable
        The initial state, with its static shape where that can be known.
    parameters : TensorVariable
        Everything that the slope needs from the model, as one vector.
    graph : tuple
        The time, the state, a stand-in for the parameters, and the slope as their function.
    """

    program: Any
    start: TensorVariable
    parameters: TensorVariable
    graph: tuple


def slope_of(rhs: Callable, t: Any, y: TensorVariable, args: Sequence) -> TensorVariable:
    """Call the user's function, and check that it returns one slope for each state."""
    if not isinstance(args, list | tuple):
        raise TypeError("args must be a tuple. For one argument, write args=(value,).")
    is_array = lambda arg: isinstance(arg, list | Variable) or getattr(arg, "ndim", False)
    result = rhs(t, y, *(as_tensor(arg) if is_array(arg) else arg for arg in args))
    if isinstance(result, np.ndarray):
        result = result.tolist()
    if result is None:
        raise TypeError("rhs returned None. It must return dy/dt, as a vector or a list.")
    if isinstance(result, list | tuple):
        entries = [as_floats(entry) for entry in result]
        result = [entry.squeeze() if entry.ndim else entry for entry in entries]
        if any(entry.ndim for entry in result):
            raise ValueError(
                "rhs returned a list whose entries are not all scalars, so its shape is not that "
                "of the state. Join vectors with pt.concatenate."
            )
    slope = pt.atleast_1d(as_floats(result))
    _check_shape(slope.type.shape, y.type.shape)
    return slope


def trace(rhs: Callable, start: Any, args: Sequence) -> VectorField:
    """Trace ``rhs(t, y, *args)`` for states shaped like `start`."""
    start = as_state(start)
    t, y = pt.dscalar("t"), start.type("y")
    slope = slope_of(rhs, t, y, args)
    if y.type.shape == (None,) and slope.type.shape != (None,):
        return trace(rhs, fix_shape(start, slope.type.shape), args)

    outer = _outer_variables(slope, t, y)
    shapes = current_shapes(outer)
    settled = [_settled_shape(*pair, y.type.shape[0]) for pair in zip(outer, shapes, strict=True)]
    parameters, inner, unpacked = _pack(list(map(fix_shape, outer, settled)))
    closed = clone_replace(slope, dict(zip(outer, unpacked, strict=True)))
    try:
        tape = unroll([t, y, inner], closed)
        if tape is None:
            [shape] = current_shapes([clone_replace(slope, {t: as_floats(0), y: start})])
    except (AssertionError, IndexError, ValueError) as error:
        raise ValueError(
            f"The shapes in rhs do not fit a state of shape {y.type.shape}: {error}"
        ) from error
    _check_shape(shape if tape is None else (len(tape.outputs),), y.type.shape)
    program = tape or FunctionGraph([t, y, inner], [closed]).freeze()
    return VectorField(program, start, parameters, (t, y, inner, closed))


def trace_forcing(field: VectorField) -> tuple[Any, bool]:
    """Return the program that finds breakpoints, or None, and whether any forcing is opaque."""
    t, y, parameters, slope = field.graph
    finest, times = pt.dscalar("finest"), pt.tensor("times", dtype="float64", shape=(3,))
    verdict, opaque = survey(slope, t, y, times, finest)
    if verdict is None:
        return None, opaque
    inputs = [finest, times, parameters]
    return unroll(inputs, verdict) or FunctionGraph(inputs, [verdict]).freeze(), opaque


def _check_shape(slope: tuple, state: tuple) -> None:
    if len(slope) != 1 or (None not in slope + state and slope != state):
        raise ValueError(
            f"rhs returned shape {slope}, but the state has shape {state}. "
            "It must return one slope for each state, as a vector or a list."
        )


def _outer_variables(slope: Variable, t: Variable, y: Variable) -> list[TensorVariable]:
    """Find the largest parts that depend on neither time nor state: they are computed once."""
    changing = {t, y}
    for node in toposort([slope]):
        if changing.intersection(node.inputs):
            changing.update(node.outputs)

    found, seen, pending = [], set(), [slope]
    while pending:
        variable = pending.pop()
        if variable in seen or variable is t or variable is y:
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
