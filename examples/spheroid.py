"""Fit the growth of a tumour spheroid to a model of non-local proliferation.

The density n of cells obeys n_t = alpha (1 - n) (k * n), where k is uniform on a ball of radius
sigma_k. The radii fix only the front's speed, about 0.71 alpha sigma_k, so the posterior is a thin
ridge. It is sampled by SMC, both MCMC steps and both flows.

Without a file, the radii are synthetic. A CSV file needs the columns `day` and `radius_mm`, and
may have `cell_line`.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.polynomial.chebyshev import chebpts2, chebvander
from scipy.ndimage import correlate1d

import pymc_nonempirical as pne

# The published priors, by cell line: the medians of alpha (per day), sigma_k and sigma_s (mm),
# and how far beyond sigma_s the first profile reaches.
CELL_LINES = {
    "L-5178Y": ((0.5776, 0.06, 0.2736), 1.065),
    "V-79": ((0.4332, 0.06, 0.4030), 1.065),
    "B-16": ((0.3851, 0.09, 0.7333), 1.06),
}
TRUTH = {"alpha": 0.4, "sigma_k": 0.045, "sigma_s": 0.38, "sigma_o": 0.06}

# With sigma_k as the unit of length and 1 / alpha as that of time, only the first profile's extent
# is left. So the equation is solved once, for these ranges, and a series stands in for the solver.
EXTENTS, LONGEST_TIME = (0.5, 128.0), 128.0
CELLS_PER_UNIT, DT, DEGREE = 16, 0.25, 12
LATE_SPEED = 0.7


def neighbourhood(density, r):
    """Return k * n. On a ball it is a parabola's convolution with r n, which is odd in r."""
    parabola = 1 - np.linspace(-1, 1, 2 * CELLS_PER_UNIT + 1) ** 2
    moment = r * density
    mirrored = np.concatenate([-moment[CELLS_PER_UNIT - 1 :: -1], moment])
    return correlate1d(mirrored, parabola / parabola.sum(), mode="constant")[CELLS_PER_UNIT:] / r


def solve(extent, duration):
    """Return times, and the radius that holds 95% of the cells, by classical Runge-Kutta steps."""
    # The front stays well inside the cells that are updated.
    cells = lambda t: int(CELLS_PER_UNIT * (extent + 0.72 * t + 10))
    edges = np.arange(cells(duration + DT) + 1) / CELLS_PER_UNIT
    r, volumes = (edges[1:] + edges[:-1]) / 2, np.diff(edges**3)
    density = np.maximum(1 - (r / extent) ** 13, 0)
    rate = lambda n: (1 - n) * neighbourhood(n, r[: len(n)])
    times, radii = np.arange(0, duration + DT, DT), []
    for t in times:
        n = density[: cells(t)]
        mass = np.cumsum(n * volumes[: len(n)])
        radii.append(np.interp(0.95 * mass[-1], mass, edges[1 : len(n) + 1]))
        k1 = rate(n)
        k2 = rate(n + DT / 2 * k1)
        k3 = rate(n + DT / 2 * k2)
        n += DT / 6 * (k1 + 2 * k2 + 2 * k3 + rate(n + DT * k3))
    return times, np.array(radii)


def coordinates(extent, age):
    """Map the solved ranges into (-1, 1), short of the ends, where arccos has no slope."""
    low, high = np.log(EXTENTS)
    shares = (np.log(extent) - low) / (high - low), np.log1p(age) / np.log1p(LONGEST_TIME)
    return [0.99 * (2 * share - 1) for share in shares]


@cache
def series():
    """Return the Chebyshev coefficients of radius / (extent + LATE_SPEED age)."""
    extents = EXTENTS[0] * (EXTENTS[1] / EXTENTS[0]) ** ((chebpts2(DEGREE + 3) + 1) / 2)
    solutions = [solve(extent, LONGEST_TIME) for extent in extents]
    ages, radii = solutions[0][0], np.array([radii for _, radii in solutions])
    across, along = (chebvander(x, DEGREE) for x in coordinates(extents, ages))
    ratios = radii / (extents[:, None] + LATE_SPEED * ages)
    return np.linalg.pinv(across) @ ratios @ np.linalg.pinv(along).T


def radius(alpha, sigma_k, extent, days):
    """Return the radius, in mm, some days after the first profile. It has a gradient."""
    # Past the widest extent the front is sharp, and only its speed matters.
    unit = pt.maximum(sigma_k, extent / EXTENTS[1])
    extent, age = extent / unit, alpha * sigma_k / unit * days
    solved = pt.minimum(age, LONGEST_TIME)
    x, y = coordinates(pt.maximum(extent, EXTENTS[0]), solved)
    across, along = (pt.cos(pt.arccos(z)[..., None] * np.arange(DEGREE + 1.0)) for z in (x, y))
    ratio = along @ (across @ series())
    return unit * (ratio * (extent + LATE_SPEED * solved) + LATE_SPEED * (age - solved))


def build_model(days, radii, cell_line="V-79"):
    medians, reach = CELL_LINES[cell_line]
    days = np.asarray(days, float)
    with pm.Model(coords={"day": days}) as model:
        alpha, sigma_k, sigma_s = (
            pm.LogNormal(name, np.log(median), 1)
            for name, median in zip(("alpha", "sigma_k", "sigma_s"), medians, strict=True)
        )
        sigma_o = pm.LogNormal("sigma_o", 0, np.sqrt(5))
        pm.Deterministic("alpha_sigma_k", alpha * sigma_k)
        expected = radius(alpha, sigma_k, reach * sigma_s, days - days.min())
        pm.LogNormal("radius", pt.log(expected), sigma_o, observed=radii, dims="day")
    return model


def synthetic(rng):
    """Return days and noisy radii, from the solver itself."""
    days, (alpha, sigma_k, sigma_s, sigma_o) = np.linspace(0, 140, 8), TRUTH.values()
    ages, radii = solve(CELL_LINES["V-79"][1] * sigma_s / sigma_k, alpha * days[-1])
    return days, sigma_k * np.interp(alpha * days, ages, radii) * rng.lognormal(0, sigma_o, 8)


def read_radii(path, cell_line):
    """Return the days and radii in a CSV file, of one cell line if it names several."""
    table = pd.read_csv(path)
    if missing := sorted({"day", "radius_mm"} - set(table.columns)):
        raise ValueError(f"{path} lacks the columns {missing}.")
    if "cell_line" in table:
        table = table[table["cell_line"] == cell_line]
    days, radii = table.sort_values("day")[["day", "radius_mm"]].to_numpy(float).T
    if len(days) < 3 or not (np.isfinite(days + radii) & (radii > 0)).all():
        raise ValueError(f"{path} needs at least 3 days with positive radii for {cell_line}.")
    return days, radii


def samplers(draws, **common):
    """Return the five samplers by name, to be called inside a model."""
    mcmc = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False} | common
    common |= {"progressbar": False}
    return {
        "SMC": lambda: pne.sample(draws, chains=2, **common),
        "adaptive Metropolis": lambda: pm.sample(4 * draws, step=pne.AdaptiveMetropolis(), **mcmc),
        "Langevin": lambda: pm.sample(4 * draws, step=pne.Langevin(), **mcmc),
        "SVGD": lambda: pne.sample_flow(draws // 2, **common),
        "blob": lambda: pne.sample_flow(draws // 2, method="blob", **common),
    }


def forecast(draws, days, cell_line):
    """Return the radius on some days, for up to 400 draws."""
    parameters = pt.dscalars(3)
    curve = pm.compile(parameters, radius(*parameters, days - days[0]))
    values = [draws[name].values.ravel() for name in ("alpha", "sigma_k", "sigma_s")]
    rows = np.column_stack(values)[:: 1 + len(values[0]) // 400] * [1, 1, CELL_LINES[cell_line][1]]
    curves = [[curve(*row) for row in rows]]
    return xr.DataArray(curves, {"day": days}, ("chain", "draw", "day"), name="radius (mm)")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, help="measured radii")
    parser.add_argument("--cell-line", choices=list(CELL_LINES), default="V-79")
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    rng = np.random.default_rng(args.seed)
    days, radii = read_radii(args.csv, args.cell_line) if args.csv else synthetic(rng)

    runs, table = {}, {}
    with build_model(days, radii, args.cell_line):
        for name, sample in samplers(400 if args.quick else 2000, random_seed=args.seed).items():
            started = time.perf_counter()
            runs[name] = sample()
            table[name] = {"seconds": f"{time.perf_counter() - started:.1f}"}
            for variable in ("alpha", "sigma_k", "alpha_sigma_k"):
                quantiles = np.quantile(runs[name].posterior[variable], [0.5, 0.025, 0.975])
                table[name][variable] = "{:.3g} ({:.3g} to {:.3g})".format(*quantiles)
    print("Medians and 95% intervals", pd.DataFrame(table).T.to_string(), sep="\n")

    logs = {
        name: xr.Dataset({f"log {v}": np.log(run.posterior[v]) for v in TRUTH})
        for name, run in runs.items()
    }
    curves = forecast(runs["SMC"].posterior, np.linspace(days[0], days[-1], 60), args.cell_line)
    figures = {"fit": pne.plots.forecast({"SMC": curves}, data=(days, radii))}
    figures["posterior"] = pne.plots.pairs(logs)
    args.output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(args.output / f"spheroid_{name}.png", dpi=130)
        plt.close(figure)
    return runs


if __name__ == "__main__":
    main()
