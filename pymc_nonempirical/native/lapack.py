"""Eigenvalues without eigenvectors, in real arithmetic: several times faster than ``eig``."""

from typing import Any

import numpy as np
from numba import float64, njit
from numba.np.linalg import _LAPACK
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.linalg.decomposition.eigen import Eig
from pytensor.tensor.type import tensor

from pymc_nonempirical.native.caching import source_digest

_dgeev = _LAPACK().numba_ez_rgeev(float64)
_DOUBLE, _NO_VECTORS = ord("d"), ord("N")


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def eigenvalue_parts(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the real and imaginary parts by LAPACK; NaN unless the matrix is square and finite."""
    size, columns = len(matrix), matrix.T.copy()
    real, imaginary = np.empty(size), np.zeros(size)
    valid = 0 < size == len(columns)
    for value in columns.flat:
        valid &= np.isfinite(value)
    failed = not valid or _dgeev(
        _DOUBLE, _NO_VECTORS, _NO_VECTORS, size, columns.ctypes, size,
        real.ctypes, imaginary.ctypes, real.ctypes, 1, real.ctypes, 1,
    ) != 0  # fmt: skip
    if failed:
        real.fill(np.nan)
    return real, imaginary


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
    @numba_njit
    def eigenvalues(matrix: np.ndarray) -> np.ndarray:
        real, imaginary = eigenvalue_parts(matrix)
        return real + 1j * imaginary

    return eigenvalues, int(source_digest(__file__), 16)


def drop_unused_eigenvectors(graph: FunctionGraph) -> None:
    """Replace each ``eig`` of a real matrix whose vectors nothing reads."""
    for node in graph.toposort():
        if isinstance(getattr(node.op, "core_op", node.op), Eig):
            [matrix], (values, vectors) = node.inputs, node.outputs
            if matrix.ndim == 2 and matrix.dtype == "float64" and not graph.clients[vectors]:
                graph.replace(values, Eigenvalues()(matrix), reason="eigenvalues only")
