"""Marginals and pairs of several distributions, overlaid.

Densities come from ArviZ. Its figures do not overlay pairs, and slow down past a few dozen panels.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS
from pymc_nonempirical.plots import canvas
from pymc_nonempirical.plots.canvas import Results, plain

MOST_PAIRED, MOST_POINTS = 8, 1500  # more panels are too small, and more points a solid blot
MOST_STEMS = 30  # distinct values that are drawn one by one, and not as a density
# A panel says so if it leaves out this share of the draws.
NOTED_SHARE = 0.005

#: Flat draws by the label of the result, then by the name of the element.
Columns = dict[str, dict[str, np.ndarray]]


def marginals(
    results: Results,
    var_names: Sequence[str] | str | None = None,
    *,
    colors: Mapping[str, Any] | None = None,
) -> Figure:
    """Draw each parameter's density under one or several distributions.

    ``results`` may also hold Datasets, such as ``idata.posterior.to_dataset()`` after a transform.
    """
    return density_panels(_columns(results, var_names), (2.8, 1.9), colors)


def pairs(
    results: Results,
    var_names: Sequence[str] | str | None = None,
    *,
    colors: Mapping[str, Any] | None = None,
) -> Figure:
    """Draw draws of each pair of parameters, with their densities on the diagonal.

    It takes up to 8 parameters; without ``var_names``, the first 8.
    """
    columns = _columns(results, var_names)
    names = _names(columns)
    if len(names) > MOST_PAIRED and var_names is not None:
        raise ValueError(
            f"That is {len(names)} parameters, and `pairs` takes {MOST_PAIRED}. Select elements "
            "first, as in `idata.posterior.to_dataset().sel(...)`."
        )
    names = names[:MOST_PAIRED]
    side = max(5.5, 1.9 * len(names))
    figure, grid = plt.subplots(
        len(names),
        len(names),
        figsize=(side, side),
        squeeze=False,
        layout="constrained",
        sharex="col",
    )
    handles = {}
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.remove()
            continue
        ax.spines[["top", "right"]].set_visible(False)
        for label, colour in canvas.colours_for(columns, colors).items():
            across, up = columns[label].get(names[column]), columns[label].get(names[row])
            if across is None or up is None:
                continue
            if row == column:
                handles[label] = _draw_density(ax, across, colour)
            else:
                some = slice(None, None, 1 + len(across) // MOST_POINTS)
                ax.plot(across[some], up[some], ".", color=colour, ms=2, alpha=0.4, rasterized=True)
        ax.tick_params(labelleft=column == 0 and row > 0)
        ax.set_xlabel(plain(names[column], 20) if row == len(names) - 1 else "")
        ax.set_ylabel(plain(names[row], 20) if column == 0 and row else "")
    canvas.add_legend(figure, handles)
    return figure


def density_panels(
    columns: Columns, size: tuple[float, float], colors: Mapping[str, Any] | None = None
) -> Figure:
    """Draw a panel for each element, with a density for each result that has it."""
    names, handles = _names(columns), {}
    figure, grid = canvas.panels(len(names), size)
    for ax, name in zip(grid, names, strict=True):
        for label, colour in canvas.colours_for(columns, colors).items():
            if name in columns[label]:
                handles[label] = _draw_density(ax, columns[label][name], colour)
        # Ticks, and placing titles clear of them, take most of the time in a large figure.
        ax.set_title(plain(name), fontsize="medium", y=1)
        ax.locator_params("x", nbins=4)
    canvas.add_legend(figure, handles)
    return figure


def _draw_density(ax: Axes, values: np.ndarray, colour: Any) -> Any:
    """Draw a density, or the shares of a few distinct values; return the line."""
    shown = values[np.isfinite(values)].astype(float)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    distinct, counts = np.unique(shown, return_counts=True)
    if len(distinct) <= MOST_STEMS:
        ax.vlines(distinct, 0, counts / counts.sum(), color=colour, alpha=0.5)
        [line] = ax.plot(distinct, counts / counts.sum(), "o", color=colour, ms=4)
    else:
        # A few far outliers would squeeze everything else into one pixel.
        low, high = np.quantile(shown, [0.02, 0.98])
        if high > low:
            shown = shown[np.abs(shown - (low + high) / 2) <= 1.5 * (high - low)]
        grid, density, _ = array_stats.kde(shown, grid_len=256, bw="silverman")
        ax.fill_between(grid, density, color=colour, alpha=0.15, lw=0)
        [line] = ax.plot(grid, density, color=colour)
    if (hidden := 1 - len(shown) / len(values)) >= NOTED_SHARE:
        note = "\n" * len(ax.texts) + f"{hidden:.1%} not shown"
        ax.text(
            1, 1, note, color=colour, size="x-small", ha="right", va="top", transform=ax.transAxes
        )
    return line


def _columns(results: Results, var_names: Sequence[str] | str | None) -> Columns:
    return {
        label: canvas.scalars(canvas.select(canvas.draws_of(result), var_names), SAMPLE_DIMS)
        for label, result in canvas.by_label(results).items()
    }


def _names(columns: Columns) -> list[str]:
    return list(dict.fromkeys(name for column in columns.values() for name in column))
