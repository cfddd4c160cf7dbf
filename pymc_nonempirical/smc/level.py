"""The distributions that lead from the prior to the posterior."""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.native.jit import kernel

# The discrepancy of equality under a strict inequality.
TINY = 1e-300


class Branching(NamedTuple):
    """A factor that keeps particles in every branch of an "or" and on each side of a doubt.

    A *choice* is a run of branches of which one must hold. Each branch admits the particles whose
    gap is within its threshold, and a choice's factor is the largest boost of the branches that
    admit a particle. With no thresholds and no boosts left, it is 1 all over the posterior, so
    overlapping branches are never counted twice.
    """

    thresholds: np.ndarray = np.empty(0)
    log_boosts: np.ndarray = np.empty(0)
    #: The first branch of each choice.
    starts: np.ndarray = np.empty(0, np.int64)

    def __bool__(self) -> bool:
        return bool(self.starts.size)

    def log_factors(self, gaps: np.ndarray) -> np.ndarray:
        """Return the log factor (particle, choice), given the gaps (particle, branch)."""
        if not self:
            return np.empty((len(gaps), 0))
        edges = np.append(self.starts, len(self.thresholds))
        return _largest_boosts(np.ascontiguousarray(gaps), self.thresholds, self.log_boosts, edges)

    def choices(self) -> list[slice]:
        """Return the branches of each choice."""
        return list(map(slice, self.starts, [*self.starts[1:], len(self.thresholds)], strict=False))


@kernel
def _largest_boosts(
    gaps: np.ndarray, thresholds: np.ndarray, log_boosts: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    largest = np.empty((len(gaps), len(edges) - 1))
    for i in range(len(gaps)):
        for choice in range(len(edges) - 1):
            best = -np.inf
            for b in range(edges[choice], edges[choice + 1]):
                best = max(best, log_boosts[b] if gaps[i, b] <= thresholds[b] else -np.inf)
            largest[i, choice] = best
    return largest


class Level(NamedTuple):
    """prior x likelihood^temperature x 1[discrepancies <= thresholds] x the branching's factor.

    With ``pooled``, all thresholds are equal and bound the sum of the discrepancies too.
    """

    temperature: float
    thresholds: np.ndarray
    pooled: bool = False
    branching: Branching = Branching()

    @property
    def is_final(self) -> bool:
        return self.temperature == 1 and not self.thresholds.any() and not self.branching

    def reaches(self, other: Level) -> bool:
        """Say whether this level is at least as sharp as another, branching aside."""
        return self.temperature >= other.temperature and all(self.thresholds <= other.thresholds)

    def admits(self, discrepancies: np.ndarray) -> np.ndarray:
        """Say which particles lie within the thresholds."""
        if self.pooled:
            discrepancies = discrepancies.sum(axis=-1, keepdims=True)
        return (discrepancies <= self.thresholds).all(axis=-1)

    def log_boost(self, particles: np.ndarray) -> np.ndarray:
        """Return the log of the branching's factor at each particle."""
        return self.branching.log_factors(particles["gaps"]).sum(axis=1)
