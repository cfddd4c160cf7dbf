"""What each member of an ensemble does under a scenario, and what it does without."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS, group_of
from pymc_nonempirical.ecosystem import names, priors
from pymc_nonempirical.ecosystem.actions import Action, Introduce
from pymc_nonempirical.ecosystem.dynamics import Dynamics, Gompertz
from pymc_nonempirical.ecosystem.ensemble import ecosystem_of
from pymc_nonempirical.ecosystem.integration import ABSENT, LOWEST, Integrator
from pymc_nonempirical.ecosystem.newcomers import Members, admit
from pymc_nonempirical.ecosystem.outcomes import Forecast
from pymc_nonempirical.ecosystem.trajectories import INITIAL
from pymc_nonempirical.errors import CalibrationWarning
from pymc_nonempirical.sampling.sample import usable_cores
from pymc_nonempirical.smc.settings import check_count

MOST_NUMBERS = 5 * 10**8
DEFAULT_POINTS = 41
MEMBERS_PER_TASK = 100


def forecast(
    idata: xr.DataTree,
    scenario: Action | Sequence[Action] = (),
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
        time are applied in order.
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
    model, ecosystem = ecosystem_of(model)
    actions, times = _actions(scenario), _times(times)
    cores = usable_cores() if cores is None else cores
    check_count("cores", cores)
    origin = INITIAL if INITIAL in model.root.named_vars else "equilibrium"
    members = ecosystem.members(idata, [*ecosystem.priors, origin])
    start, dynamics = members.pop(origin), ecosystem.dynamics
    if not ((start >= 0) & np.isfinite(start)).all():
        raise ValueError(
            f"Some members' '{origin}' is negative or not finite. Forecast from a run that keeps "
            "the constraint 'feasible'; for Gompertz dynamics, bound `abundance`."
        )
    rng = np.random.default_rng(random_seed)
    arrivals = [action for action in actions if isinstance(action, Introduce)]
    for place, action in enumerate(arrivals):
        dynamics, members = admit(action, arrivals[place + 1 :], dynamics, members, rng)
    species = dynamics.network.species
    start = np.pad(start, [(0, 0), (0, len(species) - start.shape[1])])
    if start.size * len(times) > MOST_NUMBERS:
        raise ValueError(
            f"This forecast would hold {start.size * len(times):,} numbers, and the limit is "
            f"{MOST_NUMBERS:,}. Ask for fewer `times`, or pass `idata.sel(draw=slice(2500))`."
        )
    floor = priors.per_species(extinction_floor, species, 0.0, "extinction_floor")
    if not (floor >= 0).all():
        raise ValueError("`extinction_floor` cannot be negative.")
    if isinstance(dynamics, Gompertz):
        _check_never_absent(actions, floor)

    runs = _Runs(dynamics, members, start, times, floor, cores)
    abundance = runs.under(actions)
    # Without an action, a stable equilibrium stays where it is.
    baseline = np.broadcast_to(start[:, None], abundance.shape)
    if origin == INITIAL or ((start > 0) & (start < floor)).any():
        if len(species) > len(ecosystem.network.species) and isinstance(dynamics, Gompertz):
            raise ValueError("Under Gompertz dynamics, an introduction starts from equilibrium.")
        baseline = runs.under([]) if actions else abundance

    posterior = group_of(idata, "posterior")
    coords: dict[str, Any] = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    coords |= {"time": times, "species": list(species)}
    shape = [len(labels) for labels in coords.values()]
    result = Forecast(*(xr.DataArray(a.reshape(shape), coords) for a in (abundance, baseline)))
    if failed := int(result.failed.sum()):
        warnings.warn(
            f"The solve failed for {failed:,} of {len(start):,} members, as it does when an "
            "abundance explodes. They are NaN in the forecast and `failed` in its outcomes, and "
            "medians leave them out.",
            CalibrationWarning,
            stacklevel=2,
        )
    return result


class _Runs:
    """Members, ready to be run under any actions."""

    def __init__(
        self,
        dynamics: Dynamics,
        members: Members,
        start: np.ndarray,
        times: np.ndarray,
        floor: np.ndarray,
        cores: int,
    ) -> None:
        self.integrator = Integrator(dynamics, members)
        self.species, self.members = dynamics.network.species, members
        self.start, self.times, self.cores = start, times, cores
        self.floor = np.maximum(_log(floor), LOWEST)

    def under(self, actions: list[Action]) -> np.ndarray:
        """Return abundances (member, time, species)."""
        targets = [names.indices(self.species, action.species, str(action)) for action in actions]
        breaks = np.unique(np.hstack([0.0, *(action.breaks for action in actions)]))
        # An action at 0.3 must show at a reported time of 0.1 + 0.2, whichever is the larger.
        periods = np.searchsorted(breaks, self.times * (1 + 1e-12), "right") - 1
        breaks = breaks[: periods[-1] + 1]
        paths = np.empty((len(self.start), len(self.times), len(self.species)))
        state = self.start.copy()
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.cores) as pool:
            for period, now in enumerate(breaks):
                held = np.zeros(len(self.species), bool)
                for action, places in zip(actions, targets, strict=True):
                    for _ in range((action.times == now).sum()):
                        state[:, places] = action.apply(state[:, places])
                    held[places] |= action.holds(now)
                reported = np.flatnonzero(periods == period)
                ends = np.append(self.times[reported], breaks[period + 1 : period + 2])
                self._advance(pool, state, held, np.maximum(ends - now, 0), paths, reported)
        return paths

    def _advance(
        self,
        pool: ThreadPoolExecutor,
        state: np.ndarray,
        held: np.ndarray,
        elapsed: np.ndarray,
        paths: np.ndarray,
        reported: np.ndarray,
    ) -> None:
        """Fill in the reported times, and move the state to the last of the elapsed ones."""
        starts = _log(state)
        parameters = self.integrator.parameters(
            self.members, held | (starts < self.floor), self.floor
        )

        def task(first: int) -> None:
            part = slice(first, first + MEMBERS_PER_TASK)
            logs = self.integrator.run(starts[part], elapsed, parameters[part])
            with np.errstate(over="ignore"):
                abundance = np.where(logs < self.floor, 0.0, np.exp(logs))
            abundance[np.isinf(abundance).any(axis=2).cumsum(axis=1) > 0] = np.nan
            paths[part, reported], state[part] = abundance[:, : len(reported)], abundance[:, -1]

        list(pool.map(task, range(0, len(state), MEMBERS_PER_TASK)))


def _log(abundance: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(abundance), ABSENT)


def _actions(scenario: Any) -> list[Action]:
    actions = list(scenario) if isinstance(scenario, list | tuple) else [scenario]
    for action in actions:
        if not isinstance(action, Action):
            raise TypeError(
                f"A scenario is an action, such as Eradicate('cat'), or a list of them, not "
                f"{action!r}."
            )
    return actions


def _times(given: Any) -> np.ndarray:
    times = np.asarray(given, float)
    times = times if times.ndim else np.linspace(0, times, DEFAULT_POINTS)
    valid = times.ndim == 1 and times.size and np.isfinite(times).all() and times[0] >= 0
    if not (valid and (np.diff(times) > 0).all()):
        raise ValueError(f"`times` is a positive duration, or increasing times from 0 on: {given}.")
    return times


def _check_never_absent(actions: list[Action], floor: np.ndarray) -> None:
    emptied = any(not action.apply(np.array(1e100)) for action in actions)
    late = any(isinstance(action, Introduce) and action.times.min() for action in actions)
    if emptied or late or floor.any():
        raise ValueError(
            "Gompertz dynamics take the log of each abundance, so no species can be absent. Use "
            "`Suppress` with a small factor, no `extinction_floor`, and `Introduce` at time 0."
        )
