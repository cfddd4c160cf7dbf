"""A network as equations on one vector: its states, a flag for each trigger, and its constants."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_nonempirical import ode
from pymc_nonempirical.biochem.formulas import (
    COMPARISONS,
    LOGIC,
    TIME,
    Formula,
    Scope,
    number,
    symbols_in,
    truth,
)
from pymc_nonempirical.biochem.network import Network, rate_symbol

# Subtracted from a difference, it changes only a zero: that makes a comparison strict.
_TINY = 1e-300


class Equations:
    """The layout of a network's vector, and the functions that start and move it.

    Parameters
    ----------
    network : Network
    also_changing : collection of str
        Ids that the user's events set.
    counted : bool
        Whether every species is stored as an amount.
    """

    def __init__(
        self, network: Network, also_changing: Collection[str] = (), counted: bool = False
    ) -> None:
        self.network, flows = network, dict[str, list]()
        for name, reaction in network.reactions.items():
            for species, change in reaction.changes.items():
                flows.setdefault(species, []).append(("times", change, name))
        self.flows = {species: ("plus", *terms) for species, terms in flows.items()}
        assigned = (name for trigger in network.triggers for name in trigger.assignments)
        changing = {*flows, *network.rates, *assigned, *also_changing}
        stored = [name for name in network.ids if name not in network.rules]
        self.states = [name for name in stored if name in changing]
        self.constants = [name for name in stored if name not in changing]
        #: The length of the solver's state, which cannot be empty.
        self.size = max(len(self.states) + len(network.triggers), 1)
        self.width = self.size + len(self.constants)
        #: The species that stand for concentrations but are stored as amounts, which a change in
        #: volume leaves alone.
        self.as_amounts = {
            name
            for name, place in network.compartment_of.items()
            if name not in network.rates and name not in network.rules
            if (counted and name in changing)
            or symbols_in(place, network.rules) & {TIME, *changing}
        }
        self._derivatives = {rate_symbol(name): self._rate_of(name) for name in stored}

    def _stored_rate(self, name: str) -> Formula:
        if name not in self.flows:
            return self.network.rates.get(name, 0.0)
        if name in self.as_amounts or name not in self.network.compartment_of:
            return self.flows[name]
        return "times", self.flows[name], ("divide", 1.0, self.network.compartment_of[name])

    def _rate_of(self, name: str) -> Formula:
        if name not in self.as_amounts:
            return self._stored_rate(name)
        place = self.network.compartment_of[name]
        dilution = "times", name, rate_symbol(place)
        return "divide", ("minus", self._stored_rate(name), dilution), place

    def scope(self, t: Any, y: Any, constants: Any) -> Scope:
        """Return the values at a time, given the entries of the state and of the constants."""
        stored = {name: y[i] for i, name in enumerate(self.states)}
        stored |= {name: constants[i] for i, name in enumerate(self.constants)}
        for name in self.as_amounts:
            stored[name] = "divide", stored[name], self.network.compartment_of[name]
        return self._scope(t, stored)

    def _scope(self, t: Any, values: Mapping[str, Formula]) -> Scope:
        return Scope({**values, **self.network.rules, **self._derivatives, TIME: t})

    def start(self, t: Any, given: Mapping[str, Formula], flags: Sequence | None = None) -> list:
        """Return the vector in which some ids have given values, and others their initial ones."""
        network = self.network
        # A parameter that nothing uses needs no value.
        unused = dict.fromkeys(self.constants, np.nan) if self._lacks_only_unused(given) else {}
        scope = self._scope(t, {**unused, **network.initial, **given})
        stored = lambda name: self._stored(name, scope(name), scope)
        if flags is None:
            flags = [float(trigger.held_before) for trigger in network.triggers]
        state = [*map(stored, self.states), *map(number, flags)] or [number(0.0)]
        return [*state, *map(stored, self.constants)]

    def _lacks_only_unused(self, given: Collection[str]) -> bool:
        network = self.network
        lacking = set(self.constants) - {*network.initial, *given}
        formulas = [*network.initial.values(), *network.rules.values(), *network.rates.values()]
        for trigger in network.triggers if lacking else ():
            formulas += [trigger.condition, *trigger.assignments.values()]
        if used := sorted(lacking and lacking & symbols_in(("plus", *formulas), {})):
            raise ValueError(
                f"The model uses {', '.join(used)} but gives no value. Set one in the model, or "
                "pass it in `parameters`."
            )
        return bool(lacking)

    def _stored(self, name: str, value: TensorVariable, scope: Scope) -> TensorVariable:
        if name in self.as_amounts:
            return number(value) * scope(self.network.compartment_of[name])
        return number(value)

    def slope(self, t: Any, y: Any, constants: Any) -> list:
        """Return the rate at which each entry of the state changes."""
        scope = self.scope(t, y, constants)
        rates = [number(scope(self._stored_rate(name))) for name in self.states]
        return rates + [number(0.0)] * (self.size - len(rates))

    def assign(self, t: Any, y: Sequence, constants: Any, values: Mapping[str, Any]) -> list:
        """Return the state after an event. A change in volume keeps the amounts."""
        before, after = self.scope(t, y, constants), list(y)
        for name, value in values.items():
            after[self.states.index(name)] = self._stored(name, value, before)
        now = self.scope(t, after, constants)
        for index, name in enumerate(self.states):
            place = self.network.compartment_of.get(name)
            is_exposed = place is not None and name not in self.as_amounts
            if is_exposed and not symbols_in(place, self.network.rules).isdisjoint(values):
                after[index] = after[index] * (before(place) / now(place))
        return after

    def comparisons(self) -> list[tuple[str, Formula]]:
        """Return the operator and the difference of each comparison that a trigger is made of."""
        pending, found, seen = [each.condition for each in self.network.triggers], [], set()
        while pending:
            part = pending.pop()
            if id(part) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, str) and part in self.network.rules:
                pending.append(self.network.rules[part])
            elif isinstance(part, tuple) and part[0] in LOGIC:
                pending += part[1:]
            elif isinstance(part, tuple) and part[0] in COMPARISONS:
                found += [(part[0], ("minus", *pair)) for pair in pairwise(part[1:])]
        return found

    def when(self, t: Any, y: Any, constants: Any) -> list:
        """Return numbers of which one rises through 0 whenever any trigger may have changed.

        Each comparison gives one for either way across. The last number is positive while a
        trigger disagrees with its flag, which catches everything else.
        """
        scope, rising = self.scope(t, y, constants), []
        for kind, difference in self.comparisons():
            gap = number(scope(difference))
            rising += [gap - _TINY, -gap] * (kind not in ("geq", "lt"))
            rising += [gap, -gap - _TINY] * (kind not in ("gt", "leq"))
        differs = pt.constant(False)
        for index, trigger in enumerate(self.network.triggers, len(self.states)):
            differs |= pt.neq(truth(scope(trigger.condition)), truth(y[index]))
        defined = [pt.switch(pt.isnan(value), -1.0, value) for value in rising]
        return [*defined, 2 * number(differs) - 1]

    def then(self, t: Any, y: Any, constants: Any) -> list:
        """Return the state after the events of all triggers that have turned true."""
        first, state = len(self.states), [y[i] for i in range(self.size)]
        before = now = self.scope(t, state, constants)
        for index, trigger in enumerate(self.network.triggers, first):
            fires = truth(before(trigger.condition)) & ~truth(state[index])
            fires = fires if trigger.is_persistent else fires & truth(now(trigger.condition))
            source = before if trigger.uses_earlier_values else now
            values = {name: source(formula) for name, formula in trigger.assignments.items()}
            pairs = zip(self.assign(t, state, constants, values), state, strict=True)
            state = [old if new is old else pt.switch(fires, new, old) for new, old in pairs]
            now = self.scope(t, state, constants)
        # A trigger that these events turned true keeps its flag down, and so fires next.
        for index, trigger in enumerate(self.network.triggers, first):
            state[index] = number(truth(before(trigger.condition)) & truth(now(trigger.condition)))
        return state

    def graph(self, function: Callable) -> tuple[list, TensorVariable]:
        """Return stand-ins for time, state and constants, and a function's result as a vector."""
        t, (y, constants) = (
            pt.dscalar(),
            (pt.vector(dtype="float64", shape=(n,)) for n in (self.size, len(self.constants))),
        )
        entries = ([vector[i] for i in range(*vector.type.shape)] for vector in (y, constants))
        return [t, y, constants], pt.stack(function(t, *entries))

    def _as_op(self, function: Callable) -> OpFromGraph:
        """As one Op, the formulas all go to the solver's own compiler, which is far the faster."""
        inputs, output = self.graph(function)
        return OpFromGraph(inputs, [output], on_unused_input="ignore")

    @cached_property
    def _system(self) -> tuple[Callable, list[ode.Event]]:
        if not self.network.triggers:
            return self._as_op(self.slope), []
        event = ode.Event(self._as_op(self.when), self._as_op(self.then), at_start=True)
        return self._as_op(self.slope), [event]

    def solve(self, start: Any, times: Any, t0: Any, events: Sequence = (), **settings: Any) -> Any:
        """Return the state at some times, or at rest if they are None, from a whole vector.

        Leading axes of `start`, `times` and `t0` make a batch.
        """
        (slope, own), stand_ins = self._system, {}

        def core(value: Any, ndim: int) -> Any:
            if getattr(value, "ndim", 0) <= ndim:
                return value
            value = pt.as_tensor(value)
            stand_in = pt.tensor(dtype="float64", shape=value.type.shape[value.ndim - ndim :])
            stand_ins[stand_in] = value
            return stand_in

        start = core(start, 1)
        y0, args = start[: self.size], (start[self.size :],)
        settings |= {"t0": core(t0, 0), "events": [*own, *events]}
        if times is None:
            states = ode.steady_state(slope, y0, args, **settings)
        else:
            states = ode.solve(slope, y0, core(times, 1), args, **settings)
        return vectorize_graph(states, stand_ins) if stand_ins else states
