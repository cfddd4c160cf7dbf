"""One member's course under a scenario, as a solve whose events are the actions.

The state holds each log abundance's distance from its start, so that the solver's error is the same
however large they are. A few flags follow, which events set and which multiply the slopes.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical import ode
from pymc_nonempirical.ecosystem.analysis.actions import (
    ROUNDING,
    Action,
    Cull,
    Introduce,
    Pulse,
    Release,
    log,
)
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.dynamics import Dynamics, Gompertz, Parameters
from pymc_nonempirical.ecosystem.building.trajectories import TOLERANCE
from pymc_nonempirical.ecosystem.reading import names

#: A member has exploded once an abundance is this many times its start, its scale, and what the
#: actions add.
EXPLODED = 1e6
#: The state of an absent species. The solver needs a finite one, and none can return from here.
GONE = -1e9
# Of the change in log abundance, which does not depend on the unit of abundance.
RELATIVE_TOLERANCE = 1e-8
_AT_THE_FLOOR = 1e-9  # in log abundance: where an event leaves the species that set it off


class Course(NamedTuple):
    """Tensors with a row for each time. A member that has exploded stays as it was then."""

    #: What `ode.solve` returned.
    states: TensorVariable
    #: The log abundances from which the first states are measured.
    origin: TensorVariable

    @property
    def changes(self) -> TensorVariable:
        """Log abundances less their origin."""
        return self.states[:, : self.origin.type.shape[0]]

    @property
    def is_running(self) -> TensorVariable:
        """1 until the member explodes, and then 0."""
        return self.states[:, RUNNING]

    @property
    def time_lost(self) -> TensorVariable:
        """The time since it exploded."""
        return self.states[:, TIME_LOST]


# The last two states. Before them is a flag for each action that holds a species for a time.
RUNNING, TIME_LOST = -2, -1


def floor_of(given: Any, species: Sequence[str]) -> np.ndarray:
    """Read an ``extinction_floor``."""
    floor = priors.per_species(given, species, 0.0, "extinction_floor")
    if not (floor >= 0).all():
        raise ValueError("`extinction_floor` cannot be negative.")
    return floor


def course_of(
    dynamics: Dynamics,
    parameters: Parameters,
    log_start: TensorVariable,
    actions: Sequence[Action],
    times: Any,
    floor: np.ndarray,
    *,
    t0: Any = 0.0,
    most: np.ndarray | None = None,
) -> Course:
    """Solve from some log abundances, until the last time or until one is too large.

    That is ``most`` times its start, or by default `EXPLODED`.
    """
    size, is_gompertz = len(dynamics.scale), isinstance(dynamics, Gompertz)
    if is_gompertz:
        _check_never_absent(actions, floor)
    log_start = pt.specify_shape(log_start, size)
    is_absent = pt.isinf(log_start) & (log_start < 0)
    origin = pt.switch(is_absent, np.log(dynamics.scale), log_start)
    targets = [names.indices(dynamics.network.species, a.species, str(a)) for a in actions]
    holds = [k for k, action in enumerate(actions) if action.period]

    def slope(t: TensorVariable, y: TensorVariable) -> TensorVariable:
        rates = dynamics.rates_at_log(origin + y[:size], parameters)
        if dynamics.function:
            # A user's rate may divide by the species' own abundance.
            rates = pt.switch(y[:size] < GONE / 2, 0.0, rates)
        for flag, k in enumerate(holds, size):
            rates = rates[targets[k]].set(rates[targets[k]] * (1 - y[flag]))
        still = np.zeros(len(holds) + 1)
        return pt.concatenate([rates * y[RUNNING], still, 1 - y[RUNNING, None]])

    events, moments = [], []
    for k, action in enumerate(actions):
        flag = size + holds.index(k) if k in holds else None
        amount = _input(max(log(action.amount), 2 * GONE))
        act = partial(_act, action, amount, targets[k], origin, flag, is_gompertz)
        for layer in _layers(_snapped(action.times, times)):
            moments.append(at := _input(layer))
            events.append(ode.Event(lambda t, y, at=at: t - at, act, at_start=True))
        if action.period and action.period[1] < np.inf:
            end = _input(action.period[1])
            events.append(
                ode.Event(lambda t, y, end=end: t - end, lambda t, y, f=flag: y[f].set(0))
            )
    if floor.any():
        least = _input(np.maximum(log(floor), GONE)) - origin
        # Too few that are released never cross the floor, so each action is a trigger too.
        sinks = lambda t, y: pt.concatenate([least - y[:size], *(t - at for at in moments)])
        dies = lambda t, y: y[:size].set(
            pt.switch(y[:size] < least + _AT_THE_FLOOR, GONE, y[:size])
        )
        events.append(ode.Event(sinks, dies, at_start=True))
    if most is not None or not is_gompertz:
        ceiling = _headroom(dynamics, origin, actions, targets) if most is None else np.log(most)
        excess = lambda t, y: (y[:size] - ceiling).max()
        events.append(ode.Event(excess, lambda t, y: y[RUNNING].set(0), at_start=True))

    flags = np.append(np.zeros(len(holds)), [1.0, 0.0])
    start = pt.concatenate([pt.switch(is_absent, np.float64(GONE), 0.0), flags])
    tolerances: dict[str, Any] = {"rtol": RELATIVE_TOLERANCE, "atol": TOLERANCE}
    return Course(ode.solve(slope, start, times, t0=t0, events=events, **tolerances), origin)


def _input(value: Any) -> TensorVariable:
    """Keep a number out of the compiled code, which then serves every strength and timing."""
    value = np.array(value, float)
    return pytensor.shared(value, shape=value.shape)


def _snapped(moments: np.ndarray, times: Any) -> np.ndarray:
    """Move each action that only rounding puts after a reported time to that time."""
    if not isinstance(times, np.ndarray):
        return moments
    before = times[np.searchsorted(times, moments, "right").clip(1) - 1]
    return np.where(moments <= before * ROUNDING, np.minimum(before, moments), moments)


def _layers(moments: np.ndarray) -> Iterator[np.ndarray]:
    """Split some times into sets without repeats, since an event happens once at an instant."""
    distinct, counts = np.unique(moments, return_counts=True)
    return (distinct[counts > repeat] for repeat in range(counts.max()))


def _act(
    action: Action,
    amount: TensorVariable,
    places: np.ndarray,
    origin: TensorVariable,
    flag: int | None,
    needs_all: bool,
    t: TensorVariable,
    y: TensorVariable,
) -> TensorVariable:
    """Return the state after an action. With ``needs_all``, one that leaves none stops the run."""
    changed = pt.maximum(action.apply(origin[places] + y[places], amount) - origin[places], GONE)
    after = y[places].set(changed)
    after = after if flag is None else after[flag].set(1)
    if needs_all and isinstance(action, Cull):
        after = after[RUNNING].set(pt.switch(changed.min() > GONE, 1.0, 0.0))
    return pt.switch(y[RUNNING] > 0.5, after, y)


def _headroom(
    dynamics: Dynamics, origin: TensorVariable, actions: Sequence[Action], targets: list
) -> TensorVariable:
    """Return how far each log abundance may rise before the member counts as exploded."""
    usual, boost = dynamics.scale.copy(), np.full(len(dynamics.scale), np.log(EXPLODED))
    for action, places in zip(actions, targets, strict=True):
        if isinstance(action, Release):
            usual[places] += action.number * len(action.times)
        elif isinstance(action, Pulse):
            boost[places] += max(log(action.factor), 0)
    return pt.maximum(_input(np.log(usual)) - origin, 0) + _input(boost)


def _check_never_absent(actions: Sequence[Action], floor: np.ndarray) -> None:
    emptied = any(not (action.amount or isinstance(action, Cull | Release)) for action in actions)
    late = any(isinstance(a, Introduce) and (a.times.min() or not a.number) for a in actions)
    if emptied or late or floor.any():
        raise ValueError(
            "Gompertz dynamics take the log of each abundance, so no species can be absent. Use "
            "`Suppress` with a small factor, no `extinction_floor`, and `Introduce` at time 0."
        )
