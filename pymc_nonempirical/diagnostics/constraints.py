"""What each constraint did to a run, and whether the data pull against it."""

from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS, group_of, has_group, per_chain

COLUMNS = ["prior_removed", "after_cheaper", "near_limit", "binds", "pull"]
# The data are at least this many times less probable under the constraints than without them.
CONFLICT_ODDS = 30


def constraint_table(idata: xr.DataTree) -> pd.DataFrame:
    """Return a row per constraint; see `Diagnosis` for the columns."""
    stats, rows = group_of(idata, "sample_stats"), {}
    is_recorded = has_group(idata, "constraint_margins")
    margins = group_of(idata, "constraint_margins").data_vars if is_recorded else {}
    for name, variable in margins.items():
        thinned = slice(None, None, 1 + variable.size // 100_000)
        margin = variable.values.ravel()[thinned]
        hard = "constraint" in stats.coords and name in stats["constraint"].values
        own = stats.sel(constraint=name) if hard else None
        removed = 1 - float(own["prior_share"].mean()) if own else np.nan
        low, high = np.quantile(margin, [0.1, 0.9], method="nearest")
        # Integers lie 1 inside a strict limit at the closest.
        near = np.mean(np.abs(margin) <= max(0.04 * (high - low), float((margin % 1 == 0).all())))
        pull = np.nan
        # A constraint that nothing has broken may only repeat a bound of the prior.
        excludes = own and not ("violations" in own and (own["violations"] == 0).all())
        if (
            excludes
            and stats.attrs.get("likelihood")
            and np.isfinite(margin).all()
            and margin.std()
        ):
            fit = stats["data_logp"].values.ravel()[thinned]
            pull = -np.mean((fit - fit.mean()) * margin) / margin.std()
            # Far in a tail the margin is exponential, and then its deviation equals its mean.
            pull *= min(1.0, margin.std() / margin.mean()) ** 4
        conditional = bool(own and own["constraint_tier"] > 0)
        rows[name] = [removed, conditional, near, near > 0.005 and removed != 0, pull]
    return pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS)


def statement_shares(idata: xr.DataTree) -> pd.Series:
    """Return the share of the draws in which each doubted statement holds, by its label."""
    shares = {}
    if has_group(idata, "statements_hold"):
        for name, holds in group_of(idata, "statements_hold").mean(SAMPLE_DIMS).items():
            labels = product(*(map(str, holds[dim].values) for dim in holds.dims))
            for label, share in zip(labels, holds.values.ravel(), strict=True):
                shares[f"{name}[{', '.join(label)}]" if label else name] = share
    return pd.Series(shares, dtype=float, name="holds")


def conflicting_constraints(idata: xr.DataTree, table: pd.DataFrame) -> list[str]:
    """Name the constraints that the data contradict.

    There are two signs. Along its way, a run may see that p(y | C) is far below p(y). And draws
    may pile up against a limit because the likelihood rises beyond it.
    """
    pulls = table["pull"].dropna()
    if pulls.empty:
        return []
    path = group_of(idata, "smc")
    apart = (path["log_z_data"].max("stage") + path["log_z_constraints"].max("stage")).values
    if np.median(apart - per_chain(idata, "log_marginal_likelihood")) > np.log(CONFLICT_ODDS):
        return list(pulls.index[pulls >= min(0.3, pulls.max())])
    return list(pulls.index[pulls > 0.8])
