"""Converting bounds and priors, in any form that users may give them, to arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import check_dist_not_registered
from pytensor.tensor import TensorVariable

from pymc_nonempirical.ecosystem.building.dynamics import Dynamics
from pymc_nonempirical.ecosystem.reading import names
from pymc_nonempirical.ecosystem.reading.network import Network

GROWTH_RATE = (0.0, 5.0)  # the default bounds of the uniform prior
NO_DEFAULT = (-np.inf, np.inf)


class Bounds(NamedTuple):
    """A uniform prior, or a range to keep to. Equal bounds fix a value."""

    lower: np.ndarray
    upper: np.ndarray

    @property
    def is_free(self) -> np.ndarray:
        return self.lower < self.upper


#: Bounds, or an unnamed PyMC distribution.
type Prior = Bounds | TensorVariable


def priors_of(
    dynamics: Dynamics, growth_rate: Any, interaction: Any, parameters: Mapping[str, Any]
) -> dict[str, Prior]:
    """Return the prior of each parameter of the dynamics."""
    species = dynamics.network.species
    unused = parameters.keys() - dynamics.extras.keys()
    if unused and dynamics.function is None:
        raise ValueError(
            f"These dynamics have no parameter {sorted(unused)}. `parameters` may hold "
            f"{list(dynamics.extras)}; for others, pass a function as `dynamics`."
        )
    chosen = {
        "growth_rate": species_prior(growth_rate, species, GROWTH_RATE, "growth_rate"),
        "interaction": link_prior(interaction, dynamics.network, dynamics.link_unit),
    }
    for name, given in (dynamics.extras | dict(parameters)).items():
        chosen[name] = species_prior(given, species, dynamics.extras.get(name, NO_DEFAULT), name)
    return chosen


def abundance_bounds(given: Any, species: Sequence[str], label: str) -> Bounds:
    """Read a range of abundances; a blank side is open."""
    bounds = species_bounds(given, species, (0.0, np.inf), label)
    for k in np.flatnonzero((bounds.lower < 0) | ~bounds.is_free).tolist():
        raise ValueError(f"`{label}` must give {species[k]!r} a range, and no negative bound.")
    return bounds


def scale_of(given: Any, species: Sequence[str], known: Bounds | None) -> np.ndarray:
    """Return the abundance of each species that counts as 1 in the priors."""
    if given is None and known and np.isin(known, [0, np.inf]).all():
        given = 1
    if given is None and known:
        raise ValueError(
            "Abundances are bounded, so say what abundance the prior of `interaction` refers to. "
            'Pass abundance_scale="midpoint" for the middle of each species\' bounds, numbers by '
            "species, or 1 for one unit of abundance."
        )
    if isinstance(given, str) and given == "midpoint":
        given = np.mean(known, axis=0) if known else np.inf
    scale = per_species(given, species, 1.0, "abundance_scale")
    for k in np.flatnonzero(~((scale > 0) & np.isfinite(scale))).tolist():
        raise ValueError(
            f"`abundance_scale` must be positive and finite, but is {scale[k]:g} for "
            f"{species[k]!r}. A midpoint needs an upper bound on its abundance."
        )
    return scale


def per_species(given: Any, species: Sequence[str], default: Any, label: str) -> np.ndarray:
    """Return a number for each species from one number, an array, a Series or a dict."""
    values = np.full(len(species), np.nan)
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if isinstance(given, pd.Series) and isinstance(given.index, pd.RangeIndex):
        given = given.to_numpy()
    places: Any = slice(None)
    if isinstance(given, Mapping | pd.Series):
        names.refuse_duplicates(given.keys(), f"`{label}`")
        places = names.indices(species, given.keys(), f"`{label}`")
        given = [value for _, value in given.items()]
    try:
        values[places] = np.array(given, float)
    except TypeError, ValueError:
        raise ValueError(
            f"`{label}` takes one number, one for each of the {len(species)} species, or a dict "
            f"or Series by name, not {given!r}."
        ) from None
    return np.where(np.isnan(values), default, values)


def species_bounds(given: Any, species: Sequence[str], default: tuple, label: str) -> Bounds:
    """Read ``(lower, upper)``, a dict of such pairs, or a DataFrame of two columns."""
    if isinstance(given, pd.DataFrame) and given.shape[1] == 2:
        given = given.iloc[:, 0], given.iloc[:, 1]
    elif isinstance(given, Mapping) and all(map(_is_pair, given.values())):
        given = [{name: pair[side] for name, pair in given.items()} for side in (0, 1)]
    if not _is_pair(given):
        raise ValueError(
            f"`{label}` takes (lower, upper), a dict of such pairs by species, or a table of two "
            "columns. For upper bounds alone write (0, values), and to fix them (values, values)."
        )
    sides = (per_species(side, species, d, label) for side, d in zip(given, default, strict=True))
    return _ordered(Bounds(*sides), species, label)


def species_prior(given: Any, species: Sequence[str], default: tuple, label: str) -> Prior:
    """As `species_bounds`, but finite, and a distribution will do."""
    if isinstance(given, TensorVariable):
        return _resized(given, len(species), label)
    return _finite(species_bounds(given, species, default, label), species, label)


def link_prior(given: Any, network: Network, unit: np.ndarray) -> Prior:
    """Return signed bounds in real units, or the distribution of the magnitudes."""
    if isinstance(given, TensorVariable):
        return _resized(given, len(network.sign), "interaction")
    labels, sign = network.labels, network.sign
    magnitudes = np.column_stack([np.zeros(len(sign)), network.bound])
    chosen = given if isinstance(given, Mapping) else {} if given is None else {None: given}
    for link, pair in chosen.items():
        place = slice(None) if link is None else network.find(link)
        if not _is_pair(pair) or any(np.size(side) not in (1, sign[place].size) for side in pair):
            raise ValueError(
                "`interaction` takes (lower, upper) for the size of every link, a dict of such "
                f"pairs by link, or a distribution, not {pair!r}."
            )
        magnitudes[place, 0], magnitudes[place, 1] = pair
    small, large = _finite(
        _ordered(Bounds(*magnitudes.T), labels, "interaction"), labels, "interaction"
    )
    for k in np.flatnonzero((small < 0) | ((sign == 0) & (small > 0)) | (large == 0)).tolist():
        raise ValueError(
            f"`interaction` bounds the size of {labels[k]!r}, whose sign comes from the network. "
            "Give a positive upper bound, and a lower bound of 0 or, for a known sign, above."
        )
    lower, upper = np.where(sign > 0, small, -large), np.where(sign < 0, -small, large)
    return Bounds(lower / unit + 0.0, upper / unit + 0.0)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == 2


def _resized(distribution: TensorVariable, size: int, label: str) -> TensorVariable:
    try:
        check_dist_not_registered(distribution)
        return change_dist_size(distribution, size)
    except (ValueError, NotImplementedError) as error:
        raise ValueError(
            f"`{label}` takes bounds, or an unnamed distribution such as `pm.LogNormal.dist()` "
            f"whose parameters are numbers or have length {size}."
        ) from error


def _ordered(bounds: Bounds, elements: Sequence[str], label: str) -> Bounds:
    for k in np.flatnonzero(bounds.lower > bounds.upper).tolist():
        raise ValueError(
            f"`{label}` has a lower bound of {bounds.lower[k]:g} for {elements[k]!r}, above its "
            f"upper bound of {bounds.upper[k]:g}. Swap or correct them."
        )
    return bounds


def _finite(bounds: Bounds, elements: Sequence[str], label: str) -> Bounds:
    for k in np.flatnonzero(~np.isfinite(bounds).all(axis=0)).tolist():
        raise ValueError(f"`{label}` is a uniform prior, so {elements[k]!r} needs finite bounds.")
    return bounds
