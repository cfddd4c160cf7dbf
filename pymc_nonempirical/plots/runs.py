"""Figures of what a run did, and of what its constraints did."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pymc_nonempirical.diagnostics.groups import SAMPLE_DIMS, group_of
from pymc_nonempirical.plots import canvas
from pymc_nonempirical.plots.canvas import PALETTE, Results, plain
from pymc_nonempirical.plots.distributions import density_panels

PATH_TITLES = {
    "temperature": "temperature",
    "constraints_met": "share meeting every constraint",
    "log_z": "log evidence so far",
    "acceptance": "acceptance rate",
    "steps": "moves per walker",
    "correlation": "correlation left after the moves",
}
SHARES = ("temperature", "constraints_met", "acceptance", "correlation")


def annealing(idata: xr.DataTree) -> Figure:
    """Draw each chain's path: temperature, thresholds, evidence and mixing, stage by stage."""
    path = group_of(idata, "smc")
    thresholds = [str(name) for name in path.data_vars if str(name).startswith("threshold[")]
    names = [*PATH_TITLES, *thresholds]
    figure, grid = canvas.panels(len(names))
    for ax, name in zip(grid, names, strict=True):
        values = path[name].where(np.isfinite(path[name])).transpose("stage", "chain")
        ax.set_prop_cycle(color=PALETTE)
        lines = ax.plot(path["stage"], values, marker=".", ms=3, lw=1)
        ax.set_title(plain(PATH_TITLES.get(name, name), 32), fontsize="medium")
        ax.set(xlabel="stage", xlim=(-0.5, path.sizes["stage"] - 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if name in SHARES:
            ax.set_ylim(-0.03, 1.03)
    canvas.add_legend(figure, {f"chain {i}": line for i, line in enumerate(lines[: len(PALETTE)])})
    return figure


def margins(results: Results) -> Figure:
    """Draw how far inside each constraint the draws lie. A pile at zero means that it binds."""
    columns = {
        label: canvas.scalars(canvas.draws_of(group_of(result, "constraint_margins")), SAMPLE_DIMS)
        for label, result in canvas.by_label(results).items()
    }
    if not any(columns.values()):
        raise ValueError("The run had no constraints. Add a `pne.Constraint`, and sample again.")
    figure = density_panels(columns, (3.2, 2.4))
    for ax in figure.axes:
        ax.axvline(0, color=canvas.LIMIT_COLOUR, ls="--")
        ax.set_xlabel("distance from the limit")
    return figure


def sensitivity(result: xr.DataTree, var_names: Sequence[str] | str | None = None) -> Figure:
    """Draw the evidence and each variable's mean and 90% interval, from `pne.sensitivity`."""
    if not isinstance(result, xr.DataTree) or "summary" not in result.children:
        raise ValueError("This is not a sensitivity analysis. Make one with `pne.sensitivity`.")
    log_z, se, cases = (group_of(result, "evidence")[k].values for k in ("log_z", "se", "case"))
    summary = canvas.select(result["summary"].to_dataset(), var_names)
    statistics = [canvas.scalars(summary.sel(statistic=s), ["case"]) for s in ("5%", "mean", "95%")]
    curves = {"log evidence (± 2 s.e.)": [log_z - 2 * se, log_z, log_z + 2 * se]}
    curves |= {name: [statistic[name] for statistic in statistics] for name in statistics[0]}
    numeric = cases.dtype.kind in "iuf"
    figure, grid = canvas.panels(
        len(curves), (3.2, 2.4) if numeric else (4.2, 1.2 + 0.4 * len(cases))
    )
    for ax, (name, curve) in zip(grid, curves.items(), strict=True):
        ax.set_title(plain(name), fontsize="medium")
        if numeric:
            ax.fill_between(cases, curve[0], curve[2], color=PALETTE[0], alpha=0.2, lw=0)
            ax.plot(cases, curve[1], "o-", color=PALETTE[0], ms=4)
            ax.set_xlabel(plain(result.attrs["varied"]))
        else:
            _intervals(ax, cases, *curve)
    return figure


def _intervals(
    ax: Axes, cases: np.ndarray, low: np.ndarray, mean: np.ndarray, high: np.ndarray
) -> None:
    rows = -np.arange(len(cases))
    ax.hlines(rows, low, high, color=PALETTE[0])
    ax.plot(mean, rows, "o", color=PALETTE[0], ms=4)
    ax.axvline(mean[0], color=canvas.PRIOR_COLOUR, lw=0.8, ls=":")
    ax.set_yticks(rows, [plain(case, 22) for case in cases])
    ax.margins(y=0.2)
