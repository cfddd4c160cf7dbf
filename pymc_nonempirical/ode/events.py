"""Doses and events: the jumps that a solve makes in its state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ode.tensors import as_floats
from pymc_nonempirical.ode.times import known_value


@dataclass(frozen=True, eq=False)
class Dose:
    """An amount that is added to one state, at once or at a steady rate.

    Parameters
    ----------
    state : int or str
        The state's index. A model from `biochem.read_model` takes an id instead.
    amount : tensor_like
        One amount for all times, or one for each, in the units of the state.
    at : tensor_like
        One time or several, in any order, and none before ``t0``. A state that is reported at such
        a time has had the dose.
    duration : tensor_like
        The length of an infusion that starts at each time. With 0 the dose is a bolus.

    Examples
    --------
    >>> twice_daily = Dose(0, amount=250, at=np.arange(0, 168, 12))
    """

    state: Any
    amount: Any
    at: Any
    duration: Any = 0


@dataclass(frozen=True, eq=False)
class Event:
    """As ``when(t, y, *args)`` rises through 0, the state becomes ``then(t, y, *args)``.

    Parameters
    ----------
    when : callable
        Returns a number that changes continuously, such as ``t - 5`` or ``floor - y[0]``. If it
        returns several, the event happens as any one of them rises through 0.
    then : callable
        Returns the whole new state. Events at one instant happen in the order of their list.
    at_start : bool
        Whether the event also happens at ``t0`` if `when` is past 0 already.

    Examples
    --------
    >>> bounce = Event(when=lambda t, y: -y[0], then=lambda t, y: [y[0], -0.9 * y[1]])
    """

    when: Callable
    then: Callable
    at_start: bool = False

    def __post_init__(self) -> None:
        if not (callable(self.when) and callable(self.then)):
            raise TypeError(
                "when and then must be functions of (t, y, *args). For an event at time 5, write "
                "when=lambda t, y, *args: t - 5."
            )


def sort_events(events: Any) -> tuple[list[Dose], list[Event]]:
    """Return the doses and the other events."""
    events = [events] if isinstance(events, Dose | Event) else list(events or ())
    for event in events:
        if not isinstance(event, Dose | Event):
            raise TypeError(f"events must be a list of ode.Dose and ode.Event, but has {event!r}.")
    return [e for e in events if isinstance(e, Dose)], [e for e in events if isinstance(e, Event)]


def schedule(doses: Sequence[Dose], size: int, t0: TensorVariable) -> tuple[Any, list[int]]:
    """Return the doses as `solver.doses` reads them, and the states that are infused.

    The rate of infusion into each of those is one more state, after the first `size`. An infusion
    is then two boluses to that rate.
    """
    boluses, infused = [], list[int]()
    for dose in doses:
        state, (at, amount, duration) = _index(dose.state, size), _columns(dose, t0)
        if not np.any(np.asarray(known_value(duration, default=1))):
            boluses.append((at, amount, state))
            continue
        infused += [state] * (state not in infused)
        is_bolus, end = pt.eq(duration, 0), at + duration
        # The times are rounded, and the whole amount must pass between them.
        rate = pt.switch(is_bolus, 0.0, pt.switch(duration > 0, amount / (end - at), np.nan))
        pump = size + infused.index(state)
        boluses += [(at, rate, pump), (end, -rate, pump)]
        if not np.all(np.asarray(known_value(duration, default=0))):
            boluses.append((at, pt.switch(is_bolus, amount, 0.0), state))
    rows = [pt.broadcast_arrays(*(pt.atleast_1d(as_floats(x)) for x in row)) for row in boluses]
    blocks = [pt.concatenate(block) for block in zip(*rows, strict=True)]
    return pt.concatenate([*blocks, as_floats(blocks[0].shape)]), infused


def _index(state: Any, size: int) -> int:
    if not isinstance(state, Integral) or isinstance(state, bool):
        raise TypeError(f"The state of a Dose must be an index into y0, but is {state!r}.")
    if not -size <= int(state) < size:
        raise ValueError(f"A Dose goes to state {state}, but there are {size}, counted from 0.")
    return int(state) % size


def _columns(dose: Dose, t0: TensorVariable) -> list[TensorVariable]:
    """Return a dose's times, amounts and durations, checked as far as their values are known."""
    given = {name: as_floats(getattr(dose, name)) for name in ("at", "amount", "duration")}
    shapes = {name: column.type.shape for name, column in given.items()}
    lengths = {length for shape in shapes.values() for length in shape} - {None, 1}
    if len(lengths) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        raise ValueError(
            f"A Dose takes single numbers, or vectors of one length, but has the shapes {shapes}."
        )
    for name, column in given.items():
        if not np.isfinite(known_value(column, default=0)).all():
            raise ValueError(f"The `{name}` of a Dose must be finite. Leave out missing doses.")
    if np.any(known_value(given["duration"], default=0) < 0):
        raise ValueError("The `duration` of a Dose cannot be negative.")
    start = known_value(t0, default=-np.inf)
    if (first := np.min(known_value(given["at"], default=np.inf), initial=np.inf)) < start:
        raise ValueError(f"A Dose at {first:g} comes before t0={start:g}. Set t0 to that time.")
    return list(given.values())
