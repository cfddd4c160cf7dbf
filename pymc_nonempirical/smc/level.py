"""The distributions that lead from the prior to the posterior."""

from typing import NamedTuple

import numpy as np

# The discrepancy of equality under a strict inequality.
TINY = 1e-300


class Level(NamedTuple):
    """The distribution prior x likelihood^temperature x 1[discrepancies <= thresholds].

    With ``pooled``, all thresholds are equal and bound the sum of the discrepancies too.
    """

    temperature: float
    thresholds: np.ndarray
    pooled: bool = False

    @property
    def is_final(self) -> bool:
        return self.temperature == 1 and not self.thresholds.any()

    def admits(self, discrepancies: np.ndarray) -> np.ndarray:
        """Say which particles lie within the thresholds."""
        if self.pooled:
            discrepancies = discrepancies.sum(axis=-1, keepdims=True)
        return (discrepancies <= self.thresholds).all(axis=-1)
