"""What each member of an ensemble does under a scenario, and what it does without."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from pymc_nonempirical.ecosystem.analysis.actions import Action, Introduce, Release, log
from pymc_nonempirical.ecosystem.analysis.integration import Integrator
from pymc_nonempirical.ecosystem.analysis.newcomers import Members, admit
from pymc_nonempirical.ecosystem.analysis.outcomes import Forecast, compare_runs
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.dynamics import Dynamics, Gompertz
from pymc_nonempirical.ecosystem.building.ensemble import Ensemble, ensemble_of
from pymc_nonempirical.ecosystem.building.trajectories import INITIAL
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.errors import CalibrationWarning
from pymc_nonempirical.extending import SAMPLE_DIMS, check_count

MOST_NUMBERS = 5 * 10**8  # in one forecast: 4 GB of floats
DEFAULT_POINTS = 41  # reported times: forty equal intervals draw a smooth curve
MEMBERS_PER_TASK = 100  # enough to hide the cost of handing a task to a thread
# An action at 0.3 must show at a reported time of 0.1 + 0.2, whichever is the larger.
ROUNDING = 1 + 1e-12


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
    ensemble, times = ensemble_of(idata, model), _times(times)
    actions = _actions(scenario, times[-1])
    cores = cpu_count() if cores is None else cores
    check_count("cores", cores)
    origin = INITIAL if INITIAL in ensemble.model.root.named_vars else "equilibrium"
    members = ensemble.members([*ensemble.ecosystem.priors, origin])
    start, log_start = members[origin], _log_start(ensemble, members, origin)
    dynamics, residents = ensemble.ecosystem.dynamics, start.shape[1]
    del members[origin]
    rng = np.random.default_rng(random_seed)
    arrivals = [action for action in actions if isinstance(action, Introduce)]
    for place, action in enumerate(arrivals):
        dynamics, members = admit(action, arrivals[place + 1 :], dynamics, members, rng)
    species = dynamics.network.species
    padding = [(0, 0), (0, len(species) - residents)]
    start, log_start = np.pad(start, padding), np.pad(log_start, padding, constant_values=-np.inf)
    if start.size * len(times) > MOST_NUMBERS:
        raise ValueError(
            f"This forecast would hold {start.size * len(times):,} numbers, and the limit is "
            f"{MOST_NUMBERS:,}. Ask for fewer `times`, or pass `idata.sel(draw=slice(2500))`."
        )
    floor = priors.per_species(extinction_floor, species, 0.0, "extinction_floor")
    if not (floor >= 0).all():
        raise ValueError("`extinction_floor` cannot be negative.")
    if is_gompertz := isinstance(dynamics, Gompertz):
        _check_never_absent(actions, floor)
        if arrivals and origin == INITIAL:
            raise ValueError("Under Gompertz dynamics, an introduction starts from equilibrium.")

    runs = _Runs(dynamics, members, log_start, times, floor, cores)
    logs = runs.under(actions)
    # Without an action, a stable equilibrium stays where it is.
    log_baseline, baseline = log_start[:, None], start[:, None]
    if origin == INITIAL or ((start > 0) & (start < floor)).any():
        log_baseline = runs.under([]) if actions else logs
        baseline = _exp(log_baseline)
    released = _released(actions, species, times)
    released[:, :residents] = 0
    log_ratio, absent, baseline_absent = compare_runs(
        logs, log_baseline, log_start, log(released), can_die_out=not is_gompertz
    )

    coords: dict[str, Any] = {dim: ensemble.posterior[dim].values for dim in SAMPLE_DIMS}
    coords |= {"time": times, "species": list(species)}
    shape = [len(labels) for labels in coords.values()]
    full = lambda a: a if a.shape == logs.shape else np.broadcast_to(a, logs.shape)
    labelled = lambda a: xr.DataArray(full(a).reshape(shape), coords)
    result = Forecast(
        abundance=labelled(_exp(logs, out=logs)),
        baseline=labelled(baseline),
        ratio=labelled(_exp(log_ratio, out=log_ratio)),
        absent=labelled(absent),
        baseline_absent=labelled(baseline_absent),
        newcomers=species[residents:],
    )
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
    """The members of an ensemble, compiled once to be run under any list of actions."""

    def __init__(
        self,
        dynamics: Dynamics,
        members: Members,
        log_start: np.ndarray,
        times: np.ndarray,
        floor: np.ndarray,
        cores: int,
    ) -> None:
        self.integrator = Integrator(dynamics, members, log_start)
        self.species, self.is_gompertz = dynamics.network.species, isinstance(dynamics, Gompertz)
        self.start, self.times, self.floor, self.cores = log_start, times, log(floor), cores

    def under(self, actions: list[Action]) -> np.ndarray:
        """Return log abundances (member, time, species)."""
        targets = [names.indices(self.species, action.species, str(action)) for action in actions]
        breaks = np.unique(np.hstack([0.0, *(action.breaks for action in actions)]))
        periods = np.searchsorted(breaks, self.times * ROUNDING, "right") - 1
        breaks = breaks[: periods[-1] + 1]
        paths = np.empty((len(self.start), len(self.times), len(self.species)))
        state = self.start.copy()
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.cores) as pool:
            for period, now in enumerate(breaks):
                held = np.zeros(len(self.species), bool)
                for action, places in zip(actions, targets, strict=True):
                    for _ in range((action.times == now).sum()):
                        # Members that have failed are NaN.
                        with np.errstate(invalid="ignore"):
                            state[:, places] = action.apply(state[:, places])
                    held[places] |= action.holds(now)
                if self.is_gompertz:
                    _check_none_emptied(state, self.species, now)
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
        run = self.integrator.starting_from(state, held, self.floor)

        def task(first: int) -> None:
            part = slice(first, first + MEMBERS_PER_TASK)
            logs = run(part, elapsed)
            paths[part, reported], state[part] = logs[:, : len(reported)], logs[:, -1]

        list(pool.map(task, range(0, len(state), MEMBERS_PER_TASK)))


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


def _actions(scenario: Any, end: float) -> list[Action]:
    actions = list(scenario) if isinstance(scenario, list | tuple) else [scenario]
    for action in actions:
        if not isinstance(action, Action):
            raise TypeError(
                f"A scenario is an action, such as Eradicate('cat'), or a list of them, not "
                f"{action!r}."
            )
        if (last := action.times.max()) > end * ROUNDING:
            raise ValueError(
                f"{action} acts at time {last:g}, after the forecast ends at {end:g}. Times count "
                "from 0 at the start: give an earlier `at`, or later `times`."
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
    emptied = any(np.isneginf(action.apply(log(1e100))) for action in actions)
    late = any(isinstance(action, Introduce) and action.times.min() for action in actions)
    if emptied or late or floor.any():
        raise ValueError(
            "Gompertz dynamics take the log of each abundance, so no species can be absent. Use "
            "`Suppress` with a small factor, no `extinction_floor`, and `Introduce` at time 0."
        )


def _check_none_emptied(logs: np.ndarray, species: Sequence[str], now: float) -> None:
    for name, count in zip(species, np.isneginf(logs).sum(axis=0), strict=True):
        if count:
            raise ValueError(
                f"At time {now:g} the scenario leaves no {name!r} in {count:,} of {len(logs):,} "
                "members, and under Gompertz dynamics no species can be absent. Remove a share "
                "with `Pulse` in place of a number, or bound `abundance` from below."
            )
