"""How far the calls themselves reach towards the posterior, whatever an emulator says.

An emulator that leaps ahead confirms only the modes that it has guessed. So where it errs, the
batches anneal no faster than their own weights allow, and each draws some calls from a density that
is fitted to those weights, as in population Monte Carlo (Cappe et al. 2008).
"""

from typing import NamedTuple

import numpy as np

from pymc_nonempirical.emulation.archive import INHERITED
from pymc_nonempirical.emulation.ladder import JUDGES, KEEP, MOST_LEVELS
from pymc_nonempirical.emulation.pool import log_ratios
from pymc_nonempirical.smc import schedule
from pymc_nonempirical.smc.level import Level
from pymc_nonempirical.smc.moves.generic import spaces_for
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.particles import positions_of
from pymc_nonempirical.smc.reference import NO_REFERENCE, as_part, as_reference
from pymc_nonempirical.smc.resampling import effective_size, relative_weights, resample
from pymc_nonempirical.smc.target import Target

# The calls cover a level if they have this effective size there, and more for each input.
COVERED, PER_INPUT = 30, 4
# No batch counts for more than this effective size, so that none can hide what others found.
MOST_SAY = 100


class Coverage(NamedTuple):
    """Of the weighted calls so far."""

    #: The number of levels that they cover, and the first one that they do not, or else the last.
    depth: int
    horizon: Level
    #: A density that spans the calls at the last levels that they cover.
    reference: np.ndarray


def coverage_of(
    calls: np.ndarray, target: Target, widest: Level, inputs: int, rng: np.random.Generator
) -> Coverage:
    """Anneal from the prior by reweighting the calls, for as long as enough of them are left."""
    calls, level = calls[calls["origin"] != INHERITED], widest
    covered: list[TrainingSet] = []
    while len(calls) and len(covered) < MOST_LEVELS:
        weights = _weights(calls, level)
        if (effective := effective_size(weights)) < COVERED + PER_INPUT * inputs:
            break
        judges = calls["particle"][resample(weights, JUDGES, rng)]
        covered.append(TrainingSet(positions_of(judges), effective, level, bounded=target.bounded))
        if level.is_final:
            break
        level = schedule.next_level(judges, level, KEEP)
    if len(covered) < 2 or not target.normalised:
        return Coverage(len(covered), level, NO_REFERENCE)
    wide, close = covered[-2].density("plain", mixture=False), covered[-1]
    parts = [wide, close.best_density(spaces_for(target), close.points)]
    return Coverage(
        len(covered), level, as_reference(list(map(as_part, parts)), np.log([0.5, 0.5]))
    )


def _weights(calls: np.ndarray, level: Level) -> np.ndarray:
    """Each batch is a weighted sample by itself, and counts by its effective size."""
    log_weights = calls["log_weight"] + log_ratios(calls["particle"], level)
    weights = np.zeros(len(calls))
    for batch in np.unique(calls["round"]):
        own = relative_weights(log_weights[calls["round"] == batch])
        say = min(effective_size(own), MOST_SAY)
        weights[calls["round"] == batch] = own * say / (own.sum() + 1e-300)
    return weights
