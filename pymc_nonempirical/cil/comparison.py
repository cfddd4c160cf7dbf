"""The observed samples, with the distances that compare other samples to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_nonempirical.cil.distances import DistanceLike, as_distances
from pymc_nonempirical.cil.inputs import (
    FLAT,
    UnusableSamplesError,
    checked_observations,
    checked_shape,
    field_amplitudes,
)
from pymc_nonempirical.cil.kernels import all_finite
from pymc_nonempirical.cil.radii import Radii
from pymc_nonempirical.cil.tables import Table

# A set of samples as each distance has prepared it.
type Prepared = list[Any]


def subset(samples: Prepared, index: slice | np.ndarray) -> Prepared:
    """Select some of the samples."""
    return [part[index] for part in samples]


class Comparison:
    """Several distances, fitted to the data and applied as one."""

    def __init__(self, observed: ArrayLike, distance: DistanceLike | Sequence[DistanceLike]):
        self.observed = checked_observations(observed)
        try:
            self.distances = [each.fitted(self.observed) for each in as_distances(distance)]
            self.data = self._prepare(self.observed)
        except UnusableSamplesError as error:
            raise ValueError(f"The observed samples cannot be used. {error}") from None
        self.count = sum(each.count for each in self.distances)
        # Whatever the distance, fields this much fainter than every observed one are no pattern.
        is_field = self.observed.ndim > 2
        self._faintest = FLAT * float(field_amplitudes(self.observed).min()) if is_field else 0.0

    def _prepare(self, samples: np.ndarray) -> Prepared:
        return [distance.prepare(samples) for distance in self.distances]

    def prepare(self, samples: ArrayLike, size: int) -> Prepared:
        """Check and prepare a simulation; raise `UnusableSamplesError` if it is flat or failed."""
        samples = checked_shape(samples, size, self.observed)
        if not all_finite(samples):
            raise UnusableSamplesError("The simulation holds NaN or infinite values.")
        if self._is_flat(samples):
            raise UnusableSamplesError("The simulation is flat.")
        return self._prepare(samples)

    def _is_flat(self, samples: np.ndarray) -> bool:
        # Each test looks first at a few entries, which nearly always settles it.
        count, corner = len(samples), samples.item(0)
        if count > 1 and corner == samples.item(samples.size // count):  # noqa: SIM102
            if (samples == samples[0]).all():
                return True
        return bool(
            self._faintest
            and abs(corner - samples.item(1)) < 2 * self._faintest
            and field_amplitudes(samples).max() < self._faintest
        )

    def tables(self, a: Prepared, b: Prepared) -> list[Table]:
        """Compare every pair, by every distance."""
        sides = zip(self.distances, a, b, strict=True)
        return [table for distance, x, y in sides for table in distance.tables(x, y)]

    def vectors(self, a: Prepared, b: Prepared, radii: Radii, block: int) -> np.ndarray:
        """Return the eCDF vector between `b` and each `block` samples of `a`, one per row."""
        parts, start = [], 0
        for distance, x, y in zip(self.distances, a, b, strict=True):
            stop = start + distance.count
            parts.append(distance.vectors(x, y, radii[start:stop], block))
            start = stop
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
