"""An estimation problem as plain data, whichever version of PEtab it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_nonempirical.biochem.formulas import TIME, Formula, symbols_in
from pymc_nonempirical.biochem.network import Network, not_among

#: The time of a period that runs to rest before the experiment proper.
PREEQUILIBRATION = -np.inf
#: By the name of a scale, the natural logarithm of its base, or 0 if it is linear.
SCALES = {"lin": 0.0, "log": 1.0, "log10": float(np.log(10))}


class Parameter(NamedTuple):
    """An estimated parameter. Its bounds and nominal value are on the linear scale.

    Attributes
    ----------
    scale : str
        That of the free variable.
    lower, upper, nominal : float
    family, arguments, prior_scale
        The prior is this distribution of the parameter on that scale, within the bounds.
    """

    scale: str
    lower: float
    upper: float
    nominal: float
    family: str
    arguments: tuple[float, ...]
    prior_scale: str


class Observable(NamedTuple):
    """A measurement follows `family` on `scale`, around `formula` with the spread `noise`."""

    formula: Formula
    noise: Formula
    placeholders: tuple[str, ...]
    family: str
    scale: str


class Period(NamedTuple):
    """From its time on, until the next period, these values replace the model's."""

    time: float
    changes: Mapping[str, Formula]


class Measurement(NamedTuple):
    """One row of the measurement table, with a value for each placeholder of its observable."""

    observable: str
    experiment: str
    time: float
    value: float
    overrides: tuple[Formula, ...]


@dataclass
class Problem:
    """A model with its experiments and their data.

    Attributes
    ----------
    fixed : dict
        The values of the parameters that are not estimated.
    resets_constants : bool
        Whether each period finds its constants afresh, as in version 1, or inherits them.
    """

    network: Network
    estimated: dict[str, Parameter]
    fixed: dict[str, float]
    observables: dict[str, Observable]
    experiments: dict[str, list[Period]]
    measurements: list[Measurement]
    resets_constants: bool

    def check(self) -> None:
        """Raise if the tables and the model do not fit together."""
        network, table = self.network, [*self.estimated, *self.fixed]
        network.check_settable(set(table) & set(network.ids), "The parameter table")
        known = [*network.ids, *table]
        for name, periods in self.experiments.items():
            for period in periods:
                network.check_settable(period.changes, f"The condition {name!r}")
                _check_symbols(("plus", *period.changes.values()), known, f"The condition {name!r}")
                if both := [target for target in period.changes if target in self.estimated]:
                    raise ValueError(
                        f"{both[0]!r} is estimated, but the condition {name!r} sets it."
                    )
        for name, observable in self.observables.items():
            if name in known:
                raise ValueError(f"The observable {name!r} has the id of a species or parameter.")
            usable = [*known, *self.observables, *observable.placeholders]
            _check_symbols(
                ("plus", observable.formula, observable.noise), usable, f"The observable {name!r}"
            )
        for number, measurement in enumerate(self.measurements, start=1):
            self._check_measurement(measurement, f"Measurement {number}", table)

    def _check_measurement(self, measurement: Measurement, label: str, table: list[str]) -> None:
        name, experiment, time, value, overrides = measurement
        if experiment not in self.experiments:
            raise ValueError(
                f"{label} is of {experiment!r}, "
                + not_among(experiment, self.experiments, "defined")
            )
        start = next(p.time for p in self.experiments[experiment] if p.time != PREEQUILIBRATION)
        if not time >= start:
            raise ValueError(
                f"{label} has the time {time:g}, but its experiment starts at {start:g}."
            )
        if not np.isfinite(value) or (value <= 0 and SCALES[self.observables[name].scale]):
            raise ValueError(
                f"{label}, of {name!r}, is {value:g}. It must be finite, and positive if its noise "
                "is on a log scale. Leave out missing rows."
            )
        _check_symbols(("plus", *overrides), table, label, "in the parameter table")


def _check_symbols(formula: Formula, known: list[str], label: str, kind: str = "defined") -> None:
    for name in sorted(symbols_in(formula, {}).difference([TIME], known)):
        raise ValueError(f"{label} uses {name!r}, {not_among(name, known, kind)}")


def overrides_for(
    label: str, name: str, placeholders: Mapping[str, list[list[str]]], given: list[list]
) -> tuple:
    """Check a row's observable and noise parameters against the placeholders, and join them."""
    if name not in placeholders:
        raise ValueError(
            f"{label} is of {name!r}, {not_among(name, placeholders, 'an observable')}"
        )
    for column, wanted, found in zip(
        ("observable", "noise"), placeholders[name], given, strict=True
    ):
        if len(wanted) != len(found):
            raise ValueError(
                f"{label} has {len(found)} {column}Parameters, but {name!r} takes {len(wanted)}."
            )
    return (*given[0], *given[1])
