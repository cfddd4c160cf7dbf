"""Figures of food webs and of their forecasts, drawn from plain arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS
from pymc_nonempirical.plots import bands, canvas

COLOURS = {1: canvas.PALETTE[0], -1: canvas.PALETTE[1], 0: canvas.PRIOR_COLOUR}
# A band that reaches this many times the abundance with no action needs a logarithmic axis.
WIDEST_LINEAR = 1e4
# That axis spans at most this factor on either side of that abundance.
WIDEST_LOGARITHMIC = 1e12
# Quantiles cannot be interpolated up to infinity.
LARGEST = 1e200
MOST_LEVEL_NAMES = 12  # more names than this fit only along the spokes


def draw_network(
    species: Sequence[str], links: Iterable[tuple], verbs: Mapping[int, str], ax: Any
) -> Figure:
    """Draw species on a circle, and an arrow for each (source, affected, sign, uncertain)."""
    size, crowded = len(species), len(species) > MOST_LEVEL_NAMES
    if ax is None:
        side = float(np.clip(5 + 0.16 * size, 6, 24))
        ax = plt.subplots(figsize=(side, side), layout="constrained")[1]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(size) + 0.5) / size
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    handles = {}
    faces: list[Any] = ["white"] * size
    for source, affected, sign, uncertain in links:
        if source == affected:
            faces[source] = to_rgba(COLOURS[sign], 0.35 if uncertain else 1)
            ring = Line2D([], [], marker="o", ls="", mfc=faces[source], mec="black")
            handles[f"{verbs[sign]} itself" + " (uncertain)" * int(uncertain)] = ring
            continue
        style: dict[str, Any] = {"color": COLOURS[sign], "linestyle": ":" if uncertain else "-"}
        shape: dict[str, Any] = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.08"}
        shape |= {"mutation_scale": 12, "shrinkA": 9, "shrinkB": 9, "alpha": 0.8}
        ax.add_patch(FancyArrowPatch(points[source], points[affected], **shape, **style))
        handles[verbs[sign] + " (uncertain)" * int(uncertain)] = Line2D([], [], **style)
    ax.scatter(*points.T, s=130, c=faces, edgecolors="black", zorder=3)
    for name, (x, y) in zip(species, points, strict=True):
        turn = np.degrees(np.arctan(y / x)) if crowded else 0
        side_on = {"ha": "left" if x > 0 else "right", "va": "center", "rotation_mode": "anchor"}
        ax.text(1.09 * x, 1.09 * y, canvas.plain(name, 16), rotation=turn, **side_on)
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6) if crowded else (-1.25, 1.25), aspect="equal")
    ax.axis("off")
    canvas.add_legend(ax.figure if len(ax.figure.axes) == 1 else ax, dict(sorted(handles.items())))
    return ax.figure


def draw_forecast(
    runs: xr.Dataset, failed: xr.DataArray, relative: bool, options: dict[str, Any]
) -> Figure:
    """Draw bands of the runs' ``ratio`` if ``relative``, else of ``abundance`` and ``baseline``."""
    runs = canvas.draws_of(runs)
    kept = runs.where(~canvas.draws_of(failed)).clip(max=LARGEST)
    both = {"with the action": kept["abundance"], "no action": kept["baseline"].rename("abundance")}
    curves = kept["ratio"].rename("relative to no action") if relative else both
    options = {"colors": {"no action": canvas.PRIOR_COLOUR}} | options
    figure = bands.forecast(curves, x="time", **options)
    starts = runs["baseline"].isel(time=0).median(SAMPLE_DIMS)
    # A newcomer has no abundance to start from.
    starts = starts.where(starts > 0, runs["abundance"].isel(time=-1).median(SAMPLE_DIMS))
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
