"""Choosing the next level, and noticing when the last one is out of reach."""

from bisect import bisect_left

import numpy as np
from scipy.optimize import brentq

from pymc_nonempirical.smc.level import TINY, Level
from pymc_nonempirical.smc.particles import possible
from pymc_nonempirical.smc.resampling import effective_size, relative_weights

# Thresholds that fall by less than this share in a stage go on alone.
BRISK = 0.15
# The temperature also waits while no more than this share of the likelihoods is above zero.
FEW_FINITE = 0.1
# It waits too if this share of the particles, the nearest, would keep under this of their weight.
NEAREST, STARVED = 0.3, 0.1
# A cut that keeps more than this share of the particles, because of ties, makes no headway.
NO_HEADWAY = 0.95
# A step in temperature always gives up a fifth of the particles that have a likelihood.
MOST_KEPT = 0.8
# Near the log of the smallest float.
SMALLEST_LOG_STEP = -740.0
# Thresholds have stalled if, over this many stages, they fall by under 2% and are not speeding up.
STALL_WINDOW, CRAWL, SPEEDING_UP = 12, 0.02, 1.2
# A threshold that has shrunk by the first factor is down to rounding if few discrepancies differ.
# By the second, it is chasing a point.
ROUNDING, VANISHING = 1e-10, 1e-60


def next_level(particles: np.ndarray, level: Level, keep: float, highest: float = 1.0) -> Level:
    """Lower the thresholds and raise the temperature, keeping about ``keep`` of the sample.

    The two share the loss, with two exceptions. The temperature waits while the thresholds make
    slow progress or it pulls against them, since it would pin the particles outside a constraint.
    It also waits while the likelihood is zero nearly everywhere.
    """
    particles = possible(particles)
    discrepancies = particles["discrepancies"]
    cut = lambda share: level._replace(
        thresholds=lower_thresholds(discrepancies, level.thresholds, share)
    )
    if level.temperature == 1:
        return cut(keep)
    lowered = cut(np.sqrt(keep))
    fit = particles["log_likelihood"][lowered.admits(discrepancies)]
    is_dark = lowered.thresholds.any() and np.isfinite(fit).sum() <= FEW_FINITE * len(fit)
    if is_dark or is_slow(level.thresholds, lowered.thresholds):
        return cut(keep)
    temperature = min(raise_temperature(fit, level.temperature, keep * len(particles)), highest)
    weights = relative_weights((temperature - level.temperature) * fit)
    if pulls_away(discrepancies[lowered.admits(discrepancies)], lowered.thresholds, weights):
        return cut(keep)
    return lowered._replace(temperature=temperature)


def in_step(level: Level, before: Level, leeway: np.ndarray) -> Level:
    """Hold back thresholds that would get further into their leeway than the slowest one has.

    Levels near the last then hold what an emulator wrongly rules out by any of the constraints.
    """
    if not leeway.any():
        return level
    with np.errstate(divide="ignore", invalid="ignore"):
        behind = np.fmin(np.nanmax(level.thresholds / leeway), 1)
    floors = np.minimum(behind * leeway, before.thresholds)
    return level._replace(thresholds=np.maximum(level.thresholds, floors))


def pulls_away(discrepancies: np.ndarray, thresholds: np.ndarray, weights: np.ndarray) -> bool:
    """Say whether some weights would starve the particles that are nearest to the constraints."""
    if not thresholds.any():
        return False
    is_near = (discrepancies <= lower_thresholds(discrepancies, thresholds, NEAREST)).all(axis=1)
    return bool(is_near.any() and weights[is_near].mean() < STARVED * weights.mean())


def is_slow(before: np.ndarray, after: np.ndarray) -> bool:
    """Say whether any threshold has fallen too little for the temperature to rise beside it.

    That includes one that is still infinite, because most evaluations of its constraint fail.
    """
    return bool((after >= (1 - BRISK) * before)[after > 0].any())


def lower_thresholds(discrepancies: np.ndarray, current: np.ndarray, keep: float) -> np.ndarray:
    """Cut each constraint at a common quantile, so that ``keep`` of the particles pass them all.

    Ties stay or go together. A cut lies just below the first value that it excludes: cutting at
    the last value kept would bias the evidence upwards. If ties allow no cut this gentle, make
    the gentlest one possible.
    """
    count = len(discrepancies)
    if not current.any() or count == 0:
        return current
    ordered = np.sort(discrepancies, axis=0)

    def cut_at(rank: int) -> np.ndarray:
        """Keep every value up to the one of this rank."""
        kept = ordered[rank]
        excluded = np.where(ordered > kept, ordered, np.nan)
        first_excluded = np.fmin.reduce(excluded, axis=0)
        cuts = np.where(np.isinf(first_excluded), kept, np.nextafter(first_excluded, 0))
        return np.where(kept == 0, 0.0, np.fmin(cuts, current))

    passing = lambda cuts: int((discrepancies <= cuts).all(axis=1).sum())
    rank = bisect_left(range(count - 1), keep * count, key=lambda r: passing(cut_at(r)))
    thresholds = cut_at(rank)
    if passing(thresholds) < NO_HEADWAY * count or not thresholds.any():
        return thresholds

    options = []
    for k in np.flatnonzero(thresholds):
        top = ordered[rank, k]
        below = ordered[ordered[:, k] < top, k]
        option = thresholds.copy()
        option[k] = 0 if not below.any() else below[-1] if np.isinf(top) else np.nextafter(top, 0)
        options.append(option)
    return max(options, key=passing)


def raise_temperature(log_likelihood: np.ndarray, temperature: float, wanted: float) -> float:
    """Return the highest temperature that leaves an effective sample size of ``wanted``."""
    finite = log_likelihood[np.isfinite(log_likelihood)]
    if len(finite) < 2:
        return 1.0
    wanted = min(wanted, MOST_KEPT * len(finite))
    surplus = lambda log_step: effective_size(relative_weights(np.exp(log_step) * finite)) - wanted
    smallest, largest = SMALLEST_LOG_STEP, np.log1p(-temperature)
    if surplus(largest) >= 0:
        return 1.0
    return min(1.0, temperature + float(np.exp(brentq(surplus, smallest, largest, xtol=1e-3))))


def log_weights(particles: np.ndarray, old: Level, new: Level) -> np.ndarray:
    """Return the log weights that take particles from one level to the next."""
    inside = new.admits(particles["discrepancies"]) & (particles["log_prior"] > -np.inf)
    step = new.temperature - old.temperature
    log_weights = np.where(inside, step * particles["log_likelihood"] if step else 0.0, -np.inf)
    if old.branching:
        log_weights[inside] += (new.log_boost(particles) - old.log_boost(particles))[inside]
    return log_weights


def why_out_of_reach(path: np.ndarray, discrepancies: np.ndarray) -> str | None:
    """Explain why thresholds that took this path (stage, constraint) will never reach zero."""
    path = path[np.append(True, (path[1:] != path[:-1]).any(axis=1))]
    # A constraint that most particles meet is one step from its end, whatever its path.
    mostly_broken = (discrepancies > 0).mean(axis=0) > 0.5
    unmet = np.flatnonzero((path[-1] > 0) & np.isfinite(path[-1]) & mostly_broken)
    if len(path) <= 2 * STALL_WINDOW or not len(unmet):
        return None

    early, middle, late = path[-1 - 2 * STALL_WINDOW :: STALL_WINDOW, unmet]
    if np.isfinite(early).all():
        crawling = (middle - late < CRAWL * late) & (
            middle - late <= SPEEDING_UP * (early - middle)
        )
        if crawling.all():
            return "The particles have stopped getting closer"

    for k in unmet[late > 2 * TINY]:
        shrunk = path[-1, k] / path[np.isfinite(path[:, k]), k][0]
        values = np.unique(discrepancies[:, k])
        down_to_rounding = shrunk < ROUNDING and len(values) < 0.1 * len(discrepancies)
        if down_to_rounding or (shrunk < VANISHING and values[0] > 0):
            return "It seems to hold only on a set of no volume, as an exact equality does"
    return None
