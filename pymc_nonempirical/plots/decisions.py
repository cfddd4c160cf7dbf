"""Figures for a choice between plans, drawn from tables."""

from collections.abc import Iterable, Mapping
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from pymc_nonempirical.plots import canvas

BLUE, ORANGE = canvas.PALETTE[:2]
FATES = {"decrease": ORANGE, "unchanged": "#D9D9D9", "failed": "#404040", "increase": BLUE}
LINE = 0.17  # inches for a line of text
NAME_WIDTH = 32  # characters on a line
MOST_COLUMNS, MOST_PANELS = 4, 24  # of plans
MOST_NUMBERED = 30  # columns of a table whose cells still have room for their numbers
TWO_ERRORS = 2  # the half-width of an error bar, in standard errors
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:g}%")


def _names(labels: Iterable[Any], width: int = NAME_WIDTH) -> tuple[list[str], float]:
    """Return labels as they are to be shown, and the inches that a row of them needs."""
    names = [canvas.plain(label, width) for label in labels]
    return names, 0.08 + LINE * (1 + max(name.count("\n") for name in names))


def _inches(names: list[str]) -> float:
    return 0.085 * max(len(line) for name in names for line in name.split("\n"))


def _rows(ax: Any, names: list[str]) -> None:
    """Label the rows of a bar chart, from the top down."""
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


def draw_outcomes(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw a panel for each plan, with a stacked bar of shares for each species."""
    if len(tables) > MOST_PANELS:
        raise ValueError(f"A figure takes up to {MOST_PANELS} plans. Compare fewer to draw them.")
    names, height = _names(next(iter(tables.values())).index)
    rows = ceil(len(tables) / MOST_COLUMNS)
    columns = ceil(len(tables) / rows)
    size = _inches(names) + max(2.2 * columns, 4.5), rows * (height * len(names) + 1.2)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    handles = {}
    for ax, (plan, table) in zip(grid.flat, tables.items(), strict=False):
        left = np.zeros(len(table))
        for fate, colour in FATES.items():
            if (shares := table[fate].fillna(0).to_numpy()).any():
                label = "member fails" if fate == "failed" else fate
                handles[label] = ax.barh(range(len(table)), shares, 0.75, left, color=colour)
                left = left + shares
        _rows(ax, names)
        ax.set(xlim=(0, 1), xticks=[0, 0.5, 1], xlabel="share of members")
        ax.xaxis.set_major_formatter(_PERCENT)
        ax.set_title(canvas.plain(plan, 24), fontsize="medium")
    for ax in grid.flat[len(tables) :]:
        ax.remove()
    canvas.add_legend(figure, handles)
    return figure


def _shares(ax: Any, table: pd.DataFrame, colours: str) -> Any:
    """Draw a table of shares as coloured cells, with their percentages if they fit."""
    image = ax.imshow(table.to_numpy(), cmap=colours, vmin=0, vmax=1, aspect="auto")
    ax.set_yticks(range(len(table)), _names(table.index)[0])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (i, j), share in np.ndenumerate(table if table.shape[1] <= MOST_NUMBERED else []):
        if not np.isnan(share):
            ink = "white" if np.mean(image.cmap(share)[:3]) < 0.45 else "black"
            ax.text(j, i, f"{100 * share:.0f}", ha="center", va="center", size=8, color=ink)
    return image


def _slanted(ax: Any, labels: Iterable[Any], angle: float) -> None:
    names = _names(labels)[0]
    ax.set_xticks(range(len(names)), names, rotation=angle, ha="right", rotation_mode="anchor")
    plt.setp(ax.get_xticklabels(), va="center" if angle == 90 else "top")


def draw_presses(table: pd.DataFrame, direction: int) -> Figure:
    """Draw the share of members in which each row rises under a press on each column."""
    names, cell = _names(table.index)
    side = max(cell, 0.3 if len(names) <= MOST_NUMBERED else 0) * len(names) + _inches(names) + 0.8
    figure, ax = plt.subplots(figsize=(max(side, 4) + 1.2, max(side, 4)), layout="constrained")
    image = _shares(ax, table, "RdBu")
    _slanted(ax, table.columns, 90)
    ax.set_facecolor("#BDBDBD")
    ax.set(xlabel=f"lasting {'boost' if direction > 0 else 'cull'} of", ylabel="response of")
    label = "members in which it rises (grey: it cannot respond)"
    figure.colorbar(image, label=label, format=_PERCENT, shrink=0.7, aspect=30)
    return figure


def draw_comparison(
    table: pd.DataFrame, risks: pd.DataFrame, aim: str, level: str, is_sweep: bool
) -> Figure:
    """Draw each plan's chance of being best and its regret, beside the risks (species, plan)."""
    species, row = _names(risks.index)
    plans, bar = _names(risks.columns, 24)
    left = 4.5 if is_sweep else 3.2 + _inches(plans)
    right = _inches(species) + 1.0 + min(0.55 * len(plans), 12)
    stacked = 4.5 if is_sweep else 2 * (bar * len(plans) + 1)
    height = max(row * len(species) + 1 + 0.6 * _inches(plans), stacked) + 0.4
    figure = plt.figure(figsize=(left + right, height), layout="constrained")
    choice, side = figure.subfigures(1, 2, width_ratios=[left, right], squeeze=False)[0]
    titles = {"best": "members in which it is best", "regret": "mean shortfall from the best plan"}
    for ax, (column, title) in zip(choice.subplots(2), titles.items(), strict=True):
        if is_sweep:
            _draw_curves(ax, table, column)
        else:
            errors = TWO_ERRORS * table[f"{column}_se"]
            ax.barh(range(len(table)), table[column], 0.6, xerr=errors, color=BLUE)
            _rows(ax, plans)
        ax.set_title(title, fontsize="medium")
        if column == "best" or aim.startswith("the most"):
            (ax.yaxis if is_sweep else ax.xaxis).set_major_formatter(_PERCENT)
    ax = side.subplots()
    _shares(ax, risks, "Oranges")
    _slanted(ax, risks.columns, 40)
    ax.set_title(canvas.plain(f"% risk of falling below {level}", 26), fontsize="medium")
    figure.suptitle(canvas.plain(f"Goal: {aim}", 90))
    return figure


def _draw_curves(ax: Any, table: pd.DataFrame, column: str) -> None:
    """Draw a column against the first setting, with a curve for each value of the others."""
    first, *others = settings = table.index.names
    flat, handles = table.reset_index(), {}
    groups = list(flat.groupby(others)) if others else [((), flat)]
    colours = plt.get_cmap("viridis")(np.linspace(0, 0.85, len(groups))) if others else [BLUE]
    for (values, part), colour in zip(groups, colours, strict=True):
        part, label = (
            part.sort_values(first),
            ", ".join(map("{} {:g}".format, others, values, strict=False)),
        )
        errors = TWO_ERRORS * part[f"{column}_se"]
        handles[label] = ax.errorbar(part[first], part[column], errors, marker="o", color=colour)
    ax.set(xlabel=canvas.plain(settings[0]), ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    if column == "best":
        canvas.add_legend(ax, handles)


def _ranking(table: pd.DataFrame) -> tuple[Figure, Any]:
    labels = [f"{kind}: {name}".replace(" -> ", " → ") for kind, name in table.index]
    names, height = _names(labels, 52)
    size = _inches(names) + 4, height * len(names) + 0.9
    figure, ax = plt.subplots(figsize=size, layout="constrained")
    _rows(ax, names)
    return figure, ax


def draw_values(table: pd.DataFrame) -> Figure:
    """Draw the value of knowing each quantity, against the level of noise."""
    figure, ax = _ranking(table)
    colours = np.where(table["value"] > table["noise"], BLUE, "#BDBDBD")
    ax.barh(
        range(len(table)), table["value"], 0.6, xerr=TWO_ERRORS * table["value_se"], color=colours
    )
    noise = ax.axvline(table["noise"].iloc[0], color="black", ls="--", lw=1)
    ax.set(xlabel="regret avoided by knowing it", xlim=(0, None))
    canvas.add_legend(figure, {"what noise alone could give": noise})
    return figure


def draw_drivers(table: pd.DataFrame) -> Figure:
    """Draw the chance of a bad outcome where each parameter is weak, and where it is strong."""
    figure, ax = _ranking(table)
    rows, is_real = np.arange(len(table)), (table["difference"].abs() > table["noise"]).to_numpy()
    handles = {}
    for label, chosen, style in [("", is_real, "-"), ("within noise", ~is_real, ":")]:
        if chosen.any():
            ends = table["weak"][chosen], table["strong"][chosen]
            handles[label] = ax.hlines(rows[chosen], *ends, color="#707070", linestyles=style)
    for end, fill in [("weak", "white"), ("strong", ORANGE)]:
        [handles[f"where it is {end}"]] = ax.plot(table[end], rows, "o", color=ORANGE, mfc=fill)
    ax.set(xlabel="chance of the bad outcome", xlim=(0, None))
    ax.xaxis.set_major_formatter(_PERCENT)
    canvas.add_legend(figure, handles)
    return figure
