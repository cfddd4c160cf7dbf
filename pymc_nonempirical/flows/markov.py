"""Random-walk and Langevin chains that learn the target's covariance while they are tuned."""

from collections.abc import Callable
from math import exp, inf, sqrt
from typing import NamedTuple

import numpy as np

# Shares of the tuning: the first finds each coordinate's scale, and the last only the step's.
COORDINATE_SHARE, FINAL_SHARE = 0.15, 0.1
INTERVAL = 100  # moves between updates of the covariance, each of which factorises it
# The optimal step, in standard deviations, and acceptance of a random walk in one dimension.
COORDINATE_STEP, COORDINATE_ACCEPTANCE = 2.38, 0.44
COORDINATE_GAIN = 0.8  # large and constant, as a first scale may be wrong by orders of magnitude
GAIN_DELAY, GAIN_DECAY = 10, 0.55  # of the Robbins-Monro gain; it converges for decays above 0.5
# Under noise, a zero step's acceptance is averaged over this many moves. The floor on it and the
# range of the excess keep one lucky estimate from throwing the scale.
NOISE_WINDOW, LEAST_ACCEPTANCE, EXCESS_RANGE = 50, 0.2, (-1, 1.5)
SEARCH_SPREAD = 1.5  # of the log step in `find_start`: wide, as the right size is unknown


class Point(NamedTuple):
    """A position with its log density, which is never NaN, and its score if that is needed."""

    position: np.ndarray
    log_density: float
    score: np.ndarray


class Kernel(NamedTuple):
    """How a chain moves. A proposal's covariance is ``scale**2 * covariance``."""

    covariance: np.ndarray
    scale: float
    #: The acceptance that tuning aims the scale at; None leaves the scale alone.
    acceptance: float | None
    learns_covariance: bool = True
    #: Whether proposals drift along the score.
    langevin: bool = False
    #: False accepts, after tuning, every proposal that has a density.
    adjusted: bool = True
    #: Whether the log density is the log of a random estimate.
    noisy: bool = False
    #: Estimate the current density again after this many rejections in a row.
    recompute_after: float = inf


class MarkovChain:
    """One chain's proposal, and what it has learned. The first ``tune`` moves adapt it."""

    def __init__(
        self,
        kernel: Kernel,
        evaluate: Callable[[np.ndarray], Point],
        tune: int,
        rng: np.random.Generator,
    ) -> None:
        self.kernel, self.evaluate, self.tune, self.rng = kernel, evaluate, tune, rng
        self.covariance, self.scale = kernel.covariance.copy(), kernel.scale
        self.root = np.linalg.cholesky(self.covariance)
        self.moves = self._rejections = 0
        self._coordinate_moves = int(COORDINATE_SHARE * tune) if kernel.learns_covariance else 0
        self._spreads = np.sqrt(np.diag(self.covariance))
        self._mean: np.ndarray | None = None
        self._visited: list[np.ndarray] = []
        self._best_chance = 1.0

    def move(self, here: Point) -> tuple[Point, float]:
        """Make one move; return where it ends, and the chance that it had of being accepted."""
        if self._rejections >= self.kernel.recompute_after:
            again, self._rejections = self.evaluate(here.position), 0
            here = again if again.log_density > -inf else here
        by_coordinate, tuning = self.moves < self._coordinate_moves, self.moves < self.tune
        there, log_ratio = self._propose_coordinate(here) if by_coordinate else self._propose(here)
        chance = _chance(there.log_density - here.log_density + log_ratio)
        unadjusted = not (self.kernel.adjusted or tuning)
        accepted = there.log_density > -inf if unadjusted else self.rng.random() < chance
        if by_coordinate:
            self._adapt_spread(self._excess_acceptance(here, chance, COORDINATE_ACCEPTANCE))
        elif tuning:
            self._adapt(here, chance)
        self.moves += 1
        self._rejections = 0 if accepted else self._rejections + 1
        return there if accepted else here, chance

    def _propose(self, here: Point) -> tuple[Point, float]:
        """Return a proposal, and log q(here | there) - log q(there | here)."""
        noise = self.rng.standard_normal(len(self.root))
        if not self.kernel.langevin:
            return self.evaluate(here.position + self.root @ (self.scale * noise)), 0.0
        jump = noise + self.scale / 2 * (here.score @ self.root)
        there = self.evaluate(here.position + self.root @ (self.scale * jump))
        if there.log_density == -inf:
            return there, 0.0
        back = jump + self.scale / 2 * (there.score @ self.root)
        return there, float(noise @ noise - back @ back) / 2

    def _propose_coordinate(self, here: Point) -> tuple[Point, float]:
        position, j = here.position.copy(), self.moves % len(self.root)
        position[j] += COORDINATE_STEP * self._spreads[j] * self.rng.standard_normal()
        return self.evaluate(position), 0.0

    def _excess_acceptance(self, here: Point, chance: float, wanted: float) -> float:
        """Return how much more readily than wanted a proposal was accepted.

        Noise makes even a step of zero length fail, so the aim is a share of that step's chance.
        A fixed aim would shrink the steps for ever.
        """
        if not self.kernel.noisy:
            return chance - wanted
        best = _chance(self.evaluate(here.position).log_density - here.log_density)
        self._best_chance += (best - self._best_chance) / NOISE_WINDOW
        excess = (chance - wanted * best) / max(self._best_chance, LEAST_ACCEPTANCE)
        return float(np.clip(excess, *EXCESS_RANGE))

    def _adapt_spread(self, excess: float) -> None:
        self._spreads[self.moves % len(self.root)] *= exp(COORDINATE_GAIN * excess)
        if self.moves + 1 == self._coordinate_moves:
            self.covariance, self.root = np.diag(self._spreads**2), np.diag(self._spreads)

    def _adapt(self, here: Point, chance: float) -> None:
        age = self.moves - self._coordinate_moves
        if self.kernel.acceptance is not None:
            excess = self._excess_acceptance(here, chance, self.kernel.acceptance)
            self.scale *= exp(excess / (GAIN_DELAY + age) ** GAIN_DECAY)
        if self.kernel.learns_covariance and self.moves < (1 - FINAL_SHARE) * self.tune:
            self._visited.append(here.position)
            if len(self._visited) == INTERVAL:
                self._learn(np.array(self._visited), age)
                self._visited.clear()

    def _learn(self, visited: np.ndarray, age: int) -> None:
        """Average the latest positions into the covariance, so that the first ones fade from it."""
        share = INTERVAL / (2 * INTERVAL + 2 * len(self.root) ** 2 + age / 4)
        mean = visited.mean(axis=0) if self._mean is None else self._mean
        offsets = visited - mean
        self._mean = mean + share * offsets.mean(axis=0)
        self.covariance += share * (offsets.T @ offsets / INTERVAL - self.covariance)
        jitter = np.diag(1e-12 * np.diag(self.covariance))
        self.root = np.linalg.cholesky(self.covariance + jitter)


def _chance(log_ratio: float) -> float:
    return exp(min(log_ratio, 0.0)) if log_ratio > -inf else 0.0


def find_start(
    shortfall: Callable[[np.ndarray], float],
    position: np.ndarray,
    rng: np.random.Generator,
    tries: int,
) -> np.ndarray | None:
    """Search near a position for one whose shortfall is zero, by random steps that do not raise it.

    Where it is flat or infinite there is no slope to follow, and the search stays near its base.
    """
    least, scale, dimension = shortfall(position), 1.0, len(position)
    for _ in range(tries):
        changed = rng.random(dimension) < rng.choice([1 / dimension, 1])
        size = rng.choice([scale, 1.0]) * exp(SEARCH_SPREAD * rng.standard_normal())
        trial = position + size * changed * rng.standard_normal(dimension)
        if (missed := shortfall(trial)) == 0:
            return trial
        if missed < least:
            step = float(np.linalg.norm(trial - position)) / sqrt(dimension)
            position, least, scale = trial, missed, sqrt(scale * step) or scale
    return None
