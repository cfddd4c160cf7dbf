"""Eigenvalues without eigenvectors, in real arithmetic: several times faster than ``eig``."""

from typing import Any

import numpy as np
from numba import float64
from numba.np.linalg import _LAPACK
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.linalg.decomposition.eigen import Eig
from pytensor.tensor.type import tensor


class Eigenvalues(Op):
    """The eigenvalues of a real matrix; NaN if it is not finite."""

    __props__ = ()

    def make_node(self, matrix: Variable) -> Apply:
        return Apply(self, [matrix], [tensor(dtype="complex128", shape=matrix.type.shape[:1])])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0][:1]]

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        [matrix] = inputs
        values = np.linalg.eigvals(matrix) if np.isfinite(matrix).all() else matrix[0] * np.nan
        outputs[0][0] = values.astype("complex128")


@register_funcify_default_op_cache_key(Eigenvalues)
def _compile_eigenvalues(op: Eigenvalues, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    dgeev, double, no = _LAPACK().numba_ez_rgeev(float64), ord("d"), ord("N")

    @numba_njit
    def eigenvalues(matrix: np.ndarray) -> np.ndarray:
        size, work = len(matrix), matrix.copy()
        real, imaginary = np.full(size, np.nan), np.zeros(size)
        unused = imaginary.ctypes
        if size == work.shape[1] and np.isfinite(work.sum()):
            arguments = (
                size,
                work.ctypes,
                size,
                real.ctypes,
                imaginary.ctypes,
                unused,
                1,
                unused,
                1,
            )
            if dgeev(double, no, no, *arguments):
                real[:] = np.nan
        return real + 1j * imaginary

    return eigenvalues, 1


def drop_unused_eigenvectors(graph: FunctionGraph) -> None:
    """Replace each ``eig`` of a real matrix whose vectors nothing reads."""
    for node in graph.toposort():
        if isinstance(getattr(node.op, "core_op", node.op), Eig):
            [matrix], (values, vectors) = node.inputs, node.outputs
            if matrix.ndim == 2 and matrix.dtype == "float64" and not graph.clients[vectors]:
                graph.replace(values, Eigenvalues()(matrix), reason="eigenvalues only")
