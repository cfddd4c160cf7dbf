"""Finished and unfinished chains as InferenceData."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pytensor.graph.basic import Apply, Variable

from pymc_nonempirical.model.compiled import CompiledModel, Key, width_of
from pymc_nonempirical.model.constraint import fixed_value
from pymc_nonempirical.model.graphs import Densities
from pymc_nonempirical.model.lowering import as_plain
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.dispatch import Dispatcher
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import StageRecord, State
from pymc_nonempirical.smc.target import Target
from pymc_nonempirical.smc.walkers import Job, walker_seeds

IDATA_KWARGS = ("coords", "dims", "include_transformed", "log_likelihood", "log_prior")
# Draws are recorded this many numbers at a time, so that no second copy of a result exists.
CHUNK = 2**20
CHAIN_STATISTICS: dict[str, Callable[[State], float]] = {
    "log_marginal_likelihood": lambda state: state.log_z[0],
    "log_marginal_likelihood_se": lambda state: np.sqrt(state.variance),
    "evaluations": lambda state: state.total("evaluations"),
    "failures": lambda state: state.total("failures"),
    "final_failure_share": lambda state: state.last.failures / max(state.last.evaluations, 1),
    "ancestors": lambda state: state.last.ancestors,
    "capped_stages": lambda state: state.total("capped"),
    "draw_correlation": lambda state: state.last.correlation,
}


def posterior_values(
    model: pm.Model, var_names: Collection[str] | None, include_transformed: bool
) -> Callable[[Densities], dict[Key, Variable]]:
    """Choose what the posterior group holds."""
    variables = {variable.name: variable for variable in model.free_RVs + model.deterministics}
    wanted = (
        [var_names] if isinstance(var_names, str) else variables if var_names is None else var_names
    )
    if unknown := sorted(set(wanted) - variables.keys()):
        raise ValueError(f"`var_names` holds {unknown}, but the model has only {list(variables)}.")
    chosen = [variable for name, variable in variables.items() if name in wanted]

    def values(graphs: Densities) -> dict[Key, Variable]:
        named = {("posterior", v.name): as_plain(graphs(v)) for v in chosen}
        for rv in chosen if include_transformed else ():
            if model.rvs_to_transforms.get(rv) is not None:
                named["posterior", model.rvs_to_values[rv].name] = graphs.pymc_value(rv)
        return named

    return values


def record_draws(
    chains: Sequence[Chain], draws: int, dispatcher: Dispatcher
) -> dict[Key, np.ndarray]:
    """Return each named value with shape (chain, draw, ...)."""
    model = dispatcher.workers.model
    target = model.target
    recorded = model.recorded(target.positions(chains[0].state.rows[0]))
    layout, width = recorded | model.carried, width_of(recorded)
    arrays = {
        key: np.empty((len(chains), draws, *layout[key].shape), layout[key].dtype)
        for key in model.keys
    }
    size = 1 + CHUNK // (width + target.width)
    for index, chain in enumerate(chains):
        rng, picked = chain.rng(), chain.draws(draws)
        for start in range(0, draws, size):
            rows = chain.state.rows[picked[start : start + size]]
            positions = np.ascontiguousarray(target.positions(rows))
            job = Job("record", chain.state.level, walker_seeds(rng, len(rows)), width, positions)
            values = dispatcher.complete(job, job.blank()).rows[:, 0] if width else rows
            for key, value in layout.items():
                with np.errstate(invalid="ignore"):
                    arrays[key][index, start : start + size] = value.read(
                        values if key in recorded else rows
                    )
            if width and (failed := np.flatnonzero(np.isnan(values).all(axis=1))).size:
                # A Deterministic that fails must not take the parameters with it.
                for name, parameter in model.prior.parameters(positions[failed]).items():
                    if ("posterior", name) in recorded:
                        arrays["posterior", name][index, start + failed] = parameter
    return arrays


def chain_statistics(state: State) -> dict[str, float]:
    """Return what both entry points report of a finished chain."""
    return {name: float(statistic(state)) for name, statistic in CHAIN_STATISTICS.items()}


def run_attributes(model: CompiledModel, settings: Settings) -> dict[str, Any]:
    """Return what both entry points say of the distribution sampled."""
    return {
        "preset": settings.preset or "default",
        "likelihood": int(model.uses_data),
        "constraints": json.dumps(sorted(model.constraint_names)),
    }


def to_inference_data(
    model: pm.Model,
    markers: dict[str, Apply],
    target: Target,
    chains: Sequence[Chain],
    arrays: dict[Key, np.ndarray],
    draws: int,
    attrs: dict[str, Any],
    idata_kwargs: Mapping[str, Any],
) -> xr.DataTree:
    """Assemble the result of a finished run."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    dims |= {name: list(node.op.dims) for name, node in markers.items() if node.op.dims}
    coords, dims = coords | idata_kwargs.get("coords", {}), dims | idata_kwargs.get("dims", {})
    attrs = {
        "inference_library": "pymc_nonempirical",
        "inference_library_version": version("pymc_nonempirical"),
    } | attrs

    def dataset(
        values: dict[str, np.ndarray], sample_dims: list[str], named: bool = True
    ) -> xr.Dataset:
        return dict_to_dataset(
            values,
            coords=coords,
            dims=dims if named else {},
            sample_dims=sample_dims,
            attrs=attrs,
            check_conventions=False,
        )

    groups = {}
    for group in ("posterior", "constraints", "constraint_margins"):
        values = {name: array for (owner, name), array in arrays.items() if owner == group}
        groups[group] = dataset(values, ["chain", "draw"], named=group != "constraint_margins")
    groups["constraint_bounds"] = _bounds(groups["constraints"], markers)
    groups["observed_data"] = dataset(find_observations(model), [])
    groups["constant_data"] = dataset(find_constants(model), [])
    groups["smc"] = annealing_path(target, chains)

    statistics = [chain_statistics(chain.state) for chain in chains]
    stats = dataset(
        {name: np.array([s[name] for s in statistics]) for name in statistics[0]},
        ["chain"],
        named=False,
    )
    if target.has_likelihood:
        fits = [target.log_likelihood(chain.state.rows)[chain.draws(draws)] for chain in chains]
        stats["data_logp"] = xr.DataArray(fits, {"draw": np.arange(draws)}, ("chain", "draw"))
    shares = np.array([chain.state.prior_shares for chain in chains])
    names = np.array(target.constraints, object)
    if target.constraints:
        stats["prior_share"] = xr.DataArray(shares, {"constraint": names}, ("chain", "constraint"))
        stats["constraint_tier"] = ("constraint", np.array(target.tiers))
    groups["sample_stats"] = stats

    idata = xr.DataTree.from_dict(groups)
    for name, compute in [
        ("log_likelihood", pm.stats.compute_log_likelihood),
        ("log_prior", pm.stats.compute_log_prior),
    ]:
        if wanted := idata_kwargs.get(name):
            compute(
                idata, var_names=None if wanted is True else wanted, model=model, progressbar=False
            )
    return idata


def _bounds(values: xr.Dataset, markers: dict[str, Apply]) -> xr.Dataset:
    """Return the bounds of each constrained value; NaN where they are random."""
    bounds = {}
    for name, value in values.data_vars.items():
        fixed = [fixed_value(bound) for bound in markers[str(name)].inputs[3:]]
        sides = [np.broadcast_to(np.nan if f is None else f, value.shape[2:]) for f in fixed]
        bounds[name] = (("bound", *value.dims[2:]), np.array(sides, float))
    coords = {dim: labels for dim, labels in values.coords.items() if dim not in ("chain", "draw")}
    return xr.Dataset(bounds, coords | {"bound": np.array(["lower", "upper"], object)})


def annealing_path(target: Target, chains: Sequence[Chain]) -> xr.Dataset:
    """Return the history of each chain, with dims (chain, stage), padded with NaN."""
    names = [*StageRecord._fields, *(f"threshold[{name}]" for name in target.constraints)]
    table = _padded([np.hstack([chain.state.history, chain.state.path]) for chain in chains])
    return xr.Dataset(
        {name: (("chain", "stage"), table[..., column]) for column, name in enumerate(names)},
        {"chain": np.arange(len(chains)), "stage": np.arange(table.shape[1])},
    )


def unfinished_work(model: CompiledModel, chains: Sequence[Chain]) -> xr.DataTree:
    """Return the particles of an unfinished run, in a group that nothing takes for a posterior."""
    rows = [chain.state.rows[:: 1 + len(chain.state.rows) // 20_000] for chain in chains]
    parameters = [model.prior.parameters(model.target.positions(part)) for part in rows]
    values = {name: _padded([chain[name] for chain in parameters]) for name in parameters[0]}
    note = "Particles of a run that did not finish. They are not draws from the posterior."
    particles = dict_to_dataset(
        values, sample_dims=["chain", "particle"], attrs={"note": note}, check_conventions=False
    )
    return xr.DataTree.from_dict(
        {"unfinished": particles, "smc": annealing_path(model.target, chains)}
    )


def _padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    table = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.nan)
    for row, array in zip(table, arrays, strict=True):
        row[: len(array)] = array
    return table
