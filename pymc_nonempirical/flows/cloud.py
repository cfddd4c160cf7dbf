"""Particles with their densities and scores, and coordinates that whiten them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

#: Maps points (particle, coordinate) to their log densities and the gradients of those.
Field = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Frame(NamedTuple):
    """The affine map ``points = centre + white @ root``, with ``root`` upper triangular."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> Frame:
        """Return the frame in which points have mean 0 and covariance I."""
        centre = points.mean(axis=0)
        root = np.linalg.qr((points - centre) / np.sqrt(len(points)), mode="r")
        return cls(centre, root * np.where(np.diag(root) < 0, -1, 1)[:, None])

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diag(self.root)).sum())

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return solve_triangular(self.root, (points - self.centre).T, "T", check_finite=False).T

    def unwhiten(self, white: np.ndarray) -> np.ndarray:
        return self.centre + white @ self.root

    def whiten_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores @ self.root.T

    def unwhiten_scores(self, scores: np.ndarray) -> np.ndarray:
        return solve_triangular(self.root, scores.T, check_finite=False).T


class Cloud(NamedTuple):
    """Particles, each with its log density and score."""

    points: np.ndarray
    log_density: np.ndarray
    scores: np.ndarray

    @classmethod
    def at(cls, field: Field, points: np.ndarray) -> Cloud:
        return cls(points, *field(points))

    @property
    def usable(self) -> np.ndarray:
        """Which particles have a density and a score that can be computed with."""
        return np.isfinite(self.log_density) & (np.abs(self.scores) < 1e100).all(axis=1)

    def moved(self, field: Field, points: np.ndarray) -> Cloud:
        """Go to new points. A particle whose evaluation fails there stays where it is."""
        new = Cloud.at(field, points)
        usable = new.usable
        if usable.all():
            return new
        return Cloud(*(np.where(usable, a.T, b.T).T for a, b in zip(new, self, strict=True)))


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distance from each of some white points to each of others."""
    table = first @ (-2 * second.T)
    table += np.square(first).sum(axis=1)[:, None]
    table += np.square(second).sum(axis=1)
    return np.maximum(table, 0, out=table)


def moment_change(frame: Frame, before: np.ndarray, after: np.ndarray) -> float:
    """Return the largest change in a first or second moment, in a frame's coordinates."""
    old, new = frame.whiten(before), frame.whiten(after)
    return max(np.abs(np.mean(new**power - old**power, axis=0)).max() for power in (1, 2))
