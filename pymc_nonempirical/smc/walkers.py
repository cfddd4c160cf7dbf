"""The compiled loops that draw, evaluate and move the walkers of a `Job`."""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.native.abi import ABORTED, COMPLETE, OUT_OF_RANGE, PRIOR_REJECTED, invoke
from pymc_nonempirical.native.calls import borrowed, call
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
from pymc_nonempirical.smc.particles import LOG_LIKELIHOOD, LOG_PRIOR

# Counts are integers, so `_refresh`'s fractions are counted in this unit.
REFRESHED_UNIT = 2.0**-24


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


@kernel
def fill(
    machine: Machine,
    limits: np.ndarray,
    until_admitted: bool,
    starts: np.ndarray,
    seeds: np.ndarray,
    rows: np.ndarray,
    all_counts: np.ndarray,
) -> float:
    """Evaluate given positions, or draws from the prior if none are given."""
    machine, limits, rows, all_counts = borrowed((machine, limits, rows, all_counts))
    density, prior, dimension, _, rng, rng_state, branches, stop, allowance, culprit = machine
    counts = all_counts[0]
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        for kept in range(rows.shape[1]):
            row = rows[walker, kept]
            position = row[:dimension]
            while True:
                if stop[0] or counts[EVALUATED] >= allowance:
                    return ABORTED
                counts[PROPOSED] += 1
                if len(starts):
                    _copy(starts[walker], position)
                elif _draw(prior, position, limits, rng) == ABORTED:
                    return ABORTED
                status = evaluate(density, dimension, branches, limits, row, counts, rng)
                # A given position may lie far outside the prior, where a bad index is no bug.
                if status == ABORTED or (status == OUT_OF_RANGE and not len(starts)):
                    _copy(position, culprit)
                    return status
                if status == COMPLETE or not until_admitted:
                    break
    return COMPLETE


@kernel
def record(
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
def walk(
    machine: Machine,
    proposals: tuple,
    level: Evaluator,
    settings: tuple,
    starts: np.ndarray,
    seeds: np.ndarray,
    rows: np.ndarray,
    all_counts: np.ndarray,
) -> float:
    """Make Metropolis-Hastings moves, each by a proposal picked independently at random."""
    machine, proposals, level, settings, all_counts = borrowed(
        (machine, proposals, level, settings, all_counts)
    )
    (limits, temperature), (pooled, steps, work) = level[1:3], settings
    density, prior, dimension, has_likelihood, rng, rng_state, branches = machine[:7]
    stop, allowance, culprit = machine[7:]
    addresses, own_evaluations, scales, cumulative, bounds, tables, spread = proposals
    tempered = has_likelihood and temperature > 0
    prior_decides = not tempered and not len(level.branching) and not level.log_reference
    current, candidate, born = work[0], work[1], work[2, :dimension]
    here, there = current[:dimension], candidate[:dimension]
    at_here, at_there = current[dimension:], candidate[dimension:]
    evaluations = 0
    for walker in range(len(seeds)):
        reseed(rng_state, seeds[walker])
        _copy(starts[walker], current)
        born[:] = -steps
        tilt_here = log_tilt(level, here, at_here)
        for kept in range(rows.shape[1]):
            for step in range(kept * steps, (kept + 1) * steps):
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
                        evaluator = Evaluator(*(*level[:-1], counts))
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
            _copy(current, rows[walker, kept])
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
