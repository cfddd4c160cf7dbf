"""Stability of a matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

from pymc_nonempirical.features import hurwitz
from pymc_nonempirical.features.hurwitz import abscissa
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.ode.tensors import as_floats


def spectral_abscissa(matrix: Any) -> TensorVariable:
    """Return the largest real part among a matrix's eigenvalues: negative means stable.

    Parameters
    ----------
    matrix : tensor_like
        A Jacobian, or a stack of them on the last two axes.

    Returns
    -------
    TensorVariable
        Accurate to four digits or more (usually eight), or as accurate as LAPACK for a matrix
        that is too ill-conditioned for that. It is NaN if any entry is not finite.
    """
    matrix = as_floats(matrix)
    if matrix.ndim < 2 or len(set(matrix.type.shape[-2:]) - {None}) > 1:
        raise ValueError(f"The matrix must be square, but has shape {matrix.type.shape}.")
    return SpectralAbscissa().broadcast(matrix)


@subroutine
def _spectral_abscissa(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(abscissa(matrix))


class SpectralAbscissa(CompiledOp):
    """See `spectral_abscissa`."""

    __props__ = ()
    gufunc_signature = "(n,n)->()"
    public_name = "pne.features.spectral_abscissa"
    cost = 15

    def make_node(self, matrix: TensorVariable) -> Apply:
        return Apply(self, [matrix], [pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: list) -> list[tuple]:
        return [()]

    def compile(self) -> tuple[Callable, str | None]:
        return _spectral_abscissa, cache_key(hurwitz)
