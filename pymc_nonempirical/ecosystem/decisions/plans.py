"""Running several plans on the same members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nonempirical.ecosystem.analysis.actions import (
    Introduce,
    Scenario,
    as_actions,
    as_plans,
    as_times,
)
from pymc_nonempirical.ecosystem.analysis.forecasting import Forecaster
from pymc_nonempirical.ecosystem.analysis.outcomes import FATES, Forecast
from pymc_nonempirical.ecosystem.building.ensemble import ensemble_of
from pymc_nonempirical.ecosystem.decisions.comparison import Comparison
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.extending import SAMPLE_DIMS

type Goal = str | Callable[[Forecast], Any]
MOST_PLANS = 400  # each is a forecast of every member


def compare(
    idata: xr.DataTree,
    plans: Mapping[Any, Scenario],
    goal: Goal,
    times: Any = 10.0,
    *,
    extinction_floor: Any = 0.0,
    random_seed: Any = None,
    cores: int | None = None,
    model: pm.Model | None = None,
) -> Comparison:
    """Run each plan on the same members, and see which serves a goal best.

    Parameters
    ----------
    idata : InferenceData
    plans : dict
        Scenarios by name. An empty list is the plan of doing nothing.
    goal : str or callable
        A species whose abundance at the last of ``times`` is to be greatest. Or a function that
        takes a `Forecast` and returns a number to be greatest for each member (chain, draw). The
        forecast is `Forecast.filled`, so it holds no NaN.
    times, extinction_floor, random_seed, cores, model
        As in `forecast`. Plans that introduce the same species give it the same parameters.

    Returns
    -------
    Comparison
    """
    ensemble, times = ensemble_of(idata, model), as_times(times)
    scenarios = as_plans(plans, times[-1], ensemble.ecosystem.network.species)
    if not 2 <= len(scenarios) <= MOST_PLANS:
        raise ValueError(
            f"Compare 2 to {MOST_PLANS} plans, not {len(scenarios):,}. To compare one with doing "
            'nothing, add {"nothing": []}.'
        )
    species = list(ensemble.ecosystem.network.species)
    for action in (action for actions in scenarios.values() for action in actions):
        if isinstance(action, Introduce) and action.name not in species:
            species.append(action.name)
    if not callable(goal):
        if not isinstance(goal, str):
            raise TypeError(f"`goal` is one species, or a function of a forecast, not {goal!r}.")
        goal = species[names.indices(species, goal, "`goal`")[0]]

    forecaster = Forecaster(ensemble, times, extinction_floor, random_seed, cores, species)
    summaries, fates = [], {}
    for name, actions in scenarios.items():
        forecast = forecaster(actions).filled
        summaries.append(_summary(forecast, species, goal, name))
        fates[name] = forecast.outcomes()[FATES]
    index = pd.Index(list(scenarios), name="plan", tupleize_cols=False)
    members = xr.concat(summaries, "plan").assign_coords(plan=index)
    members = members.transpose(*SAMPLE_DIMS, "plan", ...)
    return Comparison(members, goal, float(times[-1]), scenarios, fates, ensemble)


def _summary(forecast: Forecast, species: list[str], goal: Goal, plan: Any) -> xr.Dataset:
    """Keep what a comparison needs of a forecast, which would be too large to keep whole."""
    # A newcomer cannot fall below a level before it is there.
    arrived = (forecast.abundance > 0).cumsum("time") > 0 if forecast.newcomers else None
    summary = xr.Dataset({"failed": forecast.failed})
    for name, run in [("abundance", forecast.abundance), ("ratio", forecast.ratio)]:
        summary[name] = run.isel(time=-1, drop=True).copy()
        if arrived is not None:
            run = run.where(arrived | ~run["species"].isin(forecast.newcomers), np.inf)
        summary[f"lowest_{name}"] = run.min("time", skipna=False)
    summary = summary.reindex(species=species, fill_value={"abundance": 0.0})
    if not callable(goal):
        return summary.assign(outcome=summary["abundance"].sel(species=goal, drop=True))
    outcome = goal(forecast)
    if isinstance(outcome, xr.DataArray) and set(outcome.dims) == set(SAMPLE_DIMS):
        outcome = outcome.transpose(*SAMPLE_DIMS)
    if np.shape(outcome) not in (forecast.failed.shape, (forecast.failed.size,)):
        raise ValueError(
            "`goal` must return one number for each member, with dims (chain, draw), but returned "
            f"{getattr(outcome, 'dims', np.shape(outcome))}. Select or reduce the other dims."
        )
    outcome = np.asarray(outcome, float).reshape(forecast.failed.shape)
    if count := np.count_nonzero(~np.isfinite(outcome)):
        raise ValueError(
            f"Under the plan {plan!r}, `goal` is NaN or infinite for {count:,} members. The log of "
            "an absent species is one cause; give such members a number, as with `.clip`."
        )
    return summary.assign(outcome=(SAMPLE_DIMS, outcome))


def sweep(
    idata: xr.DataTree,
    scenario: Scenario | Callable[..., Scenario],
    over: Mapping[str, Sequence],
    goal: Goal,
    times: Any = 10.0,
    **options: Any,
) -> Comparison:
    """Compare a plan at several strengths or timings.

    Parameters
    ----------
    idata : InferenceData
    scenario : action, list of actions, or callable
        A function takes the settings by name, and returns a scenario.
    over : dict
        The values of each setting, such as ``{"factor": [0.2, 0.5], "until": [2, 5]}``. Every
        combination is a plan. A setting changes each action of the scenario that has it.
    goal, times, **options
        As in `compare`.

    Returns
    -------
    Comparison
        Its table is indexed by the settings.
    """
    if not (isinstance(over, Mapping) and over and all(np.ndim(v) == 1 for v in over.values())):
        raise TypeError('`over` takes lists of numbers by setting, such as {"at": [0, 1, 2]}.')
    if (count := np.prod([len(values) for values in over.values()], dtype=float)) > MOST_PLANS:
        raise ValueError(f"That is {count:,.0f} plans, and the limit is {MOST_PLANS}.")
    build = scenario if callable(scenario) else _variation(as_actions(scenario), list(over))
    combinations = product(*(np.asarray(values).tolist() for values in over.values()))
    plans = {
        values if len(over) > 1 else values[0]: build(**dict(zip(over, values, strict=True)))
        for values in combinations
    }
    return replace(compare(idata, plans, goal, times, **options), settings=tuple(over))


def _variation(actions: list, settings: list[str]) -> Callable[..., Scenario]:
    own = [{field.name for field in fields(action)} for action in actions]
    known = set().union(*own) & {"factor", "number", "at", "until"}
    for name in (name for name in settings if name not in known):
        raise ValueError(f"The scenario has no setting {name!r}. It has {sorted(known)}.")
    return lambda **values: [
        replace(action, **{name: values[name] for name in has & values.keys()})
        for action, has in zip(actions, own, strict=True)
    ]
