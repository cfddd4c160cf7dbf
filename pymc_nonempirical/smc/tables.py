"""Several arrays in one flat table of floats, which is all that a compiled move is given.

A table starts with where each of its fields starts, and where the last one ends. Whole numbers are
stored bit for bit, so that a kernel can index with them without converting.
"""

import numpy as np

from pymc_nonempirical.native.jit import subroutine


def pack(*fields: np.ndarray) -> np.ndarray:
    """Return a table of some vectors."""
    as_floats = [f if f.dtype.kind == "f" else f.astype(np.int64).view(float) for f in fields]
    edges = len(fields) + 1 + np.cumsum([0, *map(len, fields)])
    return np.concatenate([edges, *as_floats])


@subroutine
def floats(table: np.ndarray, field: int) -> np.ndarray:
    """Return a field of real numbers, or a table within a table."""
    return table[int(table[field]) : int(table[field + 1])]


@subroutine
def indices(table: np.ndarray, field: int) -> np.ndarray:
    """Return a field of whole numbers, none of them negative."""
    return floats(table, field).view(np.uint64)
