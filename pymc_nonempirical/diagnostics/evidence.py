"""`evidence`: the normalising constant of a run."""

import json
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_nonempirical.diagnostics.groups import HOW_TO_OBTAIN, group_of, has_group, per_chain
from pymc_nonempirical.smc.evidence import log_mean_exp


class Evidence(NamedTuple):
    """A log evidence and its Monte Carlo standard error."""

    log_z: float
    se: float

    def __str__(self) -> str:
        return f"log Z = {self.log_z:.3f} ± {self.se:.3f}"


def evidence(idata: xr.DataTree, given: xr.DataTree | None = None) -> Evidence:
    """Return log p(y, C): the log probability of the data and of meeting the constraints.

    For a run with ``likelihood=False`` this is log P(C). With that run as ``given``, it is
    log p(y | C), the evidence for the model whose prior honours the constraints.

    The standard error is the larger of the chains' own estimates and the spread between them. If
    the run's own checks point to a bias that all chains share, that is added.
    """
    log_z = per_chain(idata, "log_marginal_likelihood")
    if "log_marginal_likelihood" not in group_of(idata, "sample_stats"):
        raise ValueError(f"The result holds no evidence. {HOW_TO_OBTAIN['sample_stats']}")
    errors = per_chain(idata, "log_marginal_likelihood_se")
    within = np.mean(errors**2)
    between = log_z.var(ddof=1) if len(log_z) > 1 else np.nan
    shared = np.nan_to_num(per_chain(idata, "shared_error")).mean()
    variance = np.fmax(within, between) / len(log_z) + shared**2
    estimate = Evidence(log_mean_exp(log_z), float(np.sqrt(variance)))
    if given is None:
        return estimate

    ours, theirs = (group_of(result, "sample_stats").attrs for result in (idata, given))
    if theirs.get("likelihood") or ours.get("constraints") != theirs.get("constraints"):
        raise ValueError(
            "`given` must be a run of the same constraints without the data. "
            "Make it with `pne.sample(likelihood=False)`."
        )
    if differing := _differing_parts(idata, given):
        raise ValueError(
            f"`given` comes from another model: the two differ in {differing}. Make it from the "
            "same model and bounds, with `pne.sample(likelihood=False)`."
        )
    condition = evidence(given)
    return Evidence(estimate.log_z - condition.log_z, float(np.hypot(estimate.se, condition.se)))


def _differing_parts(*results: xr.DataTree) -> list[str]:
    """Compare the priors and constraints of two results by their digests, or else their bounds."""
    attrs = [group_of(result, "sample_stats").attrs for result in results]
    first, second = (json.loads(each.get("fingerprint", "{}")) for each in attrs)
    if first and first["environment"] == second.get("environment"):
        ours, theirs = first["parts"], second["parts"]
    elif all(has_group(result, "constraint_bounds") for result in results):
        bounds = [group_of(result, "constraint_bounds").items() for result in results]
        ours, theirs = ({name: v.values.tobytes() for name, v in each} for each in bounds)
    else:
        return []
    return [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
