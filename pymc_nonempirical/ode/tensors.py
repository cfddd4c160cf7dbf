"""Users' values as tensors, with the static shapes that compiled code needs."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.utils import MissingInputError
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.xtensor.type import XTensorVariable

_RESIZED = CheckAndRaise(
    ValueError, "An input of an ODE has changed shape since it was traced. Build the model again."
)


def as_tensor(value: Any) -> TensorVariable:
    """Convert numbers, arrays, pandas objects, `pymc.dims` variables and lists of these."""
    if isinstance(value, XTensorVariable):
        return value.values
    if isinstance(value, list | tuple) and _is_symbolic(value):
        return pt.stack([as_tensor(item) for item in value])
    return pt.as_tensor(value if isinstance(value, Variable) else np.asarray(value))


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Variable)


def as_floats(value: Any) -> TensorVariable:
    """Convert to a float64 tensor, keeping a constant constant."""
    tensor = as_tensor(value)
    if isinstance(tensor, Constant):
        return pt.constant(tensor.data.astype("float64"))
    return tensor.astype("float64")


def as_state(value: Any) -> TensorVariable:
    """Convert a state to a vector, with a static length if the model has one today."""
    state = pt.atleast_1d(as_floats(value))
    if state.ndim != 1 or state.type.shape == (0,):
        raise ValueError(
            f"The state must be a vector with at least one entry, but has shape "
            f"{state.type.shape}. Flatten it, and reshape it inside rhs."
        )
    return fix_shape(state, *current_shapes([state]))


def current_shapes(variables: list[TensorVariable]) -> list[tuple]:
    """Look up the lengths that `dims` and `pm.Data` leave out of static shapes."""
    mode = Mode("py", "fast_compile").including("ShapeOpt")

    def current(variable: TensorVariable) -> tuple:
        if None not in variable.type.shape:
            return variable.type.shape
        try:
            return tuple(pytensor.function([], variable.shape, mode=mode)().tolist())
        except MissingInputError:
            return variable.type.shape

    return [current(variable) for variable in variables]


def fix_shape(variable: TensorVariable, shape: tuple) -> TensorVariable:
    pairs = enumerate(zip(variable.type.shape, shape, strict=True))
    checks = [pt.eq(variable.shape[i], new) for i, (old, new) in pairs if old != new]
    return pt.specify_shape(_RESIZED(variable, *checks), shape) if checks else variable
