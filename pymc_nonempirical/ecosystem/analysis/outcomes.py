"""`Forecast`: each member against its own run with no action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nonempirical.ecosystem.analysis.actions import Action
from pymc_nonempirical.ecosystem.reading import names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A relative change that the solver's error could explain.
UNCHANGED = 1e-4
# The equations never reach 0, so a species has died out once it is this share of what it was.
DIED_OUT = 1e-6
# Relative, so that a time can be typed as it was printed.
TIME_TOLERANCE = 1e-5
#: The shares of members in `Forecast.outcomes` that sum to 1.
FATES = ["increase", "decrease", "unchanged", "failed"]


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
        With dims (chain, draw, time, species). A member is NaN from when it fails, as it does when
        an abundance explodes. See `filled`.
    ratio : xarray.DataArray
        Abundance over that with no action, or for a newcomer over the number released so far.
        It is 1 where a species is absent either way. It comes from logarithms, so it holds
        where the abundances are too large or too small for a float.
    absent, baseline_absent : xarray.DataArray
        Whether none is left, or less than a millionth of the abundance at the start or of the
        number released. Under Gompertz dynamics no species dies out.
    newcomers : tuple of str
        The species that were introduced.
    actions : tuple
        The scenario.
    """

    # Those arrays, filled in; and by time, whether each run has stopped.
    _runs: xr.Dataset
    newcomers: tuple[str, ...] = ()
    actions: tuple[Action, ...] = ()
    _is_filled: bool = False

    @cached_property
    def abundance(self) -> xr.DataArray:
        return self._shown("abundance", self._runs["stopped"])

    @cached_property
    def baseline(self) -> xr.DataArray:
        return self._shown("baseline", self._runs["baseline_stopped"])

    @cached_property
    def ratio(self) -> xr.DataArray:
        return self._shown("ratio", self._failed_by)

    @property
    def absent(self) -> xr.DataArray:
        return self._shown("absent", self._runs["stopped"], False)

    @property
    def baseline_absent(self) -> xr.DataArray:
        return self._shown("baseline_absent", self._runs["baseline_stopped"], False)

    @property
    def failed(self) -> xr.DataArray:
        """Whether either run of each member (chain, draw) failed by the last time."""
        return self._failed_by.isel(time=-1, drop=True)

    @property
    def filled(self) -> Forecast:
        """This forecast without NaN: a failed member keeps its abundances from just before.

        Summarise this, and every member counts. What exploded ranks high, and what it ate low.
        """
        return replace(self, _is_filled=True)

    @property
    def _failed_by(self) -> xr.DataArray:
        return self._runs["stopped"] | self._runs["baseline_stopped"]

    def _shown(self, name: str, stopped: xr.DataArray, blank: Any = np.nan) -> xr.DataArray:
        run = self._runs[name]
        return run if self._is_filled or not stopped.any() else run.where(~stopped, blank)

    def outcomes(self, time: float | None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Return a row for each species at one of the forecast's times, by default the last.

        ``increase``, ``decrease`` and ``unchanged`` are the shares of all members whose `ratio`
        is above, below or within 1 in 10,000 of 1. With ``failed``, the share that has failed by
        then, they sum to 1. ``absent`` is the share that has not failed and in which the species
        is `absent`. ``ratio`` and ``abundance`` are medians, each with a central band of
        probability ``prob``. They count every member, as `filled` ranks it.
        """
        if not 0 < prob < 1:
            raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
        times = self._runs["time"].values
        place = -1 if time is None else abs(times - time).argmin()
        if time is not None and not abs(times[place] - time) <= TIME_TOLERANCE * times[place]:
            raise ValueError(f"The forecast has no time {time}. It has {times}.")
        flat = lambda name: self._runs[name].values[:, :, place].reshape(self.failed.size, -1)
        ratio, failed = flat("ratio"), flat("stopped") | flat("baseline_stopped")
        events = {
            "increase": (ratio > 1 + UNCHANGED) & ~failed,
            "decrease": (ratio < 1 - UNCHANGED) & ~failed,
            "unchanged": (abs(ratio - 1) <= UNCHANGED) & ~failed,
            "failed": np.broadcast_to(failed, ratio.shape),
            "absent": flat("absent") & ~failed,
        }
        columns = {name: event.mean(axis=0) for name, event in events.items()}
        # How many members lie beyond each end of a band, whichever way the product rounds.
        beyond = int(len(ratio) * (1 - prob) / 2 + 1e-9)
        ranks = {"": (len(ratio) - 1) // 2, "_low": beyond, "_high": -1 - beyond}
        for name in ("ratio", "abundance"):
            ranked = np.sort(flat(name), axis=0)
            columns |= {name + end: ranked[rank] for end, rank in ranks.items()}
        return pd.DataFrame(columns, pd.Index(self._runs["species"].values, name="species"))

    def plot(
        self, species: str | Sequence[str] | None = None, *, relative: bool = True, **options: Any
    ) -> Figure:
        """Draw medians and bands over time, with the actions marked, in a panel for each species.

        Every member counts, as `filled` ranks it.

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

        labels = self._runs["species"].values.tolist()
        places = slice(None) if species is None else names.indices(labels, species, "`species`")
        runs = self._runs.isel(species=places)
        relative = relative and not runs["baseline_absent"].any()
        marks = [(action.label, action.times, action.period) for action in self.actions]
        runs = runs[["abundance", "baseline", "ratio"]]
        return draw_forecast(runs, self.failed, relative, marks, options)

    def plot_outcomes(self, time: float | None = None) -> Figure:
        """Draw a bar for each species, of the shares of members in which it rises and falls."""
        from pymc_nonempirical.plots.decisions import draw_outcomes

        return draw_outcomes({"": self.outcomes(time)[FATES]})

    def __repr__(self) -> str:
        end, table = self._runs["time"].values[-1], self.outcomes().iloc[:, :8]
        heading = f"{self.failed.size:,} members at time {end:g}, each against no action"
        lines = [heading, table.to_string(float_format="{:.3g}".format)]
        if self.newcomers:
            lines.append(f"Against the number released instead: {', '.join(self.newcomers)}.")
        if failed := int(self.failed.sum()):
            lines.append(
                f"{failed:,} members failed, as when an abundance explodes. In `ratio` and its "
                "band they count by their abundances just before."
            )
        return "\n".join(lines)
