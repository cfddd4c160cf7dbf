"""The limits of a model's constraints, one for each element of each comparison.

A wall's *gap* is 0 or less on the side where its constraint allows a position to be.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_nonempirical.smc.tables import pack

# The fields of the table. Those after the first hold the matrix, by rows and then by columns.
OWNERS, ROW_STARTS, COLUMNS, SLOPES, OFFSETS, COLUMN_STARTS, ROWS = range(7)


@dataclass(frozen=True)
class Walls:
    """If all walls are flat, their gaps are ``matrix @ position + offsets``."""

    #: The index of each wall's constraint, in rising order.
    owners: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    matrix: sparse.csr_array | None = None
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def are_curved(self) -> bool:
        return self.matrix is None and bool(len(self.owners))

    @cached_property
    def table(self) -> np.ndarray:
        if self.matrix is None:
            return pack(self.owners, *[np.empty(0)] * ROWS)
        rows, columns = self.matrix, self.matrix.tocsc()
        by_row = (rows.indptr, rows.indices, rows.data, self.offsets)
        return pack(self.owners, *by_row, columns.indptr, columns.indices)
