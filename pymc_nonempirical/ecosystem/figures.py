"""Figures of networks and forecasts."""

from typing import Any

import numpy as np

from pymc_nonempirical import plots
from pymc_nonempirical.ecosystem.network import VERBS, Network
from pymc_nonempirical.ecosystem.outcomes import Forecast
from pymc_nonempirical.plots import canvas

# isort: split
# After `plots`, which names the extra to install if matplotlib is missing.
import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

COLOURS = {1: canvas.PALETTE[0], -1: canvas.PALETTE[1], 0: canvas.PRIOR_COLOUR}


def draw_network(network: Network, ax: Any) -> Figure:
    """See `Network.plot`."""
    size = len(network.species)
    if ax is None:
        side = float(np.clip(5 + 0.16 * size, 6, 24))
        ax = plt.subplots(figsize=(side, side), layout="constrained")[1]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(size) + 0.5) / size
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    handles, faces = {}, ["white"] * size
    links = zip(network.source, network.affected, network.sign, network.group >= 0, strict=True)
    for source, affected, sign, uncertain in links:
        if source == affected:
            faces[source] = COLOURS[sign]
            ring = Line2D([], [], marker="o", ls="", mfc=COLOURS[sign], mec="black")
            handles[f"{VERBS[sign]} itself"] = ring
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


def draw_forecast(result: Forecast, relative: bool, options: dict[str, Any]) -> Figure:
    """See `Forecast.plot`."""
    thinned = Forecast(canvas.draws_of(result.abundance), canvas.draws_of(result.baseline))
    relative = relative and bool((thinned.baseline != 0).all())
    runs = {"with the action": thinned.abundance, "no action": thinned.baseline}
    curves = {label: run.rename("abundance") for label, run in runs.items()}
    options = {"colors": {"no action": canvas.PRIOR_COLOUR}} | options
    figure = plots.forecast(
        thinned.ratio.rename("relative to no action") if relative else curves, x="time", **options
    )
    for ax in np.ravel(options.get("axes", figure.axes)) if relative else ():
        ax.axhline(1, color=canvas.PRIOR_COLOUR, lw=0.8, ls="--")
    if failed := int(result.failed.sum()):
        note = (
            f"Not in the bands: {failed:,} of {result.failed.size:,} members, whose solves failed"
        )
        figure.suptitle(note, fontsize="medium")
    return figure
