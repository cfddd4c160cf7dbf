"""Differential evolution for a noisy cost, on arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Maps positions, one per row, to rows of scores that are compared from left to right: measures of
# infeasibility, which are all zero where it is feasible, and last the cost. None is NaN.
type Objective = Callable[[np.ndarray], np.ndarray]

_CROSSOVER = 0.9  # high, so that correlated parameters move together
_STEP_RANGE = (0.4, 0.9)  # the differential weight, drawn afresh so that no one scale must suit
_FINAL_REPEATS = 32  # draws that compare the best member with the centre, to a sixth of the noise


class Population(NamedTuple):
    """Positions, one per row, and their latest scores."""

    positions: np.ndarray
    scores: np.ndarray

    @property
    def feasible(self) -> np.ndarray:
        """Which members are feasible."""
        return ~self.scores[:, :-1].any(axis=1)

    @property
    def costs(self) -> np.ndarray:
        return self.scores[:, -1]


def generation(objective: Objective, positions: np.ndarray, rng: np.random.Generator) -> Population:
    """Keep the better of each member and one mutant (DE/rand/1/bin), feasibility first.

    The member is scored afresh, or one lucky draw of the noise would hold its place for ever.
    """
    size, dimension = positions.shape
    donors = (np.arange(size)[:, None] + 1 + rng.random((size, size - 1)).argsort()[:, :3]) % size
    base, plus, minus = positions[donors.T]
    mutants = base + rng.uniform(*_STEP_RANGE, (size, 1)) * (plus - minus)
    crossed = rng.random(positions.shape) < _CROSSOVER
    crossed[np.arange(size), rng.integers(dimension, size=size)] = True
    contenders = np.concatenate([np.where(crossed, mutants, positions), positions])
    scores = objective(contenders)
    winners = [min(i, i + size, key=lambda k: tuple(scores[k])) for i in range(size)]
    return Population(contenders[winners], scores[winners])


def select_best(
    objective: Objective, positions: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the best position, with its median cost in fresh draws.

    Members race: the worse half is dropped at each round, and the rest are scored twice as often.
    Under noise the population's `centre` is nearer the optimum than any member that luck singles
    out, so the winner must also beat it by two standard errors, as it will between two modes.
    """

    def costs(positions: np.ndarray, repeats: int) -> np.ndarray:
        return objective(np.repeat(positions, repeats, axis=0))[:, -1].reshape(-1, repeats)

    repeats = 2
    while len(positions) > 1:
        order = np.argsort(np.median(costs(positions, repeats), axis=1))
        positions, repeats = positions[order[: len(order) // 2]], 2 * repeats
    winner, middle = costs(np.array([positions[0], centre]), _FINAL_REPEATS)
    if np.isfinite([winner, middle]).all():
        gap = middle - winner
        keep_centre = gap.mean() <= 2 * gap.std() / np.sqrt(_FINAL_REPEATS)
    else:
        keep_centre = np.isinf(middle).sum() < np.isinf(winner).sum()
    best, drawn = (centre, middle) if keep_centre else (positions[0], winner)
    return best, float(np.median(drawn))
