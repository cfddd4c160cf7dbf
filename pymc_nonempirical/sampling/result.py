"""Finished and unfinished chains as InferenceData."""

import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset

from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.labels import Labels
from pymc_nonempirical.model.values import Key
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.smc.history import StageRecord
from pymc_nonempirical.smc.settings import Settings
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.target import Target

# An unfinished run shows at most about this many particles of a chain.
MOST_SHOWN = 20_000
EVIDENCE = ("log_marginal_likelihood", "log_marginal_likelihood_se")
CHAIN_STATISTICS: dict[str, Callable[[State], float]] = {
    "log_marginal_likelihood": lambda state: state.evidence.estimate.log_z,
    "log_marginal_likelihood_se": lambda state: np.sqrt(state.evidence.estimate.variance),
    "evaluations": lambda state: state.history.evaluations,
    "failures": lambda state: state.history.total("failures"),
    "final_failure_share": lambda state: (
        state.history.last.failures / max(state.history.last.evaluations, 1)
    ),
    "ancestors": lambda state: state.history.last.ancestors,
    "capped_stages": lambda state: state.capped_stages,
    "draw_correlation": lambda state: state.history.last.correlation,
    "attempts": lambda state: 1 + state.attempt.index,
    "lost_share": lambda state: state.attempt.lost_share,
    "shared_error": lambda state: state.attempt.shared_error,
}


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


def value_groups(labels: Labels, arrays: dict[Key, np.ndarray]) -> dict[str, xr.Dataset]:
    """Return the groups that hold the model's own values, from arrays (chain, draw, ...)."""

    def dataset(values: dict[str, np.ndarray], sample_dims: list[str], named: bool) -> xr.Dataset:
        dims = labels.dims if named else {}
        return dict_to_dataset(
            values,
            coords=labels.coords,
            dims=dims,
            sample_dims=sample_dims,
            check_conventions=False,
        )

    groups = {}
    for group in ("posterior", "constraints", "constraint_margins"):
        values = {name: array for (owner, name), array in arrays.items() if owner == group}
        groups[group] = dataset(values, ["chain", "draw"], group != "constraint_margins")
    if hold := {name: a for (owner, name), a in arrays.items() if owner == "statements_hold"}:
        by_rank = [{n: a for n, a in hold.items() if (a.ndim > 2) == has} for has in (False, True)]
        parts = [dataset(each, ["chain", "draw"], bool(i)) for i, each in enumerate(by_rank)]
        groups["statements_hold"] = parts[1].assign(parts[0].data_vars)
    return groups | {
        "constraint_bounds": _bounds(groups["constraints"], labels),
        "observed_data": dataset(labels.observed, [], True),
        "constant_data": dataset(labels.constants, [], True),
    }


def to_inference_data(
    labels: Labels,
    target: Target,
    chains: Sequence[Chain],
    arrays: dict[Key, np.ndarray],
    draws: int,
    attrs: dict[str, Any],
) -> xr.DataTree:
    """Assemble the result of a finished run."""
    groups = value_groups(labels, arrays) | {"sample_stats": _statistics(target, chains, draws)}
    attrs = attrs | {
        "inference_library": "pymc_nonempirical",
        "inference_library_version": version("pymc_nonempirical"),
        "fingerprint": labels.fingerprint,
    }
    for group in groups.values():
        group.attrs |= attrs
    return xr.DataTree.from_dict(groups | {"smc": annealing_path(target, chains)})


def _statistics(target: Target, chains: Sequence[Chain], draws: int) -> xr.Dataset:
    statistics = [chain_statistics(chain.state) for chain in chains]
    columns = {name: np.array([each[name] for each in statistics]) for name in CHAIN_STATISTICS}
    for name in () if target.has_evidence else EVIDENCE:
        columns[name][:] = np.nan
    stats = dict_to_dataset(columns, sample_dims=["chain"], check_conventions=False)
    if chains[0].state.learning.rounds and not chains[0].state.learning.has_ended:
        picked = [chain.state.particles["position"][chain.draws(draws)] for chain in chains]
        stats["distinct_draws"] = len(np.unique(np.concatenate(picked), axis=0))
    if target.has_likelihood:
        fits = [chain.state.particles["log_likelihood"][chain.draws(draws)] for chain in chains]
        stats["data_logp"] = xr.DataArray(fits, {"draw": np.arange(draws)}, ("chain", "draw"))
    if target.constraints:
        histories, dims = [chain.state.history for chain in chains], ("chain", "constraint")
        stats.coords["constraint"] = np.array(target.constraints, object)
        stats["prior_share"] = dims, np.array([history.prior_shares for history in histories])
        stats["violations"] = dims, np.array([history.violations for history in histories])
        stats["constraint_tier"] = "constraint", np.array(target.tiers)
    return stats


def simulator_calls(calls: np.ndarray) -> xr.Dataset:
    """Return an archive, for a later run's emulator to learn from."""
    return xr.Dataset(
        {
            "inputs": (("call", "input"), calls["inputs"].copy()),
            "outputs": (("call", "output"), calls["outputs"].copy()),
            "works": ("call", calls["works"] > 0),
        }
    )


def _bounds(values: xr.Dataset, labels: Labels) -> xr.Dataset:
    """Return the bounds of each constrained value; NaN where they are random."""
    bounds = {}
    for name, value in values.data_vars.items():
        fixed = labels.bounds[str(name)]
        sides = [np.broadcast_to(np.nan if f is None else f, value.shape[2:]) for f in fixed]
        bounds[name] = (("bound", *value.dims[2:]), np.array(sides, float))
    coords = {dim: names for dim, names in values.coords.items() if dim not in ("chain", "draw")}
    return xr.Dataset(bounds, coords | {"bound": np.array(["lower", "upper"], object)})


def annealing_path(target: Target, chains: Sequence[Chain]) -> xr.Dataset:
    """Return the history of each chain, with dims (chain, stage), padded with NaN."""
    names = [*StageRecord._fields, *(f"threshold[{name}]" for name in target.constraints)]
    histories = [chain.state.history for chain in chains]
    table = _padded([np.hstack([history.records, history.thresholds]) for history in histories])
    return xr.Dataset(
        {name: (("chain", "stage"), table[..., column]) for column, name in enumerate(names)},
        {"chain": np.arange(len(chains)), "stage": np.arange(table.shape[1])},
    )


def unfinished_work(model: CompiledModel, chains: Sequence[Chain]) -> xr.DataTree:
    """Return the particles of an unfinished run, in a group that nothing takes for a posterior."""
    positions = [chain.state.particles["position"] for chain in chains]
    parameters = [model.parameters(part[:: 1 + len(part) // MOST_SHOWN]) for part in positions]
    values = {name: _padded([chain[name] for chain in parameters]) for name in parameters[0]}
    note = "Particles of a run that did not finish. They are not draws from the posterior."
    particles = dict_to_dataset(
        values, sample_dims=["chain", "particle"], attrs={"note": note}, check_conventions=False
    )
    particles.coords["finished"] = "chain", [chain.done for chain in chains]
    return xr.DataTree.from_dict(
        {"unfinished": particles, "smc": annealing_path(model.target, chains)}
    )


def _padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    table = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.nan)
    for row, array in zip(table, arrays, strict=True):
        row[: len(array)] = array
    return table
