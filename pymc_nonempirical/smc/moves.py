"""Moves: each supplies a proposal and its log ratio, and nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numba
import numpy as np

from pymc_nonempirical.smc import fitting
from pymc_nonempirical.smc.densities import (
    log_mixture,
    natural_warp,
    step_within_mixture,
    unwarp_one,
    warp_one,
    warp_point,
)
from pymc_nonempirical.smc.native import GENERATOR, VECTOR, entry_point
from pymc_nonempirical.smc.target import Level, Target

Propose = Callable[[np.ndarray, np.ndarray, float, np.ndarray, np.random.Generator], float]
MOVE_SIGNATURE = numba.float64(VECTOR, VECTOR, numba.float64, VECTOR, GENERATOR)


@dataclass(frozen=True)
class Guide:
    """Equally weighted positions at a level, to fit moves on. Never the particles to be moved."""

    points: np.ndarray
    #: How many independent points they are worth.
    effective: float
    level: Level
    #: Rough microseconds that one fit may take.
    budget: float = np.inf
    bounded: tuple[bool, ...] = ()

    @cached_property
    def spread(self) -> np.ndarray:
        return fitting.spread_of(self._ordered)

    @cached_property
    def warp(self) -> np.ndarray:
        return fitting.fit_warp(self._ordered, self.effective)

    def density(self, space: str, *, mixture: bool) -> np.ndarray:
        """Return the table of a density fitted in one of `spaces_for`."""
        halvings = fitting.affordable_halvings(self.points, self.effective, self.budget)
        key = (space, halvings if mixture else 0)
        if key not in self._fitted:
            natural = natural_warp(self.bounded)
            warp = {"plain": None, "copula": self.warp, "natural": natural}[space]
            self._fitted[key] = fitting.fit_mixture(self.points, self.effective, key[1], warp)
        return self._fitted[key]

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.sort(self.points, axis=0)

    @cached_property
    def _fitted(self) -> dict[tuple[str, int], np.ndarray]:
        return {}


@dataclass(frozen=True)
class Move:
    """A way to propose a new position.

    Parameters
    ----------
    name : str
    propose : function or None
        ``propose(here, there, scale, table, rng)``, a module-level function that numba can
        compile. ``there`` arrives as a copy of ``here`` and is changed in place. The function
        returns log q(here | there) - log q(there | here), or minus infinity to stay put. None
        stands for a fresh draw from the prior.
    fit : function
        ``fit(guide)`` returns the flat float table that ``propose`` reads.
    scales : tuple of float
        Each scale is an *arm*; the sampler learns how often to use each.
    cost : float
        Rough microseconds per proposal.
    """

    name: str
    propose: Propose | None
    fit: Callable[[Guide], np.ndarray]
    scales: tuple[float, ...] = (1.0,)
    cost: float = 0.1


class Proposal(NamedTuple):
    """Fitted moves, packed by arm for the compiled loop."""

    functions: tuple[Propose | None, ...]
    scales: np.ndarray
    cumulative: np.ndarray
    bounds: np.ndarray
    tables: np.ndarray
    #: The unit in which jumps are measured.
    spread: np.ndarray

    def addresses(self) -> np.ndarray:
        return np.array([entry_point(f, MOVE_SIGNATURE) if f else 0 for f in self.functions])


def fit_proposal(moves: Sequence[Move], guide: Guide, probabilities: np.ndarray) -> Proposal:
    """Fit each move on the guide. ``probabilities`` has an entry per arm."""
    tables = [np.asarray(move.fit(guide), float) for move in moves]
    ends = np.cumsum([len(table) for table in tables])
    arms = [len(move.scales) for move in moves]
    cumulative = np.cumsum(probabilities)
    return Proposal(
        tuple(move.propose for move in moves for _ in move.scales),
        np.concatenate([move.scales for move in moves], dtype=float),
        cumulative / cumulative[-1],
        np.repeat(np.column_stack([np.append(0, ends[:-1]), ends]), arms, axis=0),
        np.concatenate(tables),
        guide.spread,
    )


def crank_nicolson(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Step reversibly with respect to a fitted density; at scale 1, draw from it."""
    buffer = np.empty(int(table[0]) + len(here))
    shares, work = buffer[: int(table[0])], buffer[int(table[0]) :]
    log_ratio = -warp_point(table, there, True)
    log_ratio += log_mixture(table, there, shares, work)
    step_within_mixture(table, there, scale, shares, work, rng)
    log_ratio -= log_mixture(table, there, shares, work)
    return log_ratio + warp_point(table, there, False)


def redraw_coordinates(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Redraw ``scale`` coordinates from their fitted marginals, a little widened."""
    log_ratio, widening = 0.0, 1.1
    for _ in range(int(scale)):
        j = int(rng.random() * len(here))
        old, old_slope = warp_one(table, j, there[j])
        new = rng.standard_normal()
        there[j], new_slope = unwarp_one(table, j, widening * new)
        log_ratio += (new**2 - (old / widening) ** 2) / 2 + np.log(new_slope / old_slope)
    return log_ratio


def nudge_coordinate(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Take a heavy-tailed random step in one coordinate."""
    j = int(rng.random() * len(here))
    there[j] += scale * table[j] * rng.standard_normal() * np.exp(rng.standard_normal())
    return 0.0


def differential_evolution(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Add a multiple of the difference of two guide points (ter Braak 2006).

    Scale 0 stands for the whole difference, which hops between modes.
    """
    dimension = len(here)
    count = len(table) // dimension
    first, second = int(rng.random() * count), int(rng.random() * count)
    factor = scale * 2.38 / np.sqrt(2 * dimension) * np.exp(0.4 * rng.standard_normal())
    for j in range(dimension):
        difference = table[first * dimension + j] - table[second * dimension + j]
        there[j] += (factor if scale else 1.0) * difference
    return 0.0


def random_walk(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Take a Gaussian step; the table holds the rows of a square root of its covariance."""
    dimension = len(here)
    for i in range(dimension):
        row, noise = table[i * dimension :], scale * rng.standard_normal()
        for j in range(dimension):
            there[j] += noise * row[j]
    return 0.0


def _covariance_root(guide: Guide) -> np.ndarray:
    dimension = guide.points.shape[1]
    covariance = np.atleast_2d(np.cov(guide.points / guide.spread, rowvar=False))
    variances, directions = np.linalg.eigh(covariance * 2.38**2 / dimension)
    return ((directions * np.sqrt(np.maximum(variances, 0))).T * guide.spread).ravel()


def _archive(guide: Guide) -> np.ndarray:
    return guide.points[:: 1 + len(guide.points) // 500].ravel()


RANDOM_WALK = Move("random walk", random_walk, _covariance_root)


def is_leap(move: Move, scale: float) -> bool:
    """Say whether an arm's proposal lands far from the particle, whatever its surroundings."""
    leaps = [(None, 1), (crank_nicolson, 1), (differential_evolution, 0)]
    return (move.propose, scale) in leaps


def spaces_for(target: Target) -> list[str]:
    """Return the spaces to fit densities in."""
    return ["plain", "copula", "natural"][: 3 if any(target.bounded) else 2]


def moves_for(target: Target) -> list[Move]:
    """Return the moves that serve any model, then the model's own."""
    dimension = target.dimension

    def fitted(space: str, mixture: bool) -> Move:
        cost = 0.1 + dimension * (0.02 + 0.02 * (space != "plain") + 0.03 * mixture)
        scales = (1, 0.6, 0.3) if mixture else (1, 0.4, 0.15, 0.05)
        fit = lambda guide: guide.density(space, mixture=mixture)
        name = f"{space} {'mixture' if mixture else 'Student-t'}"
        return Move(name, crank_nicolson, fit, scales, cost + 2e-4 * dimension**2)

    subsets = tuple(size for size in (1, 3, 9, 27) if size == 1 or size < dimension)
    return [
        *(fitted(space, mixture=False) for space in spaces_for(target)),
        *(fitted(space, mixture=True) for space in spaces_for(target)[-2:]),
        Move("redraw", redraw_coordinates, lambda guide: guide.warp, subsets),
        Move("nudge", nudge_coordinate, lambda guide: guide.spread, (1, 0.1)),
        Move("differential evolution", differential_evolution, _archive, (0, 1, 0.25, 0.03)),
        Move("prior", None, lambda guide: np.empty(0), cost=target.prior_cost),
        *target.moves,
    ]
