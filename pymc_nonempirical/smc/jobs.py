"""The work that a stage asks for: jobs of independent walkers.

Each walker has its own random stream and all counts are integers, so any split of a job into
tasks, on any machine, gives the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Literal, NamedTuple

import numpy as np

from pymc_nonempirical.smc.evaluation import VIOLATED
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves.mixture import ProposalMixture
from pymc_nonempirical.smc.particles import as_particles
from pymc_nonempirical.smc.reference import NO_REFERENCE

# An adapting walker makes up to this many evaluations for each record, besides its leapfrogs.
ADAPTING = 24


class Outcome(NamedTuple):
    """What a job returned, and which of its walkers have finished."""

    #: (walker, record), of the job's ``returns``.
    results: np.ndarray
    #: A row for each proposal; see `evaluation` for the columns.
    counts: np.ndarray
    done: np.ndarray

    def count(self, column: int) -> int:
        return int(self.counts[:, column].sum())


@dataclass(frozen=True)
class Job:
    """Walkers that each return ``records`` results of the structured type ``returns``.

    - ``"draw"``: particles from the prior, valid or not.
    - ``"reject"``: the same, each drawn again until it lies within the level.
    - ``"evaluate"``: particles at the positions in ``starts``.
    - ``"call"``: the same, followed by what an emulator learns from; see `model.calls`.
    - ``"walk"``: particles, with ``steps`` Metropolis moves between records. The rows in
      ``starts`` are divided equally, in order, among ``proposals``.
    - ``"climb"``: the best particle that an optimiser finds in ``steps`` evaluations. A row of
      ``starts`` holds a position, then the scale of each coordinate.
    - ``"fit"``: records of `least_squares`. A row of ``starts`` holds a start and an anchor, and
      ``table`` holds the prior's spread and the constraints' penalties.
    - ``"adapt"``: records of `adaptation`, from those in ``starts``, of up to ``steps`` leapfrogs.
    - ``"tangents"``: a record of `tangents` for each wall, fitted on the points in ``table``.
    - ``"gradient"``: as ``"evaluate"``, with the gradient in place of the position. The level's
      thresholds stand for the weights of the constraints' penalties.
    - ``"record"``: the model's named values at the positions in ``starts``.
    """

    kind: Literal[
        "draw",
        "reject",
        "evaluate",
        "call",
        "walk",
        "climb",
        "fit",
        "adapt",
        "tangents",
        "gradient",
        "record",
    ]
    level: Level
    seeds: np.ndarray
    returns: np.dtype
    starts: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    records: int = 1
    steps: int = 1
    proposals: tuple[ProposalMixture, ...] = ()
    #: For a walk, the reference that the level is tempered from. For adapting, the dynamics.
    table: np.ndarray = field(default_factory=lambda: NO_REFERENCE)
    #: See `native.coarseness`.
    coarseness: int = 0

    @property
    def walkers(self) -> int:
        return len(self.seeds)

    @property
    def group_size(self) -> int:
        return self.walkers // max(1, len(self.proposals))

    @property
    def most_evaluations(self) -> int:
        """The most evaluations that one walker makes, or for rejection the number expected."""
        own = max((int(mixture.evaluations.max()) for mixture in self.proposals), default=0)
        return self.records * (self.steps * (1 + own) + ADAPTING * (self.kind == "adapt"))

    @cached_property
    def identity(self) -> str:
        """A text that two jobs share only if the walkers of one can stand for the other's."""
        if self.kind == "draw":
            return prior_draws_identity(self.walkers)
        arrays = [
            self.seeds,
            self.starts,
            *self.level[:3],
            *self.level.branching,
            self.records,
            self.steps,
            self.table,
            self.coarseness,
        ]
        arrays += [array for mixture in self.proposals for array in mixture[1:]]
        digest = sha256(self.kind.encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()

    def part(self, start: int, stop: int) -> Job:
        """Return some consecutive walkers of one group as a job of their own."""
        group = start // self.group_size
        return replace(
            self,
            seeds=self.seeds[start:stop],
            starts=self.starts[start:stop],
            proposals=self.proposals[group : group + 1],
        )

    def blank(self) -> Outcome:
        """Allocate the outcome."""
        proposals = len(self.proposals[0].scales) if self.proposals else 1
        rows = np.zeros((self.walkers, self.records, self.returns.itemsize // 8))
        counts = np.zeros((proposals, VIOLATED + len(self.level.thresholds)), np.int64)
        return Outcome(as_particles(rows, self.returns), counts, np.zeros(self.walkers, bool))


Runner = Callable[[Job], Outcome]


def prior_draws_identity(count: int) -> str:
    """Return the identity of a job of plain prior draws, which any such draws can stand for."""
    return f"{count} draws from the prior"


def walker_seeds(rng: np.random.Generator, walkers: int) -> np.ndarray:
    """Draw the state of each walker's random stream."""
    return rng.integers(2**64, size=(walkers, 4), dtype=np.uint64)
