"""A reaction network as plain data, whatever file it came from."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from pymc_nonempirical.biochem.formulas import Formula


class UnsupportedError(ValueError, NotImplementedError):
    """A valid file uses a feature that cannot be simulated. The message names it."""


class Reaction(NamedTuple):
    """By species, the amount that one reaction event adds; and whether it may run backwards."""

    changes: dict[str, Formula]
    products: tuple[str, ...]
    is_reversible: bool


class Trigger(NamedTuple):
    """An SBML event, which makes its assignments as its condition turns true.

    Attributes
    ----------
    condition : Formula
    assignments : dict
    held_before : bool
        Whether the condition counts as true just before the start.
    is_persistent : bool
        Whether it goes ahead if another event of the same instant makes the condition false.
    uses_earlier_values : bool
        Whether the assignments see the values from before the other events of that instant.
    """

    condition: Formula
    assignments: dict[str, Formula]
    held_before: bool
    is_persistent: bool
    uses_earlier_values: bool


@dataclass
class Network:
    """Each id's value is a concentration if it is in `compartment_of`, and else as it stands.

    Attributes
    ----------
    species, compartments, parameters : list of str
    initial : dict
        The value of each id at the start, where the file gives one.
    compartment_of : dict
        For each species that stands for a concentration.
    rules : dict
        The values that hold at all times: assignment rules, and the rates of reactions.
    rates : dict
        Rate rules.
    """

    species: list[str] = field(default_factory=list)
    compartments: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    initial: dict[str, Formula] = field(default_factory=dict)
    compartment_of: dict[str, str] = field(default_factory=dict)
    rules: dict[str, Formula] = field(default_factory=dict)
    rates: dict[str, Formula] = field(default_factory=dict)
    reactions: dict[str, Reaction] = field(default_factory=dict)
    triggers: list[Trigger] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        """Every id that has a value."""
        return [*self.species, *self.compartments, *self.parameters, *self.reactions]

    def check_settable(self, names: Iterable[str], source: str) -> None:
        """Raise unless these are ids whose values no rule fixes."""
        ids = set(self.ids)
        for name in names:
            if name not in ids:
                raise ValueError(f"{source} sets {name!r}, {not_among(name, self.ids)}")
            if name in self.rules:
                raise ValueError(
                    f"{source} sets {name!r}, which the model computes by a rule or kinetic law. "
                    "Set what it is computed from."
                )


def rate_symbol(name: str) -> str:
    """Return the symbol for the rate at which a value changes."""
    return f"rateOf({name})"


def not_among(name: object, ids: Collection[str], kind: str = "an id of the model") -> str:
    """End a sentence about a name that is not known, with the likeliest ones."""
    lowered = {each.lower(): each for each in ids}
    close = [lowered[each] for each in get_close_matches(str(name).lower(), lowered)]
    shown = ", ".join(close or list(ids)[:12]) + " and more" * (not close and len(ids) > 12)
    return f"which is not {kind}. " + (
        f"Did you mean {shown}?" if close else f"There are: {shown}."
    )
