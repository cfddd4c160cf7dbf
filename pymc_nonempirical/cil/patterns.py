"""The six norms for spatial patterns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_nonempirical.cil import euclidean, kernels
from pymc_nonempirical.cil.distances import Distance
from pymc_nonempirical.cil.inputs import (
    FLAT,
    UnusableSamplesError,
    checked_positive,
    field_amplitudes,
)
from pymc_nonempirical.cil.tables import DistanceTable, Table

# Each maps norms of shape (component, [e, e_x, e_y], a, b) to distances of shape (a, b).
_SQUARE_NORMS = {
    "L2": lambda parts: parts[:, 0].sum(axis=0),
    "W12": lambda parts: parts.sum(axis=(0, 1)),
    "H1": lambda parts: np.sqrt((parts**2).sum(axis=(0, 1))),
}
_MAXIMUM_NORMS = {
    "Linf": lambda parts: parts[:, 0].sum(axis=0),
    "W1inf": lambda parts: parts.sum(axis=(0, 1)),
    "C1": lambda parts: parts.max(axis=1).sum(axis=0),
}
_ALL_NORMS = ("L2", "Linf", "W12", "W1inf", "H1", "C1")


@dataclass(frozen=True)
class PatternNorms(Distance):
    """Norms of the difference e between two patterns, and of its forward differences e_x and e_y.

    A sample has shape (x,), (y, x) or (component, y, x). Integrals use the trapezoid rule. Norms
    are summed over components; for ``"H1"``, inside the root.

    Parameters
    ----------
    norms : str or sequence of str, optional
        ``"L2"`` and ``"Linf"`` measure e. ``"W12"`` and ``"W1inf"`` add those norms of e, e_x and
        e_y. ``"H1"`` is the root of the three squared 2-norms and ``"C1"`` the largest of the three
        maximum norms. The default is all six, or with `rescale` the three 2-norms.
    rescale : bool, default False
        Map each component of each pattern onto [0, 1], for images without calibrated values.
    spacing : float, optional
        The distance between nodes. By default the longer side has length 1.
    flat : float, default 1e-3
        A simulation has zero likelihood if any field strays less than this from its mean.
    """

    norms: str | Sequence[str] | None = None
    rescale: bool = False
    spacing: float | None = None
    flat: float = FLAT

    def __post_init__(self) -> None:
        if not self._names or not set(self._names) <= set(_ALL_NORMS):
            raise ValueError(f"norms must be chosen from {_ALL_NORMS}, not {self.norms!r}.")
        checked_positive("flat", self.flat)
        if self.spacing is not None:
            checked_positive("spacing", self.spacing)

    @property
    def _names(self) -> tuple[str, ...]:
        if self.norms is None:
            return tuple(_SQUARE_NORMS) if self.rescale else _ALL_NORMS
        return (self.norms,) if isinstance(self.norms, str) else tuple(self.norms)

    @property
    def count(self) -> int:
        return len(self._names)

    def _spacing(self, shape: tuple[int, ...]) -> float:
        return self.spacing or 1 / (max(shape) - 1)

    def prepare(self, samples: np.ndarray) -> np.ndarray:
        if not 2 <= samples.ndim <= 4:
            raise ValueError(
                "PatternNorms needs samples of shape (x,), (y, x) or (component, y, x), not "
                f"{samples.shape[1:]}."
            )
        fields = samples.reshape(len(samples), *(1,) * (4 - samples.ndim), *samples.shape[1:])
        if field_amplitudes(fields).min() < self.flat:
            raise UnusableSamplesError(
                f"A field is flat: it stays within {self.flat:g} of its mean. Remove it, or lower "
                "PatternNorms(flat=...) if the units are small."
            )
        if self.rescale:
            fields = fields - fields.min(axis=(2, 3), keepdims=True)
            fields /= fields.max(axis=(2, 3), keepdims=True)
        spacing = self._spacing(fields.shape[2:])
        parts = np.zeros((*fields.shape[:2], 3, *fields.shape[2:]))
        parts[:, :, 0] = fields
        parts[:, :, 1, :, :-1] = np.diff(fields, axis=3) / spacing
        parts[:, :, 2, :-1] = np.diff(fields, axis=2) / spacing
        return parts

    def tables(self, a: np.ndarray, b: np.ndarray) -> list[Table]:
        shape = (*a.shape[1:3], len(a), len(b))
        spacing = self._spacing(a.shape[3:])
        weights = np.outer(*(_trapezoid(n, spacing) for n in a.shape[3:])).ravel()
        first, second = (side.reshape(len(side), -1, len(weights)) for side in (a, b))
        distances: dict[str, np.ndarray] = {}
        if names := _SQUARE_NORMS.keys() & self._names:
            parts = euclidean.distances(first, second, weights).reshape(shape)
            distances |= {name: _SQUARE_NORMS[name](parts) for name in names}
        if names := _MAXIMUM_NORMS.keys() & self._names:
            parts = kernels.maximum_distances(first, second, a is b).reshape(shape)
            distances |= {name: _MAXIMUM_NORMS[name](parts) for name in names}
        return [DistanceTable(distances[name]) for name in self._names]


def _trapezoid(n: int, spacing: float) -> np.ndarray:
    if n == 1:
        return np.ones(1)
    weights = np.full(n, spacing)
    weights[[0, -1]] /= 2
    return weights
