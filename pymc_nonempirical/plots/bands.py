"""Forecast bands, with the data and the constraints drawn in."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS, group_of, has_group
from pymc_nonempirical.plots import canvas
from pymc_nonempirical.plots.canvas import Results, plain

SEARCHED = ("posterior", "prior", "predictions", "posterior_predictive", "prior_predictive")


def forecast(
    results: Results,
    variable: str | Callable[[xr.Dataset], xr.DataArray] | None = None,
    *,
    x: str | None = None,
    data: str | xr.DataArray | tuple[Any, Any] | None = None,
    constraints: Sequence[str] | Mapping[str, Any] = (),
    prob: float = 0.95,
    colors: Mapping[str, Any] | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw the median and a central band of a forecast, for one or several distributions.

    Parameters
    ----------
    results : InferenceData or DataArray, or a dict of them by label
    variable : str or callable, optional
        A variable's name, or a function from the posterior Dataset to a DataArray. Not needed
        for DataArrays. Besides ``chain``, ``draw`` and ``x`` it may have one dim, with a panel
        for each entry.
    x : str, optional
        The dim along the horizontal axis; by default, the first with numeric labels.
    data : str, DataArray or (x, y), optional
        Observations: the name of an observed variable whose dims are labelled, or their values.
    constraints : list or dict, optional
        Names of constraints that run along a dim labelled like ``x``. Or a dict from names to
        the ``x`` at which each applies, or to ``(x, lower, upper)`` with None for no bound.
    prob : float, default 0.95
        The probability within the band. Draws that are NaN are left out.
    colors : dict, optional
        Colours by label.
    axes : Axes or list of Axes, optional
        Where to draw, one for each panel.
    """
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
    labelled = canvas.by_label(results)
    curves = {label: _curves(result, variable) for label, result in labelled.items()}
    first = next(iter(curves.values()))
    x, across = _dims(first, x)
    entries = list(first[across].values) if across else [None]
    figure, grid = (
        canvas.panels(len(entries)) if axes is None else (None, list(np.array(axes).flat))
    )
    if len(grid) != len(entries):
        raise ValueError(f"The forecast needs {len(entries)} axes, but {len(grid)} were given.")

    trees = [result for result in labelled.values() if isinstance(result, xr.DataTree)]
    observed = _observations(data, trees, x)
    places = constraints if isinstance(constraints, Mapping) else dict.fromkeys(constraints)
    limits = [_limit(name, place, trees, x) for name, place in places.items()]
    bands = {label: _band(values, prob) for label, values in curves.items()}
    handles: dict[str, Any] = {}
    for ax, entry in zip(grid, entries, strict=True):
        pick = lambda array, entry=entry: (
            array.sel({across: entry}) if across in array.dims else array
        )
        for label, colour in canvas.colours_for(bands, colors).items():
            low, median, high = pick(bands[label]).transpose("quantile", x).values
            shade = ax.fill_between(
                bands[label][x].values, low, high, color=colour, alpha=0.2, lw=0
            )
            handles[label] = (shade, *ax.plot(bands[label][x].values, median, color=colour))
        if observed is not None and (across not in observed.dims or entry in observed[across]):
            points = pick(observed)
            [handles["observations"]] = ax.plot(
                points[points.dims[0]], points, "o", color="black", ms=4
            )
        for limit in map(pick, limits):
            handles |= _draw_limit(ax, limit)
        ax.set(xlabel=plain(x), ylabel=plain(first.name or ""))
        ax.set_title("" if entry is None else plain(entry), fontsize="medium")
    canvas.add_legend(figure or grid[0], handles)
    return cast(Figure, grid[0].get_figure(root=True))


def _curves(result: Any, variable: str | Callable | None) -> xr.DataArray:
    if isinstance(result, xr.DataArray):
        return canvas.draws_of(result)
    if callable(variable):
        return variable(canvas.draws_of(result))
    is_tree = isinstance(result, xr.DataTree)
    groups = (
        [group_of(result, g) for g in SEARCHED if has_group(result, g)] if is_tree else [result]
    )
    for group in groups:
        if variable in group.data_vars:
            return canvas.draws_of(group[variable])
    raise ValueError(
        f"The result has no variable {variable!r}. Record the forecast as a `pm.Deterministic`, "
        "run `pm.sample_posterior_predictive`, or pass a function of the posterior."
    )


def _dims(curves: xr.DataArray, x: str | None) -> tuple[str, str | None]:
    """Return the dim along the horizontal axis, and the one across the panels."""
    dims = [str(dim) for dim in curves.dims if dim not in SAMPLE_DIMS]
    x = x or next(
        (dim for dim in dims if curves[dim].dtype.kind in "iufM"), dims[0] if dims else ""
    )
    if x not in dims or len(dims) > 2:
        raise ValueError(
            f"A forecast needs a dim for the horizontal axis and at most one more, but this has "
            f"{dims}. Name the first with `x`, and select along the others."
        )
    return x, next((dim for dim in dims if dim != x), None)


def _band(curves: xr.DataArray, prob: float) -> xr.DataArray:
    dims = [dim for dim in SAMPLE_DIMS if dim in curves.dims]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        levels = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
        return curves.astype(float).quantile(levels, dims, skipna=bool(curves.isnull().any()))


def _stored(trees: list[xr.DataTree], group: str, name: str) -> xr.DataArray:
    for tree in trees:
        if has_group(tree, group) and name in group_of(tree, group).data_vars:
            return group_of(tree, group)[name]
    known = list(group_of(trees[0], group).data_vars) if trees else []
    raise ValueError(f"No result has '{name}' in its {group}, which holds {known}.")


def _observations(data: Any, trees: list[xr.DataTree], x: str) -> xr.DataArray | None:
    if isinstance(data, tuple):
        if np.ndim(data[1]) != 1:
            raise ValueError(
                "`data=(x, y)` takes one series. Pass several as a labelled DataArray."
            )
        return xr.DataArray(np.asarray(data[1]), {x: np.asarray(data[0])})
    if isinstance(data, str):
        name, data = data, _stored(trees, "observed_data", data)
        if any(str(dim).startswith(f"{name}_dim_") for dim in data.dims):
            raise ValueError(
                f"The observations '{name}' have no dims that say where they lie. Give them `dims` "
                "with `coords` in the model, or pass `data=(x, y)`."
            )
    return data


def _limit(name: str, place: Any, trees: list[xr.DataTree], x: str) -> xr.DataArray:
    """Return a constraint's bounds, with dims ``bound`` and one like ``x``."""
    if isinstance(place, tuple):
        place, *given = place
        bounds = xr.DataArray(np.array(given, float), {"bound": ["lower", "upper"]})
    else:
        bounds = _stored(trees, "constraint_bounds", name)
    if place is not None:
        places = np.atleast_1d(place)
        own = [dim for dim in bounds.dims if dim != "bound" and bounds[dim].dtype.kind in "iuf"]
        return bounds.assign_coords({own[0]: places}) if own else bounds.expand_dims({x: places})
    if bounds.ndim == 1:
        raise ValueError(f"Say where the constraint applies: `constraints={{{name!r}: x}}`.")
    return bounds


def _draw_limit(ax: Axes, limit: xr.DataArray) -> dict[str, Any]:
    """Draw each bound as triangles that point to the side allowed."""
    handles = {}
    for side, marker in [("lower", 10), ("upper", 11)]:
        values = limit.sel(bound=side)
        if np.isfinite(values).any():
            style: dict[str, Any] = {
                "marker": marker,
                "markevery": 1 + values.size // 12,
                "ms": 8,
                "ls": "--",
            }
            [handles[f"{side} bound"]] = ax.plot(
                values[values.dims[0]], values, color=canvas.LIMIT_COLOUR, **style
            )
    return handles
