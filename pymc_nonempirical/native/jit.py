"""The ways in which this package compiles a function with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from pytensor.link.numba.dispatch.basic import numba_njit

from pymc_nonempirical.native import caching  # noqa: F401

# Left unset, `fastmath` is taken from whichever caller is compiled first, and then rounding would
# differ between processes. Division by zero gives inf or NaN.
_njit = partial(numba.njit, fastmath=False, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, cached on disk, to run without the GIL."""
    return _njit(cache=True, nogil=True)(function)


#: ``njit`` for functions that only compiled code calls.
subroutine = partial(_njit, no_cpython_wrapper=True)


#: The same for the function of an Op, with the floating-point settings of PyTensor's own.
graph_function = numba_njit
