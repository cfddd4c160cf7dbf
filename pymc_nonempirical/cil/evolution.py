"""Differential evolution for a noisy cost, on arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Maps a position to how far it is from feasible, then its cost. Neither is NaN.
type Objective = Callable[[np.ndarray], tuple[float, float]]

_CROSSOVER = 0.9
_STEP_RANGE = (0.4, 0.9)
_DUEL = 32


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


def select_best(
    objective: Objective, positions: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the best position, with its median cost in fresh draws.

    Members race: the worse half is dropped at each round, and the rest are scored twice as often.
    Under noise the population's `centre` is nearer the optimum than any member that luck singles
    out, so the winner must also beat it by two standard errors, as it will between two modes.
    """

    def costs(position: np.ndarray, repeats: int) -> np.ndarray:
        return np.array([objective(position)[1] for _ in range(repeats)])

    repeats = 2
    while len(positions) > 1:
        order = np.argsort([np.median(costs(position, repeats)) for position in positions])
        positions, repeats = positions[order[: len(order) // 2]], 2 * repeats
    winner, middle = costs(positions[0], _DUEL), costs(centre, _DUEL)
    if np.isfinite([winner, middle]).all():
        gap = middle - winner
        keep_centre = gap.mean() <= 2 * gap.std() / np.sqrt(_DUEL)
    else:
        keep_centre = np.isinf(middle).sum() < np.isinf(winner).sum()
    best, drawn = (centre, middle) if keep_centre else (positions[0], winner)
    return best, float(np.median(drawn))
