"""The published suites of SBML cases, which lie in the folder of third-party data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import yaml
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.replace import graph_replace

from pymc_nonempirical import biochem
from pymc_nonempirical.biochem.documents import read_document
from tests.ode.evaluation import value


def read_case(folder):
    """Return a case's model, settings and results."""
    lines = (line.partition(":") for line in (folder / "settings.txt").read_text().splitlines())
    settings = {key: text.strip() for key, _, text in lines}
    results = pd.read_csv(folder / "results.csv", skipinitialspace=True).rename(columns=str.strip)
    return biochem.read_model(folder / "model.xml"), settings, results.astype(float)


def as_asked(folder, settings, values):
    """Convert each variable to an amount or a concentration, as the settings ask."""
    names = lambda key: [name.strip() for name in settings[key].split(",") if name.strip()]
    document, found = read_document(folder / "model.xml"), {}
    for name in names("variables"):
        found[name] = values[name]
        if (species := document.getModel().getSpecies(name)) is not None:
            place = document.getModel().getCompartment(species.getCompartment())
            is_amount = (
                species.getHasOnlySubstanceUnits() or place.getSpatialDimensionsAsDouble() == 0
            )
            power = (name in names("amount")) - is_amount
            found[name] = values[name] * values[place.getId()] ** float(power)
    return found


def semantic_error(folder):
    """Return the largest error of a case, in units of its tolerance."""
    model, settings, results = read_case(folder)
    start, steps = float(settings["start"]), int(settings["steps"])
    times = start + float(settings["duration"]) * np.arange(steps + 1) / steps
    found = as_asked(folder, settings, model.solve(times))
    ours, theirs = np.transpose(value(list(found.values()))), results.to_numpy()[:, 1:]
    allowed = float(settings["absolute"]) + float(settings["relative"]) * abs(theirs)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(invalid="ignore"):
        return np.where(is_same, 0, np.nan_to_num(abs(ours - theirs) / allowed, nan=np.inf)).max()


def stochastic_misses(folder, runs, seed):
    """Return the (statistic, variable, time) that fail the test of Evans et al. (2008)."""
    model, settings, results = read_case(folder)
    times = results["time"].to_numpy()
    found = as_asked(folder, settings, model.simulate(times, size=runs, max_steps=10**8))
    draws = pm.draw(pt.stack(list(found.values())), random_seed=seed, mode="FAST_COMPILE")
    misses = set()
    for name, paths in zip(found, draws, strict=True):
        mean, sd = (results[f"{name}-{column}"].to_numpy() for column in ("mean", "sd"))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = {
                "mean": np.sqrt(runs) * (paths.mean(axis=0) - mean) / sd,
                "sd": np.sqrt(runs / 2) * (((paths - mean) ** 2).mean(axis=0) / sd**2 - 1),
            }
        for kind, score in scores.items():
            low, high = map(float, settings[f"{kind}Range"].strip("()").split(","))
            passes = np.where(sd > 0, (low < score) & (score < high), (paths == mean).all(axis=0))
            misses |= {(kind, name, float(time)) for time in times[~passes]}
    return misses


def at_point(model, outputs, point):
    """Evaluate some of a model's tensors at values of its free variables."""
    return value(
        graph_replace(
            outputs,
            {rv: pt.constant(np.float64(point[rv.name])) for rv in model.free_RVs},
            strict=False,
        )
    )


def log_likelihood(model):
    """Return it as a function of the free variables themselves, not of their transforms."""
    plain = remove_value_transforms(model)
    given = {plain.rvs_to_values[rv]: model[rv.name] for rv in plain.free_RVs}
    return graph_replace(plain.observedlogp, given, strict=False)


def petab_errors(folder):
    """Return the errors of a case's simulations, log likelihood and log priors, in tolerances."""
    solution = yaml.safe_load((folder / f"_{folder.name}_solution.yaml").read_text())
    model = biochem.read_petab(folder / f"_{folder.name}.yaml")
    *means, llh = at_point(model, [*model.simulated.values(), log_likelihood(model)], model.nominal)
    ours = np.empty(len(model.measurements))
    for name, mean in zip(model.simulated, means, strict=True):
        ours[list(model.coords[f"{name}_measurement"])] = mean
    theirs = pd.read_csv(folder / "_simulations.tsv", sep="\t")["simulation"]
    errors = [abs(ours - theirs.to_numpy()).max() / solution["tol_simulations"]]
    errors.append(abs(llh - solution["llh"]) / solution["tol_llh"])
    for name, expected in solution.get("log_prior", {}).items():
        if name in model.nominal:
            errors.append(
                abs(value(pm.logp(model[name], np.float64(model.nominal[name]))) - expected) / 1e-10
            )
    return np.array(errors)
