"""The compiled side of the evaluator: one position in, a particle and a status out."""

from typing import NamedTuple

import numba
import numpy as np

from pymc_nonempirical.native import abi
from pymc_nonempirical.native.calls import INTEGERS, VECTOR, call
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc.particles import DISCREPANCIES, LOG_LIKELIHOOD, LOG_PRIOR

# What is counted for each proposal. From VIOLATED on, there is a column for each constraint, of
# the evaluations that broke it. See `walkers._refresh` for REFRESHED.
PROPOSED, EVALUATED, FAILED, ACCEPTED, REFRESHED, VIOLATED = range(6)


@subroutine
def evaluate(
    density: np.ndarray,
    dimension: int,
    branches: int,
    limits: np.ndarray,
    row: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Fill in a row from its position, count the evaluation, and turn NaN into zero weight.

    ``limits`` holds a floor for the log prior, then the thresholds. The evaluation stops at the
    first of them that the position fails.
    """
    results, constraints = row[dimension:], len(limits) - 1
    results[LOG_PRIOR] = results[LOG_LIKELIHOOD] = -np.inf
    results[DISCREPANCIES : DISCREPANCIES + constraints + branches] = np.inf
    for j in range(dimension):
        if not np.isfinite(row[j]):
            return abi.PRIOR_REJECTED
    status = abi.invoke(density, row[:dimension], limits, results, rng)
    if status == abi.ABORTED:
        return status
    failed = status in (abi.FAILED, abi.OUT_OF_RANGE)
    if status == abi.PRIOR_REJECTED or not np.isfinite(results[LOG_PRIOR]):
        results[LOG_PRIOR] = -np.inf
        counts[EVALUATED] += failed
        counts[FAILED] += failed
        return abi.PRIOR_REJECTED
    if not results[LOG_LIKELIHOOD] < np.inf:
        results[LOG_LIKELIHOOD], failed = -np.inf, True
    for k in range(constraints):
        if np.isnan(results[DISCREPANCIES + k]):
            results[DISCREPANCIES + k], failed = np.inf, True
        counts[VIOLATED + k] += 0 < results[DISCREPANCIES + k] < np.inf
    for column in range(DISCREPANCIES + constraints, DISCREPANCIES + constraints + branches):
        if np.isnan(results[column]):
            results[column] = np.inf
    counts[EVALUATED] += 1
    counts[FAILED] += failed
    return status


@subroutine
def admits(results: np.ndarray, limits: np.ndarray, pooled: bool) -> bool:
    """Say whether the discrepancies in a row's results lie within the thresholds."""
    total = 0.0
    for k in range(len(limits) - 1):
        discrepancy = results[DISCREPANCIES + k]
        total = total + discrepancy if pooled else discrepancy
        if total > limits[1 + k]:
            return False
    return True


@subroutine
def log_boost(results: np.ndarray, limits: np.ndarray, branching: np.ndarray) -> float:
    """Return the log of a `Branching`'s factor, from rows (threshold, log boost, is first)."""
    first, total, best = DISCREPANCIES + len(limits) - 1, 0.0, 0.0
    for b in range(len(branching) // 3):
        if branching[3 * b + 2]:
            total, best = total + best, -np.inf
        if results[first + b] <= branching[3 * b]:
            best = max(best, branching[3 * b + 1])
    return total + best


class Evaluator(NamedTuple):
    """What a move needs in order to call `log_density`."""

    density: np.ndarray
    limits: np.ndarray
    temperature: float
    branching: np.ndarray
    #: The address of a function that evaluates the reference, or else 0, and its table.
    log_reference: int
    reference: np.ndarray
    #: The handles of the programs of `model.gradients`.
    gradient: np.ndarray
    gaps: np.ndarray
    normals: np.ndarray
    #: The handle of the program of `model.hierarchy`.
    hierarchy: np.ndarray
    #: The addresses of two large functions of Hamiltonian moves, compiled only if they are needed.
    trajectory: int
    curved_drift: int
    row: np.ndarray
    counts: np.ndarray


EVALUATOR = numba.types.NamedTuple(
    [
        INTEGERS,
        VECTOR,
        numba.float64,
        VECTOR,
        numba.int64,
        VECTOR,
        *[INTEGERS] * 4,
        numba.int64,
        numba.int64,
        VECTOR,
        INTEGERS,
    ],
    Evaluator,
)


@subroutine
def log_tilt(evaluator: Evaluator, position: np.ndarray, results: np.ndarray) -> float:
    """Return the log of a level's density over prior x likelihood^temperature."""
    tilt = log_boost(results, evaluator.limits, evaluator.branching)
    if evaluator.log_reference:
        log_reference = call(evaluator.log_reference, (evaluator.reference, position))
        tilt += (1 - evaluator.temperature) * (log_reference - results[LOG_PRIOR])
    return tilt


@subroutine
def log_density(evaluator: Evaluator, position: np.ndarray, rng: np.random.Generator) -> float:
    """Return the log density of the current level at a position. The move is charged for it."""
    density, limits, temperature, branching = evaluator[:4]
    row, counts = evaluator.row, evaluator.counts
    for j in range(len(position)):
        row[j] = position[j]
    limits[0], results = -np.inf, row[len(position) :]
    status = evaluate(density, len(position), len(branching) // 3, limits, row, counts, rng)
    if status in (abi.PRIOR_REJECTED, abi.ABORTED) or not admits(results, limits, False):
        return -np.inf
    tempered = temperature * results[LOG_LIKELIHOOD] if temperature else 0.0
    return results[LOG_PRIOR] + tempered + log_tilt(evaluator, position, results)
