"""`sensitivity`: how much a result owes to the expert's numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.core import modelcontext

from pymc_nonempirical.diagnostics.evidence import evidence
from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS
from pymc_nonempirical.model.constraint import Selection, select_constraints, with_bound
from pymc_nonempirical.sampling.inheritance import Inheritance
from pymc_nonempirical.sampling.sample import sample

QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


def sensitivity(
    constraint: str | None = None,
    *,
    lower: Sequence[float] | None = None,
    upper: Sequence[float] | None = None,
    model: pm.Model | None = None,
    **options: Any,
) -> xr.DataTree:
    """Sample again as one bound is moved, or as constraints are dropped one at a time.

    Parameters
    ----------
    constraint : str, optional
        The constraint to move or drop. By default, each is dropped in turn.
    lower, upper : sequence of float, optional
        Values to try for one of its bounds. The model is left as it is.
    model : Model, optional in a ``with`` block
    **options
        For `sample`, such as ``draws``, ``var_names`` and ``random_seed``.

    Returns
    -------
    xarray.DataTree
        ``evidence`` holds ``log_z`` and ``se``, and ``summary`` each variable's mean, sd and
        quantiles along ``statistic``. Both have the dim ``case``: the bound's values, or
        ``"as stated"`` and ``"without <name>"``. The difference in ``log_z`` between those two
        is the log probability that the constraint holds, given everything else. A dim or
        variable of the model that is named ``case`` or ``statistic`` gains the prefix ``model_``.
    """
    model = modelcontext(model)
    if "checkpoint" in options:
        raise TypeError("`sensitivity` makes several runs, so it takes no `checkpoint`.")
    stated = select_constraints(model, options.pop("constraints", None))
    varied = stated if constraint is None else select_constraints(model, [constraint])
    bounds = {side: v for side, v in [("lower", lower), ("upper", upper)] if v is not None}
    cases: dict[Any, Selection]
    if not bounds:
        label, cases = "constraints", {"as stated": Selection(stated | varied)}
        for name in varied:
            cases[f"without {name}"] = Selection({k: v for k, v in stated.items() if k != name})
    else:
        if constraint is None or len(bounds) > 1:
            raise ValueError("Name one constraint, and give values for either `lower` or `upper`.")
        [(side, values)], [(name, node)] = bounds.items(), varied.items()
        if np.ndim(values) != 1 or not len(values):
            raise ValueError(f"`{side}` must be a list of the numbers to try.")
        label = f"{side} bound of {name}"
        cases = {
            value: Selection(stated | {name: with_bound(name, node, side, value)})
            for value in sorted(map(float, values))
        }

    summaries, estimates = [], []
    options.setdefault("progressbar", False)
    inheritance = Inheritance.of(options.pop("start", None))
    for selection in cases.values():
        idata = sample(model=model, constraints=selection, start=inheritance, **options)
        if any(rv.name in idata["posterior"] for rv in model.free_RVs):
            inheritance.start = idata
        if not bounds:
            inheritance.samples.clear()
        summaries.append(_summary(idata["posterior"].to_dataset().astype(float)))
        estimates.append(evidence(idata))
    coords = {"case": list(cases)}
    log_z, se = np.transpose(estimates)
    groups = {
        "/": xr.Dataset(attrs={"varied": label}),
        "evidence": xr.Dataset({"log_z": ("case", log_z), "se": ("case", se)}, coords),
        "summary": xr.concat(summaries, "case", data_vars="all").assign_coords(coords),
    }
    return xr.DataTree.from_dict(groups)


def _summary(draws: xr.Dataset) -> xr.Dataset:
    dims = SAMPLE_DIMS
    taken = [name for name in ("case", "statistic") if name in {*draws.dims, *draws.variables}]
    draws = draws.rename({name: f"model_{name}" for name in taken})
    statistics = {"mean": draws.mean(dims), "sd": draws.std(dims)}
    statistics |= {k: draws.quantile(q, dims).drop_vars("quantile") for k, q in QUANTILES.items()}
    joined = xr.concat(list(statistics.values()), "statistic", data_vars="all")
    return joined.assign_coords(statistic=list(statistics))
