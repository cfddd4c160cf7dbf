"""`Comparison`: how several plans fare on the same members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.ecosystem.analysis.actions import Action
from pymc_nonempirical.ecosystem.analysis.outcomes import UNCHANGED
from pymc_nonempirical.ecosystem.building import priors
from pymc_nonempirical.ecosystem.building.ensemble import Ensemble
from pymc_nonempirical.ecosystem.decisions import information
from pymc_nonempirical.ecosystem.decisions.averages import mean_and_error
from pymc_nonempirical.ecosystem.reading import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HALF = 0.5  # the default level of a risk, as a share of the abundance with no action
TAIL = 0.05  # in an average, a failed member counts as no further out than this quantile
BAD_SHARE = 0.25  # of the members, which count as a bad outcome unless the user says which do


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several plans on the same members, as `compare` and `sweep` return them.

    Every member counts. One that fails, as when an abundance explodes, does so by each species'
    abundance just before.

    Attributes
    ----------
    members : xarray.Dataset
        By chain, draw and plan: the goal's ``outcome``, and whether the member ``failed``. By
        species too: ``abundance`` and its ``ratio`` to no action at the last time, and the
        ``lowest_abundance`` and ``lowest_ratio`` at any time.
    goal : str or callable
    time : float
        The last time.
    plans : dict
        The actions of each plan.
    """

    members: xr.Dataset
    goal: str | Callable
    time: float
    plans: dict[Any, list[Action]]
    _fates: dict[Any, pd.DataFrame]
    _ensemble: Ensemble
    #: Those of a sweep, whose values name its plans.
    settings: tuple[str, ...] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each plan. A column that ends in ``_se`` is a Monte Carlo standard error.

        ``best`` is the share of members in which the plan wins; a tie is shared. ``expected`` and
        ``median`` are of the goal's outcome. ``regret`` is how far that falls short of the best
        plan's in the same member, on average; for a species, as a share of the best plan's.
        ``failed`` is the share of members that fail. In ``expected`` such a member counts as about
        the 95th percentile at most, since an explosion has no mean.
        """
        outcome, columns = self.members["outcome"].values, {}
        averaged = {"best": self._wins, "regret": self._regret, "expected": self._limited}
        for name, values in averaged.items():
            columns[name], columns[f"{name}_se"] = mean_and_error(values)
        columns["median"] = np.quantile(outcome, 0.5, axis=(0, 1), method="lower")
        columns["failed"] = self.members["failed"].values.mean(axis=(0, 1))
        return pd.DataFrame(columns, self._index)

    @property
    def outcomes(self) -> pd.DataFrame:
        """By plan and species, the shares of members that `Forecast.outcomes` starts with."""
        return self._by_plan(list(self._fates.values()))

    def risks(self, below: Any = HALF, *, relative: bool = True) -> pd.DataFrame:
        """Return, by plan and species, the chance of being below a level at any of the times.

        Parameters
        ----------
        below : number, or numbers by species; default 0.5
            The level. A species that a dict leaves out has no row.
        relative : bool, default True
            Whether that is a share of the abundance with no action, or an abundance.

        Returns
        -------
        DataFrame
            With ``risk``, its error ``risk_se``, and ``at_most``, which supposes that the species
            would go on to fall in every member that fails.
        """
        fallen, failed = self._fallen(below, relative), self.members["failed"].values[..., None]
        risk, error = mean_and_error(fallen.values)
        at_most = (fallen.values | failed).mean(axis=(0, 1))
        species, columns = fallen["species"].to_index(), ["risk", "risk_se", "at_most"]
        parts = np.stack([risk, error, at_most], axis=-1)
        return self._by_plan([pd.DataFrame(part, species, columns) for part in parts])

    def value_of_information(self, observations: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Rank what could be found out by how much it would lower the regret of the choice.

        The candidates are each link and growth rate, a survey of each species, and which way each
        responds to a trial press on a species that the plans act on.

        Parameters
        ----------
        observations : dict, optional
            Further candidates by name, each a value for every member (chain, draw). Add noise to
            one to value an imperfect measurement.

        Returns
        -------
        DataFrame
            ``value`` is the expected value of partial information, in the units of ``regret``, and
            ``share`` is that over the value of knowing everything. ``noise`` is what the best of
            as many useless candidates would stay under, 19 times in 20. ``if_low`` and ``if_high``
            are the best plans at either end of the candidate's range.
        """
        acted_on = [action.species for plan in self.plans.values() for action in plan]
        found = information.parameters(self._ensemble)
        found |= information.observations(self._ensemble, acted_on)
        for name, values in (observations or {}).items():
            found["observation", name] = self._by_member(values, f"The observation {name!r}")
        return information.value_of(found, self._regret, list(self.plans))

    def drivers(self, plan: Any, bad: Any = None, *, below: float = HALF) -> pd.DataFrame:
        """Rank links and growth rates by how much a bad outcome of one plan depends on them.

        Parameters
        ----------
        plan : name
        bad : str or boolean array (chain, draw), optional
            A species, whose fall is bad; or the members that are, such as those that failed. By
            default, the quarter in which the plan serves the goal worst; for a species, against
            no action.
        below : float, default 0.5
            The share of its abundance with no action that such a species falls under.

        Returns
        -------
        DataFrame
            The chance of the bad outcome in the third of the members where the parameter is
            ``weak``, and where it is ``strong``; their ``difference``; and the size that the
            largest difference would stay under by ``noise`` alone, 19 times in 20.
        """
        if plan not in self.plans:
            raise ValueError(f"There is no plan {plan!r}. The plans are {list(self.plans)}.")
        place = list(self.plans).index(plan)
        own = self.members.isel(plan=place)
        if bad is None:
            score = own["outcome"] if callable(self.goal) else own["ratio"].sel(species=self.goal)
            worst = np.quantile(score, BAD_SHARE, method="lower")
            bad = score <= worst if (score > worst).any() else score < worst
        elif isinstance(bad, str):
            bad = self._fallen({bad: below}, True).isel(plan=place, species=0)
        is_bad = self._by_member(bad, "`bad`") != 0
        if is_bad.all() or not is_bad.any():
            raise ValueError(
                f"Under {plan!r} that outcome is bad in {'every' if is_bad.any() else 'no'} "
                "member, so nothing drives it. Choose another `bad` or `below`."
            )
        return information.drivers_of(information.parameters(self._ensemble), is_bad)

    def plot(self, below: Any = HALF, *, relative: bool = True) -> Figure:
        """Draw how often each plan is best, its regret, and the `risks` to each species."""
        from pymc_nonempirical.plots.decisions import draw_comparison  # matplotlib is optional

        risks = self.risks(below, relative=relative)["risk"]
        species = risks.index.unique("species")
        grid = pd.DataFrame(risks.to_numpy().reshape(len(self.plans), -1).T, species, self._labels)
        wording = "{:.0%} of no action" if relative else "{:g}"
        level = wording.format(below) if np.isscalar(below) else "its level"
        return draw_comparison(self.table, grid, self._aim, level, bool(self.settings))

    def plot_outcomes(self, species: str | Sequence[str] | None = None) -> Figure:
        """Draw bars by species and plan, of the shares of members in which each rises and falls."""
        from pymc_nonempirical.plots.decisions import draw_outcomes

        labels = self.members["species"].values.tolist()
        places = slice(None) if species is None else names.indices(labels, species, "`species`")
        tables = [table.reindex(labels).iloc[places] for table in self._fates.values()]
        return draw_outcomes(dict(zip(self._labels, tables, strict=True)))

    def __repr__(self) -> str:
        count = self.members.sizes["chain"] * self.members.sizes["draw"]
        lines = [f"{count:,} members. The goal is {self._aim}."]
        lines.append(self.table.to_string(float_format="{:.3g}".format))
        if self.table["failed"].any():
            lines.append("A member that fails counts by each species' abundance just before.")
        return "\n".join(lines)

    @property
    def _aim(self) -> str:
        if callable(self.goal):
            return "the highest score"
        return f"the most {self.goal} at time {self.time:g}"

    @property
    def _index(self) -> pd.Index:
        if len(self.settings) > 1:
            return pd.MultiIndex.from_tuples(self.plans, names=self.settings)
        return self.members["plan"].to_index().rename((*self.settings, "plan")[0])

    @property
    def _labels(self) -> list[str]:
        if not self.settings:
            return list(map(str, self.plans))
        named = lambda values: ", ".join(
            map("{} {:g}".format, self.settings, np.ravel(values), strict=False)
        )
        return list(map(named, self.plans))

    def _by_plan(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, keys=self._index, names=[*self._index.names, "species"])

    def _by_member(self, values: Any, label: str) -> np.ndarray:
        shape = self.members["outcome"].shape[:2]
        if isinstance(values, xr.DataArray) and set(values.dims) == {"chain", "draw"}:
            values = values.transpose("chain", "draw")
        if np.shape(values) != shape or np.isnan(np.asarray(values, float)).any():
            raise ValueError(f"{label} needs a number for each member, in an array {shape}.")
        return np.asarray(values, float).ravel()

    def _fallen(self, below: Any, relative: bool) -> xr.DataArray:
        lowest = self.members["lowest_ratio" if relative else "lowest_abundance"]
        level = priors.per_species(below, lowest["species"].values.tolist(), np.nan, "below")
        if (level <= 0).any() or np.isnan(level).all() or (relative and (level > 1).any()):
            raise ValueError(
                "`below` is a share of the abundance with no action, above 0 and at most 1. For a "
                "positive abundance, pass `relative=False`."
            )
        return (lowest < level * (1 - UNCHANGED)).isel(species=~np.isnan(level))

    @cached_property
    def _limited(self) -> np.ndarray:
        """Outcomes to average. How far a failed member got is arbitrary, so it is no extreme."""
        outcome, failed = self.members["outcome"].values, self.members["failed"].values
        if failed.all() or not failed.any():
            return outcome
        low, high = np.quantile(outcome[~failed], [TAIL, 1 - TAIL], method="nearest")
        # No plan changes rank with one under which the same member does not fail.
        low = outcome.min(axis=-1, keepdims=True, where=~failed, initial=low)
        high = outcome.max(axis=-1, keepdims=True, where=~failed, initial=high)
        # A species' fall to nothing is no artefact.
        return outcome.clip(low if callable(self.goal) else 0, high)

    @cached_property
    def _shortfall(self) -> np.ndarray:
        """Of each outcome from the member's best, in units that the solver's error is fixed in."""
        outcome = self.members["outcome"].values
        if callable(self.goal):
            best = outcome.max(axis=-1, keepdims=True)
            unit = np.minimum(abs(best), self._limited.std())
            return (best - outcome) / np.maximum(
                unit, np.finfo(float).eps * abs(outcome).max() or 1
            )
        # Abundances beyond the range of a float still have their ratios.
        ratio = self.members["ratio"].sel(species=self.goal).values
        best = outcome.max(axis=-1, keepdims=True)
        outcome = np.where((best > 0) & (best < np.inf), outcome, np.nan_to_num(ratio))
        best = outcome.max(axis=-1, keepdims=True)
        return 1 - np.divide(outcome, best, out=np.ones_like(outcome), where=best > 0)

    @property
    def _wins(self) -> np.ndarray:
        tied = self._shortfall <= UNCHANGED
        return tied / tied.sum(axis=-1, keepdims=True)

    @property
    def _regret(self) -> np.ndarray:
        if callable(self.goal):
            return self._limited.max(axis=-1, keepdims=True) - self._limited
        return self._shortfall
