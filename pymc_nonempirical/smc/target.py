"""What the sampler needs to know about a model, and the levels that lead to its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from pymc_nonempirical.smc.moves import Move

# The discrepancy of equality under a strict inequality.
TINY = 1e-300


@dataclass(frozen=True)
class Target:
    """The layout of a particle, and the traits of the model that guide the sampler.

    A particle is one row: its position, log prior, log likelihood, a discrepancy per constraint,
    then any simulated values that travel with it. A failed or skipped evaluation leaves a
    discrepancy of infinity or a log likelihood of minus infinity.
    """

    dimension: int
    constraints: tuple[str, ...]
    has_likelihood: bool
    carried: int = 0
    #: Rough microseconds per evaluation, from the model's graph and never from a clock.
    cost: float = 1.0
    #: The same per draw from the prior.
    prior_cost: float = 0.1
    #: Whether the log prior is known to integrate to the mass that prior draws give it.
    normalised: bool = True
    #: A constraint is evaluated only where all those of lower tiers hold.
    tiers: tuple[int, ...] = ()
    #: Which coordinates are the log odds of a bounded parameter.
    bounded: tuple[bool, ...] = ()
    #: Moves that the model brings.
    moves: Sequence["Move"] = ()

    @property
    def width(self) -> int:
        return self.dimension + 2 + len(self.constraints) + self.carried

    def positions(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., : self.dimension]

    def log_prior(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., self.dimension]

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., self.dimension + 1]

    def discrepancies(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., self.dimension + 2 : self.width - self.carried]

    def prior_level(self) -> "Level":
        temperature = 0.0 if self.has_likelihood else 1.0
        return Level(temperature, np.full(len(self.constraints), np.inf))

    def final_level(self) -> "Level":
        return Level(1.0, np.zeros(len(self.constraints)))


class Level(NamedTuple):
    """The distribution prior x likelihood^temperature x 1[discrepancies <= thresholds].

    With ``pooled``, all thresholds are equal and bound the sum of the discrepancies too.
    """

    temperature: float
    thresholds: np.ndarray
    pooled: bool = False

    @property
    def is_final(self) -> bool:
        return self.temperature == 1 and not self.thresholds.any()

    def admits(self, discrepancies: np.ndarray) -> np.ndarray:
        """Say which particles lie within the thresholds."""
        if self.pooled:
            discrepancies = discrepancies.sum(axis=-1, keepdims=True)
        return (discrepancies <= self.thresholds).all(axis=-1)
