"""What the figures share: panels, colours, labels, and draws by label."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, product
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_nonempirical.diagnostics.groups import group_of

Results = xr.DataTree | xr.Dataset | xr.DataArray | Mapping[str, Any]

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
PRIOR_COLOUR, LIMIT_COLOUR = "#888888", "#B2182B"
# More draws than this change nothing that the eye can see.
MOST_DRAWS = 10_000
MOST_PANELS = 240  # more cannot be read in one figure
MOST_CONSTRAINED = 30  # panels; the constrained layout takes many seconds for a hundred


def plain(text: object, width: int = 28) -> str:
    """Wrap a user's text, and keep matplotlib from reading it as mathematics."""
    lines = textwrap.wrap(str(text), width, max_lines=3, placeholder="…")
    return "\n".join(lines).replace("$", r"\$")


def by_label(results: Results) -> dict[str, Any]:
    """Return one result, or several, as a dict."""
    single = isinstance(results, xr.DataTree | xr.Dataset | xr.DataArray)
    if not single and not (isinstance(results, Mapping) and results):
        raise TypeError("Pass a result of `pne.sample`, or a dict of results by label.")
    return {"": results} if single else {str(label): r for label, r in results.items()}


def colours_for(labels: Iterable[str], chosen: Mapping[str, Any] | None) -> dict[str, Any]:
    """Give each label a colour; "prior" is grey."""
    palette = cycle(PALETTE)
    default = {k: PRIOR_COLOUR if k.lower() == "prior" else next(palette) for k in labels}
    return {label: (chosen or {}).get(label, colour) for label, colour in default.items()}


def draws_of(result: xr.DataTree | xr.Dataset | xr.DataArray) -> Any:
    """Return a result's draws, evenly thinned."""
    draws = group_of(result, "posterior") if isinstance(result, xr.DataTree) else result
    count = draws.sizes.get("chain", 1) * draws.sizes.get("draw", 1)
    return draws.isel(draw=slice(None, None, ceil(count / MOST_DRAWS)), missing_dims="ignore")


def select(draws: xr.Dataset, var_names: Sequence[str] | str | None) -> xr.Dataset:
    """Pick variables by name; all of them for None."""
    names = [var_names] if isinstance(var_names, str) else list(var_names or draws.data_vars)
    if unknown := [name for name in names if name not in draws.data_vars]:
        raise ValueError(f"The result has no variable {unknown}. It has: {list(draws.data_vars)}.")
    return draws[names]


def scalars(dataset: xr.Dataset, along: Sequence[str]) -> dict[str, np.ndarray]:
    """Split variables into their elements, each labelled and flattened over the dims ``along``."""
    elements = {}
    for name, variable in dataset.data_vars.items():
        others = [dim for dim in variable.dims if dim not in along]
        values = variable.transpose(*others, ...).values
        labels = list(product(*(variable[dim].values for dim in others)))
        for label, row in zip(labels, values.reshape(len(labels), -1), strict=True):
            elements[f"{name}[{', '.join(map(str, label))}]" if label else str(name)] = row
    return elements


def panels(count: int, size: tuple[float, float] = (3.2, 2.4)) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of this many panels."""
    if not 0 < count <= MOST_PANELS:
        raise ValueError(
            f"That is {count} panels, and a figure takes 1 to {MOST_PANELS}. "
            "Choose variables with `var_names`, or elements with `.sel`."
        )
    columns = count if count <= 3 else ceil(count**0.5)
    rows = ceil(count / columns)
    shape = (columns * size[0], rows * size[1] + 0.5) if count > 1 else (6.4, 4.2)
    figure, grid = plt.subplots(rows, columns, figsize=shape, squeeze=False)
    if count <= MOST_CONSTRAINED:
        figure.set_layout_engine("constrained")
    else:
        figure.subplots_adjust(
            0.03, 0.9 / shape[1], 0.99, 1 - 0.7 / shape[1], wspace=0.3, hspace=0.85
        )
    for ax in grid.flat:
        ax.spines[["top", "right"]].set_visible(False)
    for ax in grid.flat[count:]:
        ax.remove()
    return figure, list(grid.flat[:count])


def add_legend(owner: Figure | Axes, handles: Mapping[str, Any]) -> None:
    """Add a legend of the labelled handles: below a figure, or inside a user's own axes."""
    named = {plain(label, 40): handle for label, handle in handles.items() if label}
    if not named:
        return
    options: dict[str, Any] = {"frameon": False}
    if isinstance(owner, Figure):
        fit = owner.get_figwidth() / (0.8 + 0.085 * max(min(len(label), 40) for label in named))
        columns = max(1, min(len(named), int(fit)))
        options |= {"loc": "outside lower center", "ncols": columns}
        lines = sum(1 + label.count("\n") for label in named)
        owner.set_figheight(owner.get_figheight() + 0.22 * ceil(lines / columns))
    # Labels are set afterwards, as matplotlib would drop one that starts with an underscore.
    legend = owner.legend(list(named.values()), ["."] * len(named), **options)
    for text, label in zip(legend.get_texts(), named, strict=True):
        text.set_text(label)
