"""Saying why a run cannot finish."""

import numpy as np

from pymc_nonempirical.errors import CalibrationError
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.target import TINY, Target

NO_SURVIVORS = "Too few of {count:,} particles came any closer"


def cannot_finish(target: Target, state: State, reason: str) -> CalibrationError:
    """Build the error that names what was not met, and how near the particles came."""
    rows = state.rows[target.log_prior(state.rows) > -np.inf]
    if not len(rows):
        return CalibrationError(
            "No draw from the prior has a finite prior density. Check the priors' parameters, and "
            "that each `transform` suits its distribution."
        )
    nearest = target.discrepancies(rows).min(axis=0)
    unmet = [k for k in np.flatnonzero(state.thresholds) if target.discrepancies(rows)[:, k].any()]
    if unmet:
        details = ", ".join(f"'{target.constraints[k]}' ({_describe(nearest[k])})" for k in unmet)
        met = [f"'{name}'" for k, name in enumerate(target.constraints) if k not in unmet]
        return CalibrationError(
            f"Could not meet the constraints {details}"
            + (f" together with {', '.join(met)}" if met else "")
            + f". {reason}. Check that they can hold together under the priors, and state each as "
            "a comparison or with bounds that leave some room, so that there is a slope to follow."
        )
    if np.isfinite(target.log_likelihood(rows)).mean() < 0.1:
        return CalibrationError(
            f"The likelihood is zero or failed (NaN) for nearly all of {len(rows):,} particles. "
            "Check the data and the priors. State a hard condition as a `Constraint`, not as a "
            "Potential of -inf."
        )
    return CalibrationError(f"Stopped at temperature {state.temperature:.3g}. {reason}.")


def _describe(nearest: float) -> str:
    if nearest == 0:
        return "met by only a few particles"
    if np.isinf(nearest):
        return "always NaN, or never reached"
    if nearest <= 1e6 * TINY:
        return "reached equality, but the inequality is strict"
    return f"missed by {nearest:.3g} at best"
