"""A small neural network's guess of whether a position meets the constraints.

It only chooses which prior draws to evaluate, so a poor guess costs time and no accuracy.
"""

from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np
from scipy.special import expit

from pymc_nonempirical.native.calls import VECTOR, call, entry_point
from pymc_nonempirical.native.jit import kernel
from pymc_nonempirical.smc.densities import natural_warp, warp_all, warp_point
from pymc_nonempirical.smc.fitting import spread_of
from pymc_nonempirical.smc.particles import positions_of
from pymc_nonempirical.smc.target import Target

HIDDEN, DEPTH, BATCH = 64, 3, 256
# Rough microseconds for one guess, and for one step of training.
GUESS_COST, TRAINING_COST = 2.0, 600.0
# Whether a discrepancy lies below each of these quantiles is learned too. Near misses are far
# more common than hits, and show the way to them.
QUANTILES = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85)
# How much more often a hit is shown in training than a miss.
EMPHASIS = 6


def log_guess(position: np.ndarray, warp: np.ndarray, weights: np.ndarray) -> float:
    """Return the log of the guessed chance. Each layer's weights end with a row of biases."""
    given, at, total = position.copy(), 0, 0.0
    warp_point(warp, given, True)
    for layer in range(DEPTH + 1):
        width = HIDDEN if layer < DEPTH else (len(weights) - at) // (HIDDEN + 1)
        out = weights[at + len(given) * width :][:width].copy()
        for i, value in enumerate(given):
            if value > 0 or layer == 0:
                row = weights[at + i * width :]
                for k in range(width):
                    out[k] += value * row[k]
        given, at = out, at + (len(given) + 1) * width
    for log_odds in given:
        total -= np.logaddexp(0.0, -log_odds)
    return total if total <= 0 else -np.inf


@kernel
def _guess_each(
    positions: np.ndarray, address: int, warp: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    guesses = np.empty(len(positions))
    for i in range(len(positions)):
        guesses[i] = call(address, (positions[i], warp, weights))
    return guesses


@kernel
def chance_of_evaluation(guess: float, cutoff: float, floor: float) -> float:
    """Return the chance of evaluating a draw: the guess's square root is the most efficient."""
    return np.maximum(np.exp(np.minimum(guess - cutoff, 0.0) / 2), floor)


@dataclass(frozen=True)
class Screen:
    """The arguments of `log_guess` and `chance_of_evaluation`."""

    warp: np.ndarray
    weights: np.ndarray
    cutoff: float = 0.0
    floor: float = 1.0

    def guesses(self, positions: np.ndarray) -> np.ndarray:
        return _guess_each(np.ascontiguousarray(positions), *self.for_kernels()[:3])

    def for_kernels(self) -> tuple[int, np.ndarray, np.ndarray, float, float]:
        signature = numba.float64(VECTOR, VECTOR, VECTOR)
        address = entry_point(log_guess, signature) if self.weights.size else 0
        return address, self.warp, self.weights, self.cutoff, self.floor


NO_SCREEN = Screen(np.empty(0), np.empty(0))


class Learner:
    """Rectified layers and a logistic one, trained further whenever there are more examples."""

    def __init__(self, target: Target, prior_draws: np.ndarray, rng: np.random.Generator) -> None:
        self.target, self.rng, self.warp = target, rng, natural_warp(target.bounded)
        ordered = np.sort(self._natural(prior_draws), axis=0)
        self.centre, self.unit = ordered[len(ordered) // 2], spread_of(ordered)
        outputs = len(target.constraints) * (1 + len(QUANTILES))
        self.layers = [
            (rng.normal(size=(inputs + 1, width)) / np.sqrt(inputs + 1)).astype(np.float32)
            for inputs, width in pairwise([target.dimension, *[HIDDEN] * DEPTH, outputs])
        ]

    def learn(self, particles: np.ndarray, steps: int) -> Screen:
        """Train on evaluated particles, and return a screen that as yet passes everything."""
        inputs = np.clip((self._natural(particles) - self.centre) / self.unit, -8, 8)
        discrepancies = particles["discrepancies"]
        emphasis = np.where(discrepancies.any(axis=1), 1.0, EMPHASIS)
        batches = self.rng.choice(len(particles), (steps, BATCH), p=emphasis / emphasis.sum())
        _descend(self.layers, inputs.astype(np.float32), _labels(discrepancies), batches)

        first, *middle, last = self.layers
        slopes = first[:-1] / self.unit[:, None]
        holds = last[:, : len(self.target.constraints)]
        parts = [slopes, first[-1] - self.centre @ slopes, *middle, holds]
        return Screen(self.warp, np.concatenate([part.ravel() for part in parts]))

    def _natural(self, particles: np.ndarray) -> np.ndarray:
        return warp_all(self.warp, positions_of(particles))


def _labels(discrepancies: np.ndarray) -> np.ndarray:
    """Say whether each constraint holds, then whether it lies below each quantile of its misses."""
    labels = [discrepancies == 0]
    for column in discrepancies.T:
        misses = np.append(column[(column > 0) & np.isfinite(column)], 0)
        labels.append(column[:, None] <= np.quantile(misses, QUANTILES))
    return np.hstack(labels, dtype=np.float32)


def _descend(
    layers: list[np.ndarray], inputs: np.ndarray, labels: np.ndarray, batches: np.ndarray
) -> None:
    """Run Adam in place, with weight decay and a rate that rises, then falls to zero."""
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]
    for step, batch in enumerate(batches):
        seen = [inputs[batch]]
        for layer in layers[:-1]:
            seen.append(np.maximum(seen[-1] @ layer[:-1] + layer[-1], 0))
        error = expit(seen[-1] @ layers[-1][:-1] + layers[-1][-1]) - labels[batch]
        rate = 0.01 * min((step + 1) / 50, 1 - step / len(batches))
        for layer, (mean, square), given in list(zip(layers, moments, seen, strict=True))[::-1]:
            gradient = np.vstack([given.T @ error, error.sum(axis=0)])
            error = (error @ layer[:-1].T) * (given > 0)
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            layer -= rate * (mean / (np.sqrt(square) + 1e-6) + 0.03 * layer)
