"""Abundances over time inside a model: bounded trajectories, and time series as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nonempirical import Constraint, ode
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.ensemble import ecosystem_of
from pymc_nonempirical.ecosystem.building.parameters import declare
from pymc_nonempirical.ecosystem.building.priors import Bounds
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.extending import as_state

INITIAL = "initial_abundance"
# Of log abundance, so this is a relative error.
TOLERANCE = 1e-6
#: Beyond a trajectory's upper bound by this much in log abundance, a species acts no harder.
FROZEN = 2.0


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Abundances that stay within bounds, and change slowly, from time 0 to ``duration``.

    The model gains the parameter ``initial_abundance`` and the constraints ``bounded``, on log
    abundance, and ``slow`` (Vollert, Drovandi and Adams 2025).

    Parameters
    ----------
    duration : float
    abundance : bounds by species
    rate : bounds by species, optional
        On the per-capita growth rates, such as (-0.5, 0.5).
    initial : bounds by species or an unnamed distribution, optional
        The prior of the initial abundances; by default uniform within ``abundance``.
    checks : int, default 51
        The number of evenly spaced times at which the bounds are tested.
    """

    duration: float
    abundance: Any
    rate: Any = None
    initial: Any = None
    checks: int = 51

    def __post_init__(self) -> None:
        if not (0 < self.duration < np.inf and 2 <= self.checks <= 10_000):
            raise ValueError("A Trajectory needs a positive `duration`, and 2 to 10,000 `checks`.")

    def abundance_bounds(self, species: Sequence[str]) -> Bounds:
        return priors.abundance_bounds(self.abundance, species, "Trajectory.abundance")

    def rate_bounds(self, species: Sequence[str]) -> Bounds:
        given = priors.NO_DEFAULT if self.rate is None else self.rate
        return priors.species_bounds(given, species, priors.NO_DEFAULT, "Trajectory.rate")

    def initial_prior(self, species: Sequence[str]) -> priors.Prior:
        limits = self.abundance_bounds(species)
        given = limits if self.initial is None else self.initial
        return priors.species_prior(given, species, tuple(limits), "Trajectory.initial")


def constrain_trajectory(trajectory: Trajectory, moves: Callable[[str], Any] | None) -> None:
    """Add the constraints to the current model. ``moves`` gives the moves of each, by its name."""
    model, ecosystem = ecosystem_of(None)
    species, variables = ecosystem.network.species, ecosystem.variables(model)
    limits, start = trajectory.abundance_bounds(species), model[INITIAL]
    times = np.linspace(0, trajectory.duration, trajectory.checks)
    model.add_coord("check_time", times)

    # Far outside the bounds the rates are frozen, so a miss is graded instead of blowing up.
    with np.errstate(divide="ignore"):
        lower, upper = np.log(limits)
    rates = lambda y: ecosystem.dynamics.rates_at_log(pt.minimum(y, upper + FROZEN), variables)
    path = _solve(rates, start, times)

    def constrain(name: str, value: TensorVariable, bounds: Bounds) -> None:
        dims = ("check_time", "species")[-value.ndim :]
        Constraint(name, value, **bounds._asdict(), dims=dims, moves=moves and moves(name))

    constrain("bounded", path, Bounds(lower, upper))
    if trajectory.rate is not None:
        pace, one = trajectory.rate_bounds(species), pt.tensor(shape=(len(species),))
        # Implied by the next, but it needs no solve, so most proposals end here.
        constrain("slow_start", rates(pt.log(start)), pace)
        constrain("slow", vectorize_graph(rates(one), {one: path}), pace)


def observe_series(
    counts: pd.DataFrame,
    *,
    noise: Any,
    initial: Any = None,
    name: str = "counts",
    model: pm.Model | None = None,
) -> TensorVariable:
    """Add surveys of abundance to a model as data, with log-normal errors.

    Parameters
    ----------
    counts : DataFrame
        Indexed by time since the start, with a column for each species surveyed. It may have gaps.
    noise : float, tensor or numbers by species
        The standard deviation of log abundance, which may be a variable of the model: one number,
        or one for each species of the network.
    initial : bounds by species or an unnamed distribution, optional
        The prior of ``initial_abundance``, at time 0. Required unless the model has it already.
    name : str
    model : Model, optional in a ``with`` block
    """
    model, ecosystem = ecosystem_of(model)
    species, counts = ecosystem.network.species, counts.sort_index()
    columns = names.indices(species, counts.columns, "`counts`")
    if not pd.api.types.is_numeric_dtype(counts.index) or not (counts.index >= 0).all():
        raise ValueError("Index `counts` by the time since the start, as numbers from 0 up.")
    values = counts.to_numpy(float, na_value=np.nan)
    when, which = np.nonzero(~np.isnan(values))
    labels = [
        f"{species[columns[j]]} at {counts.index[i]:g}" for i, j in zip(when, which, strict=True)
    ]
    for k in np.flatnonzero(values[when, which] <= 0):
        raise ValueError(
            f"The count of {labels[k]} is not positive, which log-normal errors cannot give. "
            "Leave it blank, or write a likelihood of your own on `simulate`."
        )
    if (initial is None) != (INITIAL in model.root.named_vars):
        raise ValueError(f"Pass `initial` if, and only if, the model has no '{INITIAL}' yet.")
    if isinstance(noise, Mapping | pd.Series):
        noise = priors.per_species(noise, species, np.nan, "noise")
        for j in columns[np.isnan(noise[columns])]:
            raise ValueError(f"`noise` has no number for {species[j]!r}, which was surveyed.")
    noise = as_state(noise)
    if noise.type.shape not in [(1,), (len(species),)]:
        raise ValueError(
            f"`noise` takes one number, or one for each of the network's {len(species)} species."
        )
    noise = pt.broadcast_to(noise, [len(species)])[columns[which]]
    with model:
        if initial is not None:
            prior = priors.species_prior(initial, species, (0.0, np.inf), "initial")
            declare(INITIAL, prior, "species")
        variables = ecosystem.variables(model)
        rates = lambda y: ecosystem.dynamics.rates_at_log(y, variables)
        path = _solve(rates, model.root[INITIAL], counts.index.to_numpy(float))
        expected = path[when, columns[which]]
        model.add_coord(f"{name}_survey", labels)
        return pm.LogNormal(
            name, expected, noise, observed=values[when, which], dims=f"{name}_survey"
        )


def _solve(rates: Any, start: TensorVariable, times: Any) -> TensorVariable:
    """Return log abundances, which stay accurate however rare a species becomes."""
    return ode.solve(lambda t, y: rates(y), pt.log(start), times, atol=TOLERANCE)
