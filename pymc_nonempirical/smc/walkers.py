"""The compiled loops that draw, evaluate and move the walkers of a `Job`."""

from typing import NamedTuple

import numba
import numpy as np

from pymc_nonempirical.native.abi import ABORTED, COMPLETE, OUT_OF_RANGE, PRIOR_REJECTED, invoke
from pymc_nonempirical.native.calls import VECTOR, borrowed, call, entry_point
from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.native.streams import reseed
from pymc_nonempirical.smc.evaluation import (
    ACCEPTED,
    EVALUATED,
    PROPOSED,
    REFRESHED,
    Evaluator,
    admits,
    evaluate,
    log_tilt,
)
from pymc_nonempirical.smc.jobs import Job, Outcome
from pymc_nonempirical.smc.optimiser import climb
from pymc_nonempirical.smc.particles import LOG_LIKELIHOOD, LOG_PRIOR, as_rows
from pymc_nonempirical.smc.reference import log_reference_by_address
from pymc_nonempirical.smc.screen import NO_SCREEN, chance_of_evaluation

# Counts are integers, so `_refresh`'s fractions are counted in this unit.
REFRESHED_UNIT = 2.0**-24
BY_ADDRESS = numba.float64(VECTOR, VECTOR)


class Machine(NamedTuple):
    """A model, ready to be called by one task."""

    #: The handles of the job's program and of the one that draws from the prior.
    program: np.ndarray
    prior: np.ndarray
    dimension: int
    has_likelihood: bool
    rng: np.random.Generator
    rng_state: np.ndarray
    branches: int
    #: Setting this one element makes the task give up.
    stop: np.ndarray
    #: The task also gives up rather than evaluate the model more often than this.
    allowance: int
    #: Receives the position at which an index was out of range.
    culprit: np.ndarray


def run_walkers(machine: Machine, job: Job) -> tuple[Outcome, float]:
    """Run a job with at most one mixture of proposals, here and now; also return its status."""
    outcome, level = job.blank(), job.level
    rows, limits = as_rows(outcome.results), np.append(-np.inf, level.thresholds)
    if job.kind == "walk":
        [mixture] = job.proposals
        thresholds, boosts, starts = level.branching
        branching = np.column_stack([thresholds, boosts, np.isin(np.arange(len(boosts)), starts)])
        is_tilted = len(job.reference) and level.temperature < 1
        address = entry_point(log_reference_by_address, BY_ADDRESS) if is_tilted else 0
        tilt = (branching.ravel(), address, job.reference)
        walk = (level.temperature, level.pooled, tilt, job.steps, np.empty((4, rows.shape[-1])))
        proposals = mixture.for_kernels()
        status = _walk(
            machine, proposals, limits, walk, job.starts, job.seeds, rows, outcome.counts
        )
    elif job.kind == "climb":
        status = _climb_all(machine, job, outcome)
    elif job.kind in ("gradient", "record"):
        controls = np.append(level.temperature, level.thresholds)
        status = _record(machine, controls, job.starts, job.seeds, rows)
    else:
        screen = (bool(job.screen), *(job.screen or NO_SCREEN).for_kernels())
        rejects = job.kind == "reject"
        status = _fill(
            machine, limits, rejects, job.starts, screen, job.seeds, rows, outcome.counts
        )
    outcome.done[:] = status == COMPLETE
    return outcome, status


class _AbortedError(Exception):
    pass


def _climb_all(machine: Machine, job: Job, outcome: Outcome) -> float:
    """Run an optimiser from each start."""
    limits, screen = np.append(-np.inf, job.level.thresholds), (False, *NO_SCREEN.for_kernels())
    seeds = np.repeat(job.seeds[:1], 1 + machine.dimension, axis=0)

    def evaluate_all(positions: np.ndarray) -> np.ndarray:
        particles = np.zeros((len(positions), 1), job.returns)
        where = (positions, screen, seeds[: len(positions)], as_rows(particles), outcome.counts)
        if _fill(machine, limits, False, *where) == ABORTED:
            raise _AbortedError
        return particles[:, 0]

    steps = job.steps // (1 + machine.dimension)
    try:
        for walker, row in enumerate(job.starts):
            seeds[:] = job.seeds[walker]
            start, scale = np.split(row, 2)
            outcome.results[walker] = climb(evaluate_all, start, scale, steps)
    except _AbortedError:
        return ABORTED
    return COMPLETE


@kernel
def _fill(
    machine: Machine,
    limits: np.ndarray,
    until_admitted: bool,
    starts: np.ndarray,
    screen: tuple,
    seeds: np.ndarray,
    rows: np.ndarray,
    all_counts: np.ndarray,
) -> float:
    """Evaluate given positions, or draws from the prior if none are given."""
    machine, limits, screen, rows, all_counts = borrowed(
        (machine, limits, screen, rows, all_counts)
    )
    density, prior, dimension, _, rng, rng_state, branches, stop, allowance, culprit = machine
    screened, guess, warp, weights, cutoff, floor = screen
    counts, chance = all_counts[0], 1.0
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        for record in range(rows.shape[1]):
            row = rows[walker, record]
            position = row[:dimension]
            while True:
                if stop[0] or counts[EVALUATED] >= allowance:
                    return ABORTED
                counts[PROPOSED] += 1
                if len(starts):
                    _copy(starts[walker], position)
                elif _draw(prior, position, limits, rng) == ABORTED:
                    return ABORTED
                if guess:
                    log_guess = call(guess, (position, warp, weights))
                    chance = chance_of_evaluation(log_guess, cutoff, floor)
                    if rng.random() >= chance:
                        continue
                if screened:
                    row[-1] = chance
                status = evaluate(density, dimension, branches, limits, row, counts, rng)
                # A given position may lie far outside the prior, where a bad index is no bug.
                if status == ABORTED or (status == OUT_OF_RANGE and not len(starts)):
                    _copy(position, culprit)
                    return status
                if status == COMPLETE or not until_admitted:
                    break
    return COMPLETE


@kernel
def _record(
    machine: Machine, controls: np.ndarray, starts: np.ndarray, seeds: np.ndarray, rows: np.ndarray
) -> float:
    """Compute a program's outputs at each position; those that fail are NaN."""
    program, _, _, _, rng, rng_state, _, stop, _, culprit = machine
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        row = rows[walker, 0]
        row[:] = np.nan
        status = ABORTED if stop[0] else invoke(program, starts[walker], controls, row, rng)
        if status in (ABORTED, OUT_OF_RANGE):
            _copy(starts[walker], culprit)
            return status
    return COMPLETE


@kernel
def _walk(
    machine: Machine,
    proposals: tuple,
    limits: np.ndarray,
    walk: tuple,
    starts: np.ndarray,
    seeds: np.ndarray,
    rows: np.ndarray,
    all_counts: np.ndarray,
) -> float:
    """Make Metropolis-Hastings moves, each by a proposal picked independently at random."""
    held = borrowed((machine, proposals, limits, walk, all_counts))
    machine, proposals, limits, (temperature, pooled, tilt, steps, work), all_counts = held
    density, prior, dimension, has_likelihood, rng, rng_state, branches = machine[:7]
    stop, allowance, culprit = machine[7:]
    addresses, own_evaluations, scales, cumulative, bounds, tables, spread = proposals
    tempered = has_likelihood and temperature > 0
    prior_decides = not tempered and not len(tilt[0]) and not tilt[1]
    current, candidate, born = work[0], work[1], work[2, :dimension]
    here, there = current[:dimension], candidate[:dimension]
    at_here, at_there = current[dimension:], candidate[dimension:]
    evaluations, level = 0, Evaluator(density, limits, temperature, *tilt, work[3], all_counts[0])  # type: ignore[call-arg]
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        _copy(starts[walker], current)
        born[:] = -steps
        tilt_here = log_tilt(level, here, at_here)
        for record in range(rows.shape[1]):
            for step in range(record * steps, (record + 1) * steps):
                if stop[0] or evaluations >= allowance:
                    return ABORTED
                chosen, pick = 0, rng.random()
                while cumulative[chosen] <= pick:
                    chosen += 1
                counts = all_counts[chosen]
                counts[PROPOSED] += 1
                _copy(here, there)
                # The candidate's log density has to exceed this.
                needed = -rng.standard_exponential()
                if addresses[chosen]:
                    table = tables[bounds[chosen, 0] : bounds[chosen, 1]]
                    if own_evaluations[chosen]:
                        evaluations -= counts[EVALUATED]
                        evaluator = Evaluator(density, limits, temperature, *tilt, work[3], counts)  # type: ignore[call-arg]
                        arguments = (here, there, scales[chosen], table, rng, evaluator)
                        log_ratio = call(addresses[chosen], arguments)
                        evaluations += counts[EVALUATED]
                    else:
                        log_ratio = call(
                            addresses[chosen], (here, there, scales[chosen], table, rng)
                        )
                    if not np.isfinite(log_ratio):
                        continue
                    needed += at_here[LOG_PRIOR] - log_ratio
                elif _draw(prior, there, limits, rng) == ABORTED:
                    return ABORTED
                limits[0] = needed if addresses[chosen] and prior_decides else -np.inf

                status = evaluate(density, dimension, branches, limits, candidate, counts, rng)
                if status == PRIOR_REJECTED:
                    continue
                reached = at_there[LOG_PRIOR] if addresses[chosen] else 0.0
                # A bad index is a bug only where the prior would let the walker go.
                if status == ABORTED or (status == OUT_OF_RANGE and reached > needed):
                    _copy(there, culprit)
                    return status
                evaluations += 1
                if not admits(at_there, limits, pooled):
                    continue
                if tempered:
                    reached += temperature * (at_there[LOG_LIKELIHOOD] - at_here[LOG_LIKELIHOOD])
                tilt_there = log_tilt(level, there, at_there)
                if reached + tilt_there - tilt_here > needed:
                    tilt_here = tilt_there
                    counts[ACCEPTED] += 1
                    refreshed = _refresh(born, step, here, there, spread)
                    counts[REFRESHED] += int(refreshed / steps / REFRESHED_UNIT)
                    _copy(candidate, current)
            _copy(current, rows[walker, record])
    return COMPLETE


@subroutine
def _draw(
    prior: np.ndarray, position: np.ndarray, limits: np.ndarray, rng: np.random.Generator
) -> float:
    """Overwrite a position with a draw from the prior, which is NaN if it fails."""
    position[:] = np.nan
    return invoke(prior, position, limits, position, rng)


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
