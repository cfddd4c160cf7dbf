"""`sample_constrained_prior`: what the model predicts from knowledge alone."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.core import modelcontext

from pymc_nonempirical.diagnostics.groups import PRIOR_GROUPS
from pymc_nonempirical.sampling.sample import sample


def sample_constrained_prior(
    draws: int = 500,
    *,
    model: pm.Model | None = None,
    var_names: Collection[str] | None = None,
    random_seed: Any = None,
    **options: Any,
) -> xr.DataTree:
    """Like ``pm.sample_prior_predictive``, with the constraints honoured.

    The data and the Potentials are left out. ``options`` go to `sample`; there is one chain and
    no progress bar unless they say otherwise.

    Returns
    -------
    xarray.DataTree
        With ``prior`` in place of ``posterior``, and ``prior_predictive`` if the model has
        observed variables. The other groups of the run end in ``_prior``, so ``idata.update``
        can add them all to a posterior. Its `evidence` is log P(C).
    """
    model, rng = modelcontext(model), np.random.default_rng(random_seed)
    var_names = [var_names] if isinstance(var_names, str) else var_names
    if unknown := sorted(set(var_names or ()) - model.named_vars.keys()):
        raise ValueError(f"`var_names` holds {unknown}, which the model lacks.")
    options = {"chains": 1, "progressbar": False} | options
    seed = None if random_seed is None else rng
    idata = sample(draws, model=model, likelihood=False, random_seed=seed, **options)
    groups = {
        PRIOR_GROUPS.get(name, name): node.to_dataset() for name, node in idata.children.items()
    }
    if model.observed_RVs:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The effect of Potentials")
            simulated = pm.sample_posterior_predictive(
                idata, model, random_seed=rng, progressbar=False
            )
        groups["prior_predictive"] = predictive = simulated["posterior_predictive"].to_dataset()
        # Deterministics of observed variables follow the simulated data here, not the real data.
        groups["prior"] = groups["prior"].drop_vars(list(predictive.data_vars), errors="ignore")
    for name in groups.keys() & {"prior", "prior_predictive"} if var_names is not None else ():
        groups[name] = groups[name].drop_vars(groups[name].data_vars.keys() - set(var_names or ()))
    return xr.DataTree.from_dict(groups)
