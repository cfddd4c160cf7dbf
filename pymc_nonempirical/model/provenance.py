"""Checking that a result belongs to a model."""

import json

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pymc_nonempirical.model.constraint import constraints_of, fixed_value
from pymc_nonempirical.model.costs import is_noisy
from pymc_nonempirical.model.identity import environment, part_digests
from pymc_nonempirical.model.lowering import as_plain

# Stored values are computed again at this many draws. They may differ by this share of their size,
# as another release's solvers may.
DRAWS_CHECKED, TOLERANCE = 3, 1e-3


def check_result(idata: xr.DataTree, draws: xr.Dataset, model: pm.Model) -> None:
    """Refuse a result, with these draws, that was sampled from another model.

    A result from this environment carries digests of its model's parts. For any other, the values
    that it stored are computed again. The model may have gained parts since.
    """
    fingerprint = json.loads(draws.attrs.get("fingerprint", "{}"))
    if fingerprint.get("environment") == environment():
        ours = part_digests(model, constraints_of(model), data=True)
        differing = [name for name, part in fingerprint["parts"].items() if ours.get(name) != part]
    else:
        differing = _other_bounds(idata, model) or _other_values(idata, draws, model)
    if differing:
        raise ValueError(
            f"The result does not belong to this model: they differ in {differing[:5]}. Pass the "
            "model that was sampled, or sample this one."
        )


def _other_bounds(idata: xr.DataTree, model: pm.Model) -> list[str]:
    stored = idata["constraint_bounds"].data_vars if "constraint_bounds" in idata.children else {}
    markers, differing = constraints_of(model), []
    for name, sides in stored.items():
        bounds = map(fixed_value, markers[name].inputs[3:5]) if name in markers else None
        pairs = zip(sides.values, bounds or (), strict=False)
        if not bounds or any(now is not None and not _agree(then, now) for then, now in pairs):
            differing.append(str(name))
    return differing


def _other_values(idata: xr.DataTree, draws: xr.Dataset, model: pm.Model) -> list[str]:
    graphs = {variable.name: variable for variable in model.deterministics}
    graphs |= {name: node.inputs[2] for name, node in constraints_of(model).items()}
    stored = dict(draws.data_vars)
    if "constraints" in idata.children and draws.sizes.keys() >= {"chain", "draw"}:
        values = idata["constraints"].to_dataset()
        stored |= values.sel(chain=draws["chain"], draw=draws["draw"]).data_vars
    given = {rv: rv.type() for rv in model.free_RVs if rv.name in draws}
    outputs: dict[str, Variable] = {}
    for name in graphs.keys() & stored.keys():
        output = as_plain(graph_replace(graphs[name], given, strict=False))
        if not is_noisy(output) and not given.keys().isdisjoint(ancestors([graphs[name]])):
            outputs[name] = output
    if not outputs:
        return []
    mode = Mode("py", "minimum_compile")
    compute = pytensor.function(
        [*given.values()], [*outputs.values()], mode, on_unused_input="ignore"
    )
    flat = lambda array: array.values.reshape(-1, *array.shape[2:])[:DRAWS_CHECKED]
    differing = set()
    for index, point in enumerate(zip(*(flat(draws[rv.name]) for rv in given), strict=True)):
        try:
            found = dict(zip(outputs, compute(*point), strict=True))
        except TypeError, ValueError:
            return [rv.name for rv in given]
        differing |= {n for n, now in found.items() if not _agree(flat(stored[n])[index], now)}
    return sorted(differing)


def _agree(then: np.ndarray, now: np.ndarray) -> bool:
    try:
        then, now = np.broadcast_arrays(np.asarray(then, float), np.asarray(now, float))
    except ValueError:
        return False
    size = np.max(np.abs(then), where=np.isfinite(then), initial=0)
    return np.allclose(then, now, 0, TOLERANCE * size, equal_nan=True)
