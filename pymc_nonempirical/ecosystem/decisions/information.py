"""What knowing one quantity would be worth to a choice, and which ones drive an outcome.

Members are sorted into bins by the quantity, and each bin takes its own best plan (Strong and
Oakley 2013). The level of noise comes from pairing the quantities with other members' outcomes.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pymc_nonempirical.ecosystem.analysis.press import responses_of
from pymc_nonempirical.ecosystem.building.ensemble import Ensemble
from pymc_nonempirical.ecosystem.building.trajectories import INITIAL
from pymc_nonempirical.ecosystem.decisions.averages import mean_and_error
from pymc_nonempirical.ecosystem.reading import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A value for each member, by the quantity's kind and name.
type Quantities = dict[tuple[str, str], np.ndarray]

FEWEST_MEMBERS = 100
ROUNDING = 1e-9  # of the regret: a smaller saving is none
# With this many pairings, the second largest result is exceeded one time in twenty.
PAIRINGS = 39


def parameters(ensemble: Ensemble) -> Quantities:
    """Return each link's strength, signed only if its sign is unknown, and the other parameters."""
    network, found = ensemble.ecosystem.network, dict[tuple[str, str], np.ndarray]()
    for name, values in ensemble.members(list(ensemble.ecosystem.priors)).items():
        kind, labels = name.replace("_", " "), list(network.species)
        if name == "interaction":
            kind, labels, values = (
                "link",
                network.labels,
                values * np.where(network.sign < 0, -1, 1),
            )
        found |= {(kind, label): column for label, column in zip(labels, values.T, strict=True)}
    return found


def observations(ensemble: Ensemble, acted_on: Sequence[Any]) -> Quantities:
    """Return each present abundance, and the sign of its response to a cull of these species."""
    species, has = ensemble.ecosystem.network.species, ensemble.posterior.__contains__
    [present] = ensemble.members([INITIAL if has(INITIAL) else "equilibrium"]).values()
    found = {("survey", name): column for name, column in zip(species, present.T, strict=True)}
    keys = {names.key(name) for some in acted_on for name in np.atleast_1d(some)}
    pressed = [j for j, name in enumerate(species) if names.key(name) in keys]
    if has("equilibrium"):
        signs = np.concatenate([-np.sign(part[..., pressed]) for part in responses_of(ensemble)])
        for i, place in np.ndindex(signs.shape[1:]):
            label = f"{species[i]} under a cull of {species[pressed[place]]}"
            found["trial", label] = signs[:, i, place]
    return found


def _binned(quantities: Quantities, count: int) -> tuple[pd.MultiIndex, np.ndarray]:
    """Put each member in one of some equal bins, ties together, for each quantity that varies."""
    varied = {key: values for key, values in quantities.items() if values.min() < values.max()}
    if not varied or len(next(iter(varied.values()))) < FEWEST_MEMBERS:
        raise ValueError(f"This needs at least {FEWEST_MEMBERS} members that differ. Sample more.")
    bins = []
    for values in varied.values():
        _, inverse, sizes = np.unique(values, return_inverse=True, return_counts=True)
        middles = (np.cumsum(sizes) - sizes / 2) / len(values)
        bins.append(inverse if len(sizes) <= count else (middles * count).astype(int)[inverse])
    return pd.MultiIndex.from_tuples(varied, names=["kind", "name"]), np.array(bins)


def _sums(bins: np.ndarray, count: int, values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sums (quantity, bin, column) of values (member, column); first as they are paired.

    The other pairings shift the members along, which keeps the correlation between neighbours.
    """
    quantities, members = bins.shape
    rows = (bins + count * np.arange(quantities)[:, None]).ravel()
    places = rows, np.tile(np.arange(members), quantities)
    in_bin = csr_array((np.ones(bins.size), places), (quantities * count, members))
    for shift in [0, *np.linspace(0.1 * members, 0.9 * members, PAIRINGS).astype(int)]:
        yield (in_bin @ np.roll(values, shift, axis=0)).reshape(quantities, count, -1)


def value_of(quantities: Quantities, regret: np.ndarray, plans: list) -> pd.DataFrame:
    """Return the value of knowing each quantity, given regrets (chain, draw, plan)."""
    flat = regret.reshape(-1, len(plans))
    # More bins follow a quantity more closely, and fit more noise.
    count = int(np.clip(len(flat) ** (1 / 3) / 1.5, 3, 30))
    index, bins = _binned(quantities, count)
    default, sums = flat[:, flat.mean(axis=0).argmin()], list(_sums(bins, count, flat))
    saved = default.mean() - np.array([each.min(axis=2).sum(axis=1) for each in sums]) / len(flat)
    values, choices = (
        np.where(saved > ROUNDING * default.mean(), saved, 0.0),
        sums[0].argmin(axis=2),
    )
    chosen = np.take_along_axis(choices, bins, axis=1)
    gains = default[:, None] - np.take_along_axis(flat, chosen.T, axis=1)
    plan_at = lambda ends: [plans[row[end]] for row, end in zip(choices, ends, strict=True)]
    columns = {
        "value": values[0],
        "value_se": mean_and_error(gains.reshape(*regret.shape[:2], -1))[1],
        "share": values[0] / (default.mean() or 1),
        "noise": np.sort(values[1:].max(axis=1))[-2],
        "if_low": plan_at(bins.min(axis=1)),
        "if_high": plan_at(bins.max(axis=1)),
    }
    return pd.DataFrame(columns, index).sort_values("value", ascending=False, kind="stable")


def drivers_of(quantities: Quantities, is_bad: np.ndarray) -> pd.DataFrame:
    """Return the share of bad members in the lowest and the highest third of each quantity."""
    index, bins = _binned(quantities, 3)
    rows, ends = np.arange(len(bins)), np.array([bins.min(axis=1), bins.max(axis=1)])
    counted = np.column_stack([is_bad, np.ones(len(is_bad))])
    sums = np.array([each[rows, ends] for each in _sums(bins, 3, counted)])
    weak, strong = (sums[..., 0] / sums[..., 1]).transpose(1, 0, 2)
    columns = {"weak": weak[0], "strong": strong[0], "difference": (strong - weak)[0]}
    columns["noise"] = np.sort(abs(strong - weak)[1:].max(axis=1))[-2]
    return pd.DataFrame(columns, index).sort_values("difference", key=abs, ascending=False)


def plot_ranking(table: pd.DataFrame, most: int = 12) -> Figure:
    """Draw the top rows of `Comparison.value_of_information` or of `Comparison.drivers`."""
    from pymc_nonempirical.plots import decisions  # matplotlib is optional

    columns = set(getattr(table, "columns", ()))
    if not ({"value", "noise"} <= columns or {"weak", "strong", "noise"} <= columns):
        raise TypeError("Pass the table of `value_of_information()` or of `drivers(plan)`.")
    draw = decisions.draw_values if "value" in columns else decisions.draw_drivers
    return draw(table.head(most))
