"""Differential evolution for a noisy cost, on arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Maps a position to how far it is from feasible, then its cost. Neither is NaN.
type Objective = Callable[[np.ndarray], tuple[float, float]]

_CROSSOVER = 0.9
_STEP_RANGE = (0.4, 0.9)


class Population(NamedTuple):
    """Positions, one per row, and their latest (violation, cost)."""

    positions: np.ndarray
    scores: np.ndarray

    @property
    def feasible(self) -> np.ndarray:
        """Which members are feasible and had a finite cost."""
        return (self.scores[:, 0] == 0) & np.isfinite(self.scores[:, 1])


def generation(objective: Objective, positions: np.ndarray, rng: np.random.Generator) -> Population:
    """Pit each member against one mutant (DE/rand/1/bin), feasibility first.

    The member is scored afresh, or one lucky draw of the noise would hold its place for ever.
    """
    size, dimension = positions.shape
    donors = (np.arange(size)[:, None] + 1 + rng.random((size, size - 1)).argsort()[:, :3]) % size
    base, plus, minus = positions[donors.T]
    mutants = base + rng.uniform(*_STEP_RANGE, (size, 1)) * (plus - minus)
    crossed = rng.random(positions.shape) < _CROSSOVER
    crossed[np.arange(size), rng.integers(dimension, size=size)] = True
    winners = [
        min([(objective(trial), trial), (objective(member), member)], key=lambda pair: pair[0])
        for trial, member in zip(np.where(crossed, mutants, positions), positions, strict=True)
    ]
    return Population(np.array([x for _, x in winners]), np.array([s for s, _ in winners]))


def select_best(objective: Objective, positions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the position with the highest mean of exp(-cost/2), and its cost in fresh draws.

    The worse half is dropped at each round, and the rest are scored twice as often.
    """

    def averaged(position: np.ndarray, repeats: int) -> float:
        costs = np.array([objective(position)[1] for _ in range(repeats)])
        return float(-2 * (np.logaddexp.reduce(-costs / 2) - np.log(repeats)))

    repeats = 2
    while len(positions) > 1:
        order = np.argsort([averaged(position, repeats) for position in positions])
        positions, repeats = positions[order[: len(order) // 2]], 2 * repeats
    return positions[0], averaged(positions[0], repeats)
