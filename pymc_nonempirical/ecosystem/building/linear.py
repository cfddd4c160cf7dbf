"""Solving r + A x = 0 for the small, sparse matrices of food webs."""

from collections.abc import Callable

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.extending import correction, factorise
from pymc_nonempirical.native import CompiledOp, cache_key, subroutine


def linear_root(matrix: TensorVariable, offset: TensorVariable) -> TensorVariable:
    """Return -A^-1 r, which is not finite for a singular matrix.

    Elimination that skips zeros is faster than LAPACK here, and most proposals end at this solve.
    """
    return LinearRoot()(matrix, offset)


@subroutine
def _linear_root(matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    factors, root = (matrix.copy(), np.empty(len(offset), np.intp)), np.empty(len(offset))
    factorise(*factors)
    # The root of a linear function is one Newton step from zero.
    correction(factors, offset, offset, root)
    return root


class LinearRoot(CompiledOp):
    """The compiled Op that maps A and r to the equilibrium -A^-1 r."""

    __props__ = ()
    gufunc_signature = "(n,n),(n)->(n)"
    public_name = "The equilibrium of pne.ecosystem"
    cost = 2  # rough microseconds, by which the cheapest tests are put first

    def make_node(self, matrix: TensorVariable, offset: TensorVariable) -> Apply:
        return Apply(self, [matrix, offset], [offset.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return shapes[1:]

    def compile(self) -> tuple[Callable, str | None]:
        return _linear_root, cache_key()
