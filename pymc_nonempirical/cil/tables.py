"""What one distance says about every pair drawn from two sets of samples."""

from dataclasses import dataclass

import numpy as np

from pymc_nonempirical.cil import kernels
from pymc_nonempirical.cil.radii import Radii


@dataclass(frozen=True)
class DistanceTable:
    """A table that holds one distance for each pair of samples."""

    distances: np.ndarray

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the numbers that belong to these pairs, to place radii among them."""
        return self.distances[np.ix_(rows, columns)].ravel()

    def ecdfs(self, radii: np.ndarray, block: int) -> np.ndarray:
        """For each `block` samples of the first set, the share of its pairs within each radius."""
        blocks = self.distances.reshape(len(self.distances) // block, -1)
        return kernels.counts_by_row(blocks, radii) / blocks.shape[1]

    def resampled(self, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return one eCDF for each line of indices in `rows` and `columns`."""
        return kernels.resampled_ecdfs(self.distances, radii, rows, columns)

    def row(self, index: int) -> DistanceTable:
        """Keep one sample of the first set."""
        return DistanceTable(self.distances[index : index + 1])


@dataclass(frozen=True)
class PooledTable:
    """Many numbers per pair: those of both its samples. Short rows are padded with infinity."""

    a: np.ndarray
    b: np.ndarray

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = np.concatenate([self.a[rows].ravel(), self.b[columns].ravel()])
        return values[np.isfinite(values)]

    def ecdfs(self, radii: np.ndarray, block: int) -> np.ndarray:
        rows = np.arange(len(self.a)).reshape(-1, block)
        return self.resampled(radii, rows, np.tile(np.arange(len(self.b)), (len(rows), 1)))

    def resampled(self, radii: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        a, b = (kernels.counts_by_row(side, np.append(radii, np.inf)) for side in (self.a, self.b))
        return kernels.pooled_ecdfs(a, b, rows, columns)

    def row(self, index: int) -> PooledTable:
        return PooledTable(self.a[index : index + 1], self.b)


type Table = DistanceTable | PooledTable


def block_vectors(tables: list[Table], radii: Radii, block: int) -> np.ndarray:
    """Join the eCDFs of several distances, for each `block` samples of the first set."""
    return np.concatenate([t.ecdfs(r, block) for t, r in zip(tables, radii, strict=True)], axis=1)


def resampled_vectors(
    tables: list[Table], radii: Radii, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Join the eCDFs of several distances. One set of indices keeps their cross-covariance."""
    return np.hstack([t.resampled(r, rows, columns) for t, r in zip(tables, radii, strict=True)])


def disjoint_groups(
    rng: np.random.Generator, n: int, first: int, repeats: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split ``range(n)`` at random into `first` members and the rest, `repeats` times."""
    shuffled = rng.permuted(np.broadcast_to(np.arange(n), (repeats, n)), axis=1)
    return np.ascontiguousarray(shuffled[:, :first]), shuffled[:, first:]


def with_replacement(rng: np.random.Generator, groups: np.ndarray, size: int) -> np.ndarray:
    """Draw `size` members from each line of `groups`."""
    picks = rng.integers(groups.shape[1], size=(len(groups), size))
    return np.take_along_axis(groups, picks, axis=1)
