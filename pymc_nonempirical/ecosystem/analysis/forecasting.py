"""What each member of an ensemble does under a scenario, and what it does without."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count

from pymc_nonempirical.ecosystem.analysis.actions import (
    ROUNDING,
    Action,
    Introduce,
    Release,
    Scenario,
    as_actions,
    as_times,
    log,
)
from pymc_nonempirical.ecosystem.analysis.integration import Runs, run_members
from pymc_nonempirical.ecosystem.analysis.newcomers import Members, admit
from pymc_nonempirical.ecosystem.analysis.outcomes import Forecast, compare_runs
from pymc_nonempirical.ecosystem.analysis.scenarios import floor_of
from pymc_nonempirical.ecosystem.building.dynamics import Gompertz
from pymc_nonempirical.ecosystem.building.ensemble import Ensemble, ensemble_of
from pymc_nonempirical.ecosystem.building.trajectories import INITIAL
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.errors import CalibrationWarning
from pymc_nonempirical.extending import SAMPLE_DIMS, check_count

MOST_NUMBERS = 5 * 10**8  # in one forecast: 4 GB of floats


def forecast(
    idata: xr.DataTree,
    scenario: Scenario = (),
    times: Any = 10.0,
    *,
    extinction_floor: Any = 0.0,
    random_seed: Any = None,
    cores: int | None = None,
    model: pm.Model | None = None,
) -> Forecast:
    """Run each member under a scenario, and with no action.

    A member starts at time 0 from its ``initial_abundance`` if the model has one, and otherwise
    from its equilibrium. At the time of an action, the abundance reported is that just after it.

    Parameters
    ----------
    idata : InferenceData
    scenario : action or list of actions
        `Pulse`, `Suppress`, `Eradicate`, `Release`, `Cull` or `Introduce`. Those that share a
        time are applied in order. None may come after the last of ``times``.
    times : float or array_like, default 10
        When to report. One number stands for 41 times from 0 to it.
    extinction_floor : number, or numbers by species
        A species whose abundance falls below this is extinct, with or without the action.
    random_seed : int or Generator, optional
        For the parameters of introduced species.
    cores : int, optional
        By default, all that this process may use.
    model : Model, optional in a ``with`` block
        As `build_model` returned it.

    Returns
    -------
    Forecast
    """
    ensemble, times = ensemble_of(idata, model), as_times(times)
    actions = as_actions(scenario, times[-1])
    newcomers = [action.name for action in actions if isinstance(action, Introduce)]
    species = list(dict.fromkeys([*ensemble.ecosystem.network.species, *newcomers]))
    result = Forecaster(ensemble, times, extinction_floor, random_seed, cores, species)(actions)
    if failed := int(result.failed.sum()):
        warnings.warn(
            f"The solve failed for {failed:,} of {result.failed.size:,} members, as it does when "
            "an abundance explodes. They are NaN in the forecast's arrays, and its summaries rank "
            "them by their abundances just before. If that cannot happen, say so with "
            "`require_bounded`, and sample again.",
            CalibrationWarning,
            stacklevel=2,
        )
    return result


class Forecaster:
    """The members of an ensemble, ready to be run under any list of actions.

    ``species`` holds the ensemble's, then every newcomer that a scenario will bring.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        times: np.ndarray,
        extinction_floor: Any,
        random_seed: Any,
        cores: int | None,
        species: list[str],
    ) -> None:
        self.ensemble, self.times, self.cores = (
            ensemble,
            times,
            cpu_count() if cores is None else cores,
        )
        check_count("cores", self.cores)
        self.origin = INITIAL if INITIAL in ensemble.model.root.named_vars else "equilibrium"
        self.members = ensemble.members([*ensemble.ecosystem.priors, self.origin])
        self.log_start = _log_start(ensemble, self.members, self.origin)
        self.start = self.members.pop(self.origin)
        if (numbers := len(self.start) * len(species) * len(times)) > MOST_NUMBERS:
            raise ValueError(
                f"This forecast would hold {numbers:,} numbers, and the limit is "
                f"{MOST_NUMBERS:,}. Ask for fewer `times`, or pass `idata.sel(draw=slice(2500))`."
            )
        self.floor = dict(zip(species, floor_of(extinction_floor, species), strict=True))
        # A newcomer has the same draws in every scenario that brings it.
        streams = np.random.default_rng(random_seed).spawn(len(species))
        self.streams = dict(zip(species, streams, strict=True))

    def __call__(self, actions: list[Action]) -> Forecast:
        dynamics, members = self.ensemble.ecosystem.dynamics, self.members
        arrivals = [action for action in actions if isinstance(action, Introduce)]
        is_gompertz, residents = isinstance(dynamics, Gompertz), self.start.shape[1]
        if is_gompertz and arrivals and self.origin == INITIAL:
            raise ValueError("Under Gompertz dynamics, an introduction starts from equilibrium.")
        for place, action in enumerate(arrivals):
            rng = deepcopy(self.streams[action.name])
            dynamics, members = admit(action, arrivals[place + 1 :], dynamics, members, rng)
        species = dynamics.network.species
        log_start = _widened(self.log_start, len(species))
        runs = self._run(dynamics, members, log_start, actions) if actions else self.baseline
        log_baseline = _widened(self.baseline.logs, len(species))
        released = _released(actions, species, self.times)
        released[:, :residents] = 0
        shape = len(log_start), len(self.times), len(species)
        log_ratio, absent, baseline_absent = compare_runs(
            np.broadcast_to(runs.logs, shape),
            log_baseline,
            log_start,
            log(released),
            can_die_out=not is_gompertz,
        )

        baseline = _exp(log_baseline)
        if self._is_at_rest:
            # The equilibrium itself, to the last digit.
            baseline[:, 0, :residents] = self.start
        arrays = {
            "abundance": _exp(runs.logs, out=runs.logs) if actions else baseline,
            "baseline": baseline,
            "ratio": _exp(log_ratio, out=log_ratio),
            "absent": absent,
            "baseline_absent": baseline_absent,
            "stopped": runs.stopped,
            "baseline_stopped": self.baseline.stopped,
        }
        coords: dict[str, Any] = {dim: self.ensemble.posterior[dim].values for dim in SAMPLE_DIMS}
        coords |= {"time": self.times, "species": list(species)}
        dims, sizes = list(coords), [len(labels) for labels in coords.values()]
        full = lambda a: a if a.shape == shape else np.broadcast_to(a, shape[: a.ndim])
        labelled = {
            k: (dims[: a.ndim + 1], full(a).reshape(sizes[: a.ndim + 1])) for k, a in arrays.items()
        }
        return Forecast(xr.Dataset(labelled, coords), species[residents:], tuple(actions))

    @cached_property
    def baseline(self) -> Runs:
        """The runs with no action, which have one time if they never move."""
        if self._is_at_rest:
            return Runs(self.log_start[:, None], np.zeros((len(self.start), 1), bool))
        dynamics = self.ensemble.ecosystem.dynamics
        return self._run(dynamics, self.members, self.log_start, [])

    @property
    def _is_at_rest(self) -> bool:
        floor = np.array(list(self.floor.values()))[: self.start.shape[1]]
        return self.origin != INITIAL and not ((self.start > 0) & (self.start < floor)).any()

    def _run(
        self, dynamics: Any, members: Members, log_start: np.ndarray, actions: list[Action]
    ) -> Runs:
        floor = np.array([self.floor[name] for name in dynamics.network.species])
        return run_members(dynamics, members, log_start, actions, self.times, floor, self.cores)


def _widened(logs: np.ndarray, size: int) -> np.ndarray:
    """Add the newcomers, of whom there are none."""
    padding = [(0, 0)] * (logs.ndim - 1) + [(0, size - logs.shape[-1])]
    return np.pad(logs, padding, constant_values=-np.inf)


def _log_start(ensemble: Ensemble, members: Members, origin: str) -> np.ndarray:
    dynamics, start = ensemble.ecosystem.dynamics, members[origin]
    if isinstance(dynamics, Gompertz) and origin != INITIAL:
        return dynamics.log_equilibria(members)
    if not ((start >= 0) & np.isfinite(start)).all():
        raise ValueError(
            f"Some members' '{origin}' is negative or not finite. Forecast from a run that keeps "
            "the constraint 'feasible'."
        )
    return log(start)


def _exp(logs: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(logs, out=out)


def _released(actions: list[Action], species: Sequence[str], times: np.ndarray) -> np.ndarray:
    """Return how many of each species have been released by each time."""
    total = np.zeros((len(times), len(species)))
    for action in actions:
        if isinstance(action, Release):
            count = (action.times <= times[:, None] * ROUNDING).sum(axis=1, keepdims=True)
            total[:, names.indices(species, action.species, str(action))] += action.number * count
    return total
