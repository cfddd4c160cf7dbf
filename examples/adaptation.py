"""Biochemical adaptation: calibrate twelve rate constants with no data at all.

Case study 3 of Vollert et al., with their Figures 6 and 7. When its input doubles, the network's
output must respond, and then return to where it was. About one prior draw in 800 does so.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_nonempirical as pne

RATES = [f"{kind}{reaction}" for kind in "adk" for reaction in range(1, 5)]
# A, A*, B, B*, E1, E4, C1, C2, C3, C4
START = np.array([10.0, 0, 10, 0, 1, 1, 0, 0, 0, 0])
STIMULUS = np.eye(10)[4]
SETTLE = 1e6
# The response can be over within a thousandth of a time unit.
TIMES = np.r_[0, np.geomspace(1e-5, 100, 200)]
QUICK = {"draws": 200, "chains": 1, "particles": 300, "max_steps": 8}


def reactions(t, y, rates):
    """Mass action for four enzyme reactions, each of which passes through a complex."""
    A, A_on, B, B_on, E1, E4, C1, C2, C3, C4 = y
    a1, a2, a3, a4, d1, d2, d3, d4, k1, k2, k3, k4 = rates
    bind1, done1 = a1 * A * E1 - d1 * C1, k1 * C1
    bind2, done2 = a2 * A_on * B_on - d2 * C2, k2 * C2
    bind3, done3 = a3 * A_on * B - d3 * C3, k3 * C3
    bind4, done4 = a4 * B_on * E4 - d4 * C4, k4 * C4
    return [
        done2 - bind1,
        done1 + done3 - bind2 - bind3,
        done4 - bind3,
        done2 + done3 - bind2 - bind4,
        done1 - bind1,
        done4 - bind4,
        bind1 - done1,
        bind2 - done2,
        bind3 - done3,
        bind4 - done4,
    ]


def simulate(log_rates):
    """Return the output, A* + C3, after the enzyme E1 is doubled at steady state."""
    rates = 10**log_rates
    rest = pne.ode.solve(reactions, START, SETTLE, args=(rates,))
    states = pne.ode.solve(reactions, rest + STIMULUS, TIMES, args=(rates,))
    return states[:, 1] + states[:, 8]


def build_model():
    with pm.Model(coords={"rate": RATES}) as model:
        log_rates = pm.Uniform("log_rates", -3, 4, shape=len(RATES), dims="rate")
        output = simulate(log_rates)
        pne.Constraint("sensitive", pne.features.sensitivity(output, before=1, after=2) > 1)
        pne.Constraint("precise", pne.features.precision(output, before=1, after=2) > 10)
    return model


def log_michaelis(log_rates):
    """Return log10 of K = (d + k) / a for the four reactions, on the last axis."""
    a, d, k = np.split(10 ** np.asarray(log_rates), 3, axis=-1)
    return np.log10((d + k) / a)


def describe(idata, model):
    """Return what the figures show of each draw."""
    draws = idata.posterior.to_dataset()
    michaelis = log_michaelis(draws["log_rates"])
    names = ["output", "log10 sensitivity", "log10 precision"]
    derived = pm.compute_deterministics(draws, var_names=names, model=model, progressbar=False)
    constants = {f"log10 K{i}": (("chain", "draw"), michaelis[..., i - 1]) for i in (3, 4)}
    return draws.merge(derived).assign(constants)


def figures(runs):
    with build_model() as model:
        model.add_coord("time", TIMES)
        output = simulate(model["log_rates"])
        pm.Deterministic("output", output / output[0], dims="time")
        pm.Deterministic("log10 sensitivity", np.log10(pne.features.sensitivity(output, 1, 2)))
        pm.Deterministic("log10 precision", np.log10(pne.features.precision(output, 1, 2)))
    draws = {label: describe(run, model) for label, run in runs.items()}

    response = pne.plots.forecast(draws, lambda d: d["output"][..., 1:], prob=0.9)
    response.axes[0].set(xscale="log", ylabel="output, relative to rest")
    yield "6c", response
    yield "6d", pne.plots.marginals(draws, "log_rates")
    yield "6e", pne.plots.pairs(draws, ["log10 sensitivity", "log10 precision"])
    yield "7", pne.plots.pairs(draws, ["log10 K3", "log10 K4"])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="a rough, under-mixed run, for testing")
    size.add_argument("--paper", action="store_true", help="the paper's 10,000 draws, not 1,000")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)
    settings = QUICK if arguments.quick else {"draws": 2500 if arguments.paper else 250}

    with build_model():
        prior = pne.sample(constraints=[], random_seed=1, **settings)
        adaptive = pne.sample(random_seed=1, **settings)
    print(f"Share of the prior that adapts: {np.exp(pne.evidence(adaptive).log_z):.3%}")
    below = (log_michaelis(adaptive.posterior["log_rates"]) < 0).mean(axis=(0, 1))
    print(
        f"Share of adaptive draws with K3 below 1: {below[2]:.0%}; with K4 below 1: {below[3]:.0%}"
    )

    runs = {"prior": prior, "adaptive": adaptive}
    arguments.output.mkdir(parents=True, exist_ok=True)
    for number, figure in figures(runs):
        path = arguments.output / f"adaptation_figure_{number}.png"
        figure.savefig(path, dpi=130)
        print("Saved", path)
    return runs


if __name__ == "__main__":
    main()
