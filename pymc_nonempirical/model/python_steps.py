"""The steps of a program that Python runs."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.native.segments import Segment


class PythonStep:
    """A node run by its ``perform`` method."""

    constants, key = (), None

    def __init__(self, node: Apply) -> None:
        op = node.op
        self.advances_generators = isinstance(op, RandomVariable)
        if self.advances_generators:
            # Copying a generator takes longer than many simulations do.
            op = copy(op)
            op.inplace = True
        self.node = Apply(op, [i.type() for i in node.inputs], [o.type() for o in node.outputs])
        self._arrays = [
            (index, np.dtype(output.dtype), output.ndim)
            for index, output in enumerate(node.outputs)
            if not isinstance(output.type, RandomType)
        ]

    def for_python(self) -> Callable[..., list]:
        return self._perform

    def _perform(self, *inputs: Any) -> list:
        storage: list[list] = [[None] for _ in self.node.outputs]
        # The inputs are views of the sampler's memory, which the user's code might write to.
        own = [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]
        self.node.op.perform(self.node, own, storage)
        results = [value for [value] in storage]
        for index, dtype, ndim in self._arrays:
            results[index] = value = np.array(results[index], dtype=dtype, order="C")
            if value.ndim != ndim:
                raise TypeError(
                    f"{self.node.op} returned an array of shape {value.shape}, but its output "
                    f"was declared with {ndim} dimensions."
                )
        return results


def fresh_stream(rng: np.random.Generator) -> np.random.Generator:
    """Return a new stream: these steps draw from a copy, which would leave ``rng`` unmoved."""
    return np.random.Generator(np.random.PCG64(rng.integers(2**63)))


def failing_quietly(step: Segment | PythonStep) -> Callable:
    """Make any exception in PyTensor's own code a failed evaluation, as in a compiled program."""
    function = step.for_python()
    if isinstance(step, PythonStep) or step.key is None:
        return function

    def quiet(*inputs: Any) -> Any:
        try:
            return function(*inputs)
        except (ValueError, IndexError, AssertionError) as error:
            raise FloatingPointError from error

    return quiet
