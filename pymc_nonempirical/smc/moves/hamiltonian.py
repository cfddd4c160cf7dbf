"""Hamiltonian moves that reflect at the limits of the constraints."""

import numpy as np

from pymc_nonempirical.native.abi import COMPLETE, invoke
from pymc_nonempirical.native.calls import call
from pymc_nonempirical.native.jit import subroutine
from pymc_nonempirical.smc import gaussian
from pymc_nonempirical.smc.evaluation import EVALUATED, Evaluator
from pymc_nonempirical.smc.gaussian_fit import Gaussian, fit_gaussian
from pymc_nonempirical.smc.moves.cushions import cushion, cushions_at
from pymc_nonempirical.smc.moves.interface import Move, TrainingSet
from pymc_nonempirical.smc.moves.reflection import drift_among_flat_walls
from pymc_nonempirical.smc.reference import leading_gaussian
from pymc_nonempirical.smc.tables import floats, indices, pack
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walls import OWNERS, ROW_STARTS, Walls

# The fields of the dynamics: the step and the duration, the metric as a `gaussian` table, its
# diagonal if that is all of it, a mask of the coordinates that move, the walls, and their cushions.
TIMES, METRIC, VARIANCES, MOVED, WALLS, CUSHIONS = range(6)
# What a trajectory reports: its gradients and reflections, and the cosine of the angle between its
# displacement and its last velocity.
GRADIENTS, REFLECTIONS, STRAIGHTNESS = range(3)
MOST_LEAPFROGS = 512
# A quarter of an orbit, which makes a standard normal forget its start.
QUARTER_TURN = np.pi / 2


def dynamics_table(
    target: Target, metric: Gaussian, step: float, duration: float, cushioned: Walls
) -> np.ndarray:
    """Return the table that `trajectory` reads, with cushions at some flat walls."""
    moved, variances = np.zeros((2, target.dimension))
    moved[metric.order], variances[metric.order] = 1, metric.scales**2
    diagonal = variances[:0] if metric.slopes.nnz else variances
    walls = (target.walls.table, cushions_at(cushioned, diagonal))
    return pack(np.array([step, duration]), metric.table(), diagonal, moved, *walls)


@subroutine
def _acceleration(
    dynamics: np.ndarray,
    reference: np.ndarray,
    evaluator: Evaluator,
    position: np.ndarray,
    arrays: tuple,
    rng: np.random.Generator,
) -> bool:
    """Write the model's gradient, and the metric times the level's; say if they are finite."""
    (gradient, acceleration, controls), temperature = arrays, evaluator.temperature
    controls[0] = 1.0 if len(reference) else temperature
    evaluator.counts[EVALUATED] += 1
    if invoke(evaluator.gradient, position, controls, gradient, rng) != COMPLETE:
        return False
    variances, total = floats(dynamics, VARIANCES), 0.0
    factors = variances if len(variances) else floats(dynamics, MOVED)
    if len(reference):
        gaussian.log_gaussian(reference, position, acceleration)
        for j in range(len(position)):
            acceleration[j] += temperature * (gradient[j] - acceleration[j])
    force = acceleration if len(reference) else gradient
    for j in range(len(position)):
        acceleration[j] = factors[j] * force[j]
    if not len(variances):
        gaussian.colour_transposed(floats(dynamics, METRIC), acceleration)
        gaussian.colour(floats(dynamics, METRIC), acceleration)
    for j in range(len(position)):
        total += not abs(acceleration[j]) < np.inf
    return total == 0


def trajectory(
    dynamics: np.ndarray,
    reference: np.ndarray,
    evaluator: Evaluator,
    ends: tuple,
    times: tuple,
    reports: tuple,
    rng: np.random.Generator,
) -> float:
    """Follow the leapfrog integrator from ``ends[0]``, and return the fall in kinetic energy.

    ``ends[1]`` arrives as a copy of the start and is moved. ``times`` holds the longest step, the
    mean duration and the most steps. ``reports`` receives the last gradient and the statistics.
    """
    (start, position), (step, duration, most), (gradient, report) = ends, times, reports
    metric, walls, moved = (
        floats(dynamics, METRIC),
        floats(dynamics, WALLS),
        floats(dynamics, MOVED),
    )
    # Jitter keeps the duration from matching a period, and the step from always being too long.
    duration, step = duration * (0.6 + 0.8 * rng.random()), step * (0.8 + 0.4 * rng.random())
    steps = int(min(np.ceil(duration / step), most))
    step, owners = min(step, duration / steps), indices(walls, OWNERS)
    velocity, acceleration = np.empty(len(position)), np.empty(len(position))
    arrays, energy = (gradient, acceleration, np.zeros(len(evaluator.limits))), 0.0
    work = (np.empty(len(position)), np.empty(2 * len(owners)))
    for j in range(len(position)):
        velocity[j] = moved[j] * rng.standard_normal()
        energy += velocity[j] ** 2 / 2
    gaussian.colour(metric, velocity)
    is_open = is_met = True
    for owner in owners:
        is_open &= evaluator.limits[1 + np.int64(owner)] == np.inf
        is_met &= evaluator.limits[1 + np.int64(owner)] == 0
    is_flat = is_met and len(indices(walls, ROW_STARTS)) > 0
    diagonal, cushions = floats(dynamics, VARIANCES), floats(dynamics, CUSHIONS)

    report[:] = 0
    for taken in range(steps + 1):
        report[GRADIENTS] += 1
        if not _acceleration(dynamics, reference, evaluator, position, arrays, rng):
            return -np.inf
        if is_met and len(cushions):
            cushion(cushions, diagonal, position, step, acceleration)
        kick, reflections = step if 0 < taken < steps else step / 2, 0
        for j in range(len(position)):
            velocity[j] += kick * acceleration[j]
        if taken == steps:
            break
        if is_open:
            for j in range(len(position)):
                position[j] += step * velocity[j]
        elif is_flat:
            reflections = drift_among_flat_walls(
                walls, metric, diagonal, position, velocity, step, work
            )
        else:
            line = (walls, metric, evaluator, position, velocity, step, rng)
            reflections = int(call(evaluator.curved_drift, line))
        if reflections < 0:
            return -np.inf
        report[REFLECTIONS] += reflections

    displacement, speed = acceleration, gaussian.inner_product(metric, velocity, velocity)
    for j in range(len(position)):
        displacement[j] = position[j] - start[j]
    lengths = np.sqrt(speed * gaussian.inner_product(metric, displacement, displacement))
    report[STRAIGHTNESS] = gaussian.inner_product(metric, displacement, velocity) / lengths
    return energy - speed / 2


def hamiltonian(
    here: np.ndarray,
    there: np.ndarray,
    scale: float,
    table: np.ndarray,
    rng: np.random.Generator,
    evaluator: Evaluator,
) -> float:
    """Follow a trajectory with the step multiplied by ``scale``."""
    dynamics, reference = floats(table, 0), floats(table, 1)
    learned, reports = floats(dynamics, TIMES), (np.empty(len(here)), np.empty(STRAIGHTNESS + 1))
    times = (scale * learned[0], learned[1], float(MOST_LEAPFROGS))
    return call(
        evaluator.trajectory, (dynamics, reference, evaluator, (here, there), times, reports, rng)
    )


def hamiltonian_move(target: Target) -> Move:
    """Return the move for a model that has a gradient."""

    def fit(training: TrainingSet) -> np.ndarray:
        dynamics = training.dynamics
        if not len(dynamics):
            metric = fit_gaussian(training.points, training.effective, target.smooth)
            # The step for a standard normal; the scales find how much shorter it must be.
            step = target.dimension**-0.25
            dynamics = dynamics_table(target, metric, step, QUARTER_TURN, target.walls)
        is_tempered = training.level.temperature < 1
        return pack(dynamics, leading_gaussian(training.reference)[: None if is_tempered else 0])

    cost, evaluations = 0.1 * target.dimension, MOST_LEAPFROGS + 1
    return Move("Hamiltonian", hamiltonian, fit, (1, 0.4, 0.12), cost, evaluations)
