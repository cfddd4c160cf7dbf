"""Foxes, rabbits, small mammals and vegetation: nine surveys, and the theory that they coexist.

Case study 2 of Vollert et al., with their Figures 4 and 5. One model gives the prior and three
posteriors, and then a forecast of fox control.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

import pymc_nonempirical as pne

SPECIES = ["fox", "rabbit", "mammal", "vegetation"]
# The effect of the column's species on the row's.
SIGNS = np.array([[-1, 1, 1, 0], [-1, -1, 0, 1], [-1, 0, -1, 1], [0, -1, -1, -1]])
LINKS = np.nonzero(SIGNS)
YEARS = np.arange(9)
# The paper's simulated surveys (Table S4), one row for each species.
SURVEYS = np.array(
    [
        [0.4641, 0.5877, 1.0489, 1.4754, 1.7064, 1.6375, 1.4619, 1.6266, 1.4009],
        [0.6850, 0.7865, 1.0748, 0.8941, 0.7186, 0.7417, 0.6292, 0.6306, 0.8132],
        [0.8673, 0.5226, 0.3640, 0.1997, 0.2047, 0.1703, 0.1371, 0.2197, 0.0883],
        [0.7174, 0.6179, 0.4555, 0.5363, 0.4482, 0.6880, 0.8902, 1.1218, 1.1005],
    ]
).T
FUTURE, CONTROL_YEAR = np.linspace(0, 30, 121), 10
PLANS = {"abundance": "no action", "controlled": "fox control"}
DISTRIBUTIONS = {
    "prior": {"likelihood": False, "constraints": []},
    "constraints": {"likelihood": False},
    "data": {"constraints": []},
    "data and constraints": {},
}
COLOURS = {"constraints": "#0072B2", "data": "#CC79A7", "data and constraints": "#009E73"}
QUICK = {"draws": 300, "chains": 1, "particles": 400, "max_steps": 40}


def lotka_volterra(t, n, growth, interaction):
    return n * (growth + interaction @ n)


def interaction_matrix(strength):
    return pt.zeros(SIGNS.shape)[LINKS].set(SIGNS[LINKS] * strength)


def build_model(solve=pne.ode.solve):
    links = [f"{SPECIES[j]} on {SPECIES[i]}" for i, j in zip(*LINKS, strict=True)]
    with pm.Model(coords={"species": SPECIES, "link": links, "year": YEARS}) as model:
        growth = pm.Uniform("growth", -1, 1, dims="species")
        interaction = interaction_matrix(pm.Uniform("strength", 0, 1, dims="link"))
        start = pm.Uniform("start", [0.25, 0.5, 0, 0.25], 1, dims="species")
        noise = pm.Uniform("noise", 0, 1, dims="species")

        abundance = solve(lotka_volterra, start, YEARS, args=(growth, interaction))
        pm.Normal("survey", abundance, noise, observed=SURVEYS, dims=("year", "species"))

        rest = pm.Deterministic(
            "equilibrium", -pt.linalg.solve(interaction, growth), dims="species"
        )
        pne.Constraint("feasible", rest > 0, dims="species")
        pne.Constraint("stable", pne.features.spectral_abscissa(rest[:, None] * interaction) < 0)
    return model


def add_forecasts():
    """Forecast with and without cutting foxes to a fifth in year 10 and holding them there."""
    model = pm.modelcontext(None)
    model.add_coord("time", FUTURE)
    args, cut = (model["growth"], interaction_matrix(model["strength"])), FUTURE >= CONTROL_YEAR
    alone = pne.ode.solve(lotka_volterra, model["start"], FUTURE, args)
    culled = alone[cut.argmax()] * [0.2, 1, 1, 1]
    after = pne.ode.solve(lotka_volterra, culled, FUTURE[cut], args, t0=CONTROL_YEAR, hold=0)
    pm.Deterministic("abundance", alone, dims=("time", "species"))
    pm.Deterministic("controlled", pt.concatenate([alone[~cut], after]), dims=("time", "species"))


def figures(runs):
    with build_model():
        add_forecasts()
        paths = {
            label: pm.compute_deterministics(
                run.posterior.to_dataset(), var_names=list(PLANS), progressbar=False
            )
            for label, run in runs.items()
        }
    surveys = xr.DataArray(SURVEYS, {"time": YEARS, "species": SPECIES})

    early = {label: path["abundance"].sel(time=slice(10)) for label, path in paths.items()}
    yield "4b", pne.plots.forecast(early, data=surveys, colors=COLOURS)
    equilibria = pne.plots.marginals(runs, "equilibrium", colors=COLOURS)
    for ax in equilibria.axes:
        ax.set_xlim(-2, 4)
    yield "4c", equilibria
    mammals = {
        label: paths[label]
        .sel(species="mammal")
        .rename(PLANS)
        .to_dataarray("plan", "small mammals")
        for label in ("data", "data and constraints")
    }
    seen = surveys.sel(species="mammal")
    yield "5", pne.plots.forecast(mammals, data=seen, colors=COLOURS)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="a rough, under-mixed run, for testing")
    size.add_argument("--paper", action="store_true", help="the paper's 100,000 draws, not 4,000")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)
    settings = QUICK if arguments.quick else {"draws": 25_000 if arguments.paper else 1000}

    runs, model = {}, build_model()
    for label, options in DISTRIBUTIONS.items():
        runs[label] = pne.sample(model=model, random_seed=1, **options, **settings)
        print(f"{label:>20}: {pne.evidence(runs[label])}", flush=True)

    arguments.output.mkdir(parents=True, exist_ok=True)
    for number, figure in figures(runs):
        path = arguments.output / f"ecosystem_figure_{number}.png"
        figure.savefig(path, dpi=130)
        print("Saved", path)
    return runs


if __name__ == "__main__":
    main()
