"""Compiled code and its caches. All that leans on the insides of numba and PyTensor is here."""

from pymc_nonempirical.native import cache_folder  # noqa: F401
from pymc_nonempirical.native.calls import as_pointer
from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.native.ops import CompiledOp, cache_key
from pymc_nonempirical.native.vectors import LANES, add_multiple, dot

__all__ = [
    "LANES",
    "CompiledOp",
    "add_multiple",
    "as_pointer",
    "cache_key",
    "dot",
    "kernel",
    "subroutine",
]
