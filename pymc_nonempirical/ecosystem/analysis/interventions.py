"""Forecasts inside a model: as tensors, and as knowledge of what an action did or could do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_nonempirical import Constraint
from pymc_nonempirical.ecosystem.analysis.actions import (
    Introduce,
    Scenario,
    as_actions,
    as_plans,
    as_times,
    log,
)
from pymc_nonempirical.ecosystem.analysis.scenarios import Course, course_of, floor_of
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.ensemble import ecosystem_of
from pymc_nonempirical.ecosystem.building.trajectories import INITIAL
from pymc_nonempirical.ecosystem.reading import names

# A fall in log abundance beyond this is as good as to nothing, and need not steer the sampler.
DEEPEST = -50.0


def simulate(
    times: Any,
    initial: Any = None,
    *,
    scenario: Scenario = (),
    extinction_floor: Any = 0.0,
    t0: float = 0.0,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Return abundances (time, species) as a tensor, for your own constraints and likelihoods.

    They are NaN from when one explodes.

    Parameters
    ----------
    times : array_like
    initial : tensor_like, optional
        Abundances at ``t0``; by default the model's ``initial_abundance``, or else its equilibrium.
    scenario, extinction_floor
        As in `forecast`, but without `Introduce`.
    t0 : float
    model : Model, optional in a ``with`` block
    """
    is_scalar = np.ndim(times) == 0 if not isinstance(times, Variable) else times.ndim == 0
    listed = (
        pt.atleast_1d(times) if isinstance(times, Variable) else np.array(times, float, ndmin=1)
    )
    course = _course(model, scenario, listed, extinction_floor, initial=initial, t0=t0)
    path = pt.exp(course.origin + course.changes)
    path = pt.switch(course.is_running[:, None] > 0.5, path, np.nan)
    return path[0] if is_scalar else path


def observe_intervention(
    scenario: Scenario,
    changes: Mapping[str, tuple],
    *,
    after: float | None = None,
    within: float | None = None,
    extinction_floor: Any = 0.0,
    confidence: float = 1.0,
    name: str = "intervention",
    model: pm.Model | None = None,
) -> TensorVariable:
    """Constrain a model to what was seen to follow some actions.

    That nothing exploded meanwhile is part of the statement.

    Parameters
    ----------
    scenario : action or list of actions
        What was done, as in `forecast`.
    changes : dict
        By species, ``(lower, upper)`` on its abundance over that before the actions. None leaves
        a side open, so "at least doubled" is ``(2, None)``.
    after : float
        The time at which that was seen.
    within : float
        In place of ``after``: it was seen at some point up to this time. The bounds then hold the
        peak if they are above 1, the trough if they are below 1, and otherwise both.
    extinction_floor
        As in `forecast`.
    confidence : float, default 1
        As in `Constraint`.
    name : str
        Of the constraint. Each intervention needs its own.
    model : Model, optional in a ``with`` block

    Examples
    --------
    When the foxes were removed, the penguins doubled within five years::

        observe_intervention(Eradicate("fox"), {"penguin": (2, None)}, within=5)
    """
    model, ecosystem = ecosystem_of(model)
    species = ecosystem.network.species
    if (after is None) == (within is None) or np.ndim(after or within or 0):
        raise ValueError("Say when the changes were seen, by one time: `after` or `within`.")
    if not (isinstance(changes, Mapping) and changes and all(map(np.ndim, changes.values()))):
        raise TypeError('`changes` is a dict of (lower, upper), such as {"penguin": (2, None)}.')
    seen = names.indices(species, changes, "`changes`")
    lower, upper = log(np.array(priors.abundance_bounds(changes, species, "changes"))[:, seen])
    times = as_times([after] if within is None else within)
    course = _course(model, scenario, times, extinction_floor)
    path = pt.maximum(course.changes[:, seen], DEEPEST)
    peak, trough = path.max(axis=0), path.min(axis=0)
    # Each is the whole path's extreme, so a rise within the time is no list of alternatives.
    rose, fell = pt.switch(lower > 0, peak, trough), pt.switch(upper < 0, trough, peak)
    tests = [rose[k] >= lower[k] for k in np.flatnonzero(np.isfinite(lower))]
    tests += [fell[k] <= upper[k] for k in np.flatnonzero(np.isfinite(upper))]
    with model:
        statement = pt.stack([*tests, course.time_lost[-1] <= 0])
        return Constraint(name, statement.all(), confidence=confidence)


def require_bounded(
    plans: Mapping[Any, Scenario] | Scenario,
    times: Any = 10.0,
    *,
    most: Any = 100.0,
    extinction_floor: Any = 0.0,
    name: str = "bounded under the plans",
    model: pm.Model | None = None,
) -> TensorVariable:
    """Constrain a model to members in which no abundance explodes under any of some plans.

    Parameters
    ----------
    plans : dict of scenarios, or one scenario
        As in `compare`, but without `Introduce`.
    times : float or array_like, default 10
        The bound holds at every moment up to the last of them.
    most : number, or numbers by species; default 100
        The most that an abundance may reach, as a multiple of its start.
    extinction_floor
        As in `forecast`.
    name : str
        Of the constraint.
    model : Model, optional in a ``with`` block
    """
    model, ecosystem = ecosystem_of(model)
    species, end = ecosystem.network.species, as_times(times)[-1:]
    scenarios = as_plans(plans if isinstance(plans, Mapping) else {"": plans}, end[0], species)
    limit = priors.per_species(most, species, 100.0, "most")
    if not (limit > 1).all():
        raise ValueError("`most` is a multiple of the abundance at the start, so it is above 1.")
    # Without an action, an equilibrium stays where it is.
    moves = lambda actions: actions or INITIAL in model.root.named_vars
    if not (scenarios := {plan: actions for plan, actions in scenarios.items() if moves(actions)}):
        raise ValueError("`plans` holds no action, so nothing could explode.")
    courses = [
        _course(model, each, end, extinction_floor, most=limit) for each in scenarios.values()
    ]
    with model:
        model.add_coord(f"{name}: plan", list(map(str, scenarios)))
        # How long before the end each passed its bound, which gives the sampler a slope.
        time_lost = pt.stack([course.time_lost[-1] for course in courses])
        return Constraint(name, time_lost <= 0, dims=f"{name}: plan")


def _course(
    model: pm.Model | None,
    scenario: Scenario,
    times: Any,
    floor: Any,
    initial: Any = None,
    **more: Any,
) -> Course:
    model, ecosystem = ecosystem_of(model)
    actions = as_actions(scenario, times.max() if isinstance(times, np.ndarray) else np.inf)
    for action in (action for action in actions if isinstance(action, Introduce)):
        raise ValueError(
            f"The model has no parameters for the newcomer of {action}, so it can hold no "
            "knowledge of that plan. Leave the plan out here, and pass it to `compare` alone."
        )
    dynamics, variables = ecosystem.dynamics, ecosystem.variables(model)
    if initial is not None or INITIAL in model.root.named_vars:
        log_start = pt.log(model.root[INITIAL] if initial is None else pt.as_tensor(initial))
    elif "equilibrium" in model.root.named_vars:
        log_start = dynamics.log_equilibrium(model.root["equilibrium"], variables)
    else:
        raise ValueError(f"The model has no equilibrium and no '{INITIAL}'. Pass `initial`.")
    floor = floor_of(floor, ecosystem.network.species)
    return course_of(dynamics, variables, log_start, actions, times, floor, **more)
