"""Coral growth after a disturbance, calibrated to two expert statements and three surveys.

The first case study of Vollert et al. (2025), with its published priors and data. Prints a
summary and the evidence, and redraws the paper's Figures 1 to 3.
"""

import argparse
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import pymc_nonempirical as pne

SURVEY_YEARS, SURVEYED_COVER = np.array([1, 3, 10]), [4, 4, 10]
YEARS = xr.DataArray(np.linspace(0, 55, 111), coords={"year": np.linspace(0, 55, 111)})
DISTRIBUTIONS = {
    "prior": {"likelihood": False, "constraints": []},
    "slow start": {"likelihood": False, "constraints": ["slow_start"]},
    "recovery": {"likelihood": False, "constraints": ["recovery"]},
    "both constraints": {"likelihood": False},
    "data": {"constraints": []},
    "data and constraints": {},
}
COLOURS = {
    "slow start": "#D55E00",
    "recovery": "#E69F00",
    "both constraints": "#0072B2",
    "data": "#CC79A7",
    "data and constraints": "#009E73",
}


def cover(r, K, y0, year):
    """Logistic growth, in percent of the reef's area."""
    return K * y0 / (y0 + (K - y0) * np.exp(-r * year))


def coral_model():
    with pm.Model(coords={"survey_year": SURVEY_YEARS}) as model:
        r, K, y0 = pm.Uniform("r", 0, 0.5), pm.Uniform("K", 60, 80), pm.Uniform("y0", 0, 5)
        pne.Constraint("slow_start", cover(r, K, y0, 5) <= 10)
        pne.Constraint("recovery", K - cover(r, K, y0, 50), upper=1)
        expected, noise = cover(r, K, y0, SURVEY_YEARS), pm.Uniform("sigma", 0, 20)
        pm.Normal("survey", expected, noise, observed=SURVEYED_COVER, dims="survey_year")
    return model


def forecast(draws):
    return cover(draws["r"], draws["K"], draws["y0"], YEARS).rename("coral cover (%)")


def figures(runs):
    def only(*labels):
        return {label: runs[label] for label in labels}

    # Recovery is to within 1 of K, so the lowest K that the prior allows gives a floor of 59.
    drawn = {"constraints": {"slow_start": 5, "recovery": (50, 59, None)}, "colors": COLOURS}
    knowledge = only("prior", "slow start", "recovery", "both constraints")
    with_data = only("prior", "data", "data and constraints")
    return [
        pne.plots.forecast(only("prior", "both constraints"), forecast, **drawn),
        pne.plots.pairs(knowledge, ["y0", "r"], colors=COLOURS),
        pne.plots.forecast(with_data, forecast, data="survey", **drawn),
    ]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="1,000 draws, not the paper's 10,000")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)

    runs, model = {}, coral_model()
    for label, options in DISTRIBUTIONS.items():
        draws = 250 if arguments.quick else 2500
        runs[label] = pne.sample(draws, model=model, random_seed=1, progressbar=False, **options)
        print(f"{label:>20}: {pne.evidence(runs[label])}", flush=True)

    posterior = runs["data and constraints"]
    print(f"{'data given both':>20}: {pne.evidence(posterior, given=runs['both constraints'])}")
    print(az.summary(posterior, kind="stats"), pne.diagnose(posterior), sep="\n\n", end="\n\n")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for number, figure in enumerate(figures(runs), start=1):
        path = arguments.output / f"coral_figure_{number}.png"
        figure.savefig(path, dpi=130)
        print("Saved", path)
    return runs


if __name__ == "__main__":
    main()
