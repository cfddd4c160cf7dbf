"""Noticing that an improper prior has left the posterior improper too."""

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.smc.jobs import Job, Outcome, walker_seeds
from pymc_nonempirical.smc.optimiser import log_target
from pymc_nonempirical.smc.particles import log_posterior
from pymc_nonempirical.smc.settings import Context
from pymc_nonempirical.smc.target import Target

# No parameter with a flat prior is this large, and none in logarithms is beyond its log.
RUNAWAY = 1e30
# A proper posterior loses more log density than this over so many of its own widths.
LEAST_FALL, WIDTHS = 3.0, 30
MOST_AXES, DIRECTIONS = 50, 3


def _error(target: Target, coordinate: int) -> CalibrationError:
    return CalibrationError(
        f"The posterior is improper: the data and the constraints leave "
        f"'{target.improper[coordinate]}' unbounded, and its prior is flat. Give it a proper prior."
    )


def check_for_runaways(target: Target, positions: np.ndarray) -> None:
    """Raise if the particles are on their way to infinity."""
    if target.improper and len(positions):
        columns = list(target.improper)
        sizes = np.nanmedian(np.abs(positions[:, columns]), axis=0)
        if sizes.max() > RUNAWAY:
            raise _error(target, columns[sizes.argmax()])


def check_tails(context: Context, draws: np.ndarray) -> Outcome:
    """Raise if the density fails to fall far beyond some draws, along an axis or a ridge."""
    target, _, rng, run = context
    columns, best = np.array(list(target.improper)), draws[log_posterior(draws).argmax()]
    points = draws["position"][:: 1 + len(draws) // 1000]
    centred = points - points.mean(axis=0)
    sds, own = centred.std(axis=0) + 1e-300, centred[:, columns]
    # Each ridge takes along the other parameters, as far as they follow it.
    scores = np.linalg.svd(own / sds[columns], full_matrices=False).U[:, :DIRECTIONS]
    widest = columns[np.argsort(-sds[columns])[:MOST_AXES]]
    steps = np.zeros((2 * scores.shape[1] + len(widest) + 1, target.dimension))
    steps[: 2 * scores.shape[1]] = np.tile(scores.T @ centred / np.sqrt(len(points)), (2, 1))
    steps[: scores.shape[1], np.setdiff1d(np.arange(target.dimension), columns)] = 0
    steps[-1 - np.arange(1, len(widest) + 1), widest] = sds[widest]
    ray = best["position"][columns]
    steps[-1, columns] = ray / np.sqrt(np.mean(np.square(ray / sds[columns])) + 1e-300)
    steps = np.vstack([steps, -steps])
    far, seeds = best["position"] + WIDTHS * steps, walker_seeds(rng, len(steps))
    outcome = run(Job("evaluate", target.final_level(), seeds, target.particle, far))
    falls = log_posterior(best) - log_target(outcome.results[:, 0])
    if falls.min() < LEAST_FALL:
        raise _error(target, columns[np.abs(steps[falls.argmin()] / sds)[columns].argmax()])
    return outcome
