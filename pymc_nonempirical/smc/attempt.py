"""Annealing again, with more effort, from a reference fitted to all that a run has found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_nonempirical.smc.gaussian_fit import fit_cut_gaussian
from pymc_nonempirical.smc.moves.generic import spaces_for
from pymc_nonempirical.smc.moves.interface import TrainingSet
from pymc_nonempirical.smc.reference import NO_REFERENCE, as_gaussian_part, as_part, as_reference
from pymc_nonempirical.smc.target import Target

# The lost regions together get between these shares of a reference, whatever their estimated mass.
LEAST_FOR_REGIONS, MOST_FOR_REGIONS = 0.25, 0.75


class Region(NamedTuple):
    """A place with more mass than the draws give it."""

    density: np.ndarray
    #: The log of the mass that is missing there, over that of the run.
    log_excess: float


@dataclass(frozen=True)
class Attempt:
    """One passage of a chain from its start to its draws, and what the review of it found."""

    index: int = 0
    #: The table of the density that it starts from, or none for the prior.
    reference: np.ndarray = field(default_factory=lambda: NO_REFERENCE)
    #: The table of Hamiltonian moves, if an exploration has learned them.
    dynamics: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The table of a mixture of the shapes that fits found the posterior to have, if any.
    shapes: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: In a centred hierarchy, the standard deviation of log(posterior / reference) when explored.
    misfit: float = 0.0
    #: The log evidence that the attempt before it, and its search, led one to expect.
    expected: float = np.nan
    #: The bridged log evidence less the annealed one, and the variance of that difference.
    gap: float = np.nan
    gap_variance: float = np.nan
    #: Whether the run has looked for a better start than the prior.
    is_prepared: bool = False
    #: Whether its reference was fitted on chains that disagreed, which may all lack a tail.
    is_provisional: bool = False
    #: Whether the review has ended the run.
    is_final: bool = False
    #: The share of the mass that the search found outside the draws.
    lost_share: float = 0.0
    #: An error in the log evidence that all chains may share.
    shared_error: float = 0.0


def fitted_parts(target: Target, training: TrainingSet) -> list[np.ndarray]:
    """Return parts of a reference that are fitted to some draws."""
    parts = []
    if target.has_gradient:
        table = fit_cut_gaussian(training.points, training.effective, target.order, target.walls)
        parts.append(as_gaussian_part(table))
    if not target.relies_on_gradient:
        parts.append(as_part(training.best_density(spaces_for(target), training.points)))
        parts.append(as_part(training.density("plain", mixture=False)))
        parts += [part for way in (False, True) if (part := training.transported(way)) is not None]
    return parts


def mixed_reference(
    parts: list[np.ndarray], regions: Sequence[Region], log_mass: float
) -> np.ndarray:
    """Return a sum of the parts fitted to some draws and of the regions that they lack."""
    weights = np.ones(len(parts)) / len(parts)
    if regions:
        excess = np.array([region.log_excess for region in regions])
        share = np.clip(expit(logsumexp(excess)), LEAST_FOR_REGIONS, MOST_FOR_REGIONS)
        # Half by mass and half equally, since the masses are rough.
        own = (softmax(excess) + 1 / len(regions)) / 2
        parts = [*parts, *(as_part(region.density) for region in regions)]
        weights = np.concatenate([(1 - share) * weights, share * own])
    return as_reference(parts, np.log(weights) + log_mass)
