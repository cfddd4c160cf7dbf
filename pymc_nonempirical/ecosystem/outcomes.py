"""`Forecast`: each member against its own run with no action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.ecosystem import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A relative change that the solver's error could explain.
UNCHANGED = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """Abundances under a scenario and with no action, as `forecast` returns them.

    Attributes
    ----------
    abundance, baseline : xarray.DataArray
        With dims (chain, draw, time, species). A member is NaN from when its solve fails.
    """

    abundance: xr.DataArray
    baseline: xr.DataArray

    @property
    def failed(self) -> xr.DataArray:
        """Whether either solve of each member (chain, draw) failed."""
        ends = (run.isel(time=-1, drop=True) for run in (self.abundance, self.baseline))
        return (next(ends) + next(ends)).isnull().any("species")

    @property
    def ratio(self) -> xr.DataArray:
        """Abundance over that with no action: 1 where both are 0, and inf for a newcomer."""
        return _ratio(self.abundance, self.baseline)

    def outcomes(self, time: float | None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Return a row for each species at one of the forecast's times, by default the last.

        ``increase``, ``decrease``, ``unchanged`` and ``failed`` are shares of all members, and
        sum to 1. ``absent`` is the share in which none is left. ``ratio`` is the median of
        abundance over that with no action, and ``abundance`` the median itself. Each has a
        central band of probability ``prob``, which counts failed members as lying beyond both
        of its ends. The medians are those of the members that did not fail.
        """
        if not 0 < prob < 1:
            raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
        times = self.abundance["time"].values
        places = [-1] if time is None else np.flatnonzero(np.isclose(times, time))
        if not len(places):
            raise ValueError(f"The forecast has no time {time}. It has {times}.")
        runs = [run.isel(time=places[0]) for run in (self.abundance, self.baseline)]
        flat = lambda run: run.values.reshape(-1, run.sizes["species"])
        abundance, ratio = flat(runs[0]), flat(_ratio(*runs))
        events = {
            "increase": ratio > 1 + UNCHANGED,
            "decrease": ratio < 1 - UNCHANGED,
            "unchanged": abs(ratio - 1) <= UNCHANGED,
            "failed": np.isnan(ratio),
            "absent": abundance == 0,
        }
        columns = {name: event.mean(axis=0) for name, event in events.items()}
        for name, values in [("ratio", ratio), ("abundance", abundance)]:
            columns[name] = pd.DataFrame(values).quantile(0.5, interpolation="lower").to_numpy()
            for end, worst, level in [("low", 0, 1 - prob), ("high", np.inf, 1 + prob)]:
                filled = np.where(np.isnan(values), worst, values)
                columns[f"{name}_{end}"] = np.quantile(filled, level / 2, 0, method="nearest")
        return pd.DataFrame(columns, pd.Index(self.abundance["species"].values, name="species"))

    def plot(
        self, species: str | Sequence[str] | None = None, *, relative: bool = True, **options: Any
    ) -> "Figure":
        """Draw medians and bands over time, with a panel for each species.

        Parameters
        ----------
        species : str or list of str, optional
        relative : bool, default True
            Show abundance over that with no action, where every species shown has such a run.
            Otherwise show both abundances.
        **options
            For `pymc_nonempirical.plots.forecast`, such as ``prob``.
        """
        from pymc_nonempirical.ecosystem.figures import draw_forecast

        labels = self.abundance["species"].values.tolist()
        places = slice(None) if species is None else names.indices(labels, species, "`species`")
        chosen = Forecast(*(run.isel(species=places) for run in (self.abundance, self.baseline)))
        return draw_forecast(chosen, relative, options)

    def __repr__(self) -> str:
        end, table = self.abundance["time"].values[-1], self.outcomes().iloc[:, :8]
        heading = f"{self.failed.size:,} members at time {end:g}, each against no action"
        lines = [heading, table.to_string(float_format="{:.2f}".format)]
        if failed := int(self.failed.sum()):
            lines.append(
                f"{failed:,} members failed. The median `ratio` is that of the others; "
                "its band allows for any outcome in them."
            )
        return "\n".join(lines)


def _ratio(abundance: xr.DataArray, baseline: xr.DataArray) -> xr.DataArray:
    return (abundance / baseline).where((abundance != 0) | (baseline != 0), 1.0)
