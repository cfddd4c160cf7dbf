"""The forecast of a food web, drawn from labelled arrays."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS
from pymc_nonempirical.plots import bands, canvas

#: An action's name, its times, and the period for which it lasts, if it does.
Mark = tuple[str, np.ndarray, tuple[float, float] | None]

# A band that reaches this many times the abundance with no action needs a logarithmic axis.
WIDEST_LINEAR = 10
# That axis spans this factor on either side of that abundance, or more for the inner band.
USUAL_LOGARITHMIC, WIDEST_LOGARITHMIC = 10, 1e12
FLAT = 1e-3  # the share of that abundance within which a curve shows only the solver's error
# Quantiles cannot be interpolated up to infinity.
LARGEST = 1e200


def draw_forecast(
    runs: xr.Dataset,
    failed: xr.DataArray,
    relative: bool,
    marks: Sequence[Mark],
    options: dict[str, Any],
) -> Figure:
    """Draw bands of the runs' ``ratio`` if ``relative``, else of ``abundance`` and ``baseline``."""
    runs = canvas.draws_of(runs).clip(max=LARGEST)
    both = {"with the action": runs["abundance"], "no action": runs["baseline"].rename("abundance")}
    curves = {"": runs["ratio"].rename("relative to no action")} if relative else both
    options = {"colors": {"no action": canvas.PRIOR_COLOUR}, "prob": 0.95, **options}
    is_own = options.get("axes") is None
    axes: Any = canvas.panels(runs.sizes["species"], (2.7, 2.1))[1] if is_own else options["axes"]
    figure = bands.forecast(curves, x="time", **options | {"axes": axes})
    colours = canvas.colours_for(curves, options["colors"])
    label, first = next(iter(curves.items()))
    low, median, high = first.quantile([0.25, 0.5, 0.75], SAMPLE_DIMS, skipna=False).values
    starts = runs["baseline"].isel(time=0).median(SAMPLE_DIMS).values
    # A newcomer has no abundance to start from.
    usual = np.ones(len(starts)) if relative else np.where(starts > 0, starts, median[-1])

    handles = {name or "median": Line2D([], [], color=colour) for name, colour in colours.items()}
    shade = lambda alpha: Patch(color=colours[label], alpha=alpha, lw=0)
    legend = handles | {"50% of members": shade(0.4), f"{options['prob']:.0%}": shade(0.2)}
    for k, ax in enumerate(np.ravel(axes)):
        ax.fill_between(runs["time"], low[:, k], high[:, k], color=colours[label], alpha=0.25, lw=0)
        _fit_axis(ax, usual[k], np.append(low[:, k], high[:, k]))
        if relative:
            ax.axhline(1, color=canvas.PRIOR_COLOUR, lw=0.8, ls="--")
        legend |= _draw_marks(ax, marks, float(runs["time"][-1]))
        if is_own and not ax.get_subplotspec().is_first_col():
            ax.set_ylabel("")
    if old := np.ravel(axes)[0].get_legend():
        old.remove()
    canvas.add_legend(figure if is_own else np.ravel(axes)[0], legend)
    if count := int(failed.sum()):
        note = f"{count:,} of {failed.size:,} members fail, and keep their last abundances"
        figure.suptitle(note, fontsize="medium")
    return figure


def _draw_marks(ax: Any, marks: Sequence[Mark], end: float) -> dict[str, Any]:
    """Draw a line at each time of each action, and a bar along the top while one lasts."""
    handles, bars = {}, 0
    for (label, times, period), colour in zip(marks, cycle(canvas.PALETTE[1:]), strict=False):
        style = {"color": colour, "transform": ax.get_xaxis_transform()}
        handles[label] = ax.vlines(times, 0, 1, lw=1, linestyles=":", **style)
        if period:
            span, height = [period[0], min(period[1], end)], [0.98 - 0.04 * bars] * 2
            [handles[label]] = ax.plot(span, height, lw=3, solid_capstyle="butt", **style)
            bars += 1
    return handles


def _fit_axis(ax: Any, usual: float, inner: np.ndarray) -> None:
    """Use a logarithmic axis where a linear one would flatten everything but the band's top."""
    bottom, top = ax.dataLim.intervaly
    if usual > 0 and top - bottom < FLAT * usual and top > 0:
        ax.set_ylim(0.9 * bottom, 1.1 * top)
    elif 0 < WIDEST_LINEAR * usual < top:
        shown = inner[inner > 0].clip(usual / WIDEST_LOGARITHMIC, usual * WIDEST_LOGARITHMIC)
        least = np.min(shown / 2, initial=usual / USUAL_LOGARITHMIC)
        most = np.max(shown * 2, initial=usual * USUAL_LOGARITHMIC)
        ax.set_ylim(max(bottom / 2, least), min(2 * top, most))
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
