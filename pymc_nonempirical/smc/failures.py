"""Saying why a run cannot finish."""

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.smc.level import TINY
from pymc_nonempirical.smc.particles import possible
from pymc_nonempirical.smc.schedule import FEW_FINITE
from pymc_nonempirical.smc.state import Population
from pymc_nonempirical.smc.target import Target

NO_SURVIVORS = "Too few of {count:,} particles came any closer"


def cannot_finish(target: Target, population: Population, reason: str) -> CalibrationError:
    """Build the error that names what was not met, and how near the particles came."""
    particles, level = possible(population.particles), population.level
    if not len(particles):
        return CalibrationError(
            "No draw from the prior has a finite prior density. Check the priors' parameters, and "
            "that each `transform` suits its distribution."
        )
    nearest = particles["discrepancies"].min(axis=0)
    unmet = np.flatnonzero((level.thresholds > 0) & particles["discrepancies"].any(axis=0)).tolist()
    if unmet:
        details = ", ".join(f"'{target.constraints[k]}' ({_describe(nearest[k])})" for k in unmet)
        met = [f"'{name}'" for k, name in enumerate(target.constraints) if k not in unmet]
        return CalibrationError(
            f"Could not meet the constraints {details}"
            + (f" together with {', '.join(met)}" if met else "")
            + f". {reason}. Check that they can hold together under the priors, and state each as "
            "a comparison or with bounds that leave some room, so that there is a slope to follow."
        )
    if np.isfinite(particles["log_likelihood"]).mean() < FEW_FINITE:
        return CalibrationError(
            f"The likelihood is zero or failed (NaN) for nearly all of {len(particles):,} "
            "particles. Check the data and the priors. State a hard condition as a `Constraint`, "
            "not as a Potential of -inf."
        )
    return CalibrationError(f"Stopped at temperature {level.temperature:.3g}. {reason}.")


def _describe(nearest: float) -> str:
    if nearest == 0:
        return "met by only a few particles"
    if np.isinf(nearest):
        return "always NaN, or never reached"
    if nearest <= 1e6 * TINY:
        return "reached equality, but the inequality is strict"
    return f"missed by {nearest:.3g} at best"
