"""Distances between samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pymc_nonempirical.cil import euclidean, kernels
from pymc_nonempirical.cil.inputs import UnusableSamplesError, checked_positive
from pymc_nonempirical.cil.radii import Radii
from pymc_nonempirical.cil.tables import DistanceTable, PooledTable, Table, block_vectors

# Pairs compared at once when only their eCDF is wanted.
_TILE = 250_000
# Up to here a direct loop beats a matrix product.
_FEW_COORDINATES = 12


class Distance(ABC):
    """One or more ways to compare two samples."""

    @property
    def count(self) -> int:
        """How many distances this gives for each pair."""
        return 1

    def fitted(self, observed: np.ndarray) -> Distance:
        """Fix any setting that is learned from the data."""
        return self

    def prepare(self, samples: np.ndarray) -> Any:
        """Do the work that is needed once per sample. The result is indexed by sample."""
        return samples

    @abstractmethod
    def tables(self, a: Any, b: Any) -> list[Table]:
        """Compare two sets of prepared samples."""

    def vectors(self, a: Any, b: Any, radii: Radii, block: int) -> np.ndarray:
        """For each `block` samples of `a`, the share of its pairs with `b` within each radius."""
        if len(a) * len(b) <= _TILE or len(b) == 1:
            return self._tile_vectors(a, b, radii, block)
        if len(a) > block:
            step = max(1, _TILE // (block * len(b))) * block
            parts = [a[start : start + step] for start in range(0, len(a), step)]
            return np.concatenate([self.vectors(part, b, radii, block) for part in parts])
        step = max(1, _TILE // block)
        parts = [b[start : start + step] for start in range(0, len(b), step)]
        shares = [len(part) * self._tile_vectors(a, part, radii, block) for part in parts]
        return np.sum(shares, axis=0) / len(b)

    def _tile_vectors(self, a: Any, b: Any, radii: Radii, block: int) -> np.ndarray:
        return block_vectors(self.tables(a, b), radii, block)


type DistanceLike = Distance | str | Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True, eq=False)
class Euclidean(Distance):
    """The Euclidean distance between flattened samples.

    Parameters
    ----------
    scale : array_like or "range", optional
        Divide samples by this first. ``"range"`` is half the range of each entry in the data,
        for coordinates in different units.
    """

    scale: ArrayLike | Literal["range"] | None = None

    def fitted(self, observed: np.ndarray) -> Distance:
        scaled = self if self.scale is None else Euclidean(self._checked_scale(observed))
        if observed[0].size <= _FEW_COORDINATES:
            return scaled
        # Any point among the data serves to centre them.
        return _LongEuclidean(scaled, centre=scaled.prepare(observed[:16]).mean(axis=0))

    def _checked_scale(self, observed: np.ndarray) -> np.ndarray:
        if isinstance(self.scale, str):
            if self.scale != "range":
                raise ValueError(f"scale must be 'range' or numbers, not {self.scale!r}.")
            scale = np.ptp(observed, axis=0) / 2
        else:
            scale = np.broadcast_to(np.asarray(self.scale, dtype=float), observed.shape[1:])
        if not np.all(np.isfinite(scale) & (scale > 0)):
            raise ValueError(
                "Every scale must be positive and finite; with scale='range', every entry must "
                "vary between the observed samples. Give the scales as numbers."
            )
        return scale

    def prepare(self, samples: np.ndarray) -> np.ndarray:
        if self.scale is not None:
            samples = samples / np.asarray(self.scale)
        return samples.reshape(len(samples), -1)

    def tables(self, a: np.ndarray, b: np.ndarray) -> list[Table]:
        return [DistanceTable(cdist(a, b))]

    def vectors(self, a: Any, b: Any, radii: Radii, block: int) -> np.ndarray:
        return euclidean.point_ecdfs(a, b, radii[0], block)


@dataclass(frozen=True, eq=False)
class _LongEuclidean(Distance):
    """`Euclidean` by matrix products, for samples of many entries."""

    scaled: Euclidean
    centre: np.ndarray

    def prepare(self, samples: np.ndarray) -> euclidean.Vectors:
        return euclidean.Vectors.around(self.centre, self.scaled.prepare(samples))

    def tables(self, a: Any, b: Any) -> list[Table]:
        return [DistanceTable(euclidean.distances(a.exact[:, None], b.exact[:, None])[0])]

    def _tile_vectors(self, a: Any, b: Any, radii: Radii, block: int) -> np.ndarray:
        return euclidean.vector_ecdfs(a, b, radii[0], block)


@dataclass(frozen=True)
class _Metric(Distance):
    """A metric of SciPy's `cdist`, by name, or a symmetric function of two samples."""

    metric: str | Callable[[np.ndarray, np.ndarray], float]

    def fitted(self, observed: np.ndarray) -> Distance:
        return _Hamming(observed[0].size) if self.metric == "hamming" else self

    def tables(self, a: np.ndarray, b: np.ndarray) -> list[Table]:
        if isinstance(self.metric, str):
            distances = cdist(a.reshape(len(a), -1), b.reshape(len(b), -1), self.metric)
        else:
            distances = np.zeros((len(a), len(b)))
            rows, columns = range(len(a)), range(len(b))
            for i, j in combinations(rows, 2) if a is b else product(rows, columns):
                distances[i, j] = self.metric(a[i], b[j])
            if a is b:
                distances = distances + distances.T
        if np.isnan(distances).any():
            raise UnusableSamplesError(f"The distance {self.metric!r} is NaN for some samples.")
        if (distances < 0).any():
            raise ValueError(f"The distance {self.metric!r} is negative for some samples.")
        return [DistanceTable(distances)]


@dataclass(frozen=True)
class _Hamming(Distance):
    """The share of entries that differ. Samples of zeros and ones are compared 64 at a time."""

    entries: int

    def prepare(self, samples: np.ndarray) -> np.ndarray:
        rows = samples.reshape(len(samples), -1)
        ones = rows == 1
        if not (ones | (rows == 0)).all():
            return rows
        return np.packbits(np.pad(ones, ((0, 0), (0, -self.entries % 64))), axis=1).view(np.uint64)

    def _unpacked(self, rows: np.ndarray) -> np.ndarray:
        if rows.dtype != np.uint64:
            return rows
        return np.unpackbits(rows.view(np.uint8), axis=1, count=self.entries)

    def tables(self, a: np.ndarray, b: np.ndarray) -> list[Table]:
        if a.dtype == b.dtype == np.uint64:
            return [DistanceTable(kernels.differing_bits(a, b) / self.entries)]
        return [DistanceTable(cdist(self._unpacked(a), self._unpacked(b), "hamming"))]


@dataclass(frozen=True)
class Feature(Distance):
    """A distance between features of the samples.

    Parameters
    ----------
    function : callable
        Maps an array of samples to an array of their features, one per sample along the first
        axis: ``lambda images: images.mean(axis=(1, 2))``.
    distance : Distance, str or callable, default Euclidean
        How to compare the features.
    """

    function: Callable[[np.ndarray], ArrayLike]
    distance: DistanceLike = field(default_factory=Euclidean)
    _inner: Distance = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_inner", as_distance(self.distance))

    @property
    def count(self) -> int:
        return self._inner.count

    def _features(self, samples: np.ndarray) -> np.ndarray:
        features = np.asarray(self.function(samples), dtype=float, order="C")
        if features.shape[:1] != samples.shape[:1]:
            raise ValueError(
                f"A Feature's function returned shape {features.shape} for {len(samples)} samples. "
                "It is given all samples at once, and must keep them along the first axis."
            )
        if not kernels.all_finite(features):
            raise UnusableSamplesError("A Feature is NaN or infinite for some samples.")
        return features

    def fitted(self, observed: np.ndarray) -> Feature:
        return replace(self, distance=self._inner.fitted(self._features(observed)))

    def prepare(self, samples: np.ndarray) -> Any:
        return self._inner.prepare(self._features(samples))

    def tables(self, a: Any, b: Any) -> list[Table]:
        return self._inner.tables(a, b)

    def vectors(self, a: Any, b: Any, radii: Radii, block: int) -> np.ndarray:
        return self._inner.vectors(a, b, radii, block)


def time_derivative(dt: float, *, axis: int = 0, distance: DistanceLike = "euclidean") -> Feature:
    """A distance between rates of change, which sees speeds that the attractor's shape hides.

    Parameters
    ----------
    dt : float
        The time between neighbouring measurements. It must be short enough to resolve the motion.
    axis : {0, 1}, default 0
        Where time runs: 0 if the samples are one series in order, 1 if each sample is a short
        burst of two or more measurements.
    distance : Distance, str or callable, default "euclidean"
        How to compare the derivatives.

    Returns
    -------
    Feature
    """
    dt = checked_positive("dt", dt)
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 (one series) or 1 (a burst per sample), not {axis!r}.")

    def derivative(samples: np.ndarray) -> np.ndarray:
        if samples.ndim <= axis or samples.shape[axis] < 2:
            raise ValueError(
                f"A time derivative needs two or more times on axis {axis}, but the samples have "
                f"shape {samples.shape}."
            )
        if axis == 0:
            return np.gradient(samples, dt, axis=0)
        return (samples[:, 1:] - samples[:, :-1]) / dt

    return Feature(derivative, distance)


@dataclass(frozen=True)
class Pooled(Distance):
    """The eCDF of many values per sample, such as cluster sizes, pooled over each pair.

    Parameters
    ----------
    function : callable
        Maps one sample to one or more non-negative numbers; how many may vary.
    """

    function: Callable[[np.ndarray], ArrayLike]

    def prepare(self, samples: np.ndarray) -> np.ndarray:
        lists = [np.ravel(self.function(sample)) for sample in samples]
        padded = np.full((len(lists), max(map(len, lists))), np.inf)
        for row, values in zip(padded, lists, strict=True):
            if not len(values) or not np.isfinite(values).all():
                raise UnusableSamplesError("A Pooled function gave no values, or non-finite ones.")
            row[: len(values)] = values
        if padded.min() < 0:
            raise ValueError("A Pooled function gave negative values; shift them above zero.")
        return padded

    def tables(self, a: np.ndarray, b: np.ndarray) -> list[Table]:
        return [PooledTable(a, b)]


def as_distance(distance: DistanceLike) -> Distance:
    """Accept a Distance, the name of a SciPy metric, or a function of two samples."""
    if isinstance(distance, Distance):
        return distance
    if distance == "euclidean":
        return Euclidean()
    if isinstance(distance, type) or not (isinstance(distance, str) or callable(distance)):
        raise TypeError(
            "A distance must be an instance such as PatternNorms(), the name of a SciPy metric, "
            f"or a function of two samples, not {distance!r}."
        )
    if distance in ("seuclidean", "mahalanobis"):
        raise ValueError(
            f"SciPy would rescale {distance!r} anew for every simulation. Use Euclidean(scale=...)."
        )
    return _Metric(distance)


def as_distances(distances: DistanceLike | Sequence[DistanceLike]) -> list[Distance]:
    """Accept one distance or several."""
    if isinstance(distances, str) or not isinstance(distances, Sequence):
        return [as_distance(distances)]
    if not distances:
        raise ValueError("distance is an empty list; give at least one.")
    return [as_distance(distance) for distance in distances]
