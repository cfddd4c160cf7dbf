"""Getting at the parts of a result, or saying how to obtain them."""

import numpy as np
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
HOW_TO_OBTAIN = {
    "posterior": "Pass the result of `pne.sample`.",
    "sample_stats": "Pass the result of `pne.sample` or `pm.sample_smc(kernel=pne.SMCFeatures)`.",
}
FROM_SAMPLE = "Run `pne.sample`, which records it."
# The group that holds the calls of an expensive model.
CALLS = "simulator_calls"
# What the groups of a run are called in a constrained prior.
PRIOR_GROUPS = {"posterior": "prior"} | {
    name: f"{name}_prior"
    for name in (
        "sample_stats",
        "constraints",
        "constraint_margins",
        "constraint_bounds",
        "statements_hold",
        CALLS,
        "smc",
    )
}


def has_group(idata: xr.DataTree, name: str) -> bool:
    """Say whether `group_of` would find a group."""
    return _stored_as(idata, name) in idata.children


def _stored_as(idata: xr.DataTree, name: str) -> str:
    is_prior = "posterior" not in idata.children and name not in idata.children
    return PRIOR_GROUPS.get(name, name) if is_prior else name


def group_of(idata: xr.DataTree, name: str) -> xr.Dataset:
    """Return a group. Where there is no posterior, that of a constrained prior will do."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Expected the InferenceData that `pne.sample` returns, not {type(idata).__name__}."
        )
    if "unfinished" in idata.children and name != "smc":
        raise ValueError(
            "This run did not finish, so it has no posterior and no evidence. "
            "Resume it from its checkpoint, or run it again with a larger budget."
        )
    if not has_group(idata, name):
        raise ValueError(
            f"The result has no '{name}' group. {HOW_TO_OBTAIN.get(name, FROM_SAMPLE)}"
        )
    group = idata[_stored_as(idata, name)].to_dataset()
    runs = [
        each.attrs.get("sampling_time") for each in (group, idata.children.get("posterior", group))
    ]
    if name in PRIOR_GROUPS and None not in runs and runs[0] != runs[1]:
        raise ValueError(
            f"The result's '{name}' group comes from another run than its posterior, as after "
            "`update` with another result. Keep the two results apart."
        )
    return group


def per_chain(idata: xr.DataTree, name: str) -> np.ndarray:
    """Return a statistic's last value for each chain, in either entry point's layout; or NaN."""
    stats = group_of(idata, "sample_stats")
    chains = group_of(idata, "posterior").sizes.get("chain", stats.sizes["chain"])
    if name not in stats:
        return np.full(chains, np.nan)
    return np.array([np.hstack(row)[-1] for row in stats[name].values.reshape(chains, -1)], float)
