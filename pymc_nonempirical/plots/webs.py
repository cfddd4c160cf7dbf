"""A food web by trophic level, drawn from plain arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch
from scipy.sparse import csgraph

from pymc_nonempirical.plots import canvas

#: By (source, affected): a link's sign, and whether it may be absent.
Links = Mapping[tuple[int, int], Sequence]

FEEDS = "is eaten by"
COLOURS = {
    FEEDS: "#707070",
    "benefits": canvas.PALETTE[0],
    "harms": canvas.PALETTE[1],
    "benefits or harms": canvas.PALETTE[3],
}
VERBS = {1: "benefits", -1: "harms", 0: "benefits or harms"}
FILLS = {
    "limits itself": "#E8F1E4",
    "may limit itself": "#FBF3D5",
    "does not limit itself": "white",
}
COLUMN, ROW = 1.4, 0.95  # inches for each species
NAME_WIDTH = 15  # characters on a line
GAIN_WEIGHT = 0.5  # of a benefit beside a harm, as a sign of who eats whom
SWEEPS = 12  # of moving each species towards those that it is linked with


def draw_network(species: Sequence[str], links: Links, ax: Any) -> Figure:
    """Draw each species in a box above its food, and an arrow for each link or pair of them."""
    signs = np.zeros((len(species), len(species)))
    for (source, affected), (sign, _) in links.items():
        signs[affected, source] = sign * (source != affected)
    levels = trophic_levels(signs)
    rows = _rows(levels)
    points, width = _places(rows, abs(signs) + abs(signs.T)), max(map(len, rows))
    if ax is None:
        size = max(COLUMN * width + 0.8, 6), max(ROW * len(rows) + 0.3, 3)
        ax = plt.subplots(figsize=size, layout="constrained")[1]

    handles: dict[str, Any] = {}
    boxes = []
    for i, name in enumerate(species):
        sign, uncertain = links.get((i, i), (1, False))
        kind = list(FILLS)[2 if sign > 0 else int(uncertain or sign == 0)]
        handles[kind] = Patch(facecolor=FILLS[kind], edgecolor="#444444", lw=0.7)
        box = {"boxstyle": "round,pad=0.3", "fc": FILLS[kind], "ec": "#444444", "lw": 0.7}
        text = canvas.plain(name, NAME_WIDTH)
        label = ax.text(*points[i], text, ha="center", va="center", size=8.5, bbox=box)
        boxes.append(label.get_bbox_patch())
        # The arrows are drawn after the boxes, so that they know where to stop.
        label.set_zorder(1)
    for source, affected, verb, uncertain in _arrows(links):
        style: dict[str, Any] = {"color": COLOURS[verb], "linestyle": ":" if uncertain else "-"}
        is_level = points[source, 1] == points[affected, 1]
        bend = 0.45 / max(abs(points[source, 0] - points[affected, 0]), 1) if is_level else 0.1
        shape: dict[str, Any] = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}"}
        shape |= {"patchA": boxes[source], "patchB": boxes[affected], "shrinkA": 0, "shrinkB": 1}
        shape |= {"mutation_scale": 10, "lw": 0.9, "alpha": 0.8, "zorder": 2}
        ax.add_artist(FancyArrowPatch(points[source], points[affected], **shape, **style))
        handles[verb + " (uncertain)" * int(uncertain)] = Line2D([], [], **style)
    # Once more, over the arrows that pass behind them.
    for label in list(ax.texts):
        box = {"boxstyle": "round,pad=0.3", "ec": "#444444", "lw": 0.7}
        box["fc"] = label.get_bbox_patch().get_facecolor()
        ax.text(
            *label.get_position(), label.get_text(), ha="center", va="center", size=8.5, bbox=box
        )

    ax.set(xlim=(-width / 2, width / 2), ylim=(-0.5, len(rows) - 0.5), xticks=[])
    ax.set_yticks(range(len(rows)), [f"{levels[row].mean():.1f}" for row in rows])
    ax.set_ylabel("trophic level")
    ax.tick_params(length=0, labelsize="small")
    ax.spines[:].set_visible(False)
    canvas.add_legend(ax.figure if len(ax.figure.axes) == 1 else ax, dict(sorted(handles.items())))
    return ax.figure


def trophic_levels(signs: np.ndarray) -> np.ndarray:
    """Return levels from 1 up that put each eater one above its food, by least squares.

    A species eats what it harms, and less surely what it gains from, unless that is mutual. Loops
    are no obstacle to this (MacKay, Johnson and Sansom 2020).
    """
    eats = (signs.T < 0) * (signs >= 0) + GAIN_WEIGHT * (signs > 0) * (signs.T <= 0)
    laplacian = csgraph.laplacian(eats + eats.T)
    levels = np.linalg.lstsq(laplacian, eats.sum(axis=1) - eats.sum(axis=0))[0]
    parts = csgraph.connected_components(eats, directed=False)[1]
    return 1 + levels - np.array([levels[parts == part].min() for part in parts])


def _rows(levels: np.ndarray) -> list[np.ndarray]:
    """Group the species by level, in rows that are short enough to read."""
    longest, steps = max(6, int(1.3 * len(levels) ** 0.5)), np.round(1.5 * (levels - 1))
    order, rows = np.argsort(levels, kind="stable"), []
    for step in np.unique(steps):
        group = order[steps[order] == step]
        rows += np.array_split(group, -(-len(group) // longest))
    return rows


def _places(rows: list[np.ndarray], joined: np.ndarray) -> np.ndarray:
    """Order each row by the mean place of each species' neighbours, to cross fewer arrows."""
    points, width = np.zeros((len(joined), 2)), max(map(len, rows))
    for sweep in range(SWEEPS):
        for height, row in list(enumerate(rows))[:: -1 if sweep % 2 else 1]:
            wanted = joined[row] @ points[:, 0] / np.maximum(joined[row].sum(axis=1), 1)
            # Alternate rows are staggered, so that few arrows run straight behind a box.
            gap = min(width / len(row), 1.8)
            slots = gap * (np.arange(len(row)) - (len(row) - 1) / 2)
            slots += (-1) ** height * min((width - 1) / 2 - slots[-1], 0.3)
            points[row[np.argsort(wanted, kind="stable")]] = np.c_[slots, [height] * len(row)]
    return points


def _arrows(links: Links) -> Iterator[tuple[int, int, str, bool]]:
    """Yield what to draw: one arrow for a benefit and the harm that answers it."""
    for (source, affected), (sign, uncertain) in links.items():
        is_pair = sign and tuple(links.get((affected, source), ())) == (-sign, uncertain)
        if source != affected and not (is_pair and sign < 0):
            yield source, affected, FEEDS if is_pair else VERBS[sign], uncertain
