"""A chain between two stages. It holds only numbers and arrays, so a checkpoint can store it.

Random numbers come from the chain's seed and the stage's index, so none are stored.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from pymc_nonempirical.smc.attempt import Attempt
from pymc_nonempirical.smc.evaluation import EVALUATED
from pymc_nonempirical.smc.evidence import RunningEvidence
from pymc_nonempirical.smc.history import History, Mixing, record_stage
from pymc_nonempirical.smc.jobs import Outcome
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.particles import as_rows, positions_of
from pymc_nonempirical.smc.reference import log_references
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.tuning import Tuning


class Phase(IntEnum):
    """How far a chain has come."""

    #: It has no particles yet.
    START = 0
    #: Its particles are independent draws from the prior or the reference, not yet moved.
    PRIOR = 1
    #: Its particles follow some level.
    ANNEALING = 2
    #: Its walks at the last level are being extended into draws.
    COLLECTING = 3
    DONE = 4


@dataclass(frozen=True)
class Population:
    """The particles of a chain, the level that they follow, and their genealogy."""

    #: (walker, record). The first half of the walkers is one island, and the rest the other.
    walks: np.ndarray
    level: Level
    #: Per walker: the prior draw that it descends from, and its parent among the last walkers.
    ancestors: np.ndarray
    parents: np.ndarray

    @classmethod
    def unrelated(cls, walks: np.ndarray, level: Level) -> Population:
        """Return a population whose walkers have no ancestor in common."""
        return cls(walks, level, np.arange(len(walks)), np.arange(len(walks)))

    @property
    def particles(self) -> np.ndarray:
        return self.walks.reshape(-1)


@dataclass(frozen=True)
class Learning:
    """What the rounds of `sampling.emulation` have learned about an expensive model."""

    rounds: int = 0
    #: The archive, as rows of floats, and the counts of all its rounds.
    calls: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    counts: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), np.int64))
    #: Whether the next proposal may go beyond the levels that the calls cover, and their number.
    may_leap: bool = True
    depth: int = 0
    #: The share of each level in the next proposal, and the effective draws expected of a call.
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    efficiency: float = 0.0
    #: What each level has added to the variance of the weights, in recent rounds.
    misses: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: See `Target.leeway`.
    leeway: np.ndarray = field(default_factory=lambda: np.zeros(1))
    #: The size of the next round if it is to count, and the number of those that fell short.
    planned: int = 0
    samples: int = 0
    #: The batches in a row that got no further.
    stalls: int = 0
    #: Whether the model was left to the ordinary engine.
    has_ended: bool = False

    @property
    def spent(self) -> int:
        return int(self.counts[0, EVALUATED]) if self.rounds else 0

    def after(self, calls: np.ndarray, counts: np.ndarray) -> Learning:
        """Take in a round, given the whole archive."""
        return replace(
            self, rounds=self.rounds + 1, calls=as_rows(calls), counts=self.counts + counts
        )


@dataclass(frozen=True)
class State:
    """Everything that a chain needs to go on."""

    phase: Phase
    population: Population
    tuning: Tuning
    evidence: RunningEvidence
    history: History
    attempt: Attempt = field(default_factory=Attempt)
    learning: Learning = field(default_factory=Learning)

    @classmethod
    def initial(cls, target: Target) -> State:
        population = Population.unrelated(np.empty((0, 1), target.particle), target.prior_level())
        evidence = RunningEvidence.initial(0)
        return cls(Phase.START, population, Tuning.initial(target), evidence, History.empty(target))

    def restarted(self, target: Target, attempt: Attempt) -> State:
        """Return the start of another attempt. The history goes on."""
        fresh = State.initial(target)
        population = replace(fresh.population, level=fresh.level._replace(temperature=0.0))
        kept: dict[str, Any] = {"history": self.history, "learning": self.learning}
        if len(attempt.dynamics) and not attempt.index:
            kept["tuning"] = Tuning.explored(target)
        return replace(fresh, population=population, attempt=attempt, **kept)

    def settings(self, target: Target, given: Settings) -> Settings:
        """Return the settings of the attempt under way."""
        return given.of_attempt(target, self.attempt)

    @cached_property
    def tempered(self) -> np.ndarray:
        """The particles, with what the temperature multiplies as their log likelihood."""
        if not len(self.attempt.reference) or self.level.temperature == 1:
            return self.particles
        particles = self.particles.copy()
        log_reference = log_references(self.attempt.reference, positions_of(particles))
        is_possible = log_reference > -np.inf
        particles["log_likelihood"] += particles["log_prior"] - np.where(
            is_possible, log_reference, np.inf
        )
        return particles

    @property
    def level(self) -> Level:
        return self.population.level

    @property
    def particles(self) -> np.ndarray:
        return self.population.particles

    @property
    def ended_by_rejection(self) -> bool:
        return self.phase == Phase.DONE and bool(np.isnan(self.history.last.steps))

    @property
    def capped_stages(self) -> float:
        """The number of stages behind the draws in which the moves were cut short."""
        return 0 if self.ended_by_rejection else self.history.total("capped", self.attempt.index)

    def after(
        self, target: Target, outcomes: list[Outcome], mixing: Mixing | None = None, **changes: Any
    ) -> State:
        """Return the next state, with the stage that led to it added to its history."""
        state = replace(self, **changes)
        lineages = len(np.unique(state.population.ancestors))
        reached = (state.particles, state.level, lineages, state.evidence.estimate.log_z)
        history = record_stage(self.history, target, outcomes, mixing, *reached, state.attempt)
        return replace(state, history=history)
