"""The moves that serve any model."""

import numpy as np

from pymc_nonempirical.smc.densities import (
    step_reversibly,
    unwarp_one,
    warp_one,
)
from pymc_nonempirical.smc.moves.hamiltonian import hamiltonian_move
from pymc_nonempirical.smc.moves.interface import Move, TrainingSet, heavy_tailed
from pymc_nonempirical.smc.moves.rescaling import rescaling_move
from pymc_nonempirical.smc.moves.switching import switching_move
from pymc_nonempirical.smc.reference import (
    GAUSSIAN,
    draw_reference,
    log_reference,
    random_part,
    step_in_part,
)
from pymc_nonempirical.smc.target import LARGE, Target

# The best step of a random walk on a Gaussian, times sqrt(dimension) (Gelman et al. 1996).
OPTIMAL_STEP = 2.38
# Redrawn coordinates come from marginals this much wider than the fitted ones, to reach the tails.
WIDENING = 1.1
# Differential evolution takes its differences among about this many points, and varies the length
# of its steps by this standard deviation of the logarithm.
ARCHIVE_SIZE, STEP_JITTER = 500, 0.4
# Only the reference may know how to get from one region to another, so it keeps this share.
REFERENCE_SHARE = 0.3
# Coordinates that have no gradient get about a move each for every trajectory, up to this share.
MOST_ROUGH_SHARE = 0.98


def crank_nicolson(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Step reversibly with respect to a fitted density; at scale 1, draw from it."""
    return step_reversibly(table, there, scale, rng)


def transported_step(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Make a `crank_nicolson` step behind a learned map, so that it follows a ridge or a funnel."""
    return step_in_part(table, there, scale, rng)


def reference_step(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Draw from the reference, which reaches every region found; below scale 1, step in a part."""
    if scale < 1:
        part = random_part(table, rng)
        return -np.inf if part[0] == GAUSSIAN else step_in_part(part, there, scale, rng)
    draw_reference(table, there, rng)
    return log_reference(table, here) - log_reference(table, there)


def redraw_coordinates(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Redraw ``scale`` coordinates from their fitted marginals, a little widened."""
    log_ratio = 0.0
    for _ in range(int(scale)):
        j = int(rng.random() * len(here))
        old, old_slope = warp_one(table, j, there[j])
        new = rng.standard_normal()
        there[j], new_slope = unwarp_one(table, j, WIDENING * new)
        log_ratio += (new**2 - (old / WIDENING) ** 2) / 2 + np.log(new_slope / old_slope)
    return log_ratio


def nudge_coordinate(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Take a heavy-tailed random step in one coordinate. The table holds (coordinate, unit)."""
    row = 2 * int(rng.random() * (len(table) // 2))
    there[int(table[row])] += scale * table[row + 1] * heavy_tailed(rng)
    return 0.0


def differential_evolution(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Add a multiple of the difference of two training points (ter Braak 2006).

    Scale 0 stands for the whole difference, which hops between modes.
    """
    dimension = len(here)
    count = len(table) // dimension
    first, second = int(rng.random() * count), int(rng.random() * count)
    factor = (
        scale * OPTIMAL_STEP / np.sqrt(2 * dimension) * np.exp(STEP_JITTER * rng.standard_normal())
    )
    for j in range(dimension):
        difference = table[first * dimension + j] - table[second * dimension + j]
        there[j] += (factor if scale else 1.0) * difference
    return 0.0


def random_walk(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Take a Gaussian step; the table holds the rows of a square root of its covariance."""
    dimension = len(here)
    for i in range(dimension):
        row, noise = table[i * dimension :], scale * rng.standard_normal()
        for j in range(dimension):
            there[j] += noise * row[j]
    return 0.0


def _covariance_root(training: TrainingSet) -> np.ndarray:
    dimension = training.points.shape[1]
    covariance = np.atleast_2d(np.cov(training.points / training.spread, rowvar=False))
    variances, directions = np.linalg.eigh(covariance * OPTIMAL_STEP**2 / dimension)
    return ((directions * np.sqrt(np.maximum(variances, 0))).T * training.spread).ravel()


def _archive(training: TrainingSet) -> np.ndarray:
    return training.points[:: 1 + len(training.points) // ARCHIVE_SIZE].ravel()


def _reference(training: TrainingSet) -> np.ndarray | None:
    # In many dimensions its draws are seldom accepted, and only hops between regions need them.
    is_useful = len(training.reference) and (
        len(training.spread) < LARGE or training.reference[0] > 1
    )
    return training.reference if is_useful else None


RANDOM_WALK = Move("random walk", random_walk, _covariance_root)


def is_global(move: Move, scale: float) -> bool:
    """Say whether a proposal lands far from the particle, whatever its surroundings."""
    far = [(None, 1), (crank_nicolson, 1), (transported_step, 1), (reference_step, 1)]
    return (move.propose, scale) in [*far, (differential_evolution, 0)]


def spaces_for(target: Target) -> list[str]:
    """Return the spaces to fit densities in."""
    return ["plain", "copula", "natural"][: 3 if any(target.bounded) else 2]


def moves_for(target: Target) -> list[Move]:
    """Return the moves that serve any model, then the model's own."""
    dimension, (starts, owners, _) = target.dimension, target.branches

    def fitted(space: str, mixture: bool) -> Move:
        cost = 0.1 + dimension * (0.02 + 0.02 * (space != "plain") + 0.03 * mixture)
        scales = (1, 0.6, 0.3) if mixture else (1, 0.4, 0.15, 0.05)
        fit = lambda training: training.density(space, mixture=mixture)
        name = f"{space} {'mixture' if mixture else 'Student-t'}"
        return Move(name, crank_nicolson, fit, scales, cost + 2e-4 * dimension**2)

    def mapped(backwards: bool) -> Move:
        name, cost = f"transport {'backwards' if backwards else 'forwards'}", 0.3 + 0.15 * dimension
        fit = lambda training: training.transported(backwards)
        return Move(name, transported_step, fit, (1, 0.5, 0.2), cost + 1e-3 * dimension**2)

    def nudging(columns: np.ndarray, share: float = 0.0) -> Move:
        fit = lambda training: np.column_stack([columns, training.spread[columns]]).ravel()
        return Move("nudge", nudge_coordinate, fit, (1, 0.1), share=share)

    subsets = tuple(size for size in (1, 3, 9, 27) if size == 1 or size < dimension)
    redraw = Move("redraw", redraw_coordinates, lambda training: training.warp, subsets)
    cost = 1 + dimension / 2
    last = [
        Move("reference", reference_step, _reference, (1, 0.4), cost, share=REFERENCE_SHARE),
        *[hamiltonian_move(target) for _ in target.smooth[:1]],
        *[switching_move(starts, len(owners), dimension) for _ in starts[:1]],
        *[rescaling_move(target.families, dimension) for _ in target.families[:1]],
    ]
    if target.residuals:
        shapes = lambda training: training.shapes if len(training.shapes) else None
        scales, cost = (1, 0.6, 0.3, 0.1, 0.03), dimension + dimension**3 / 50
        last.append(Move("local shape", crank_nicolson, shapes, scales, cost))
    if target.relies_on_gradient:
        rough = np.setdiff1d(np.arange(dimension), target.smooth)
        lacks_walls = len(np.unique(target.walls.owners)) < len(target.constraints)
        lacks_walls |= bool(len(owners))
        share = min(len(rough) / (1 + len(rough)), MOST_ROUGH_SHARE)
        return [*[nudging(rough, share) for _ in rough[:1]], *[redraw] * lacks_walls, *last]
    unfitted = [
        redraw,
        nudging(np.arange(dimension)),
        Move("differential evolution", differential_evolution, _archive, (0, 1, 0.25, 0.03)),
        Move("prior", None, lambda training: np.empty(0), cost=target.prior_cost),
        *target.moves,
    ]
    if target.relies_on_own_moves:
        return [*unfitted, *last]
    return [
        *(fitted(space, mixture=False) for space in spaces_for(target)),
        *(fitted(space, mixture=True) for space in spaces_for(target)[-2:]),
        *unfitted,
        *map(mapped, [False, True][: 2 * (dimension > 1)]),
        *last,
    ]
