"""A move for dear constraints: rehearse many steps on a cheap stand-in, then ask the model once.

The stand-in is a quadratic log prior times a small neural network's guess of whether the
constraints hold, both fitted on proposals that the other island has already paid for. The steps
are reversible for the stand-in, so the sampler's Metropolis test corrects all of its errors (the
surrogate transition method of Liu 2001). Everything happens on the parameters' natural scale.
"""

from functools import partial

import numpy as np
from scipy.special import expit, log_expit

from pymc_nonempirical.smc.moves import Guide, Move
from pymc_nonempirical.smc.native import kernel
from pymc_nonempirical.smc.target import Target

HIDDEN = 48
TRAINING_STEPS, BATCH = 2000, 256
# The stand-in is flat above these log odds, and falls steeply below them: the valid region is so
# small that a gentle fall would leave most of the mass outside it.
LEAST_LOG_ODDS, STEEPNESS = -1.2, 3.0


def suits(target: Target) -> bool:
    """Say whether rehearsals could pay: dear constraints, and few enough parameters to learn."""
    plain = not target.has_likelihood and not target.moves
    return plain and target.cost >= 100 and 3 <= target.dimension <= 40


def worth_starting(target: Target, memory: float) -> bool:
    """Say whether the other moves have become slow enough to pay for the training."""
    return suits(target) and memory >= max(12, 3000 / target.cost)


def rehearsal_move(target: Target) -> Move:
    """Return the move."""
    steps = 15 * target.dimension
    return Move("rehearsal", rehearse, partial(_fit, target), (steps,), cost=0.25 * steps)


def _fit(target: Target, guide: Guide) -> np.ndarray:
    """Return the table: five rows per coordinate, the network, and an archive."""
    rows, bounded = guide.evaluated, np.array(target.bounded, bool)
    natural = lambda positions: np.where(bounded, expit(positions), positions)
    positions, inside = target.positions(rows), natural(guide.points)
    centre, unit = inside.mean(axis=0), inside.std(axis=0) + 1e-150
    inputs = np.clip((natural(positions) - centre) / unit, -30, 30)

    jacobian = ((log_expit(positions) + log_expit(-positions)) * bounded).sum(axis=1)
    design = np.hstack([inputs, inputs**2, np.ones((len(rows), 1))])
    prior = np.linalg.lstsq(design, target.log_prior(rows) - jacobian)[0][:-1]
    holds = target.discrepancies(rows) <= guide.level.thresholds
    # Learning each constraint helps to learn them together. Points with shuffled coordinates
    # nearly always fail, and keep the network from guessing yes where it has seen nothing.
    shuffled = np.random.default_rng(0).permuted(inputs, axis=0)
    labels = np.full((2 * len(rows), 1 + holds.shape[1]), np.nan)
    labels[: len(rows)], labels[len(rows) :, 0] = np.column_stack([holds.all(axis=1), holds]), 0
    *hidden, last = _train(np.vstack([inputs, shuffled]), labels)
    network = [layer.ravel() for layer in [*hidden, last[:, 0]]]
    archive = ((inside - centre) / unit)[:: 1 + len(inside) // 500].ravel()
    return np.concatenate([bounded, centre, unit, prior, *network, archive])


def _train(inputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Fit two rectified layers and a logistic one. Last rows are biases; NaN is no label."""
    rng = np.random.default_rng(0)
    inputs, labels = inputs.astype(np.float32), labels.astype(np.float32)
    sizes = [(inputs.shape[1] + 1, HIDDEN), (HIDDEN + 1, HIDDEN), (HIDDEN + 1, labels.shape[1])]
    layers = [(rng.normal(size=size) / np.sqrt(size[0])).astype(np.float32) for size in sizes]
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
    # Adam, with weight decay and a rate that rises, then falls to zero.
    for step, batch in enumerate(rng.integers(len(inputs), size=(TRAINING_STEPS, BATCH))):
        seen = [inputs[batch]]
        for layer in layers[:-1]:
            seen.append(np.maximum(seen[-1] @ layer[:-1] + layer[-1], 0))
        error = expit(seen[-1] @ layers[-1][:-1] + layers[-1][-1]) - labels[batch]
        error[np.isnan(error)] = 0
        rate = 0.015 * min((step + 1) / 50, 1 - step / TRAINING_STEPS)
        for layer, (mean, square), given in list(zip(layers, moments, seen, strict=True))[::-1]:
            gradient = np.vstack([given.T @ error, error.sum(axis=0)])
            error = (error @ layer[:-1].T) * (given > 0)
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            layer -= rate * (mean / (np.sqrt(square) + 1e-6) + 0.1 * layer)
    return layers


@kernel
def _apply_layer(
    table: np.ndarray, at: int, given: np.ndarray, out: np.ndarray, floor: float
) -> int:
    """Apply the layer that starts at ``at`` to inputs raised to a floor; return where it ends."""
    bias = table[at + len(given) * len(out) :]
    for k in range(len(out)):
        out[k] = bias[k]
    for i in range(len(given)):
        if given[i] > floor:
            weights, value = table[at + i * len(out) :], given[i]
            for k in range(len(out)):
                out[k] += value * weights[k]
    return at + (len(given) + 1) * len(out)


@kernel
def _stand_in(table: np.ndarray, point: np.ndarray, work: np.ndarray) -> float:
    """Return the stand-in's log density at a standardised point on the natural scale."""
    dimension, log_prior = len(point), 0.0
    for j in range(dimension):
        share = table[dimension + j] + table[2 * dimension + j] * point[j]
        if table[j] and not 0 < share < 1:
            return -np.inf
        log_prior += point[j] * (table[3 * dimension + j] + table[4 * dimension + j] * point[j])
    first, second, log_odds = work[:HIDDEN], work[HIDDEN:-1], work[-1:]
    at = _apply_layer(table, 5 * dimension, point, first, -np.inf)
    at = _apply_layer(table, at, first, second, 0.0)
    _apply_layer(table, at, second, log_odds, 0.0)
    return log_prior - np.logaddexp(0.0, STEEPNESS * (LEAST_LOG_ODDS - log_odds[0]))


def rehearse(
    here: np.ndarray, there: np.ndarray, scale: float, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Make ``scale`` Metropolis steps on the stand-in: in one coordinate, or along a difference."""
    dimension = len(here)
    bounded, centre, unit = table, table[dimension:], table[2 * dimension :]
    archive = table[5 * dimension + (dimension + HIDDEN + 3) * HIDDEN + 1 :]
    point, trial, work = np.empty(dimension), np.empty(dimension), np.empty(2 * HIDDEN + 1)
    log_ratio = 0.0
    for j in range(dimension):
        value = 1 / (1 + np.exp(-here[j])) if bounded[j] else here[j]
        point[j] = (value - centre[j]) / unit[j]
        log_ratio += np.log(value * (1 - value)) if bounded[j] else 0.0
    start = current = _stand_in(table, point, work)

    moved = False
    for _ in range(int(scale)):
        size = np.exp(0.6 * rng.standard_normal())
        first = dimension * int(rng.random() * (len(archive) // dimension))
        second = dimension * int(rng.random() * (len(archive) // dimension))
        along = rng.random() < 0.5
        factor = along * size * 0.9 / np.sqrt(dimension)
        for j in range(dimension):
            trial[j] = point[j] + factor * (archive[first + j] - archive[second + j])
        if not along:
            trial[int(rng.random() * dimension)] += 1.3 * size * rng.standard_normal()
        proposed = _stand_in(table, trial, work)
        if proposed - current > -rng.standard_exponential():
            point, trial, current, moved = trial, point, proposed, True

    for j in range(dimension):
        value = centre[j] + unit[j] * point[j]
        there[j] = np.log(value / (1 - value)) if bounded[j] else value
        log_ratio -= np.log(value * (1 - value)) if bounded[j] else 0.0
    return log_ratio + start - current if moved else -np.inf
