"""Two extensions that Vollert et al. suggest: adaptation to several stimuli, and under noise.

The network is the antithetic controller of Briat et al. (2016), with leaks. Two species that
annihilate each other hold an output X near its resting level when its input rises.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_nonempirical as pne

MODEL = """
=> Z1; reference
=> Z2; sensing * X
Z1 + Z2 => ; binding * Z1 * Z2
Z1 => ; leak * Z1
Z2 => ; leak * Z2
=> X; input + gain * Z1
X => ; X
at time >= 30: input = stimulus
X = 20; Z1 = 0; Z2 = 0; input = 2; stimulus = 4
reference = 10; sensing = 0.5; binding = 1; leak = 0.1; gain = 1
"""
# The range of the common logarithm of each rate.
RATES = {"sensing": (-1, 0), "binding": (-2, 1), "leak": (-3, 0), "gain": (-1, 0.5)}
STIMULI = np.array([6.0, 10, 14])
TIMES = np.linspace(0, 60, 121)
REST, RESPONSE, END = (TIMES > 20) & (TIMES <= 30), (TIMES > 30) & (TIMES <= 33), TIMES > 50
CELLS = 10


def build_model(stochastic):
    """Each row of the output is a stimulus, or else the mean of some cells at the strongest."""
    network = pne.biochem.read_model(MODEL)
    stimuli = STIMULI[-1:] if stochastic else STIMULI
    with pm.Model(coords={"stimulus": stimuli, "time": TIMES}) as model:
        rates = {name: 10 ** pm.Uniform(f"log10 {name}", *ends) for name, ends in RATES.items()}
        if stochastic:
            cells = network.simulate(TIMES, rates | {"stimulus": stimuli[0]}, size=CELLS)["X"]
            output = cells.mean(axis=0, keepdims=True)
        else:
            output = network.solve(TIMES, rates | {"stimulus": stimuli})["X"]
        output = output / output[:, REST].mean(axis=1, keepdims=True)
        pm.Deterministic("output", output, dims=("stimulus", "time"))
        pne.Constraint("responds", output[:, RESPONSE].max(axis=1) > 1.1)
        pne.Constraint("returns", abs(output[:, END].mean(axis=1) - 1) < 0.03)
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, for testing")
    parser.add_argument("--output", type=Path, default=Path("figures"))
    arguments = parser.parse_args(argv)
    arguments.output.mkdir(parents=True, exist_ok=True)
    draws, runs = 50 if arguments.quick else 500, {}
    for label, stochastic in [("several stimuli", False), ("noisy cells", True)]:
        runs[label] = idata = pne.sample(draws, model=build_model(stochastic), random_seed=1)
        print(f"{label}: {np.exp(pne.evidence(idata).log_z):.1%} of the prior adapts")
        figure = pne.plots.forecast(idata, "output", x="time", prob=0.9)
        figure.savefig(arguments.output / f"adaptation_{label.replace(' ', '_')}.png")
    figure = pne.plots.marginals(runs, [f"log10 {name}" for name in RATES])
    figure.savefig(arguments.output / "adaptation_rates.png")
    return runs


if __name__ == "__main__":
    main()
