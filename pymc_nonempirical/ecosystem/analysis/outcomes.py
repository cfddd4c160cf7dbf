"""`Forecast`: each member against its own run with no action."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.ecosystem.reading import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A relative change that the solver's error could explain.
UNCHANGED = 1e-4
# The equations never reach 0, so a species has died out once it is this share of what it was.
DIED_OUT = 1e-6
# Relative, so that a time can be typed as it was printed.
TIME_TOLERANCE = 1e-5


def compare_runs(
    logs: np.ndarray,
    baseline: np.ndarray,
    start: np.ndarray,
    released: np.ndarray,
    *,
    can_die_out: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log ratio, and where a species is absent with the action and without it.

    All arguments are log abundances: the two runs (member, time, species), their ``start``
    (member, species), and the numbers of newcomers ``released`` so far (time, species).
    """
    is_released = np.isfinite(released)
    any_released = is_released.any()
    first = np.maximum(start[:, None], released) if any_released else start[:, None]
    least = first + np.log(DIED_OUT) if can_die_out else -np.inf
    absent, baseline_absent = logs <= least, baseline <= least
    with np.errstate(invalid="ignore"):
        ratio = logs - (np.maximum(baseline, released) if any_released else baseline)
    ratio[absent & baseline_absent & ~is_released] = 0
    return ratio, absent, baseline_absent


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """Abundances under a scenario and with no action, as `forecast` returns them.

    Attributes
    ----------
    abundance, baseline : xarray.DataArray
        With dims (chain, draw, time, species). A member is NaN from when its solve fails.
    ratio : xarray.DataArray
        Abundance over that with no action, or for a newcomer over the number released so far.
        It is 1 where a species is absent either way. It comes from logarithms, so it holds
        where the abundances are too large or too small for a float.
    absent, baseline_absent : xarray.DataArray
        Whether none is left, or less than a millionth of the abundance at the start or of the
        number released. Under Gompertz dynamics no species dies out.
    newcomers : tuple of str
        The species that were introduced.
    """

    abundance: xr.DataArray
    baseline: xr.DataArray
    ratio: xr.DataArray
    absent: xr.DataArray
    baseline_absent: xr.DataArray
    newcomers: tuple[str, ...] = ()

    @property
    def failed(self) -> xr.DataArray:
        """Whether either solve of each member (chain, draw) failed by the last time."""
        return self.ratio.isel(time=-1, drop=True).isnull().any("species")

    def outcomes(self, time: float | None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Return a row for each species at one of the forecast's times, by default the last.

        ``increase``, ``decrease`` and ``unchanged`` are the shares of all members whose `ratio`
        is above, below or within 1 in 10,000 of 1. With ``failed``, the share that has failed by
        then, they sum to 1. ``absent`` is the share that has not failed and in which the species
        is `absent`. ``ratio`` and ``abundance`` are medians of the members that have not failed.
        Each has a central band of probability ``prob``, which counts failed members as lying
        beyond both of its ends.
        """
        if not 0 < prob < 1:
            raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
        times = self.abundance["time"].values
        place = -1 if time is None else abs(times - time).argmin()
        if time is not None and not abs(times[place] - time) <= TIME_TOLERANCE * times[place]:
            raise ValueError(f"The forecast has no time {time}. It has {times}.")
        flat = lambda run: run.isel(time=place).values.reshape(-1, run.sizes["species"])
        ratio = flat(self.ratio)
        failed = np.isnan(ratio)
        abundance = np.where(failed, np.nan, flat(self.abundance))
        events = {
            "increase": ratio > 1 + UNCHANGED,
            "decrease": ratio < 1 - UNCHANGED,
            "unchanged": abs(ratio - 1) <= UNCHANGED,
            "failed": failed,
            "absent": flat(self.absent) & ~failed,
        }
        columns = {name: event.mean(axis=0) for name, event in events.items()}
        # How many members lie beyond each end of a band, whichever way the product rounds.
        beyond = int(len(ratio) * (1 - prob) / 2 + 1e-9)
        for name, values in [("ratio", ratio), ("abundance", abundance)]:
            columns[name] = pd.DataFrame(values).quantile(0.5, interpolation="lower").to_numpy()
            for end, worst, rank in [("low", 0, beyond), ("high", np.inf, -1 - beyond)]:
                columns[f"{name}_{end}"] = np.sort(np.where(failed, worst, values), axis=0)[rank]
        return pd.DataFrame(columns, pd.Index(self.abundance["species"].values, name="species"))

    def plot(
        self, species: str | Sequence[str] | None = None, *, relative: bool = True, **options: Any
    ) -> "Figure":
        """Draw medians and bands over time, with a panel for each species.

        Members that fail are left out at every time.

        Parameters
        ----------
        species : str or list of str, optional
        relative : bool, default True
            Show abundance over that with no action, unless a species shown is ever absent with
            no action. Otherwise show both abundances.
        **options
            For `pymc_nonempirical.plots.forecast`, such as ``prob``.
        """
        from pymc_nonempirical.plots.ecosystems import draw_forecast  # matplotlib is optional

        labels = self.abundance["species"].values.tolist()
        places = slice(None) if species is None else names.indices(labels, species, "`species`")
        runs = xr.Dataset({run: getattr(self, run) for run in ("abundance", "baseline", "ratio")})
        relative = relative and not self.baseline_absent.isel(species=places).any()
        return draw_forecast(runs.isel(species=places), self.failed, relative, options)

    def __repr__(self) -> str:
        end, table = self.abundance["time"].values[-1], self.outcomes().iloc[:, :8]
        heading = f"{self.failed.size:,} members at time {end:g}, each against no action"
        lines = [heading, table.to_string(float_format="{:.3g}".format)]
        if self.newcomers:
            lines.append(f"Against the number released instead: {', '.join(self.newcomers)}.")
        if failed := int(self.failed.sum()):
            lines.append(
                f"{failed:,} members failed. The median `ratio` is that of the others; "
                "its band allows for any outcome in them."
            )
        return "\n".join(lines)
