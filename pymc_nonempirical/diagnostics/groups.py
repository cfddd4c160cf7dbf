"""Getting at the parts of a result, or saying how to obtain them."""

import numpy as np
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
HOW_TO_OBTAIN = {
    "posterior": "Pass the result of `pne.sample`.",
    "sample_stats": "Pass the result of `pne.sample` or `pm.sample_smc(kernel=pne.SMCFeatures)`.",
}
ONLY_FROM_SAMPLE = "Only `pne.sample` records it: run that in place of `pm.sample_smc`."


def group_of(idata: xr.DataTree, name: str) -> xr.Dataset:
    """Return a group. For the posterior, the draws of a constrained prior will do."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Expected the InferenceData that `pne.sample` returns, not {type(idata).__name__}."
        )
    if "unfinished" in idata.children and name != "smc":
        raise ValueError(
            "This run did not finish, so it has no posterior and no evidence. "
            "Resume it from its checkpoint, or run it again with a larger budget."
        )
    found = "prior" if name == "posterior" and name not in idata.children else name
    if found not in idata.children:
        raise ValueError(
            f"The result has no '{name}' group. {HOW_TO_OBTAIN.get(name, ONLY_FROM_SAMPLE)}"
        )
    return idata[found].to_dataset()


def per_chain(idata: xr.DataTree, name: str) -> np.ndarray:
    """Return a statistic's last value for each chain, in either entry point's layout; or NaN."""
    stats = group_of(idata, "sample_stats")
    chains = group_of(idata, "posterior").sizes.get("chain", stats.sizes["chain"])
    if name not in stats:
        return np.full(chains, np.nan)
    return np.array([np.hstack(row)[-1] for row in stats[name].values.reshape(chains, -1)], float)
