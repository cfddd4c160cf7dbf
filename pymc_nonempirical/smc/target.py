"""What the sampler needs to know about a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves.interface import Move
from pymc_nonempirical.smc.particles import particle_type


@dataclass(frozen=True)
class Target:
    """The sizes of a particle's fields, and the traits of the model that steer the sampler."""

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
    moves: Sequence[Move] = ()

    @cached_property
    def particle(self) -> np.dtype:
        return particle_type(self.dimension, len(self.constraints), self.carried)

    @property
    def width(self) -> int:
        """The number of floats in a particle."""
        return self.particle.itemsize // np.dtype(float).itemsize

    def prior_level(self) -> Level:
        temperature = 0.0 if self.has_likelihood else 1.0
        return Level(temperature, np.full(len(self.constraints), np.inf))

    def final_level(self) -> Level:
        return Level(1.0, np.zeros(len(self.constraints)))
