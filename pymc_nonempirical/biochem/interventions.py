"""The user's doses and events, which name ids, restated for the solver's vector."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from pymc_nonempirical import ode
from pymc_nonempirical.biochem.equations import Equations
from pymc_nonempirical.biochem.network import Network, UnsupportedError
from pymc_nonempirical.biochem.trajectories import Trajectories
from pymc_nonempirical.extending import as_floats, sort_events


def with_interventions(network: Network, events: Any) -> tuple[Equations, list]:
    """Return equations in whose state is everything that the events set, and those events."""
    doses, others = sort_events(events)
    dosed = [dose.state for dose in doses]
    network.check_settable(dosed, "A Dose")
    stand_ins = {name: pt.dscalar(name) for name in network.ids}
    values = Trajectories(stand_ins, stand_ins.__getitem__)
    changed = [name for event in others for name in _changes(event, pt.dscalar(), values)]
    network.check_settable(changed, "An Event")
    equations = Equations(network, [*dosed, *changed])
    if diluted := sorted(equations.as_amounts.intersection(dosed)):
        raise UnsupportedError(
            f"A Dose cannot add to the concentration {diluted[0]!r}, whose compartment changes "
            "in size. Use an Event, or make the species an amount (hasOnlySubstanceUnits)."
        )
    indexed = [replace(dose, state=equations.states.index(dose.state)) for dose in doses]
    return equations, [*indexed, *(_restated(event, equations) for event in others)]


def _changes(event: ode.Event, t: Any, values: Trajectories) -> dict[str, Any]:
    changes = event.then(t, values)
    if not isinstance(changes, Mapping):
        raise TypeError(
            'For a model with ids, then must return the changes, as in {"A": y["A"] / 2}.'
        )
    is_kept = lambda name: name in values and changes[name] is values[name]
    return {name: as_floats(value) for name, value in changes.items() if not is_kept(name)}


def _restated(event: ode.Event, equations: Equations) -> ode.Event:
    def values(t: Any, y: Any, constants: Any) -> Trajectories:
        return Trajectories(equations.network.ids, equations.scope(t, y, constants))

    def then(t: Any, y: Any, constants: Any) -> list:
        changes = _changes(event, t, values(t, y, constants))
        return equations.assign(t, [y[i] for i in range(equations.size)], constants, changes)

    return ode.Event(lambda t, *state: event.when(t, values(t, *state)), then, event.at_start)
