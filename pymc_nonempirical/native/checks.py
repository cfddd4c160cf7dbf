"""Ops that check a value in compiled code, and note a fault where others would raise it."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_nonempirical.native.abi import FAILED, OUT_OF_RANGE
from pymc_nonempirical.native.caching import source_digest
from pymc_nonempirical.native.faults import INDEX, LABEL, LENGTH, STATUS, note, noted
from pymc_nonempirical.native.jit import kernel


class _Check(Op):
    """Returns a value of the type and shape of its first input."""

    __props__ = ("label",)
    view_map = {0: [0]}  # noqa: RUF012
    cost = 0.0

    def __init__(self, label: int) -> None:
        self.label = label

    def make_node(self, value: Variable, against: Any) -> Apply:
        return Apply(self, [value, pt.as_tensor_variable(against)], [value.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes[:1]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        is_fixed = all(isinstance(operand, Constant) for operand in node.inputs)
        return is_fixed and self.passes(*(operand.data for operand in node.inputs))

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        if not self.passes(*inputs):
            raise FloatingPointError(f"{self} does not hold.")
        outputs[0][0] = inputs[0].copy()

    def passes(self, value: np.ndarray, against: np.ndarray) -> bool:
        raise NotImplementedError


class FailUnless(_Check):
    """Notes a failed evaluation unless a condition holds."""

    def passes(self, value: np.ndarray, against: np.ndarray) -> bool:
        return bool(against)


class WithinRange(_Check):
    """Notes an index that is beyond a length, and replaces it by 0."""

    def passes(self, value: np.ndarray, against: np.ndarray) -> bool:
        return bool(((-against <= value) & (value < against)).all())


@register_funcify_default_op_cache_key(FailUnless)
def _compile_fail_unless(op: FailUnless, node: Apply, **_: Any) -> tuple[Any, int]:
    label = op.label

    @numba_njit
    def fail_unless(value: np.ndarray, condition: np.ndarray) -> np.ndarray:
        if not condition.item() and not noted(STATUS):
            note(STATUS, int(FAILED))
            note(LABEL, label)
        return value

    return fail_unless, int(source_digest(__file__), 16)


@register_funcify_default_op_cache_key(WithinRange)
def _compile_within_range(op: WithinRange, node: Apply, **_: Any) -> tuple[Any, int]:
    label = op.label

    @numba_njit
    def within_range(index: np.ndarray, axis_length: np.ndarray) -> np.ndarray:
        length, is_bad, worst = axis_length.item(), False, np.int64(0)
        for value in np.atleast_1d(index).flat:
            if not -length <= np.int64(value) < length:
                is_bad, worst = True, np.int64(value)
        if not is_bad:
            return index
        if not noted(STATUS):
            note(STATUS, int(OUT_OF_RANGE))
            note(LABEL, label)
            note(INDEX, worst)
            note(LENGTH, length)
        if length == 0:
            raise IndexError("No index is harmless on an empty axis.")
        return np.zeros_like(index)

    return within_range, int(source_digest(__file__), 16)


@kernel
def take_fault() -> float:
    """Return the status that a check has noted on this thread, or 0, and clear it."""
    status = noted(STATUS)
    if status:
        note(STATUS, 0)
    return float(status)


@kernel
def last_fault() -> tuple[int, int, int]:
    """Return the label of this thread's last fault; then, of a bad index, its value and limit."""
    return noted(LABEL), noted(INDEX), noted(LENGTH)


def out_of_range(label: str, index: int, length: int) -> IndexError:
    """Build the error for an index that is out of range."""
    return IndexError(
        f"{label} is {index}, which is out of range for an axis of length {length}. Indices start "
        "at 0. If it depends on a parameter, narrow the prior or clip the index."
    )
