"""What the sampler needs to know about a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.smc.level import Branching, Level
from pymc_nonempirical.smc.moves.interface import Move
from pymc_nonempirical.smc.particles import particle_type
from pymc_nonempirical.smc.walls import Walls

# From this dimension on, a model that has a gradient is moved by little else.
LARGE = 60


class Branches(NamedTuple):
    """The branches of a model's alternatives, and the sides of its doubts; see `Branching`."""

    #: The first branch of each choice.
    starts: np.ndarray = np.empty(0, np.int64)
    #: The index of each branch's constraint, or -1 for a doubted statement.
    owners: np.ndarray = np.empty(0, np.int64)
    #: The most that the log likelihood gains when a particle enters each branch.
    log_odds: np.ndarray = np.empty(0)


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
    #: Whether an evaluation draws random numbers.
    is_noisy: bool = False
    #: Whether it solves differential equations, and is not noisy, so that walks can be coarse.
    has_solver: bool = False
    #: The length of `model.residuals`, or 0 if the model is not to be fitted by least squares.
    residuals: int = 0
    #: With a gradient: the coordinates in the order of `gaussian`, those that have one, the walls.
    order: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    smooth: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    walls: Walls = field(default_factory=Walls)
    #: The parents and children of a hierarchy; see `model.hierarchy`.
    families: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    #: The variable of each coordinate whose prior is a stand-in for a flat one.
    improper: Mapping[int, str] = field(default_factory=dict)
    #: Whether the model has an evidence at all.
    has_evidence: bool = True
    #: A constraint is evaluated only where all those of lower tiers hold.
    tiers: tuple[int, ...] = ()
    #: Which coordinates are the log odds of a bounded parameter.
    bounded: tuple[bool, ...] = ()
    branches: Branches = field(default_factory=Branches)
    #: How far an emulator may overstate each discrepancy; see `schedule.in_step`.
    leeway: np.ndarray = field(default_factory=lambda: np.zeros(1))
    #: Moves that the model brings.
    moves: Sequence[Move] = ()

    @cached_property
    def particle(self) -> np.dtype:
        return particle_type(
            self.dimension, len(self.constraints), len(self.branches.owners), self.carried
        )

    @property
    def width(self) -> int:
        """The number of floats in a particle."""
        return self.particle.itemsize // np.dtype(float).itemsize

    @property
    def has_gradient(self) -> bool:
        return bool(self.smooth.size)

    @property
    def relies_on_gradient(self) -> bool:
        """Whether it is too large for dense fits, and has Hamiltonian moves in their place."""
        return self.has_gradient and self.dimension >= LARGE

    @property
    def relies_on_own_moves(self) -> bool:
        """Whether it is too large for dense fits to help, and its own moves know all of it."""
        return bool(self.moves) and not self.has_likelihood and self.dimension >= LARGE

    def prior_level(self) -> Level:
        temperature = 0.0 if self.has_likelihood else 1.0
        count = len(self.branches.owners)
        branching = Branching(np.full(count, np.inf), np.zeros(count), self.branches.starts)
        return Level(temperature, np.full(len(self.constraints), np.inf), branching=branching)

    def final_level(self) -> Level:
        return Level(1.0, np.zeros(len(self.constraints)))
