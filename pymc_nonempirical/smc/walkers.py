"""The compiled loops that draw, evaluate and move particles.

Work comes as a `Job` of independent walkers. Each has its own random stream and all counts are
integers, so any split of a job into tasks, on any machine, gives the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from pymc_nonempirical.smc.moves import Proposal
from pymc_nonempirical.smc.native import (
    ABORTED,
    COMPLETE,
    PRIOR_REJECTED,
    borrowed,
    call,
    invoke,
    kernel,
    reseed,
    subroutine,
)
from pymc_nonempirical.smc.screen import NO_SCREEN, Screen, chance_of_a_look
from pymc_nonempirical.smc.target import Level

# Columns of a tally, which has a row per arm. See `_refresh` for the last.
PROPOSED, EVALUATED, FAILED, ACCEPTED, REFRESHED = range(5)
REFRESHED_UNIT = 2.0**-24


class Machine(NamedTuple):
    """A model, ready to be called by one task."""

    density: np.ndarray
    prior: np.ndarray
    dimension: int
    has_likelihood: bool
    rng: np.random.Generator
    rng_state: np.ndarray
    #: Setting this one element makes the task give up.
    stop: np.ndarray
    #: The task also gives up rather than evaluate the model more often than this.
    allowance: int


@dataclass(frozen=True)
class Job:
    """Walkers that each return ``records`` particles.

    - ``"draw"``: from the prior, valid or not.
    - ``"reject"``: from the prior, until one lies within the level.
    - ``"evaluate"``: the positions in ``starts``.
    - ``"walk"``: from ``starts``, by ``steps`` Metropolis moves between records. The walkers are
      divided equally, in order, among ``proposals``.
    - ``"record"``: not particles, but the model's named values at each of ``starts``.

    With a ``screen``, only some prior draws are evaluated, and each row ends with that chance.
    """

    kind: Literal["draw", "reject", "evaluate", "walk", "record"]
    level: Level
    seeds: np.ndarray
    width: int
    starts: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    records: int = 1
    steps: int = 1
    proposals: tuple[Proposal, ...] = ()
    screen: Screen | None = None

    @property
    def walkers(self) -> int:
        return len(self.seeds)

    @property
    def group_size(self) -> int:
        return self.walkers // max(1, len(self.proposals))

    def part(self, start: int, stop: int) -> "Job":
        """Return some consecutive walkers of one group as a job of their own."""
        group = start // self.group_size
        return replace(
            self,
            seeds=self.seeds[start:stop],
            starts=self.starts[start:stop],
            proposals=self.proposals[group : group + 1],
        )

    def blank(self) -> "Outcome":
        """Allocate the outcome."""
        shape = (len(self.proposals[0].scales) if self.proposals else 1, REFRESHED + 1)
        rows = np.zeros((self.walkers, self.records, self.width))
        return Outcome(rows, np.zeros(shape, np.int64), np.zeros(self.walkers, bool))


class Outcome(NamedTuple):
    """What a job returned, and which of its walkers have finished."""

    rows: np.ndarray
    tally: np.ndarray
    done: np.ndarray

    def count(self, column: int) -> int:
        return int(self.tally[:, column].sum())

    def resembles(self, other: "Outcome") -> bool:
        return (self.rows.shape, self.tally.shape) == (other.rows.shape, other.tally.shape)


Runner = Callable[[Job], Outcome]


def walker_seeds(rng: np.random.Generator, walkers: int) -> np.ndarray:
    """Draw the state of each walker's random stream."""
    return rng.integers(2**64, size=(walkers, 4), dtype=np.uint64)


def run_walkers(machine: Machine, job: Job) -> Outcome:
    """Run a job with at most one proposal, here and now."""
    outcome = job.blank()
    limits = np.concatenate([[-np.inf], job.level.thresholds])
    if job.kind == "walk":
        [proposal] = job.proposals
        finished = _walk(
            machine,
            (proposal.addresses(), *proposal[1:]),
            limits,
            job.level.temperature,
            job.level.pooled,
            job.starts,
            job.seeds,
            job.steps,
            np.empty((3, job.width)),
            *outcome[:2],
        )
    elif job.kind == "record":
        finished = _record(machine, job.starts, job.seeds, outcome.rows)
    else:
        starts = job.starts if job.kind == "evaluate" else np.empty((0, 0))
        screen = (bool(job.screen), *(job.screen or NO_SCREEN).for_kernels())
        finished = _fill(
            machine, limits, job.kind == "reject", starts, screen, job.seeds, *outcome[:2]
        )
    outcome.done[:] = finished
    return outcome


@subroutine
def _evaluate(
    density: np.ndarray,
    dimension: int,
    limits: np.ndarray,
    row: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Fill in a row from its position, count the evaluation, and turn NaN into zero weight."""
    first, last = dimension + 2, dimension + 1 + len(limits)
    row[dimension] = row[dimension + 1] = -np.inf
    row[first:last] = np.inf
    for j in range(dimension):
        if not np.isfinite(row[j]):
            return PRIOR_REJECTED
    status = invoke(density, row[:dimension], limits, row[dimension:], rng)
    if status == ABORTED:
        return status
    if status == PRIOR_REJECTED or not np.isfinite(row[dimension]):
        row[dimension] = -np.inf
        return PRIOR_REJECTED
    failed = status > ABORTED
    if not row[dimension + 1] < np.inf:
        row[dimension + 1], failed = -np.inf, True
    for column in range(first, last):
        if np.isnan(row[column]):
            row[column], failed = np.inf, True
    counts[EVALUATED] += 1
    counts[FAILED] += failed
    return status


@subroutine
def _admits(row: np.ndarray, dimension: int, limits: np.ndarray, pooled: bool) -> bool:
    """Say whether a row's discrepancies lie within the thresholds."""
    total = 0.0
    for k in range(1, len(limits)):
        discrepancy = row[dimension + 1 + k]
        total = total + discrepancy if pooled else discrepancy
        if total > limits[k]:
            return False
    return True


@kernel
def _fill(
    machine: Machine,
    limits: np.ndarray,
    until_admitted: bool,
    starts: np.ndarray,
    screen: tuple,
    seeds: np.ndarray,
    rows: np.ndarray,
    tally: np.ndarray,
) -> bool:
    """Evaluate given positions, or draws from the prior if none are given."""
    machine, limits, screen, rows, tally = borrowed((machine, limits, screen, rows, tally))
    density, prior, dimension, _, rng, rng_state, stop, allowance = machine
    screened, guess, warp, weights, cutoff, floor = screen
    counts, chance = tally[0], 1.0
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        for record in range(rows.shape[1]):
            row = rows[walker, record]
            position = row[:dimension]
            while True:
                if stop[0] or counts[EVALUATED] >= allowance:
                    return False
                counts[PROPOSED] += 1
                if len(starts):
                    for j in range(dimension):
                        position[j] = starts[walker, j]
                else:
                    position[:] = np.nan
                    if invoke(prior, position, limits, position, rng) == ABORTED:
                        return False
                if guess:
                    chance = chance_of_a_look(call(guess, (position, warp, weights)), cutoff, floor)
                    if rng.random() >= chance:
                        continue
                if screened:
                    row[-1] = chance
                status = _evaluate(density, dimension, limits, row, counts, rng)
                if status == ABORTED:
                    return False
                if status == COMPLETE or not until_admitted:
                    break
    return True


@kernel
def _record(machine: Machine, starts: np.ndarray, seeds: np.ndarray, rows: np.ndarray) -> bool:
    """Compute named values at each position; those that fail are NaN."""
    function, _, _, _, rng, rng_state, stop, _ = machine
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        row = rows[walker, 0]
        row[:] = np.nan
        if stop[0] or invoke(function, starts[walker], row[:0], row, rng) == ABORTED:
            return False
    return True


@kernel
def _walk(
    machine: Machine,
    proposal: tuple,
    limits: np.ndarray,
    temperature: float,
    pooled: bool,
    starts: np.ndarray,
    seeds: np.ndarray,
    steps: int,
    work: np.ndarray,
    rows: np.ndarray,
    tally: np.ndarray,
) -> bool:
    """Make Metropolis-Hastings moves, each by an arm picked independently at random."""
    machine, proposal, limits, tally, work = borrowed((machine, proposal, limits, tally, work))
    density, prior, dimension, has_likelihood, rng, rng_state, stop, allowance = machine
    addresses, scales, cumulative, bounds, tables, spread = proposal
    tempered = has_likelihood and temperature > 0
    current, candidate, born = work[0], work[1], work[2, :dimension]
    here, there = current[:dimension], candidate[:dimension]
    evaluations = 0
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        _copy(starts[walker], current)
        born[:] = -steps
        for record in range(rows.shape[1]):
            for step in range(record * steps, (record + 1) * steps):
                if stop[0] or evaluations >= allowance:
                    return False
                arm, pick = 0, rng.random()
                while cumulative[arm] < pick:
                    arm += 1
                counts = tally[arm]
                counts[PROPOSED] += 1
                _copy(here, there)
                # The candidate's log density has to exceed this.
                needed = -rng.standard_exponential()
                if addresses[arm]:
                    table = tables[bounds[arm, 0] : bounds[arm, 1]]
                    log_ratio = call(addresses[arm], (here, there, scales[arm], table, rng))
                    if not np.isfinite(log_ratio):
                        continue
                    needed += current[dimension] - log_ratio
                    limits[0] = -np.inf if tempered else needed
                else:
                    if invoke(prior, here, limits, there, rng) == ABORTED:
                        return False
                    limits[0] = -np.inf

                status = _evaluate(density, dimension, limits, candidate, counts, rng)
                if status == ABORTED:
                    return False
                if status == PRIOR_REJECTED:
                    continue
                evaluations += 1
                if not _admits(candidate, dimension, limits, pooled):
                    continue
                reached = candidate[dimension] if addresses[arm] else 0.0
                if tempered:
                    reached += temperature * (candidate[dimension + 1] - current[dimension + 1])
                if reached > needed:
                    counts[ACCEPTED] += 1
                    refreshed = _refresh(born, step, here, there, spread)
                    counts[REFRESHED] += int(refreshed / steps / REFRESHED_UNIT)
                    _copy(candidate, current)
            _copy(current, rows[walker, record])
    return True


@subroutine
def _refresh(
    born: np.ndarray, step: int, here: np.ndarray, there: np.ndarray, spread: np.ndarray
) -> float:
    """Credit a jump with the age that it takes off the coordinates, and make them that younger.

    A jump as long as that between independent draws resets a coordinate's age. Squared distance
    alone would favour moves that carry most particles far and leave the rest stuck.
    """
    total = 0.0
    for j in range(len(born)):
        removed = (step - born[j]) * min(((there[j] - here[j]) / spread[j]) ** 2 / 2, 1.0)
        born[j] += removed
        total += removed
    return total / len(born)


@subroutine
def _copy(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy a vector; slice assignment takes seconds to compile and checks for overlap."""
    for i in range(len(source)):
        destination[i] = source[i]
