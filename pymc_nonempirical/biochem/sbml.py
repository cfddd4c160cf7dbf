"""The meaning of an SBML model, of any level, as a `Network`."""

import math
from collections import Counter
from typing import Any

from pymc_nonempirical.biochem.formulas import TIME, Formula, symbols_in
from pymc_nonempirical.biochem.mathml import Translator
from pymc_nonempirical.biochem.network import (
    Network,
    Reaction,
    Trigger,
    UnsupportedError,
    not_among,
    rate_symbol,
)

# The solver's dense matrices grow with the square of this.
MOST_SPECIES = 2000


def network_of(document: Any) -> Network:
    """Translate a document's model, or refuse by name what cannot be simulated."""
    model, network = document.getModel(), Network()
    if (count := model.getNumSpecies()) > MOST_SPECIES:
        raise ValueError(f"The model has {count:,} species, and at most {MOST_SPECIES:,} are read.")
    translate = Translator(model)
    _read_quantities(model, network)
    for assignment in model.getListOfInitialAssignments():
        if assignment.isSetMath():
            network.initial[assignment.getSymbol()] = translate(assignment.getMath())
    for rule in model.getListOfRules():
        if rule.isAlgebraic():
            raise UnsupportedError(
                "The model has an algebraic rule, which is not supported. Solve it for one "
                "variable, and make that an assignment rule."
            )
        if rule.isSetMath():
            if rule.getVariable() in network.rates or rule.getVariable() in network.rules:
                raise ValueError(f"The model has two rules for {rule.getVariable()!r}.")
            rules = network.rates if rule.isRate() else network.rules
            rules[rule.getVariable()] = translate(rule.getMath())
    for reaction in model.getListOfReactions():
        _read_reaction(reaction, model, network, translate)
    for event in model.getListOfEvents():
        _read_event(event, model, network, translate)
    _check(network)
    return network


def _read_quantities(model: Any, network: Network) -> None:
    for compartment in model.getListOfCompartments():
        network.compartments.append(name := compartment.getId())
        network.initial[name] = compartment.getSize() if compartment.isSetSize() else 1.0
    for parameter in model.getListOfParameters():
        network.parameters.append(parameter.getId())
        if parameter.isSetValue():
            network.initial[parameter.getId()] = parameter.getValue()
    for species in model.getListOfSpecies():
        network.species.append(name := species.getId())
        if (compartment := model.getCompartment(place := species.getCompartment())) is None:
            raise ValueError(f"{name!r} is in {place!r}, which is not a compartment of the model.")
        is_point = compartment.getSpatialDimensionsAsDouble() == 0
        is_amount = species.getHasOnlySubstanceUnits() or is_point
        if not is_amount:
            network.compartment_of[name] = place
        value: Formula = 0.0
        if species.isSetInitialConcentration():
            value = species.getInitialConcentration()
            value = ("times", value, place) if is_amount else value
        elif species.isSetInitialAmount():
            value = species.getInitialAmount()
            value = value if is_amount else ("divide", value, place)
        network.initial[name] = value


def _read_reaction(reaction: Any, model: Any, network: Network, translate: Translator) -> None:
    name, law = reaction.getId(), reaction.getKineticLaw()
    if reaction.isSetFast() and reaction.getFast():
        raise UnsupportedError(
            f"{name!r} is a fast reaction, which is not supported. Give it a large rate instead."
        )
    if law is None or not law.isSetMath():
        raise UnsupportedError(f"The reaction {name!r} has no kinetic law, so it has no rate.")
    local = {}
    for parameter in map(law.getParameter, range(law.getNumParameters())):
        own = f"{name}_{parameter.getId()}"
        while own in network.initial or model.getElementBySId(own) is not None:
            own += "_"
        local[parameter.getId()] = own
        network.parameters.append(own)
        if parameter.isSetValue():
            network.initial[own] = parameter.getValue()
    network.rules[name] = translate(law.getMath(), local)

    terms: dict[str, list[Formula]] = {}
    products = reaction.getListOfProducts()
    for sign, references in ((-1.0, reaction.getListOfReactants()), (1.0, products)):
        for reference in references:
            if (species := model.getSpecies(reference.getSpecies())) is None:
                raise ValueError(
                    f"The reaction {name!r} changes {reference.getSpecies()!r}, "
                    + not_among(reference.getSpecies(), network.species, "a species")
                )
            count = _stoichiometry(reference, network, translate)
            factor = species.getConversionFactor() or model.getConversionFactor()
            if not (species.getBoundaryCondition() or species.getConstant()):
                term = sign * count if isinstance(count, float) else ("times", sign, count)
                terms.setdefault(species.getId(), []).append(
                    ("times", term, factor) if factor else term
                )
    is_fixed = lambda parts: all(isinstance(part, float) for part in parts)
    changes = {key: sum(each) if is_fixed(each) else ("plus", *each) for key, each in terms.items()}
    made = tuple(reference.getSpecies() for reference in products)
    changes = {key: change for key, change in changes.items() if change != 0.0}
    network.reactions[name] = Reaction(changes, made, reaction.getReversible())


def _stoichiometry(reference: Any, network: Network, translate: Translator) -> Formula:
    if reference.isSetStoichiometryMath():
        return translate(reference.getStoichiometryMath().getMath())
    count = reference.getStoichiometry() / reference.getDenominator()
    count = 1.0 if math.isnan(count) else count
    if not (reference.isSetId() and reference.getLevel() == 3):
        return count
    network.parameters.append(reference.getId())
    network.initial.setdefault(reference.getId(), count)
    return reference.getId()


def _read_event(event: Any, model: Any, network: Network, translate: Translator) -> None:
    label, trigger = (
        f"The event {event.getId()!r}" if event.isSetId() else "An event",
        event.getTrigger(),
    )
    if trigger is None or not trigger.isSetMath():
        return
    delay = event.getDelay()
    # COPASI writes a delay of 0 for none.
    if delay is not None and delay.isSetMath() and translate(delay.getMath()) != 0:
        raise UnsupportedError(f"{label} has a delay, and delayed events are not supported.")
    if event.isSetPriority() and event.getPriority().isSetMath() and model.getNumEvents() > 1:
        raise UnsupportedError(
            f"{label} has a priority, which is not supported. Without priorities, events at one "
            "instant happen in the order of the file."
        )
    assignments = {
        each.getVariable(): translate(each.getMath())
        for each in event.getListOfEventAssignments()
        if each.isSetMath()
    }
    flags = trigger.getInitialValue(), trigger.getPersistent(), event.getUseValuesFromTriggerTime()
    network.triggers.append(Trigger(translate(trigger.getMath()), assignments, *flags))


def _check(network: Network) -> None:
    """Catch the mistakes that would otherwise give some trajectory."""
    ids = network.ids
    if not ids:
        raise ValueError("The model is empty: it has no species, parameters or reactions.")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"The model gives the id {repeated[0]!r} to two things.")
    assigned = [name for trigger in network.triggers for name in trigger.assignments]
    network.check_settable(assigned, "An event")
    reacting = {name for reaction in network.reactions.values() for name in reaction.changes}
    if both := sorted(reacting & {*network.rules, *network.rates}):
        raise ValueError(
            f"Both a rule and a reaction change {both[0]!r}. Make it a boundary species."
        )
    formulas = [*network.initial.values(), *network.rules.values(), *network.rates.values()]
    for trigger in network.triggers:
        formulas += [trigger.condition, *trigger.assignments.values()]
    used = symbols_in(("plus", *formulas), network.rules) | {
        *network.initial,
        *network.rates,
        *network.rules,
    }
    if ruled := [name for name in network.rules if rate_symbol(name) in used]:
        raise UnsupportedError(f"The model takes rateOf {ruled[0]!r}, which a rule assigns.")
    for name in sorted(used - {TIME, *ids, *map(rate_symbol, ids)}):
        raise ValueError(f"The model uses {name!r}, {not_among(name, ids)}")
