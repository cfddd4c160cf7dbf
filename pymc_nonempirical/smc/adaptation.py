"""Walkers that tune their own Hamiltonian moves as they go. Their draws serve only for fitting."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from pymc_nonempirical.native.calls import borrowed, call
from pymc_nonempirical.native.jit import kernel, subroutine
from pymc_nonempirical.native.streams import reseed
from pymc_nonempirical.smc import gaussian
from pymc_nonempirical.smc.evaluation import PROPOSED, Evaluator, log_density
from pymc_nonempirical.smc.moves.hamiltonian import (
    GRADIENTS,
    METRIC,
    STRAIGHTNESS,
    TIMES,
    WALLS,
)
from pymc_nonempirical.smc.moves.interface import heavy_tailed
from pymc_nonempirical.smc.moves.reflection import gaps_at, normal_at
from pymc_nonempirical.smc.moves.rescaling import rescale_family
from pymc_nonempirical.smc.tables import floats

# The chance of acceptance to aim for, and the straightness: 0.7 is a quarter of a normal's orbit.
ACCEPTANCE, AIMED_STRAIGHTNESS = 0.8, 0.6
# A trajectory whose energy is off by this much has met a region that its step can never enter,
# such as a stiff tail. The log of the step then falls by this much, so that few do.
DIVERGENT, RETREAT = 10.0, 1.0
# A trajectory of more steps than this that does poorly is checked at half the step. Its error
# is the same there if it changes by less than this share.
CHECKED_STEPS, SAME_ERROR = 30, 0.25
# The rate of learning falls from the first figure to the second within a walk.
FIRST_RATE, LAST_RATE = 2.0, 0.25
# After each trajectory come up to this many random steps without a gradient, and of rescalings.
NUDGES, UNIT = 20, 0.35
# Starts are pushed this far inside the walls, in each wall's unit, or less if there is no room.
CLEARANCES = (0.1, 1e-3, 1e-6)
MOST_PUSHES = 3000
# The columns of a record that follow the position and the gradient.
LOG_DENSITY, STEP, DURATION, REPORT = range(4)


def record_type(dimension: int) -> np.dtype:
    """Return the type of what an adapting walker records after each trajectory."""
    numbers = ["log_density", "step", "duration", "gradients", "reflections", "straightness"]
    vectors = [(name, float, (dimension,)) for name in ("position", "gradient")]
    return np.dtype([*vectors, *((name, float) for name in numbers)])


@subroutine
def _follow(
    evaluator: Evaluator, dynamics: np.ndarray, ends: tuple, times: tuple, reports: tuple, rng: Any
) -> tuple[float, float]:
    """Return a trajectory's fall in kinetic energy, and the log density at its end."""
    for j in range(len(ends[0])):
        ends[1][j] = ends[0][j]
    fall = call(
        evaluator.trajectory, (dynamics, dynamics[:0], evaluator, ends, times, reports, rng)
    )
    return fall, log_density(evaluator, ends[1], rng) if fall > -np.inf else -np.inf


@subroutine
def _chance(log_ratio: float) -> float:
    return np.exp(min(log_ratio, 0)) if log_ratio > -np.inf else 0.0


@kernel
def adapt(
    evaluator: Evaluator,
    dynamics: np.ndarray,
    others: tuple,
    most_leapfrogs: int,
    start: np.ndarray,
    stream: tuple,
    rows: np.ndarray,
    stop: np.ndarray,
) -> bool:
    """Walk from one record, tuning the step and the duration; say whether the walk was finished.

    The duration of the dynamics is the least that is tried. ``others`` holds the coordinates that
    have no gradient, and the families of a hierarchy.
    """
    evaluator, dynamics, (rough, families), (rng, rng_state, seed) = borrowed(
        (evaluator, dynamics, others, stream)
    )
    reseed(rng_state, seed)
    dimension, current = (len(start) - REPORT - STRAIGHTNESS - 1) // 2, start.copy()
    here, slope, numbers = (
        current[:dimension],
        current[dimension : 2 * dimension],
        current[2 * dimension :],
    )
    there, gradient, report = here.copy(), slope.copy(), numbers[REPORT:]
    numbers[LOG_DENSITY] = log_density(evaluator, here, rng)
    nudges, units = min(NUDGES, 2 * len(rough)), np.full(dimension, UNIT)
    moves, error = 1 + nudges + min(NUDGES, len(families) // 2), 0.0
    for record in range(len(rows)):
        if stop[0]:
            return False
        for move in range(moves if numbers[LOG_DENSITY] > -np.inf else 0):
            evaluator.counts[PROPOSED] += 1
            if move:
                for j in range(dimension):
                    there[j] = here[j]
                log_ratio = 0.0
                if move > nudges:
                    log_ratio = rescale_family(families, units, there, evaluator, rng)
                else:
                    there[rough[int(rng.random() * len(rough))]] += UNIT * heavy_tailed(rng, 2.0)
                reached = log_density(evaluator, there, rng) if log_ratio > -np.inf else -np.inf
            else:
                state, ends, reports = rng_state.copy(), (here, there), (gradient, report)
                times = (numbers[STEP], numbers[DURATION], float(most_leapfrogs))
                log_ratio, reached = _follow(evaluator, dynamics, ends, times, reports, rng)
                error = log_ratio + reached - numbers[LOG_DENSITY]
                if report[GRADIENTS] > CHECKED_STEPS and -np.inf < error < np.log(ACCEPTANCE):
                    # What is left at half the step is a jump in the density, which no step cures.
                    reseed(rng_state, state)
                    ends, reports = (here, here.copy()), (gradient.copy(), report.copy())
                    times = (times[0] / 2, times[1], 2 * times[2])
                    fall, other = _follow(evaluator, dynamics, ends, times, reports, rng)
                    left = fall + other - numbers[LOG_DENSITY]
                    error -= left if abs(left - error) < -SAME_ERROR * error else 0.0
            chance = _chance(log_ratio + reached - numbers[LOG_DENSITY])
            if rng.random() < chance:
                numbers[LOG_DENSITY] = reached
                for j in range(dimension):
                    here[j], slope[j] = there[j], gradient[j]
            if not move:
                rate = max(FIRST_RATE / np.sqrt(1 + record), LAST_RATE)
                change = rate * (_chance(error) - ACCEPTANCE)
                numbers[STEP] *= np.exp(change if error > -DIVERGENT else min(change, -RETREAT))
                if chance > 0.1 and report[GRADIENTS] <= most_leapfrogs:
                    numbers[DURATION] *= np.exp(rate * (report[STRAIGHTNESS] - AIMED_STRAIGHTNESS))
                numbers[DURATION] = max(numbers[DURATION], floats(dynamics, TIMES)[1])
                numbers[STEP] = min(numbers[STEP], 2 * numbers[DURATION])
        for j in range(len(current)):
            rows[record, j] = current[j]
    return True


@kernel
def _excess(
    evaluator: Evaluator,
    dynamics: np.ndarray,
    position: np.ndarray,
    limits: tuple,
    rng: np.random.Generator,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return half the sum of squares of the gaps beyond a clearance, its gradient, and the gaps."""
    (units, clearance), walls = limits, floats(dynamics, WALLS)
    gaps, weights, gradient = np.zeros(len(units)), np.zeros(len(units)), np.zeros(len(position))
    total = 0.0 if gaps_at(walls, evaluator.gaps, position, gaps, rng) else np.inf
    for wall in range(len(gaps)):
        excess = max(gaps[wall] / units[wall] + clearance, 0)
        total, weights[wall] = total + excess**2 / 2, excess / units[wall]
    normal_at(walls, evaluator.normals, position, weights, gradient, rng)
    return total, gradient, gaps


def push_inside(
    evaluator: Evaluator,
    dynamics: np.ndarray,
    position: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Move a position to the inside of some walls, in place, if an optimiser finds the way."""
    if not count:
        return
    scales, metric = np.ones(len(position)), floats.py_func(dynamics, METRIC)
    order = floats.py_func(metric, gaussian.ORDER).view(np.int64)
    scales[order], units = floats.py_func(metric, gaussian.SCALES), np.ones(count)
    gaps_of = lambda point: _excess(evaluator, dynamics, point, (units, 0.0), rng)[2]
    if (gaps := gaps_of(position)).max(initial=0) <= 0:
        return
    shaken = [
        gaps_of(position + 0.01 * scales * rng.standard_normal(len(scales))) for _ in range(8)
    ]
    units = np.fmax(
        np.sqrt(np.mean(np.square(np.nan_to_num(shaken - gaps)), axis=0)) / 0.01, 1e-100
    )

    for clearance in CLEARANCES:

        def cost(scaled: np.ndarray, clearance: float = clearance) -> tuple[float, np.ndarray]:
            total, gradient, gaps = _excess(
                evaluator, dynamics, scaled * scales, (units, clearance), rng
            )
            # With no slope left, the optimiser stops as soon as it is inside.
            is_inside = gaps.max() < 0
            return (
                (0.0, 0 * scaled)
                if is_inside
                else (total / clearance**2, gradient * scales / clearance**2)
            )

        options = {"maxiter": MOST_PUSHES, "ftol": 1e-7}
        found = minimize(cost, position / scales, jac=True, method="L-BFGS-B", options=options)
        position[:] = found.x * scales
        if found.fun == 0:
            return
