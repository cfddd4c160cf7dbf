"""Laying a model's parameters out in the tables that the compiled moves read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.building.parameters import SIGNS, SWITCHES
from pymc_nonempirical.ecosystem.building.priors import Bounds, Prior
from pymc_nonempirical.ecosystem.moves import common, curves, walker


class Parameter(NamedTuple):
    """A vector of a model's parameters."""

    prior: Prior
    #: Its free variable, if it has one, and PyMC's transform of that.
    variable: TensorVariable | None
    transform: Any


class Tables(NamedTuple):
    """Those of a `Walker` that depend on the parameters alone."""

    entries: np.ndarray
    switches: np.ndarray
    knots: np.ndarray


@dataclass(frozen=True, eq=False)
class Layout:
    """The parameters of a food web: the links, the growth rates, and perhaps one more vector."""

    dynamics: Dynamics
    parameters: tuple[Parameter, ...]

    @cached_property
    def _curves(self) -> list[curves.Curves | None]:
        return [
            curves.Curves(*prior, [], np.zeros(0, int))
            if isinstance(prior, Bounds)
            else curves.tabulate(variable, transform)
            for prior, variable, transform in self.parameters
        ]

    def tables(self, slices: Mapping[str, slice]) -> Tables | None:
        """Return None if a prior cannot be tabulated, or if a variable is no longer free."""
        network, size = self.dynamics.network, len(self.dynamics.scale)
        parts, knots = [], [np.zeros((0, 3))]
        for place, (parameter, curve) in enumerate(zip(self.parameters, self._curves, strict=True)):
            if curve is None:
                return None
            part = _entries(curve, sum(map(len, knots)))
            free = curve.lower < curve.upper
            slots = _slots(slices, getattr(parameter.variable, "name", ""), int(free.sum()))
            if slots is None:
                return None
            part[free, walker.SLOT] = slots
            ends = (
                (np.arange(size), size + place - 1) if place else (network.affected, network.source)
            )
            part[:, walker.ROW], part[:, walker.COLUMN] = ends
            parts.append(part)
            knots += curve.tables

        links, odds = parts[0], network.group_probabilities
        links[:, walker.GROUP], unsigned = network.group, np.zeros(0, int)
        if not isinstance(self.parameters[0].prior, Bounds):
            unsigned = np.flatnonzero(network.sign == 0)
            links[:, walker.GAIN] = np.where(network.sign < 0, -1, 1) / self.dynamics.link_unit
            links[unsigned, walker.SIGN] = len(odds) + np.arange(len(unsigned))
            links[:, walker.FOLDED] = links[:, walker.LOWER] < 0
        present, positive = (
            _slots(slices, SWITCHES, len(odds)),
            _slots(slices, SIGNS, len(unsigned)),
        )
        if present is None or positive is None:
            return None
        log_odds = np.append(np.log(odds / (1 - odds)), np.zeros(len(unsigned)))
        entries = np.vstack(parts)
        return Tables(
            entries[np.lexsort((entries[:, walker.COLUMN], entries[:, walker.ROW]))],
            np.column_stack([np.append(present, positive), log_odds]),
            np.vstack(knots),
        )


def _entries(curve: curves.Curves, first_knot: int) -> np.ndarray:
    """Return a row for each element, with its prior filled in."""
    part = np.zeros((len(curve.lower), walker.SPREAD + 1))
    part[:, [walker.SLOT, walker.GAIN, walker.GROUP, walker.SIGN]] = -1, 1, -1, -1
    part[:, walker.LOWER], part[:, walker.UPPER] = curve.lower, curve.upper
    part[:, walker.SPREAD] = (curve.upper - curve.lower) / np.sqrt(12)
    for place, table in enumerate(curve.tables):
        low, high = np.interp([0.16, 0.84], table[:, curves.SHARE], table[:, curves.VALUE])
        columns = [walker.FIRST_KNOT, walker.KNOTS, walker.SPREAD]
        part[np.ix_(curve.choice == place, columns)] = first_knot, len(table), (high - low) / 2
        first_knot += len(table)
    return part


def _slots(slices: Mapping[str, slice], name: str, count: int) -> np.ndarray | None:
    part = slices.get(name, slice(0, 0)) if count else slice(0, 0)
    return np.arange(part.start, part.stop) if part.stop - part.start == count else None


def schedule_of(
    tables: Tables, size: int, *, by_species: tuple[int, ...], is_linear: bool
) -> np.ndarray:
    """Return one lap of moves (kind, subject): those of each row together, then its species'."""
    entries, lap = tables.entries, list[tuple]()
    moved = (entries[:, walker.SLOT] >= 0) & (entries[:, walker.COLUMN] <= size + (not is_linear))
    for i in range(size):
        in_row = entries[:, walker.ROW] == i
        has_partner = (in_row & (entries[:, walker.COLUMN] <= size)).sum() > 1
        kinds = [common.REDRAW] * is_linear + [common.TRADE] * int(has_partner)
        lap += [(kind, k) for k in np.flatnonzero(in_row & moved) for kind in kinds]
        lap += [(kind, i) for kind in by_species]
    lap += [(common.FLIP, g) for g in range(len(tables.switches))]
    lap += [(common.MIRROR, k) for k in np.flatnonzero(entries[:, walker.FOLDED])]
    return np.array(lap, float)
