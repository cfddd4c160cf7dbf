"""Figures of networks and forecasts."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_nonempirical import plots
from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS
from pymc_nonempirical.ecosystem.network import VERBS, Network
from pymc_nonempirical.ecosystem.outcomes import Forecast
from pymc_nonempirical.plots import canvas

# isort: split
# After `plots`, which names the extra to install if matplotlib is missing.
import matplotlib.pyplot as plt
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

COLOURS = {1: canvas.PALETTE[0], -1: canvas.PALETTE[1], 0: canvas.PRIOR_COLOUR}
# A band that reaches this many times the abundance with no action needs a logarithmic axis.
WIDEST_LINEAR = 1e4
# That axis spans at most this factor on either side of that abundance.
WIDEST_LOGARITHMIC = 1e12
# Quantiles cannot be interpolated up to infinity.
LARGEST = 1e200


def draw_network(network: Network, ax: Any) -> Figure:
    """See `Network.plot`."""
    size = len(network.species)
    if ax is None:
        side = float(np.clip(5 + 0.16 * size, 6, 24))
        ax = plt.subplots(figsize=(side, side), layout="constrained")[1]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(size) + 0.5) / size
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    handles = {}
    faces: list[Any] = ["white"] * size
    links = zip(network.source, network.affected, network.sign, network.group >= 0, strict=True)
    for source, affected, sign, uncertain in links:
        if source == affected:
            faces[source] = to_rgba(COLOURS[sign], 0.35 if uncertain else 1)
            ring = Line2D([], [], marker="o", ls="", mfc=faces[source], mec="black")
            handles[f"{VERBS[sign]} itself" + " (uncertain)" * int(uncertain)] = ring
            continue
        style: dict[str, Any] = {"color": COLOURS[sign], "linestyle": ":" if uncertain else "-"}
        shape: dict[str, Any] = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.08",
            "mutation_scale": 12,
        }

        ax.add_patch(
            FancyArrowPatch(
                points[source], points[affected], shrinkA=9, shrinkB=9, alpha=0.8, **shape, **style
            )
        )
        handles[VERBS[sign] + " (uncertain)" * int(uncertain)] = Line2D([], [], **style)
    ax.scatter(*points.T, s=130, c=faces, edgecolors="black", zorder=3)
    for name, (x, y) in zip(network.species, points, strict=True):
        # Many names fit only along the spokes.
        turn = np.degrees(np.arctan(y / x)) if size > 12 else 0
        side_on = {"ha": "left" if x > 0 else "right", "va": "center", "rotation_mode": "anchor"}
        ax.text(1.09 * x, 1.09 * y, canvas.plain(name, 16), rotation=turn, **side_on)
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6) if size > 12 else (-1.25, 1.25), aspect="equal")
    ax.axis("off")
    canvas.add_legend(ax.figure if len(ax.figure.axes) == 1 else ax, dict(sorted(handles.items())))
    return ax.figure


def draw_forecast(result: Forecast, places: Any, relative: bool, options: dict[str, Any]) -> Figure:
    """See `Forecast.plot`."""
    failed = result.failed

    def shown(run: xr.DataArray, name: str) -> xr.DataArray:
        kept = canvas.draws_of(run).isel(species=places).where(~canvas.draws_of(failed))
        return kept.clip(max=LARGEST).rename(name)

    relative = relative and not result.baseline_absent.isel(species=places).any()
    runs = {"with the action": result.abundance, "no action": result.baseline}
    curves = (
        shown(result.ratio, "relative to no action")
        if relative
        else {label: shown(run, "abundance") for label, run in runs.items()}
    )
    options = {"colors": {"no action": canvas.PRIOR_COLOUR}} | options
    figure = plots.forecast(curves, x="time", **options)
    median = lambda run: canvas.draws_of(run).isel(species=places).median(SAMPLE_DIMS)
    starts = median(result.baseline.isel(time=0))
    # A newcomer has no abundance to start from.
    starts = starts.where(starts > 0, median(result.abundance.isel(time=-1)))
    for ax, usual in zip(np.ravel(options.get("axes", figure.axes)), starts.values, strict=True):
        _fit_axis(ax, 1.0 if relative else usual)
        if relative:
            ax.axhline(1, color=canvas.PRIOR_COLOUR, lw=0.8, ls="--")
    if count := int(failed.sum()):
        note = f"Not in the bands: {count:,} of {failed.size:,} members, whose solves failed"
        figure.suptitle(note, fontsize="medium")
    return figure


def _fit_axis(ax: Any, usual: float) -> None:
    """Use a logarithmic axis where a linear one would flatten everything but the band's top."""
    bottom, top = ax.dataLim.intervaly
    if 0 < WIDEST_LINEAR * usual < top:
        reach = WIDEST_LOGARITHMIC
        ax.set_ylim(max(bottom / 2, usual / reach), min(2 * top, usual * reach))
        ax.set_yscale("log")
